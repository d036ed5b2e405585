"""A piece needs only `forward`, and what is derived from that equals what is written by hand."""

import copy
import functools
from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse

import xpnn
from tests.engines.random_programs import run_function
from xpnn.backend import choose_backend, to_numpy
from xpnn.compiler.derivatives import derivative, vjp
from xpnn.compiler.interpreted import Interpreted
from xpnn.compiler.schedule import schedule
from xpnn.compiler.trace import trace
from xpnn.nn import activations, losses
from xpnn.nn.context import Context
from xpnn.nn.parallel import Parallel
from xpnn.nn.sequential import Container, Sequential, has_own_backward

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(11, 4)), RNG.random((11, 2))


def without_backward(piece):
    """The same piece, of a subclass that asks for its backward to be derived."""
    base = next(base for base in (xpnn.Layer, xpnn.ActivationFunction, xpnn.Loss) if isinstance(piece, base))
    twin = copy.copy(piece)
    object.__setattr__(twin, "__class__", xpnn.pure(type("Derived", (type(piece),), {"backward": base.backward})))
    return twin


def gradients(layers, loss="squared_error", X=X, y=Y, **options):
    net = xpnn.Network(layers, dtype="float64", seed=0, **options)
    return {name: to_numpy(dW) for name, dW in xpnn.Trainer(net, loss, seed=0).gradients(X, y).items()}


def assert_close(actual, expected):
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        np.testing.assert_allclose(actual[name], wanted, rtol=1e-9, atol=1e-12, err_msg=name)


@pytest.fixture
def run(engine):
    backend = choose_backend(engine["backend"], engine.get("device"))
    return lambda function, **data: run_function(function, {}, data, 64, None, backend, compile=engine["compile"])


def test_the_written_backward_of_each_layer_equals_the_derived_one(engine):
    layers = [
        xpnn.Embedding(4, {1: 3}, size=2),
        xpnn.Dense(5, 6, "tanh"),
        xpnn.BatchNorm(6),
        xpnn.Dropout(0.3),
        xpnn.Scale(6, gain=2.0),
        xpnn.Residual([xpnn.Dense(6, 6, "relu", bias=False), xpnn.BatchNorm(6), xpnn.Dropout(0.2)]),
        xpnn.LayerNorm(6),
        xpnn.Activation("gelu"),
        Parallel([xpnn.Dense(3, 1), xpnn.Dense(2, 1, "sigmoid")], inputs=[[5, 0, 2], [0, 1]]),
    ]
    coded = np.column_stack([X[:, 0], np.arange(11) % 3, X[:, 2:]])
    assert_close(gradients(map(without_backward, layers), X=coded, **engine), gradients(layers, X=coded, compile=False))


def test_the_written_backward_of_each_activation_and_loss_equals_the_derived_one(run):
    probabilities = RNG.dirichlet(np.ones(4), 11)
    data = {"Z": 3 * X * (np.arange(11) > 0)[:, None], "P": probabilities, "classes": np.arange(11)[:, None] % 4}
    cases = [(loss, "P", 4) for loss in losses.LOSSES.values() if not isinstance(loss, losses.Gaussian)]
    cases += [(losses.Quantile([0.1, 0.6]), "P", 2), (losses.Gaussian(), "P", 2)]
    cases += [(losses.CrossEntropy(0.1, [1, 2, 3, 4]), "classes", 1), (losses.BinaryCrossEntropy(0.1, 3.0), "P", 4)]

    def results(change):
        functions = {name: change(each) for name, each in activations.ACTIVATIONS.items()}
        changed = [(change(loss), *rest) for loss, *rest in cases]

        def function(xp, state, batch):
            Z, dA = batch["Z"], batch["P"]
            found = {name: each.backward(xp, Z, each.forward(xp, Z), dA) for name, each in functions.items()}
            for n, (loss, targets, rows) in enumerate(changed):
                found[f"loss {n}"] = loss.backward(xp, Z, batch[targets][:rows, :])
            return {}, found

        return run(function, **data)

    assert_close(results(without_backward), results(lambda piece: piece))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-4), ("float64", 1e-5)])
