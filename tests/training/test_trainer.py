"""What fit, step and gradients compute, against a few lines of NumPy."""

import numpy as np
import pytest

import xpnn
from xpnn.backend import to_numpy

RNG = np.random.default_rng(0)
X, Y, WEIGHTS = RNG.normal(size=(10, 3)), RNG.normal(size=(10, 2)), 5 * RNG.random(10)
CLASSES = RNG.integers(0, 2, 10)


def weights_of(net):
    return {name: to_numpy(W) for name, W in net.weights().items()}


def linear(options, batch_size, **settings):
    net = xpnn.MLP([3, 2], dtype="float64", seed=0, **options)
    return xpnn.Trainer(net, "squared_error", xpnn.SGD(0.1), batch_size, **settings)


def descend(start, batch_size, epochs, sample_weight):
    """Least squares by minibatches in order: the final W, and each epoch's loss while and after it is trained."""
    W, b, share = start["0.W"].copy(), start["0.b"].copy(), sample_weight / sample_weight.mean()
    history = {"loss": [], "val_loss": []}
    for _ in range(epochs):
        total = 0.0
        for rows in np.split(np.arange(len(X)), range(batch_size, len(X), batch_size)):
            errors = W @ X[rows].T + b - Y[rows].T
            total += 0.5 * np.sum(share[rows] * errors**2)
            dZ = share[rows] * errors / len(rows)
            W, b = W - 0.1 * dZ @ X[rows], b - 0.1 * dZ.sum(axis=1, keepdims=True)
        history["loss"].append(total / len(X))
        history["val_loss"].append(0.5 * np.sum((W @ X[:4].T + b - Y[:4].T) ** 2) / 4)
    return W, history


@pytest.mark.parametrize("sample_weight", [None, WEIGHTS], ids=["equal", "weighted"])
@pytest.mark.parametrize("batch_size", [1, 4, 1000], ids=["single", "short last", "larger than the data"])
def test_fit_is_minibatch_gradient_descent(engine, batch_size, sample_weight):
    trainer = linear(engine, batch_size, shuffle=False)
    W, expected = descend(weights_of(trainer.net), batch_size, 3, np.ones(10) if sample_weight is None else WEIGHTS)
    history = trainer.fit(X, Y, epochs=3, validation=(X[:4], Y[:4]), sample_weight=sample_weight)
    assert history == {name: pytest.approx(values, rel=1e-12) for name, values in expected.items()}
    assert {type(value) for values in history.values() for value in values} == {float}
    np.testing.assert_allclose(weights_of(trainer.net)["0.W"], W, rtol=1e-12)
    assert trainer.compiled == engine["compile"]


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("batch_size", [5, 4], ids=["whole", "short last"])
def test_a_callback_that_only_watches_changes_no_bit(engine, batch_size, shuffle):
    nets = (xpnn.MLP([3, 33, 2], "tanh", seed=0, **engine) for _ in range(2))
    alone, watched = (xpnn.Trainer(net, "squared_error", batch_size=batch_size, shuffle=shuffle) for net in nets)
    assert alone.fit(X, Y, 6) == watched.fit(X, Y, 6, callbacks=lambda *_: None)
    np.testing.assert_equal(weights_of(alone.net), weights_of(watched.net))
    assert alone.epoch == 6


def test_step_applies_the_gradients_which_change_nothing_themselves(engine):
    trainer = linear(engine, batch_size=4)
    before = weights_of(trainer.net)
    grads = {name: to_numpy(dW) for name, dW in trainer.gradients(X, Y).items()}
    trainer.gradients(2 * X, Y)
    np.testing.assert_equal(weights_of(trainer.net), before)
    assert trainer.step(X, Y) == pytest.approx(descend(before, 10, 1, np.ones(10))[1]["loss"][0], rel=1e-12)
    for name, W in weights_of(trainer.net).items():
        np.testing.assert_allclose(W, before[name] - 0.1 * grads[name], rtol=1e-12)


def test_a_whole_weight_counts_as_so_many_copies_of_its_example(engine):
    counts, trainer = np.arange(10) % 3, linear(engine, batch_size=4)
    weighted = trainer.gradients(X, Y, sample_weight=1e300 * counts)
    for name, dW in trainer.gradients(np.repeat(X, counts, axis=0), np.repeat(Y, counts, axis=0)).items():
        np.testing.assert_allclose(to_numpy(weighted[name]), to_numpy(dW), rtol=1e-12)


def with_dropout(options, seed=0):
    net = xpnn.MLP([3, 8, 2], dropout=0.3, dtype="float64", seed=0, **options)
    return xpnn.Trainer(net, "squared_error", xpnn.Adam(0.01), batch_size=4, seed=seed)


def test_fit_continues_from_where_the_trainer_stands(engine):
    once, in_parts = with_dropout(engine), with_dropout(engine)
    parts = [in_parts.fit(X, Y, epochs)["loss"] for epochs in (1, 0, 2)]
    assert [len(part) for part in parts] == [1, 0, 2]
    assert once.fit(X, Y, 3)["loss"] == parts[0] + parts[2]
    np.testing.assert_equal(weights_of(in_parts.net), weights_of(once.net))


def test_one_seed_gives_the_same_shuffles_and_masks_everywhere(engine):
    expected = with_dropout({"compile": False}).fit(X, Y, 3)["loss"]
    assert with_dropout(engine).fit(X, Y, 3)["loss"] == pytest.approx(expected, rel=1e-10)
    assert with_dropout(engine, seed=1).fit(X, Y, 3)["loss"] != pytest.approx(expected, rel=1e-3)


