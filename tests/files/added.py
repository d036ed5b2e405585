"""The fits and objects that commit 8afdcae could store, and e64c582 could not. Today's code runs them too."""

import dataclasses
import datetime as dt
import decimal
import pickle

import numpy as np
import pandas as pd

import xpnn
from tests.files import checkpoints, pickles
from tests.files import own_pieces as own
from tests.files.checkpoints import X, X_val, labels, y, y_val
from tests.files.pickles import CODED, FRAME, GRADES, NAMES, SMALL, mlp_use, network_use, trainer_use
from xpnn import activations, initializers, losses, schedules

KEPT = checkpoints.KEPT.with_name("8afdcae")
FITS, CASES = dict(checkpoints.FITS), dict(pickles.CASES)
OWN_CLASSES = [own.Gate, own.NamedDense, own.Softsign, own.LabelledRegressor, own.Towers, own.Settings, own.Shifted]
BY_TERM = {"equation": X, "data": (X_val, y_val)}


def kept_fit(fit):
    FITS[fit.__name__] = fit
    return fit


def used_by(use):
    def register(make):
        CASES[make.__name__] = make, use
        return make

    return register


def smooth_network(**options):
    return xpnn.MLP([4, 3, 1], "tanh", seed=0, dtype="float64", **options)


def two_terms(optimizer, **options):
    terms = {"equation": xpnn.Objective(own.decay, learn={"rate": 0.5, "mix": [0.1, 0.2]}), "data": "squared_error"}
    return xpnn.Trainer(smooth_network(), terms, optimizer, loss_weights={"data": 3.0}, **options)


@kept_fit
def with_several_terms():
    trainer = two_terms(xpnn.Adam(0.02), batch_size=16, metrics=["r2"])
    return trainer, {"X": BY_TERM, "validation": {"data": (X, y)}, "callbacks": [xpnn.EarlyStopping(patience=6)]}


@kept_fit
def with_further_arrays():
    trainer = xpnn.Trainer(smooth_network(), xpnn.Objective(own.with_slope), xpnn.Adam(0.02), batch_size=None)
    return trainer, {"X": X, "y": {"y": y, "slope": X[:, 1]}}


@kept_fit
def under_bfgs():
    trainer = xpnn.Trainer(smooth_network(), "squared_error", xpnn.BFGS())
    return trainer, {"X": X, "y": y, "validation": (X_val, y_val), "callbacks": [xpnn.EarlyStopping()]}


@kept_fit
def under_lbfgs():
    return two_terms(xpnn.LBFGS(3)), {"X": BY_TERM}


@kept_fit
def under_bfgs_after_adam():
    trainer = two_terms(xpnn.Adam(0.02))
    trainer.fit(BY_TERM, epochs=2)
    trainer.optimizer = xpnn.BFGS()
    return trainer, {"X": BY_TERM}


@kept_fit
def under_muon():
    return checkpoints.classifier(xpnn.Muon(0.02, matrices=["0.W"])), {"X": X, "y": labels}


@kept_fit
def with_a_second_schedule():
    trainer = checkpoints.classifier(xpnn.Adam(0.02))
    trainer.fit(X, labels, epochs=2)
    trainer.optimizer = xpnn.Adam(schedules.Cosine(0.05, 40))
    return trainer, {"X": X, "y": labels}


@kept_fit
def on_named_columns():
    return xpnn.Trainer(smooth_network().standardize(FRAME, y), "squared_error"), {"X": FRAME, "y": y}


def outcome(trainer, arguments):
    """What a fit has led to, as JSON."""
    inputs = {"X": X} if isinstance(arguments["X"], dict) else {"X": np.asarray(arguments["X"])}
    return checkpoints.outcome(trainer, inputs) | dict(trainer.learned)


@used_by(network_use(X, np.column_stack([y, y**2])))
def network_of_the_later_layers():
    encodings = [xpnn.Clip(2), xpnn.Interpolation([3], 2), xpnn.Lookup([2]), [xpnn.Ratio(1), xpnn.SoftClip(2.0)]]
    first = xpnn.Parallel([*encodings, xpnn.Periodic(1, 2, 0.5)], [[0, 1], [2], [3], [0, 3], [1]])
    sine = xpnn.Dense(9, 3, activations.Sine(2.0), init=initializers.Siren(2.0, first=True))
    net = xpnn.Network([first, sine, xpnn.Dense(3, 2, "gaussian")], seed=0, dtype="float64")
    rng = np.random.default_rng(0)
    net.set_weights({name: rng.normal(size=W.shape) for name, W in net.weights().items() if ".y" in name})
    return net


@used_by(lambda net: network_use(X, y)(net) | {"by name": net.predict(FRAME[list("dcba")][:4])})
def network_with_named_columns():
    return smooth_network().standardize(FRAME, pd.Series(y, name="price"))


