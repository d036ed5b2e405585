"""Metrics and `evaluate`, against scikit-learn's metrics of `predict`."""

import numpy as np
import pytest
from sklearn import metrics

import xpnn

rng = np.random.default_rng(0)
X = rng.normal(size=(90, 4))
CLASSES = (X[:, 0] > 0).astype(int) + (X[:, 1] > 0)
NUMBERS = X[:, :2] * [1.0, 300.0] + [0.0, 1e4]
WEIGHTS = rng.uniform(size=90)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_evaluate_gives_the_loss_and_the_metrics_of_predict(engine, weights):
    net = xpnn.MLP([4, 8, 3], output_activation="softmax", dropout=0.5, seed=0, **engine)
    trainer = xpnn.Trainer(net, "cross_entropy", metrics=["accuracy", metrics.log_loss])
    P = net.predict(X)
    log_loss = metrics.log_loss(CLASSES, P, sample_weight=weights)
    accuracy = metrics.accuracy_score(CLASSES, P.argmax(axis=1), sample_weight=weights)
    expected = {"loss": log_loss, "accuracy": accuracy, "log_loss": log_loss}
    assert trainer.evaluate(X, CLASSES, weights) == pytest.approx(expected, rel=1e-5)


def test_a_fit_reports_metrics_of_its_batches_and_of_the_validation_data(engine):
    net = xpnn.MLP([4, 8, 3], seed=0, **engine)
    trainer = xpnn.Trainer(net, "cross_entropy", xpnn.SGD(0.0), metrics="accuracy")
    history = trainer.fit(X[:70], CLASSES[:70], 2, validation=(X[70:], CLASSES[70:]), sample_weight=WEIGHTS[:70])
    right = net.predict(X).argmax(axis=1) == CLASSES
    assert list(history) == ["loss", "accuracy", "val_loss", "val_accuracy"]
    assert history["accuracy"] == pytest.approx([np.average(right[:70], weights=WEIGHTS[:70])] * 2)
    assert history["val_accuracy"] == pytest.approx([right[70:].mean()] * 2)


@pytest.mark.parametrize("classes", [2, 7, 16, 17])
def test_accuracy_on_many_rows_gives_a_tie_to_the_first_class(classes):
    scores = np.random.default_rng(0).integers(-2, 1, (9000, classes)).astype(np.float32)
    net = xpnn.Network([xpnn.Dense(classes, classes, init=lambda *_: np.eye(classes))], compile=False)
    trainer = xpnn.Trainer(net, "cross_entropy", metrics="accuracy")
    assert trainer.evaluate(scores, scores.argmax(axis=1))["accuracy"] == 1


def test_metrics_do_not_change_what_is_learned():
    nets = [xpnn.MLP([4, 8, 3], dropout=0.2, seed=0) for _ in range(2)]
    for net, chosen in zip(nets, [(), ["accuracy"]], strict=True):
        xpnn.Trainer(net, "cross_entropy", metrics=chosen).fit(X, CLASSES, 2)
    np.testing.assert_array_equal(nets[0].predict(X), nets[1].predict(X))


@pytest.mark.parametrize(("activation", "threshold"), [("sigmoid", 0.5), ("identity", 0.0)])
def test_binary_accuracy_judges_each_output_as_a_probability_or_a_logit(activation, threshold):
    net, labels = xpnn.MLP([4, 2], output_activation=activation, seed=0), X[:, :2] > 0
    figures = xpnn.Trainer(net, "binary_cross_entropy").evaluate(X, labels, metrics="accuracy")
    assert figures["accuracy"] == pytest.approx(np.mean((net.predict(X) > threshold) == labels))


def test_accuracy_takes_one_hot_targets_under_squared_error():
    net = xpnn.MLP([4, 3], seed=0)
    figures = xpnn.Trainer(net, "squared_error").evaluate(X, np.eye(3)[CLASSES], metrics="accuracy")
    assert figures["accuracy"] == pytest.approx(np.mean(net.predict(X).argmax(axis=1) == CLASSES))


def test_regression_metrics_are_in_the_users_units(on_backend):
    net = xpnn.MLP([4, 8, 2], seed=0, **on_backend).standardize(X, NUMBERS)
    trainer = xpnn.Trainer(net, "squared_error", metrics={"r2": "r2", "mae": metrics.mean_absolute_error})
    figures, predictions = trainer.evaluate(X, NUMBERS, WEIGHTS), net.predict(X)
    for name, function in {"r2": metrics.r2_score, "mae": metrics.mean_absolute_error}.items():
        assert figures[name] == pytest.approx(function(NUMBERS, predictions, sample_weight=WEIGHTS), rel=1e-5)


@pytest.mark.parametrize("dtype", ["int64", "float32"])
def test_a_standardized_target_of_zero_reaches_a_metric_as_zero(dtype):
    y = np.maximum(X * 977, 0).astype(dtype)
    trainer = xpnn.Trainer(xpnn.MLP([4, 4], seed=0).standardize(X, y), "huber")
    assert trainer.evaluate(X, y, metrics={"zeros": lambda y, _: np.sum(y == 0)})["zeros"] == np.sum(y == 0)


@pytest.mark.parametrize(
    ("loss", "activation"), [("poisson", "exp"), ("tweedie", "exp"), ("binary_cross_entropy", "sigmoid")]
)
def test_r2_is_of_rates_and_probabilities_never_of_their_logarithms(loss, activation):
    net, y = xpnn.MLP([4, 1], output_activation=activation, seed=0), CLASSES % 2
    r2 = xpnn.Trainer(net, loss).evaluate(X, y, metrics="r2")["r2"]
    assert r2 == pytest.approx(metrics.r2_score(y, net.predict(X)), rel=1e-5)
    with pytest.raises(ValueError, match="End the network in"):
        xpnn.Trainer(xpnn.MLP([4, 1]), loss, metrics="r2")


def test_r2_of_many_parts_is_that_of_the_whole(monkeypatch):
    monkeypatch.setattr("xpnn.data.windows.VALUES_PER_WINDOW", 60)
    y = np.column_stack([NUMBERS[:, 1], np.full(90, 0.1)])
    net = xpnn.MLP([4, 2], dtype="float64", seed=0)
    chunks = list(zip(np.split(X, 9), np.split(y, 9), strict=True))
    r2 = xpnn.Trainer(net, "squared_error").evaluate(chunks, metrics="r2")["r2"]
    constant_target_that_is_missed = 0.0
    assert r2 == pytest.approx((metrics.r2_score(y[:, 0], net.predict(X)[:, 0]) + constant_target_that_is_missed) / 2)


@pytest.mark.parametrize(
    ("chosen", "y", "error", "message"),
    [
        ("acuracy", NUMBERS, ValueError, "Did you mean 'accuracy'"),
        ([3], NUMBERS, TypeError, "A metric must be a name"),
        ({"loss": "r2"}, NUMBERS, ValueError, "cannot go by the name 'loss'"),
        (["r2", "r2"], NUMBERS, ValueError, "cannot go by the name 'r2'"),
        ("accuracy", NUMBERS, ValueError, 'For regression, use "r2"'),
        ("r2", CLASSES % 2, ValueError, 'For classes, use "accuracy"'),
        ([np.subtract], NUMBERS, TypeError, "must give a single number"),
    ],
)
def test_a_metric_that_makes_no_sense_is_refused(chosen, y, error, message):
    trainer = xpnn.Trainer(xpnn.MLP([4, 2], seed=0), "squared_error" if y.ndim == 2 else "cross_entropy")
    with pytest.raises(error, match=message):
        trainer.evaluate(X, y, metrics=chosen)