def test_each_epoch_visits_every_example_once_in_a_new_order(engine):
    # Step t takes the weight of its one example from 0 to t, since the learning rate is t and the error is −1.
    net = xpnn.Network([xpnn.Dense(10, 1, bias=False)], seed=0, **engine)
    trainer = xpnn.Trainer(net, "squared_error", xpnn.SGD(lambda xp, steps: steps + 1.0), batch_size=1)
    orders = []
    for epoch in range(2):
        net.set_weights({"0.W": np.zeros(10)})
        trainer.fit(np.eye(10), np.ones(10))
        orders.append((weights_of(net)["0.W"][0] - 10 * epoch).tolist())
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(1, 11))
    assert sorted(orders[0]) != orders[0] != orders[1]


CROSS_ENTROPIES = pytest.mark.parametrize(
    ("loss", "activation", "y"), [("cross_entropy", "softmax", CLASSES), ("binary_cross_entropy", "sigmoid", Y > 0)]
)


@CROSS_ENTROPIES
def test_ending_in_probabilities_trains_exactly_as_ending_in_logits(engine, loss, activation, y):
    nets = [xpnn.MLP([3, 2], output_activation=end, seed=0, **engine) for end in (activation, "identity")]
    histories = [xpnn.Trainer(net, loss, xpnn.SGD(0.1), 10).fit(X, y, 2) for net in nets]
    assert histories[0] == histories[1]
    np.testing.assert_equal(weights_of(nets[0]), weights_of(nets[1]))


@CROSS_ENTROPIES
def test_logits_of_ten_thousand_give_the_exact_loss(engine, loss, activation, y):
    net = xpnn.MLP([3, 2], output_activation=activation, init="zeros", **engine)
    net.set_weights({"0.b": [10_000, -10_000]})
    assert net.predict(X).tolist() == [[1, 0]] * 10
    expected = 20_000 * y.mean() if y.ndim == 1 else 10_000 * (y != [1, 0]).sum(axis=1).mean()
    assert xpnn.Trainer(net, loss, xpnn.SGD(0.1), 10).step(X, y) == pytest.approx(expected, rel=1e-6)


def test_fit_prints_nothing_unless_asked(capfd):
    trainer = linear({}, batch_size=4)
    trainer.fit(X, Y, 2)
    assert tuple(capfd.readouterr()) == ("", "")
    trainer.fit(X, Y, 2, progress=True)
    printed = capfd.readouterr()
    assert (printed.out, "loss" in printed.err) == ("", True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": "crossentropy"}, "Did you mean 'cross_entropy'"),
        ({"optimizer": "adan"}, "Did you mean 'adam'"),
        ({"optimizer": xpnn.Adam}, r"Adam\("),
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"shuffle": "no"}, "shuffle must be True or False"),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        xpnn.Trainer(xpnn.MLP([3, 2]), **{"loss": "squared_error"} | settings)


class Cube(xpnn.ActivationFunction):
    def __init__(self, factor):
        self.factor = factor

    def forward(self, xp, Z):
        return Z**3

    def derivative(self, xp, Z, A):
        return self.factor * Z**2


def test_check_gradients_passes_a_right_derivative_and_names_a_wrong_one(on_backend):
    right, wrong = (xpnn.MLP([3, 4, 2], Cube(factor), seed=0, **on_backend) for factor in (3.0, 3.001))
    errors = xpnn.check_gradients(right, "cross_entropy", X, CLASSES, WEIGHTS)
    assert errors.keys() == right.weights().keys()
    assert max(errors.values()) < 1e-6
    with pytest.raises(AssertionError, match=r"The gradient of 0.[Wb] is wrong"):
        xpnn.check_gradients(wrong, "cross_entropy", X, CLASSES)


def test_a_long_epoch_too_visits_every_example_once_in_a_new_order():
    seen = []
    rows = np.arange(10_001.0)[:, None]
    metrics = {"order": lambda y, predictions: seen.append(np.ravel(y)) or 0.0}
    xpnn.Trainer(xpnn.MLP([1, 1]), "squared_error", batch_size=5000, seed=0, metrics=metrics).fit(rows, rows, 2)
    np.testing.assert_array_equal(np.sort(seen), [rows[:, 0]] * 2)
    assert max(abs(np.corrcoef(seen[0], other)[0, 1]) for other in (seen[1], rows[:, 0])) < 0.05


def test_finite_values_whose_sum_overflows_are_not_refused():
    X = np.full((70_000, 4), 1e37, np.float32)
    net = xpnn.MLP([4, 1])
    net.set_weights({"0.W": np.zeros((1, 4))})
    assert xpnn.Trainer(net, "squared_error").evaluate(X, np.ones(len(X)))["loss"] == 0.5


def test_a_time_limit_ends_a_fit_after_a_whole_epoch_that_a_checkpoint_goes_on_from(monkeypatch, tmp_path):
    X, clock = np.ones((4, 1)), [0.0]
    monkeypatch.setattr("time.monotonic", lambda: clock[0])

    def fit(**options):
        trainer = xpnn.Trainer(xpnn.MLP([1, 1], seed=0), "squared_error", batch_size=2)
        return trainer.fit(X, X, callbacks=lambda *_: clock.insert(0, clock[0] + 1), **options)["loss"]

    assert [len(fit(time_limit=2.5)), len(fit(time_limit=0.1)), len(fit(time_limit=9, epochs=2))] == [3, 1, 2]
    fit(time_limit=2, checkpoint=tmp_path / "fit")
    assert fit(time_limit=3, checkpoint=tmp_path / "fit") == fit(epochs=5)
    with pytest.raises(ValueError, match="time_limit"):
        fit(time_limit=0)
