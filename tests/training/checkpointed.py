"""A small fit with every kind of state, for the tests of checkpoints."""

import numpy as np

import xpnn

rng = np.random.default_rng(0)
X, X_val = rng.normal(size=(60, 4)), rng.normal(size=(20, 4))
y, y_val = rng.integers(3, size=60), rng.integers(3, size=20)


class Crash(Exception):  # noqa: N818
    pass


def crash_at(epoch):
    def callback(trainer, logs):
        if trainer.epoch == epoch:
            raise Crash

    return callback


def new_trainer(width=8, seed=0, options=(), **changes):
    layers = [xpnn.Dense(4, width, "relu"), xpnn.BatchNorm(width), xpnn.Dropout(0.2), xpnn.Dense(width, 3)]
    optimizer = xpnn.AdamW(xpnn.schedules.Cosine(0.05, 200))
    settings = {"loss": "cross_entropy", "optimizer": optimizer, "batch_size": 16, "metrics": ["accuracy"]}
    return xpnn.Trainer(xpnn.Network(layers, seed=seed, **dict(options)), **settings | changes)


def fit(trainer, path, *callbacks, **changes):
    watchers = [xpnn.ReduceOnPlateau(patience=2, factor=0.5), xpnn.EarlyStopping(patience=20), *callbacks]
    arguments = {"X": X, "y": y, "epochs": 8, "validation": (X_val, y_val), "callbacks": watchers}
    return trainer.fit(checkpoint=path, **arguments | changes)


def bits(trainer):
    return trainer.epoch, {name: array.tobytes() for name, array in trainer._learner.state.export().items()}