def test_second_derivatives_of_every_activation_are_right_and_finite(run, dtype, tolerance):
    """At a kink they are those of the left side, as the written first derivative is."""
    Z, rows = np.array([[-100, -7, -1.5, 0, 0.5, 3, 19, 25, 100], [0.5] * 9]), np.array([[1], [2]], dtype)
    functions = {name: each for name, each in activations.ACTIVATIONS.items() if name not in ("exp", "sine")}
    functions |= {"sine": activations.Sine(2.0), "exp": activations.Exp()}

    def inputs(xp, name, Z):
        return 0.5 * Z if name == "exp" else xp.flip(Z, axis=0) if name == "gaussian" else Z

    def slope(xp, Z, name):
        return derivative(rows.T @ functions[name].forward(xp, inputs(xp, name, Z)), Z, 0)

    def function(xp, state, batch):
        Z = batch["Z"]
        both_modes = {
            name: [derivative(slope(xp, Z, name), Z, 0), vjp(xp, slope, Z, 1, name)[1][:1]] for name in functions
        }
        return {}, {name: xp.concat(pair) for name, pair in both_modes.items()}

    def written_slope(name, shift):
        moved = inputs(np, name, Z + shift * np.eye(2, 1))
        with np.errstate(over="ignore"):
            dZ = functions[name].backward(np, moved, functions[name].forward(np, moved), rows + 0 * Z)
        return inputs(np, name, dZ)[0]

    for name, found in run(Interpreted(function), Z=Z.T.astype(dtype)).items():
        expected = (written_slope(name, 0) - written_slope(name, -1e-6)) / 1e-6
        np.testing.assert_allclose(found.T, [expected] * 2, rtol=tolerance, atol=tolerance, err_msg=name)


class Gated(xpnn.Layer):
    """It is not marked pure, returns its output alone, and uses all that a context offers."""

    def input_width(self):
        return 4

    def initialize(self, rng):
        return {"W": rng.normal(size=(3, 4)), "V": rng.normal(size=(3, 4)), "level": np.zeros((3, 1))}

    def statistics(self):
        return ("level",)

    def forward(self, xp, params, X, context):
        A = (params["W"] @ X) * xp.tanh(params["V"] @ X)
        if not context.training:
            return A - params["level"]
        context.update("level", params["level"] + context.batch_mean(xp, A))
        return (A - context.batch_mean(xp, A)) * context.uniform(xp, A) + A * context.normal(xp, A)


class GatedDense(xpnn.Dense):
    """Sparse inputs need a first layer that is a `Dense`."""

    initialize, statistics, forward, backward = Gated.initialize, Gated.statistics, Gated.forward, xpnn.Layer.backward


class Softsign(xpnn.ActivationFunction):
    def forward(self, xp, Z):
        return Z / (1.0 + xp.abs(Z))


class LogCosh(xpnn.Loss):
    def forward(self, xp, A, Y):
        return xp.sum(xp.log(xp.cosh(A - Y)), axis=0, keepdims=True)


def test_pieces_with_forward_alone_have_the_gradients_of_finite_differences(engine):
    layers = [xpnn.Dense(4, 4, Softsign()), Gated(), xpnn.PiecewiseLinear(3, {1: [-1, 0.1, 1]}), xpnn.Dense(5, 2)]
    xpnn.check_gradients(xpnn.Network(layers, seed=0), LogCosh(), X, Y)
    assert_close(gradients(layers, LogCosh(), **engine), gradients(layers, LogCosh(), compile=False))
    net = xpnn.Network(layers, dtype="float64", seed=0, **engine)
    slopes = [(net.predict(X + step) - net.predict(X - step)) / 2e-6 for step in 1e-6 * np.eye(4)]
    np.testing.assert_allclose(net.jacobian(X), np.stack(slopes, axis=2), atol=1e-7)


