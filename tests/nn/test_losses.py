"""Each loss against its definition, and against what it should make a network learn."""

import numpy as np
import pytest

import xpnn
from xpnn import losses
from xpnn.backend import to_numpy

RNG = np.random.default_rng(0)
Z, REAL, SHARES = RNG.normal(size=(9, 4)) * 2, RNG.normal(size=(9, 4)), RNG.dirichlet(np.ones(4), 9)
CLASSES, COUNTS, W = np.arange(9) % 4, RNG.poisson(3, (9, 4)), np.array([0.5, 2, 0, 3])
P, S = np.exp(Z) / np.exp(Z).sum(axis=1, keepdims=True), 1 / (1 + np.exp(-Z))
GAP = np.abs(Z - REAL)


def pinball(level, prediction, y):
    return np.maximum(level * (y - prediction), (level - 1) * (y - prediction))


CASES = {
    "absolute": ("absolute_error", REAL, GAP),
    "huber": (losses.Huber(1.5), REAL, np.where(GAP < 1.5, GAP**2 / 2, 1.5 * (GAP - 0.75))),
    "quantiles": (
        losses.Quantile([0.1, 0.3, 0.5, 0.9]),
        REAL[:, 0],
        pinball(np.array([0.1, 0.3, 0.5, 0.9]), Z, REAL[:, :1]),
    ),
    "quantiles of two": (
        losses.Quantile([0.2, 0.7]),
        REAL[:, :2],
        pinball(0.2, Z[:, :2], REAL[:, :2]) + pinball(0.7, Z[:, 2:], REAL[:, :2]),
    ),
    "median": ("quantile", REAL, GAP / 2),
    "poisson": ("poisson", COUNTS, np.exp(Z) - COUNTS * Z),
    "classes": (losses.CrossEntropy(0.2, W), CLASSES, -W * (0.8 * np.eye(4)[CLASSES] + 0.05) * np.log(P)),
    "shares": (losses.CrossEntropy(class_weights={3: 3, 2: 0, 1: 2, 0: 0.5}), SHARES, -W * SHARES * np.log(P)),
    "labels": (
        losses.BinaryCrossEntropy(0.2, W),
        SHARES,
        -W * (0.8 * SHARES + 0.1) * np.log(S) - (0.9 - 0.8 * SHARES) * np.log(1 - S),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_loss_and_gradient_follow_the_definition(engine, name):
    assert_follows(engine, *CASES[name])


@pytest.mark.parametrize(("loss", "power"), [("tweedie", 1.5), (losses.Tweedie(1.1), 1.1), ("gamma", 2)])
def test_tweedie_and_gamma_are_half_of_scikit_learns_deviances(engine, loss, power):
    y = np.exp(REAL) * ((COUNTS > 2) | (power == 2))
    deviance = pytest.importorskip("sklearn.metrics").mean_tweedie_deviance(y.ravel(), np.exp(Z).ravel(), power=power)
    assert_follows(engine, loss, y, np.full(y.shape, deviance / 2))


def assert_follows(engine, loss, y, terms):
    nets = [xpnn.MLP([4, 4], dtype="float64", **options) for options in (engine, {"compile": False})]
    for net in nets:
        net.set_weights({"0.W": np.eye(4)})
        xpnn.check_gradients(net, loss, Z, y)
        assert xpnn.Trainer(net, loss, xpnn.SGD(0.1)).step(Z, y) == pytest.approx(terms.sum() / 9, rel=1e-12)
    np.testing.assert_allclose(to_numpy(nets[0].weights()["0.W"]), nets[1].weights()["0.W"], atol=1e-12)


def test_quantiles_and_means_are_learned():
    rng, X = np.random.default_rng(0), np.zeros((1000, 1))
    y, counts = rng.exponential(size=1000), rng.poisson(4, 1000)
    for net, loss, targets, expected in [
        (xpnn.MLP([1, 3], compile=False), losses.Quantile([0.1, 0.5, 0.9]), y, np.quantile(y, [0.1, 0.5, 0.9])),
        (xpnn.MLP([1, 1], output_activation="exp", compile=False), "poisson", counts, [counts.mean()]),
        (xpnn.MLP([1, 1], output_activation="exp", compile=False), "tweedie", y * counts, [(y * counts).mean()]),
        (xpnn.MLP([1, 1], output_activation="exp", compile=False), "gamma", 3 * y, [3 * y.mean()]),
    ]:
        xpnn.Trainer(net, loss, xpnn.Adam(xpnn.schedules.Cosine(0.1, 300)), batch_size=1000).fit(X, targets, 300)
        np.testing.assert_allclose(net.predict(X[:1])[0], expected, atol=0.02)


@pytest.mark.parametrize(
    ("make", "y", "message"),
    [
        (lambda: losses.Quantile([0.5, 1]), REAL, "levels must lie"),
        (lambda: losses.Quantile([0.1, 0.9]), REAL[:, 0], "need 2 outputs"),
        (lambda: losses.Huber(0), REAL, "delta"),
        (lambda: "poisson", -COUNTS, "no count is negative"),
        (lambda: "tweedie", REAL, "amounts of 0 or more"),
        (lambda: "gamma", np.eye(4)[CLASSES], "amounts above 0"),
        (lambda: losses.Tweedie(2), COUNTS, "power must lie"),
        (lambda: losses.CrossEntropy(class_weights=[2]), CLASSES, "lists 1, but the network has 4"),
        (lambda: losses.CrossEntropy(class_weights={1: 5}), CLASSES, "every one from 0"),
        (lambda: losses.CrossEntropy(class_weights=-W), CLASSES, "class_weights must lie"),
        (lambda: losses.BinaryCrossEntropy(positive_weight=[1, 2]), SHARES, "lists 2"),
    ],
)
def test_settings_and_targets_that_cannot_work_are_refused(make, y, message):
    with pytest.raises(ValueError, match=message):
        xpnn.Trainer(xpnn.MLP([4, 4]), make()).step(Z, y)


def test_class_weights_from_value_counts_go_by_class_and_not_by_position():
    counts = pytest.importorskip("pandas").Series([1, 1, 1, 1, 0]).value_counts()
    assert losses.CrossEntropy(class_weights=1 / counts).class_weights == (1, 0.25)


def test_poisson_refuses_an_output_that_is_no_log_rate():
    with pytest.raises(ValueError, match='End it in "exp"'):
        xpnn.Trainer(xpnn.MLP([4, 1], output_activation="softplus"), "poisson")


def test_gaussian_is_the_negative_log_density_less_its_constant(engine):
    nets = [
        xpnn.MLP([4, 4], "relu", "gaussian", dtype="float64", **options) for options in (engine, {"compile": False})
    ]
    y, deviation = REAL[:, :2], np.logaddexp(0, Z[:, 2:]) + 1e-6
    terms = np.log(deviation) + (Z[:, :2] - y) ** 2 / (2 * deviation**2)
    for net in nets:
        net.set_weights({"0.W": np.eye(4)})
        xpnn.check_gradients(net, "gaussian", Z, y)
        assert xpnn.Trainer(net, "gaussian", xpnn.SGD(0.1)).step(Z, y) == pytest.approx(terms.sum() / 9, rel=1e-12)
    np.testing.assert_allclose(to_numpy(nets[0].weights()["0.W"]), nets[1].weights()["0.W"], rtol=1e-10)


@pytest.mark.parametrize("z", [-1e4, -90, -14, 1e4])
def test_gaussian_stays_finite_in_float32_at_any_deviation(engine, z):
    net = xpnn.MLP([1, 2], output_activation="gaussian", init="zeros", **engine)
    net.set_weights({"0.b": [0, z]})
    assert np.isfinite(xpnn.Trainer(net, "gaussian").fit([[1.0], [1.0]], [0.0, 100.0], epochs=3)["loss"]).all()


def test_two_learned_deviations_cover_95_percent_where_the_noise_depends_on_x():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (22_000, 1))
    y = np.sin(2 * x) + (0.05 + 0.15 * (x + 2)) * rng.normal(size=x.shape)
    net = xpnn.MLP([1, 32, 32, 2], output_activation="gaussian", seed=0, compile=False)
    xpnn.Trainer(net, "gaussian", seed=0).fit(x[:2000], y[:2000], epochs=40)
    mean, deviation = net.predict(x[2000:]).T
    covered, is_quiet = np.abs(y[2000:, 0] - mean) < 2 * deviation, x[2000:, 0] < 0
    assert 0.93 < covered.mean() < 0.97
    assert 0.92 < covered[is_quiet].mean() < 0.98  # one deviation for all x would cover all of these
    assert 0.92 < covered[~is_quiet].mean() < 0.98


def test_gaussian_refuses_a_network_without_two_outputs_per_target():
    with pytest.raises(ValueError, match='end it in the activation "gaussian"'):
        xpnn.Trainer(xpnn.MLP([4, 2]), "gaussian")
    with pytest.raises(ValueError, match="need 8 outputs, but the network has 4"):
        xpnn.Trainer(xpnn.MLP([4, 4], output_activation="gaussian"), "gaussian").step(Z, REAL)