@used_by(lambda net: network_use(X, y)(net) | {"settings": repr(net.layers[1].settings)})
def network_with_every_kind_of_attribute():
    settings = own.Settings(
        None, True, "text", (1, 2.5), [float("inf"), (3,)], {"a": 1, (1, 2): [None]}, np.float32(0.5), np.eye(2) > 0
    )
    layers = [own.Towers(xpnn.Dense(4, 3, "tanh"), own.NamedDense(4, 3)), own.Shifted(settings), xpnn.Dense(3, 1)]
    return xpnn.Network(layers, seed=0, dtype="float64")


def kept_after_three_epochs(fit):
    """The trainer of one of the fits becomes a case too."""

    def make():
        trainer, arguments = fit()
        trainer.fit(epochs=3, **arguments)
        return trainer

    def use(trainer):
        results = {f"{name} so far": list(values) for name, values in trainer.history.items()}
        trainer.fit(epochs=2, **(arguments := fit()[1]))
        return results | outcome(trainer, arguments) | {"loss_weights": list(trainer.loss_weights.values())}

    CASES[f"trainer_{fit.__name__}"] = make, use


for _name in sorted(FITS.keys() - checkpoints.FITS.keys()):
    kept_after_three_epochs(FITS[_name])


def pieces_use(pieces):
    def settings(piece):
        return repr([getattr(piece, field.name) for field in dataclasses.fields(piece)])

    results = {"classes": [type(piece).__name__ for piece in pieces[:-3]], "settings": list(map(settings, pieces[:-3]))}
    layers, loss, optimizer = pieces[-3:]
    return results | trainer_use(X, y)(xpnn.Trainer(xpnn.Network(layers, seed=0, dtype="float64"), loss, optimizer))


@used_by(pieces_use)
def pieces_on_their_own():
    return [
        *(losses.SquaredError(), losses.AbsoluteError(), losses.Huber(0.5), losses.Quantile([0.1, 0.9])),
        *(losses.Gaussian(), losses.Poisson(), losses.CrossEntropy(0.1, [1, 2]), losses.BinaryCrossEntropy(0.1, [2])),
        *(xpnn.SGD(0.1, 0.9), xpnn.Adam(), xpnn.AdamW(), xpnn.RMSprop(), xpnn.Muon(), xpnn.BFGS(), xpnn.LBFGS(7)),
        *(schedules.Step(0.1, 2), schedules.Exponential(0.1, 0.9), schedules.Cosine(0.1, 9)),
        *(schedules.Warmup(0.1, 3), schedules.OneCycle(0.1, 9)),
        *(initializers.He(), initializers.Glorot(), initializers.LeCun(), initializers.Siren(3.0)),
        *(initializers.Normal(0.5), initializers.Zeros()),
        *(activations.Identity(), activations.Sigmoid(), activations.Tanh(), activations.ReLU(), activations.SELU()),
        *(activations.LeakyReLU(0.2), activations.ELU(0.5), activations.SiLU(), activations.GELU(), activations.Exp()),
        *(activations.Softplus(), activations.Mish(), activations.Sine(2.0), activations.Softmax()),
        *(activations.Gaussian(), xpnn.EarlyStopping(patience=3), xpnn.ReduceOnPlateau("loss", factor=0.5)),
        [xpnn.Residual([xpnn.Dense(4, 4)]), xpnn.Dense(4, 1)],
        xpnn.Objective(own.scaled_error, learn={"gain": 1.0}),
        xpnn.Adam(schedules.Warmup(schedules.Cosine(0.05, 30), 3)),
    ]


@used_by(
    lambda both: {
        "coded": xpnn.Network(both[0], seed=0, dtype="float64").predict(CODED[:4] - [0, 1e6, 1e6, 1e6]),
        "later": xpnn.Network(both[1], seed=0, dtype="float64").predict(X[:4]),
    }
)
def layers_on_their_own():
    return pickles.network_of_every_layer().layers, network_of_the_later_layers().layers


@used_by(lambda error: {"is ours": isinstance(error, xpnn.DivergenceError), "message": str(error)})
def divergence():
    try:
        xpnn.Trainer(xpnn.MLP([4, 1], seed=0), "squared_error", xpnn.SGD(1e30)).fit(X, y, epochs=3)
    except xpnn.DivergenceError as error:
        return error


DAYS = np.array(["2024-01-01", "2024-02-29", "2025-12-31"], "datetime64[D]")


def labels_use(mlp):
    return {"answers": repr(mlp.predict(X[:4]).tolist()), "dtype": str(mlp.classes_.dtype)}