def test_a_derived_layer_takes_sparse_inputs_and_updates_its_statistics_once(engine):
    layers, thin = [GatedDense(4, 3), xpnn.Dense(3, 2)], X * (X > 0)
    net = xpnn.Network(layers, dtype="float64", seed=0, **engine)
    start = {name: to_numpy(W) for name, W in net.weights().items()}
    xpnn.Trainer(net, "squared_error").step(scipy.sparse.csr_array(thin), Y)
    A = (start["0.W"] @ thin.T) * np.tanh(start["0.V"] @ thin.T)
    np.testing.assert_allclose(to_numpy(net.weights()["0.level"]), A.mean(axis=1, keepdims=True))
    assert_close(gradients(layers, X=scipy.sparse.csr_array(thin), **engine), gradients(layers, X=thin, compile=False))


def test_an_elementwise_activation_gets_its_derivative():
    np.testing.assert_allclose(Softsign().derivative(np, X, None), (1 + np.abs(X)) ** -2)


class Reversal(xpnn.Layer):
    """Its backward is not the derivative of its forward."""

    def forward(self, xp, params, X, context):
        return X

    def backward(self, xp, params, saved, dY, context):
        return -dY, {}


@dataclass(frozen=True)
class Holder(Container):
    body: xpnn.Layer

    def forward(self, xp, params, X, context):
        return self.bind(xp, params, context)["body"](X)


def test_a_written_backward_is_used_inside_a_derived_one_and_in_the_jacobian(engine):
    plain, reversed_ = ([xpnn.Dense(4, 2), Holder(inner)] for inner in (xpnn.Activation("identity"), Reversal()))
    assert_close(gradients(reversed_, **engine), {name: -dW for name, dW in gradients(plain, **engine).items()})
    net = xpnn.Network([xpnn.Dense(4, 30), Holder(Reversal())], **engine)
    np.testing.assert_allclose(net.jacobian(X)[0], -to_numpy(net.weights()["0.W"]))
    assert has_own_backward(net.model)
    assert not has_own_backward(Sequential([*plain, Gated(), xpnn.Dense(3, 1, Softsign())]))


def test_a_backward_that_takes_the_name_of_a_built_in_one_is_still_used_in_the_jacobian():
    class Reversed(xpnn.Dense):
        @functools.wraps(xpnn.Dense.backward)
        def backward(self, xp, params, saved, dY, context):
            return super().backward(xp, params, saved, -dY, context)

    net = xpnn.Network([Reversed(4, 30)])
    np.testing.assert_allclose(net.jacobian(X)[0], -net.weights()["0.W"])


def test_every_built_in_backward_is_known_to_be_exact():
    assert not has_own_backward(Sequential([xpnn.Activation(name) for name in xpnn.activations.ACTIVATIONS]))
    inner = [xpnn.Scale(2), xpnn.LayerNorm(2), xpnn.BatchNorm(2), xpnn.Dropout(), xpnn.Parallel([xpnn.Dense(2, 2)])]
    assert not has_own_backward(Sequential([xpnn.Embedding(1, {0: 2}, 2), xpnn.Residual(inner)]))


def test_derivative_differentiates_forward_whatever_the_backward_says(run):
    def function(xp, state, batch):
        def slope(xp, X):
            return derivative(Sequential([Reversal()]).forward(xp, {}, X, Context())[0], X, 0)

        return {}, {"slope": vjp(xp, slope, batch["X"], None)[0]}

    assert run(Interpreted(function), X=X[:2, :1])["slope"].tolist() == [[1], [1]]


