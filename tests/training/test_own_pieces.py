"""A user's own activation, layer, loss and optimizer are compiled, or run eagerly, but never frozen."""

import numpy as np
import pytest

import xpnn
from xpnn.backend import to_numpy

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(11, 3)), RNG.normal(size=(11, 2))


class Snake(xpnn.ActivationFunction):
    def __init__(self, frequency):
        self.frequency = frequency

    def forward(self, xp, Z):
        return Z + xp.sin(self.frequency * Z) ** 2 / self.frequency

    def derivative(self, xp, Z, A):
        return 1.0 + xp.sin(2 * self.frequency * Z)


class Centre(xpnn.Layer):
    """Takes off a share of the batch's mean, by `mean` one way and by `shape` the other, and learns a gain."""

    def __init__(self, width):
        self.width, self.shares, self.active = width, np.full((width, 1), 0.5), True

    def initialize(self, rng):
        return {"gain": np.ones((self.width, 1))}

    def _shares(self, xp, X):
        return xp.asarray(self.shares, device=X.device) if self.active else 0.0

    def forward(self, xp, params, X, context):
        centred = X - self._shares(xp, X) * xp.mean(X, axis=1, keepdims=True)
        return params["gain"] * centred, centred

    def backward(self, xp, params, centred, dY, context):
        dC = params["gain"] * dY
        dX = dC - self._shares(xp, dY) * xp.sum(dC, axis=1, keepdims=True) / dY.shape[1]
        return dX, {"gain": xp.sum(dY * centred, axis=1, keepdims=True)}


class PowerError(xpnn.Loss):
    power = 4

    def forward(self, xp, A, Y):
        return xp.sum(xp.abs(A - Y) ** self.power, axis=0, keepdims=True) / self.power

    def backward(self, xp, A, Y):
        return xp.sign(A - Y) * xp.abs(A - Y) ** (self.power - 1)


class Adagrad(xpnn.Optimizer):
    def __init__(self, lr):
        self.lr = lr

    def initialize(self, W):
        return {"squares": np.full_like(W, 0.1)}

    def update(self, xp, W, dW, memory, lr, t):
        squares = memory["squares"] + dW**2
        return W - lr * dW / xp.sqrt(squares), {"squares": squares}


def own_trainer(**options):
    layers = [xpnn.Dense(3, 5, Snake(1.5)), Centre(5), xpnn.Dense(5, 2)]
    return xpnn.Trainer(xpnn.Network(layers, dtype="float64", seed=0, **options), PowerError(), Adagrad(0.05), 4)


def assert_same_weights(net, reference):
    for name, W in reference.weights().items():
        np.testing.assert_allclose(to_numpy(net.weights()[name]), W, rtol=1e-9, atol=1e-12, err_msg=name)


def test_own_pieces_learn_and_stay_right_on_a_short_batch(engine):
    trainer, reference = own_trainer(**engine), own_trainer(compile=False)
    assert max(xpnn.check_gradients(trainer.net, trainer.loss, X, Y).values()) < 1e-6
    losses = trainer.fit(X, Y, 10)["loss"]
    assert trainer.compiled == engine["compile"]
    assert losses == pytest.approx(reference.fit(X, Y, 10)["loss"], rel=1e-9)
    assert losses[-1] < losses[0] / 2
    np.testing.assert_allclose(trainer.net.predict(X[:3]), reference.net.predict(X[:3]), rtol=1e-9)


