"""The objects whose pickles are kept: how each was made, and what a user goes on to do with it."""

import datetime as dt
import decimal

import numpy as np
import pandas as pd
import sklearn.neural_network
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import xpnn
from tests.files import checkpoints
from tests.files import own_pieces as own
from tests.files.checkpoints import X, X_val, labels, labels_val, y, y_val
from xpnn import activations, initializers, losses, schedules

CASES = {}
"""By name, a function that makes an object, and one that uses it and gives the results as a dict."""

CODED = np.column_stack([labels, X[:, 1:] + 1e6])
NAMES = np.array(["ant", "bee", "cat"])
FRAME = pd.DataFrame(X, columns=list("abcd"))
SMALL = {"hidden_layer_sizes": (5,), "max_iter": 4, "random_state": 0, "learning_rate_init": 0.01}


def used_by(use):
    def register(make):
        CASES[make.__name__] = make, use
        return make

    return register


def network_use(X, y):
    def use(net):
        results = {"predictions": net.predict(X[:4]), "jacobian": net.jacobian(X[:1])}
        results |= xpnn.Trainer(net, "squared_error", "sgd", seed=0).fit(X, y, epochs=2)
        return results | {"later": net.predict(X[:4])}

    return use


def trainer_use(X, y):
    def use(trainer):
        results = {f"{name} so far": list(values) for name, values in trainer.history.items()}
        results |= trainer.fit(X, y, epochs=2)
        return results | {"epoch": trainer.epoch, "lr_factor": trainer.lr_factor, "later": trainer.net.predict(X[:4])}

    return use


def mlp_use(X, go_on):
    def use(mlp):
        predict = getattr(mlp, "predict_proba", mlp.predict)
        results = {"predictions": predict(X[:4]), "answers": mlp.predict(X[:4]), "coefs_": mlp.coefs_[-1].copy()}
        go_on(mlp)
        names = ("loss_", "loss_curve_", "n_iter_", "t_", "validation_scores_", "validation_loss_curve_")
        results |= {name: value for name in names if (value := getattr(mlp, name, None)) is not None}
        return results | {"later": predict(X[:4])}

    return use


@used_by(network_use(CODED, 30 * y))
def network_of_every_layer():
    ramps = xpnn.PiecewiseLinear(5, {2: [-1, 0, 1]})
    block = xpnn.Residual([xpnn.LayerNorm(3), xpnn.Dense(3, 3, bias=False, init="lecun"), xpnn.Dropout(0.25)])
    names = ["sigmoid", "tanh", "relu", "elu", "selu", "silu", "softplus", "mish", "softmax", "exp"]
    chain = xpnn.Sequential([xpnn.Activation(each) for each in (*names, activations.LeakyReLU(0.3))])
    layers = [xpnn.Embedding(4, {0: 3}, size=2), ramps, xpnn.Scale(7, gain=2.0), xpnn.Dense(7, 3, "gelu")]
    layers += [xpnn.BatchNorm(3), block, xpnn.Residual([chain]), xpnn.Dense(3, 1, init=initializers.Normal(0.5))]
    net = xpnn.Network(layers, seed=3, dtype="float64", compile=False).standardize(CODED, 30 * y)
    xpnn.Trainer(net, "squared_error", xpnn.Adam(0.01)).fit(CODED, 30 * y, epochs=2)
    net.predict(CODED), net.activations(CODED), net.jacobian(CODED)
    return net


@used_by(network_use(X, y))
def network_that_is_new():
    return xpnn.MLP([4, 3, 1], init="he")


@used_by(network_use(X, y))
def network_that_was_compiled():
    net = xpnn.MLP([4, 3, 1], seed=0, compile=True)
    net.predict(X[:1].astype(np.float32))
    return net


@used_by(network_use(X, y))
def network_with_own_pieces():
    net = checkpoints.with_own_pieces()[0].net
    net.predict(X)
    return net


@used_by(trainer_use(X, labels))
def trainer_that_was_compiled():
    schedule = schedules.Warmup(schedules.Cosine(0.05, 30), 3)
    optimizer = xpnn.AdamW(schedule, clip_norm=1.0, no_decay="*.b", lr_factors={"0.*": 0.5})
    trainer = checkpoints.classifier(optimizer, compile=True)
    trainer.loss = losses.CrossEntropy(label_smoothing=0.1, class_weights=[1, 2, 3])
    trainer.fit(X, labels, epochs=3, validation=(X_val, labels_val))
    trainer.gradients(X, labels)
    trainer.lr_factor = 0.5
    return trainer


@used_by(trainer_use(X, labels))
def trainer_without_a_seed():
    trainer = checkpoints.classifier(xpnn.SGD(schedules.OneCycle(0.1, 30), momentum=0.9, nesterov=True), seed=None)
    trainer.fit(X, labels, epochs=2)
    trainer.step(X[:8], labels[:8])
    return trainer


@used_by(trainer_use(X, y))
def trainer_that_is_new():
    optimizer = xpnn.RMSprop(schedules.Step(0.01, 3), weight_decay=schedules.Exponential(0.01, 0.9))
    return xpnn.Trainer(xpnn.MLP([4, 3, 1], seed=0), losses.Huber(0.5), optimizer, seed=5, metrics={"fit": "r2"})


@used_by(trainer_use(X, y))
def trainer_with_own_pieces():
    trainer, arguments = checkpoints.with_own_pieces()
    trainer.fit(epochs=2, **arguments)
    return trainer