@used_by(labels_use)
def mlp_with_labels_that_are_objects():
    return xpnn.MLPClassifier(**SMALL | {"hidden_layer_sizes": range(3, 5)}).fit(X, NAMES.astype(object)[labels])


@used_by(mlp_use(X, lambda mlp: mlp.partial_fit(X, y)))
def mlp_with_our_pieces():
    options = SMALL | {"hidden_layer_sizes": np.array([3, 2]), "alpha": np.float64(0.01)}
    return xpnn.MLPRegressor(activation=activations.LeakyReLU(0.2), loss=losses.Huber(0.5), **options).fit(X, y)


@used_by(lambda mlp: mlp_use(X, lambda mlp: mlp.partial_fit(X, y))(mlp) | {"notes": repr(mlp.notes_)})
def mlp_with_every_kind_of_attribute():
    mlp = own.LabelledRegressor(**SMALL).fit(X, y)
    mlp.notes_ = [{7}, (None, float("inf")), {(1, 2): DAYS}, DAYS - DAYS[0], NAMES, np.array([1, "a"], object)]
    return mlp


# A column's name or a label may be of any of these types.
KEYS = [
    *(float("inf"), ("a", (1, None)), b"\x00\xff", decimal.Decimal("1.50"), 7, 2.5, None),
    *(pd.Timestamp("2024-01-02 03:04", tz="UTC"), pd.Timedelta(seconds=90), pd.Period("2024-03", "M")),
    *(pd.Interval(0, 1.5, "left"), dt.datetime(2020, 1, 2, 3), dt.date(2021, 1, 2), dt.time(3, 4), dt.timedelta(1, 2)),
]
LABELS = [key for key in KEYS if key not in (float("inf"), 2.5, None)]


def table_with_odd_names():
    frame = pd.DataFrame(np.tile(X, (1, 4))[:, : len(KEYS)])
    frame.columns = pd.Index(KEYS, dtype=object, tupleize_cols=False)
    return frame


@used_by(
    lambda model: {
        "predictions": model.predict_proba(table_with_odd_names()[:2]),
        "classes": repr(model.classes_.tolist()),
        "columns": repr(model.column_kinds_),
        "class_weight": repr(model.class_weight),
    }
)
def tabular_with_odd_names_and_labels():
    targets = np.fromiter(LABELS, object)[np.arange(len(X)) % len(LABELS)]
    model = xpnn.TabularClassifier(1, max_epochs=2, class_weight=dict.fromkeys(LABELS, 2.0), random_state=0)
    return model.fit(table_with_odd_names(), targets)


def table_of_text(start=0, rows=400):
    """The kinds of column that `pickles.table` lacks. The reviews have more words than get a feature of their own."""
    i = np.arange(start, start + rows)
    days = pd.Timestamp("2023-01-01") + pd.to_timedelta(i * 29, "h")
    return pd.DataFrame(
        {
            "review": [f"w{n % 67} v{n * n % 131} u{n % 5} t{n % 3}" for n in i],
            "price": [f"{1000 + n * 7:,}.50 €".translate({44: 46, 46: 44}) for n in i % 23],
            "share": [f"{n}%" for n in i % 29],
            "clock": [f"{n}:30:00" for n in i % 11],
            "sent": days.tz_localize("UTC"),
            "short year": days.strftime("%m/%d/%y"),
            "band": pd.cut(i % 10, [-1, 2, 5, 9]),
            "colour": np.array(["red", " red", "blue", "7"])[i % 4],
        }
    )


def regressor_use(rows):
    def use(model):
        return {
            "predictions": model.predict(rows),
            "from a record": model.predict(rows[:1] if isinstance(rows, np.ndarray) else rows.iloc[0].to_dict()),
            "intervals": model.predict_interval(rows, 0.8),
            "explanation": model.explain(rows[:1]),
            "baseline": model.baseline_,
            "importances": model.feature_importances_,
            "columns": [*map(str, model.column_kinds_), *model.column_kinds_.values()],
        }

    return use


@used_by(regressor_use(table_of_text(398, 4)))
def tabular_with_text():
    return xpnn.TabularRegressor(1, loss="huber", max_epochs=2, random_state=0).fit(table_of_text(), 10.0 * GRADES)


@used_by(regressor_use(X_val[:4]))
def tabular_for_counts_in_an_array():
    options = {"loss": "poisson", "categorical_features": range(0), "random_state": np.random.default_rng(0)}
    return xpnn.TabularRegressor(3, max_epochs=2, **options).fit(X, labels, X_val=X_val, y_val=labels[:20])


@used_by(pickles.tabular_use)
def tabular_from_e64c582():
    """It has no intervals, and does not know whether its dates had a time zone."""
    return pickle.loads((checkpoints.KEPT / "tabular_regressor.pickle").read_bytes())