CHANGES = {
    "a float": lambda trainer: setattr(trainer.net.layers[0].activation, "frequency", 0.7),
    "an integer": lambda trainer: setattr(trainer.loss, "power", 2),
    "a flag": lambda trainer: setattr(trainer.net.layers[1], "active", False),
    "an array, in place": lambda trainer: trainer.net.layers[1].shares.fill(0.9),
    "the learning rate": lambda trainer: setattr(trainer.optimizer, "lr", 0.2),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_an_attribute_that_changes_between_fits_takes_effect(engine, change):
    trainer, reference, unchanged = own_trainer(**engine), own_trainer(compile=False), own_trainer(compile=False)
    for each in (trainer, reference, unchanged):
        each.fit(X, Y)
        each.net.predict(X[:3])
        if each is not unchanged:
            change(each)
        each.fit(X, Y)
    assert_same_weights(trainer.net, reference.net)
    np.testing.assert_allclose(trainer.net.predict(X[:3]), reference.net.predict(X[:3]), rtol=1e-9)
    assert not np.allclose(reference.net.predict(X), unchanged.net.predict(X), atol=1e-3)


def test_a_subclass_of_a_built_in_piece_is_compiled_as_it_is_now(engine):
    class Capped(xpnn.activations.ReLU):
        cap = 0.5

        def forward(self, xp, Z):
            return xp.clip(Z, 0.0, self.cap)

    net = xpnn.MLP([3, 2], output_activation=Capped(), seed=0, **engine)
    assert net.predict(X).max() == 0.5
    Capped.cap = 0.25
    assert net.predict(X).max() == 0.25


class Slip(xpnn.Layer):
    def __init__(self, gradients, updates):
        self.gradients, self.updates = gradients, updates

    def initialize(self, rng):
        return {"b": np.zeros((2, 1))}

    def forward(self, xp, params, X, context):
        for name in self.updates:
            context.update(name, context.batch_mean(xp, X))
        return X + params["b"], None

    def backward(self, xp, params, saved, dY, context):
        return dY, dict.fromkeys(self.gradients, xp.sum(dY, axis=1, keepdims=True))


class MeanError(xpnn.losses.SquaredError):
    backward = xpnn.losses.SquaredError.backward

    def forward(self, xp, A, Y):
        return xp.mean((A - Y) ** 2, keepdims=True)


@pytest.mark.parametrize(
    ("layer", "loss", "message"),
    [
        (Slip([], []), "huber", "no gradient for 1.b"),
        (Slip(["B"], []), "huber", "a gradient for 1.B, which is not a weight"),
        (Slip(["b"], ["b"]), "huber", r"got 1.b, which its layer's statistics\(\) does not list"),
        (Slip(["b"], []), MeanError(), "leave the mean to the trainer"),
    ],
)
def test_a_piece_that_gives_the_wrong_things_is_refused(engine, layer, loss, message):
    with pytest.raises(ValueError, match=message):
        xpnn.Trainer(xpnn.Network([xpnn.Dense(3, 2), layer], **engine), loss).fit(X, Y, sample_weight=np.ones(11))


class BranchesOnValues(xpnn.Optimizer):
    lr = 0.01

    def update(self, xp, W, dW, memory, lr, t):
        return W - lr * (dW if xp.max(xp.abs(dW)) < 0.5 else xp.sign(dW)), {}


class CountsItsCalls(xpnn.Optimizer):
    """Its rate falls so seldom that two traces in a row are alike."""

    lr, calls = 0.01, 0

    def update(self, xp, W, dW, memory, lr, t):
        self.calls += 1
        return W - lr * 0.5 ** (self.calls // 100) * dW, {}


class KeepsItsOwnVelocity(xpnn.Optimizer):
    def __init__(self):
        self.lr, self.velocities = 0.01, {}

    def update(self, xp, W, dW, memory, lr, t):
        self.velocities[W.shape] = 0.9 * self.velocities.get(W.shape, 0.0) + dW
        return W - lr * self.velocities[W.shape], {}


class DecaysAnArray(xpnn.Optimizer):
    def __init__(self):
        self.lr, self.scale = 0.01, np.ones((1, 1))

    def update(self, xp, W, dW, memory, lr, t):
        self.scale *= 0.999
        return W - lr * self.scale * dW, {}


@pytest.mark.parametrize(
    ("optimizer", "reason"),
    [
        (BranchesOnValues, "branches on an array"),
        (CountsItsCalls, "changes its own attributes"),
        (KeepsItsOwnVelocity, "kept from an earlier step"),
        (DecaysAnArray, "differs from call to call"),
    ],
)
def test_what_cannot_be_traced_is_refused_or_run_eagerly(optimizer, reason):
    forced, automatic, eager = (
        xpnn.Trainer(xpnn.MLP([3, 2], dtype="float64", compile=compile, seed=0), "squared_error", optimizer(), 1)
        for compile in (True, "auto", False)
    )
    start, many = forced.net.weights(), (np.tile(X, (150, 1)), np.tile(Y, (150, 1)))
    with pytest.raises(xpnn.CompileError, match=reason):
        forced.fit(X, Y)
    np.testing.assert_equal(forced.net.weights(), start)
    with pytest.warns(RuntimeWarning, match=f"Running eagerly.*{reason}"):
        history = automatic.fit(*many)
    assert history == eager.fit(*many)


class KeepsItsMask(xpnn.Layer):
    """Hands a value from forward to backward on `self`, as many textbooks do."""

    def forward(self, xp, params, X, context):
        self.mask = xp.astype(X > 0.0, X.dtype)
        return X * self.mask, None

    def backward(self, xp, params, saved, dY, context):
        return dY * self.mask, {}


def test_a_layer_that_keeps_a_value_for_backward_is_compiled_and_holds_no_tracer_after():
    own, built_in = (
        xpnn.Network([xpnn.Dense(3, 5), middle, xpnn.Dense(5, 2)], dtype="float64", compile=compile, seed=0)
        for middle, compile in [(KeepsItsMask(), True), (xpnn.Activation("relu"), False)]
    )
    for net in (own, built_in):
        xpnn.Trainer(net, "squared_error", xpnn.SGD(0.1), 4).fit(X, Y, 2)
    assert_same_weights(own, built_in)
    assert isinstance(own.layers[1].mask, np.ndarray)


@pytest.mark.parametrize("seed", range(3))
def test_gradients_that_lie_exactly_on_a_kink_pass_the_check(seed):
    net = xpnn.MLP([2, 8, 2], output_activation="softmax", seed=seed)
    errors = xpnn.check_gradients(net, "cross_entropy", [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
    assert errors.keys() == net.weights().keys()
    assert max(errors.values()) < 1e-5


class RowsAsExamples(xpnn.Layer):
    def forward(self, xp, params, X, context):
        return X @ xp.ones((3, 3))


class NothingSaved(xpnn.Layer):
    def forward(self, xp, params, X, context):
        return X * X

    def backward(self, xp, params, saved, dY, context):
        return 2.0 * saved * dY, {}


class NoDict(NothingSaved):
    def backward(self, xp, params, saved, dY, context):
        return dY


@pytest.mark.parametrize(
    ("layer", "note"),
    [(RowsAsExamples(), "a column per example"), (NothingSaved(), r"\(Y, saved\)"), (NoDict(), r"\(dX, grads\)")],
)
def test_an_error_in_a_layer_of_your_own_names_it_and_the_rule(layer, note):
    with pytest.raises((TypeError, ValueError), match=rf"layer 1 \({type(layer).__name__}\).*{note}"):  # noqa: PT012
        net = xpnn.Network([xpnn.Dense(2, 3), layer], compile=False)
        xpnn.Trainer(net, "squared_error").gradients(np.ones((5, 2)), np.ones((5, 3)))