@used_by(
    lambda pair: trainer_use(X, y)(pair[1]) | {"linked": pair[0] is pair[1].net, "labels": [p.label for p in pair]}
)
def subclasses():
    trainer = own.LabelledTrainer(net := own.LabelledNetwork("net"), "trainer")
    trainer.fit(X, y)
    return net, trainer


def callbacks_use(callbacks):
    results = {"best": [each.best for each in callbacks], "best_epoch": callbacks[1].best_epoch}
    trainer, arguments = checkpoints.watched()
    return results | trainer.fit(epochs=8, **arguments | {"callbacks": callbacks})


@used_by(callbacks_use)
def callbacks():
    trainer, arguments = checkpoints.watched()
    trainer.fit(epochs=4, **arguments)
    return arguments["callbacks"]


@used_by(mlp_use(FRAME, lambda mlp: mlp.partial_fit(FRAME, NAMES[labels])))
def mlp_after_partial_fit():
    mlp = xpnn.MLPClassifier(dropout=0.2, batch_size=16, class_weight={"ant": 2.0}, **SMALL)
    mlp.partial_fit(FRAME, NAMES[labels], classes=NAMES).partial_fit(FRAME, NAMES[labels]).predict(FRAME)
    return mlp


@used_by(mlp_use(X, lambda mlp: mlp.fit(X, labels == 1)))
def mlp_with_warm_start():
    mlp = xpnn.MLPClassifier(solver="sgd", learning_rate="invscaling", warm_start=True, early_stopping=True, **SMALL)
    return mlp.fit(X, labels == 1)


@used_by(mlp_use(X, lambda mlp: mlp.partial_fit(X, X[:, :2] > 0)))
def mlp_with_several_labels():
    options = SMALL | {"random_state": np.random.RandomState(0), "batch_size": 16}
    return xpnn.MLPClassifier(solver="sgd", learning_rate="invscaling", **options).fit(X, X[:, :2] > 0)


@used_by(mlp_use(X, lambda mlp: mlp.fit(X, y)))
def mlp_after_lbfgs():
    return xpnn.MLPRegressor(solver="lbfgs", warm_start=True, **SMALL).fit(X, y, X_val=X_val, y_val=y_val)


@used_by(mlp_use(X, lambda mlp: mlp.partial_fit(X, y)))
def mlp_with_assigned_coefs():
    mlp = xpnn.MLPRegressor(**SMALL).fit(X, y)
    mlp.coefs_ = [0.5 * W for W in mlp.coefs_]
    return mlp


@used_by(mlp_use(X, lambda mlp: mlp.partial_fit(X.astype(np.float32), labels)))
def mlp_for_counts_in_float32():
    return xpnn.MLPRegressor(loss="poisson", compile=True, **SMALL).fit(X.astype(np.float32), labels)


@used_by(mlp_use(X, lambda mlp: mlp.partial_fit(X, y)))
def mlp_with_own_pieces():
    return own.LabelledRegressor(activation=own.Softsign(), loss=losses.Huber(0.5), **SMALL).fit(X, y)


@used_by(mlp_use(X, lambda mlp: mlp.partial_fit(X, labels)))
def mlp_from_sklearn():
    return xpnn.MLPClassifier.from_sklearn(sklearn.neural_network.MLPClassifier(**SMALL).fit(X, labels))


@used_by(lambda mlps: {"predictions": mlps[0].fit(X, y).predict(X[:4]), "n_members": mlps[1].n_members})
def estimators_that_are_new():
    return xpnn.MLPRegressor(**SMALL), xpnn.TabularClassifier(3)


@used_by(lambda pipeline: {"predictions": pipeline.predict(X[:4])})
def pipeline():
    return make_pipeline(StandardScaler(), xpnn.MLPRegressor(**SMALL)).fit(X, y)


def table(start=0, rows=400):
    """Every kind of column. The shops are so many, and so telling, that each gets its mean target."""
    i = np.arange(start, start + rows)
    days = pd.Timestamp("2023-01-01") + pd.to_timedelta(i * 29, "h")
    return pd.DataFrame(
        {
            "number": np.where(i % 11, i * i % 97 / 7, np.nan),
            "shop": [f"shop {n}" for n in i % 50],
            "plan": pd.Categorical(np.array(["basic", "pro", None])[i % 3]),
            "postcode": 10115 + i % 4,
            "is_new": i % 7 == 0,
            "joined": days,
            "paid": days.strftime("%d.%m.%Y"),
            "amount": [decimal.Decimal(int(n)) / 4 for n in i % 13],
            "wait": [dt.timedelta(minutes=int(n)) for n in i % 17],
            "digits": (i % 19).astype(str),
            "nothing": None,
        }
    )


def tabular_use(model):
    rows = table(398, 4).assign(shop=["shop 1", "shop 2", "unknown", None])
    return {
        "predictions": getattr(model, "predict_proba", model.predict)(rows),
        "answers": model.predict(rows),
        "columns": [*model.column_kinds_, *model.column_kinds_.values(), *model.feature_names_in_],
        "errors": model.validation_errors_["stepped"],
    }


TABULAR = {"max_epochs": 4, "categorical_features": ["postcode"], "random_state": 0}
GRADES = np.arange(400) % 50 % 3


@used_by(tabular_use)
def tabular_classifier():
    model = xpnn.TabularClassifier(2, class_weight="balanced", **TABULAR).fit(table(), NAMES[GRADES])
    model.predict(table())
    return model


@used_by(tabular_use)
def tabular_regressor():
    return xpnn.TabularRegressor(1, **TABULAR).fit(table(), np.column_stack([1e3 * GRADES, np.arange(400)]))
