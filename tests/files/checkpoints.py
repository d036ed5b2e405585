"""The fits whose checkpoints are kept. Each is a script that commit e64c582 and today's code can both run."""

from pathlib import Path

import numpy as np

import xpnn
from tests.files import own_pieces as own

KEPT = Path(__file__).parent / "e64c582"
EPOCHS, CRASH = 8, 4

# Not NumPy's random numbers, which a later release may change.
_numbers = (np.arange(1, 321, dtype=np.float64) ** 2 * 37 % 1009 / 256 - 2).reshape(80, 4)
X, X_val = _numbers[:60], _numbers[60:]
labels, labels_val = (np.argmax(rows[:, :3] + rows[:, 3:] * rows[:, 2::-1], axis=1) for rows in (X, X_val))
y, y_val = (rows[:, 0] * rows[:, 1] + rows[:, 2] for rows in (X, X_val))


def classifier(optimizer, seed=0, **options):
    layers = [xpnn.Dense(4, 6, "relu"), xpnn.BatchNorm(6), xpnn.Dropout(0.2), xpnn.Dense(6, 3, "softmax")]
    net = xpnn.Network(layers, seed=seed, **{"dtype": "float64"} | options)
    return xpnn.Trainer(net, "cross_entropy", optimizer, batch_size=16, metrics=["accuracy"])


def seeded():
    return xpnn.Trainer(xpnn.MLP([4, 5, 1], "tanh", seed=0), "squared_error"), {"X": X, "y": y}


def unseeded():
    return classifier(xpnn.Adam(0.02), seed=None), {"X": X, "y": labels}


def unseeded_with_a_given_bias():
    trainer, arguments = unseeded()
    trainer.net.set_weights({"3.b": [0.1, 0.2, 0.3]})
    return trainer, arguments


def compiled():
    return classifier(xpnn.AdamW(xpnn.schedules.Cosine(0.05, 40)), compile=True), {"X": X, "y": labels}


def watched():
    """The validation labels are wrong, so the rate drops before the crash, and the fit stops early after it."""
    callbacks = [xpnn.ReduceOnPlateau(patience=2, factor=0.5), xpnn.EarlyStopping(patience=5)]
    arguments = {"X": X, "y": labels, "validation": (X_val, (labels_val + 1) % 3), "callbacks": callbacks}
    return classifier(xpnn.SGD(0.1, momentum=0.9)), arguments


def standardized():
    net = xpnn.MLP([4, 5, 2], "gelu", seed=1, dtype="float64").standardize(X + 1000, 50 * y)
    trainer = xpnn.Trainer(net, xpnn.losses.Quantile([0.1, 0.9]), xpnn.RMSprop(), shuffle=False)
    return trainer, {"X": X + 1000, "y": 50 * y, "sample_weight": 1 + labels}


def second_phase():
    trainer = classifier(xpnn.Adam(0.02))
    trainer.fit(X_val, labels_val, epochs=2)
    trainer.lr_factor = 0.5
    return trainer, {"X": X, "y": labels}


def with_own_pieces():
    layers = [own.Gate(4, 0.2), xpnn.Dense(4, 5, own.Softsign(), init=own.small_uniform), own.NamedDense(5, 1)]
    net = xpnn.Network(layers, seed=2, dtype="float64")
    trainer = xpnn.Trainer(net, own.LogCosh(), own.Adagrad(own.harmonic), metrics=[own.largest_error])
    return trainer, {"X": X, "y": y, "callbacks": [own.Halving()]}


def with_a_lambda():
    net = xpnn.MLP([4, 5, 1], seed=0, dtype="float64")
    return xpnn.Trainer(net, "squared_error", xpnn.Adam(lambda xp, step: 0.1 / (1.0 + step))), {"X": X, "y": y}


FITS = {
    fit.__name__: fit
    for fit in (
        *(seeded, unseeded, unseeded_with_a_given_bias, compiled, watched, standardized, second_phase),
        *(with_own_pieces, with_a_lambda),
    )
}


def outcome(trainer, arguments):
    """What a fit has led to, as JSON."""
    predictions = trainer.net.predict(arguments["X"][:4]).tolist()
    return trainer.history | {"epoch": trainer.epoch, "lr_factor": trainer.lr_factor, "predictions": predictions}