@pytest.mark.parametrize(
    ("parent", "name"),
    [(activations.Tanh, "derivative"), (activations.Identity, "backward"), (activations.Softmax, "backward")],
)
def test_an_activation_that_overrides_forward_must_say_which_backward_it_wants(parent, name):
    def doubled(**methods):
        activation = type("Doubled", (parent,), {"forward": lambda _, xp, Z: 2 * parent().forward(xp, Z), **methods})
        return [xpnn.Dense(4, 2, activation())]

    xpnn.Network(doubled()).predict(X)
    with pytest.raises(TypeError, match=f"Doubled overrides forward.*`{name} = {parent.__name__}.{name}` to keep"):
        gradients(doubled())
    for spelling in {name, "backward"}:
        net = xpnn.Network(doubled(**{spelling: getattr(xpnn.ActivationFunction, spelling)}), seed=0)
        xpnn.check_gradients(net, "squared_error", X, Y)
    with pytest.raises(AssertionError, match="is wrong"):
        xpnn.check_gradients(xpnn.Network(doubled(**{name: getattr(parent, name)}), seed=0), "squared_error", X, Y)


def test_so_must_a_layer_and_a_loss(engine):
    class Shifted(xpnn.Dense):
        def forward(self, xp, params, X, context):
            return super().forward(xp, params, X + 1.0, context)

    class Logged(losses.SquaredError):
        def forward(self, xp, A, Y):
            return xp.log1p(super().forward(xp, A, Y))

    class Explicit(Shifted):
        def backward(self, *args):
            return super().backward(*args)

    with pytest.raises(TypeError, match=r"`backward = xpnn\.Layer\.backward`"):
        gradients([Shifted(4, 2)], **engine)
    with pytest.raises(TypeError, match=r"`backward = xpnn\.Loss\.backward`"):
        gradients([xpnn.Dense(4, 2)], Logged(), **engine)
    assert_close(gradients([Explicit(4, 2)], **engine), gradients([xpnn.Dense(4, 2)], X=X + 1, compile=False))


def test_a_backward_that_belongs_to_no_other_forward_is_inherited():
    class Through(xpnn.ActivationFunction):
        def backward(self, xp, Z, A, dA):
            return dA

    class Rounded(Through):
        def forward(self, xp, Z):
            return xp.round(Z)

    assert gradients([xpnn.Dense(4, 2, Rounded())])["0.W"].all()


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        (lambda self, xp, params, X, context: X if xp.max(X) > 0 else -X, "branches on an array"),
        (lambda self, xp, params, X, context: np.tanh(X), "xp in place of np"),
        (lambda self, xp, params, X, context: X * RNG.random(), "draws random numbers"),
    ],
)
def test_a_forward_that_cannot_be_traced_needs_a_backward(forward, cause):
    net = xpnn.Network([xpnn.Dense(4, 2), type("Odd", (xpnn.Layer,), {"forward": forward})()])
    before = net.weights()
    with pytest.raises(xpnn.CompileError, match=f"Odd has no backward.*{cause}.*write a backward"):
        xpnn.Trainer(net, "squared_error").step(X, Y)
    np.testing.assert_equal(net.weights(), before)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_a_derived_network_takes_no_more_kernels_than_the_written_one(activation):
    def kernels(change):
        layers = [xpnn.Dense(4, 8, activation), xpnn.Dense(8, 8, activation), xpnn.Dense(8, 2)]
        model, loss = Sequential(map(change, layers)), change(losses.SquaredError())

        def step(xp, state, batch):
            A, saved = model.forward(xp, weights := state["weights"], batch["X"], context := Context(needs_dX=False))
            _, grads = model.backward(xp, weights, saved, loss.backward(xp, A, batch["y"]), context)
            return {"weights": {name: W - 0.1 * grads[name] for name, W in weights.items()}}, {}

        return len(schedule(trace(step, {"weights": model.initialize(RNG)}, {"X": X, "y": Y})).kernels)

    assert kernels(without_backward) <= kernels(lambda piece: piece)
