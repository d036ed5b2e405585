"""`xpnn.compose`: a function of networks and their derivatives, as a network."""

import copy
import functools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import xpnn
from tests.training.checkpointed import Crash, crash_at
from xpnn import derivative
from xpnn.backend import to_numpy

X = np.random.default_rng(0).uniform(0.1, 0.9, (12, 2))
Y = np.sin(3 * X[:, :1]) + X[:, 1:]


def mlp(seed=0, widths=(2, 4, 1), **options):
    return xpnn.MLP(widths, "tanh", **{"dtype": "float64", "seed": seed} | options)


def differences(function, points, index, step=1e-4):
    shift = step * np.eye(points.shape[1])[index]
    return (function(points + shift) - function(points - shift)) / (2 * step)


def weights_of(net):
    return {name: to_numpy(W) for name, W in net.weights().items()}


@xpnn.pure
def flux(xp, nets, X):
    u = nets["u"](X)
    return -xp.exp(nets["k"](X[:1, :])) * xp.concat([derivative(u, X, 0), derivative(u, X, 1), u])


def heat(xp, net, X, nu=0.5):
    u = net(X)
    return (derivative(u, X, 1) - nu * derivative(derivative(u, X, 0), X, 0))[0, :]


@xpnn.pure
def walls(xp, net, X):
    return X[:1, :] * (1 - X[:1, :]) * net(X)


@xpnn.pure
def corrected(xp, nets, X):
    return nets["first"](X) + 0.1 * derivative(nets["second"](X), X, 0)


def test_a_flux_and_its_jacobian_match_finite_differences(engine):
    u, k = mlp(0, **engine).standardize(3 * X, 5 * Y + 1), mlp(1, (1, 3, 1), **engine)
    both = xpnn.compose(flux, {"u": u, "k": k}, inputs=2)
    u, k = (xpnn.Network(net.layers, dtype="float64", compile=False) for net in (u, k))
    for name, net in (("u", u.standardize(3 * X, 5 * Y + 1)), ("k", k)):
        net.set_weights(weights_of(both.parts[name]))

    def expected(X):
        return -np.exp(k.predict(X[:, :1])) * np.hstack([*(differences(u.predict, X, i) for i in (0, 1)), u.predict(X)])

    assert both.widths == (2, 3)
    assert_allclose(both.predict(X), expected(X), atol=1e-6)
    assert_allclose(both.jacobian(X), np.stack([differences(expected, X, i) for i in (0, 1)], -1), atol=1e-5)


def test_compositions_nest_and_a_vector_is_one_output(engine):
    residual = xpnn.compose(functools.partial(heat, nu=0.2), xpnn.compose(walls, mlp(**engine)))
    plain = mlp(compile=False)

    def u(X):
        return X[:, :1] * (1 - X[:, :1]) * plain.predict(X)

    def expected(X):
        return differences(u, X, 1, 1e-3) - 0.2 * differences(lambda X: differences(u, X, 0, 1e-3), X, 0, 1e-3)

    assert_allclose(residual.predict(X), expected(X), atol=1e-5)
    assert_allclose(residual.jacobian(X)[:, :, 0], differences(expected, X, 0, 1e-3), atol=1e-4)
    assert_allclose(residual.parts["net"].parts["net"].predict(X), plain.predict(X), atol=1e-14)


def test_the_gradient_matches_finite_differences():
    layers = [xpnn.Dense(2, 3, "tanh"), xpnn.Dropout(0.3), xpnn.Dense(3, 1, bias=False)]
    net = xpnn.compose(heat, xpnn.Network(layers, seed=0).standardize(X, Y))
    assert len(xpnn.check_gradients(net, "squared_error", X, Y, entries=2)) == 3


def test_an_objective_may_differentiate_a_composed_residual(engine):
    def inline(xp, net, X):
        return derivative(heat(xp, net, X)[None, :], X, 1) ** 2

    def outer(xp, net, X):
        return derivative(net(X), X, 1) ** 2

    plain, residual = mlp(**engine | {"compile": False}), xpnn.compose(heat, mlp(**engine))
    for net, function in ((plain, inline), (residual, outer)):
        xpnn.Trainer(net, xpnn.Objective(function), xpnn.SGD(0.1), seed=0).fit(X, epochs=3)
    assert abs(weights_of(plain)["0.W"] - weights_of(mlp())["0.W"]).max() > 1e-4
    for name, W in weights_of(residual.parts["net"]).items():
        assert_allclose(W, weights_of(plain)[name], atol=1e-12)


OPTIMIZERS = [xpnn.AdamW(0.02, weight_decay=0.5), xpnn.Muon(0.02), xpnn.BFGS(), xpnn.LBFGS()]


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda each: type(each).__name__)
def test_training_moves_all_but_a_frozen_part(engine, optimizer):
    layers = [xpnn.Dense(2, 3), xpnn.BatchNorm(3), xpnn.Dropout(0.5), xpnn.Dense(3, 1)]
    first, second = xpnn.Network(layers, dtype="float64", seed=0, **engine), mlp(1, **engine)
    net = xpnn.compose(corrected, {"first": first, "second": second}, inputs=2, frozen=["first"])
    before = np.mean((net.predict(X) - Y) ** 2)
    xpnn.Trainer(net, "squared_error", optimizer, seed=0).fit(X, Y, epochs=10)
    assert np.mean((net.predict(X) - Y) ** 2) < before
    assert_array_equal(weights_of(second)["0.W"], weights_of(mlp(1))["0.W"])  # it was copied
    for name, W in weights_of(net.parts["first"]).items():
        assert_array_equal(W, weights_of(first)[name])


def test_a_frozen_part_takes_no_room_in_the_optimizer():
    def size(net):
        trainer = xpnn.Trainer(net, "squared_error", xpnn.BFGS())
        trainer.fit(X, Y, epochs=2)
        return len(pickle.dumps(trainer)) - len(pickle.dumps(net))

    parts = {"first": mlp(0, (2, 50, 1), compile=False), "second": mlp(1, compile=False)}
    assert size(xpnn.compose(corrected, parts, inputs=2, frozen="first")) < 1.2 * size(parts["second"])


def test_dropout_and_batch_norm_train_as_they_do_alone(engine):
    def same(xp, net, X):
        return net(X)

    def fitted(dropout, wrap):
        layers = [xpnn.Dense(2, 3, bias=False), xpnn.BatchNorm(3), xpnn.Dropout(dropout), xpnn.Dense(3, 1)]
        net = wrap(xpnn.Network(layers, dtype="float64", seed=0, **engine))
        xpnn.Trainer(net, "squared_error", xpnn.SGD(0.1), batch_size=4).fit(X, Y, epochs=2)
        return net.predict(X)

    composed = functools.partial(xpnn.compose, same)
    assert_allclose(fitted(0, composed), fitted(0, lambda net: net), atol=1e-12)
    assert abs(fitted(0.5, composed) - fitted(0, composed)).max() > 1e-3


def test_a_deeponet_learns_an_operator(engine):
    def deeponet(xp, nets, X):
        return xp.sum(nets["branch"](X[:2, :]) * nets["trunk"](X[2:, :]), axis=0)

    rows = np.random.default_rng(0).uniform(0, 1, (64, 3))
    integrals = rows[:, 0] * rows[:, 2] + rows[:, 1] * rows[:, 2] ** 2 / 2  # of a + b t, from 0 to t
    parts = {"branch": xpnn.MLP([2, 2], seed=0, **engine), "trunk": xpnn.MLP([1, 4, 2], "tanh", seed=1, **engine)}
    net = xpnn.compose(deeponet, parts, inputs=3)
    xpnn.Trainer(net, "squared_error", xpnn.BFGS()).fit(rows, integrals, epochs=40)
    assert net.dtype == "float32"
    assert_allclose(net.predict(rows)[:, 0], integrals, atol=0.03)


def test_a_pure_function_is_traced_once_and_any_other_is_followed(engine):
    calls, factor = [], [2.0]

    @xpnn.pure
    def counted(xp, net, X):
        calls.append(None)
        return derivative(net(X), X, 0)

    fast, followed = (
        xpnn.compose(counted, mlp(**engine)),
        xpnn.compose(lambda xp, n, X: factor[0] * n(X), mlp(**engine)),
    )
    fast.predict(X)
    before, traces = followed.predict(X), len(calls)
    factor[0] = 4.0
    fast.predict(X + 1)
    assert len(calls) == traces
    assert_allclose(followed.predict(X), 2 * before)


def test_a_large_offset_keeps_its_digits(on_backend):
    part = xpnn.MLP([2, 4, 1], "tanh", seed=0, **on_backend).standardize(X + 1e9, Y)
    net = xpnn.compose(lambda xp, net, X: derivative(net(X), X, 1), part)
    assert_allclose(net.predict(X + 1e9), part.jacobian(X + 1e9)[:, :, 1], rtol=1e-4, atol=1e-6)
    with pytest.raises(ValueError, match=r"cannot work in float32\. Column 0 of the inputs"):
        xpnn.compose(walls, part, dtype="float32")


def test_the_options_follow_the_parts():
    single = mlp(dtype="float32", compile=False).standardize(X, Y)
    assert (xpnn.compose(walls, single).dtype, xpnn.compose(walls, single).options.compile) == ("float32", False)
    assert xpnn.compose(corrected, {"first": single, "second": mlp()}, inputs=2).dtype == "float64"
    parts = {"first": single, "second": mlp(backend=pytest.importorskip("array_api_strict"))}
    with pytest.raises(ValueError, match="Say where to compose them"):
        xpnn.compose(corrected, parts, inputs=2)
    assert xpnn.compose(corrected, parts, inputs=2, backend="numpy").predict(X).shape == (12, 1)


def test_columns_are_matched_by_name():
    table = pytest.importorskip("pandas").DataFrame(X, columns=["x", "t"])
    u, swapped = mlp().standardize(table), mlp().standardize(table[["t", "x"]])
    for net in (xpnn.compose(heat, u), xpnn.compose(flux, {"u": u, "k": mlp(1, (1, 1))}, inputs=2)):
        assert_array_equal(net.predict(table[["t", "x"]]), net.predict(X))
    assert net.parts["u"].columns == {"X": ("x", "t")}
    with pytest.raises(ValueError, match=r"first takes \['x', 't'\] and second takes \['t', 'x'\]"):
        xpnn.compose(corrected, {"first": u, "second": swapped}, inputs=2)


@pytest.mark.parametrize("category", [-1, 0.5, 3])
def test_an_embedding_checks_the_column_that_reaches_it(on_backend, category):
    def shuffled(xp, net, X):
        return net(xp.concat([X[1:, :], xp.sin(X[:1, :])]))

    part = xpnn.Network([xpnn.Embedding(2, {0: 3}, 2), xpnn.Dense(3, 1)], **on_backend)
    net = xpnn.compose(walls, xpnn.compose(shuffled, part))
    assert_allclose(net.predict([[0.5, 2]]), 0.25 * part.predict([[2, np.sin(0.5)]]), rtol=1e-5, atol=1e-6)
    with pytest.raises(ValueError, match=f"holds {category} .*whole numbers from 0 to 2"):
        net.predict(np.array([[0.5, category]]))


def test_it_prints_its_parts():
    net = xpnn.compose(flux, {"u": mlp().standardize(X), "k": mlp(1, (1, 1))}, inputs=2, frozen=["k"])
    lines = [" ".join(line.split()) for line in repr(net).splitlines()]
    assert lines[2:4] == ["0 Composition(flux) 3", "0.u Part(standardized)"]
    assert lines[-3:] == ["0.k Part(frozen)", "0.k.0 Dense(1, 1, identity) W 1x1, b 1x1 2", "Total 17"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: xpnn.compose(lambda xp, net, X, nu: X, mlp()), "needs nu, but a network is called with X alone"),
        (lambda: xpnn.compose(lambda net, X: X, mlp()), r"function of \(xp, net, X\)"),
        (lambda: xpnn.compose(xpnn.Objective(heat), mlp()), "Pass its function"),
        (lambda: xpnn.compose(heat, [mlp()]), "a Network or a dict of them"),
        (lambda: xpnn.compose(flux, {"u": mlp()}), "needs the number of inputs"),
        (lambda: xpnn.compose(flux, {"u": mlp()}, inputs=2), r"asks for the part 'k', but the parts are \['u'\]"),
        (lambda: xpnn.compose(flux, {"u.v": mlp()}, inputs=2), "without dots"),
        (lambda: xpnn.compose(heat, mlp(), frozen=["k"]), "frozen is 'k'"),
        (lambda: xpnn.compose(heat, mlp(), inputs=3), "calls the network on 3 inputs, but it takes 2"),
        (lambda: xpnn.compose(lambda xp, net, X: (net(X), X), mlp()), "gives a tuple"),
        (lambda: xpnn.compose(lambda xp, net, X: xp.mean(net(X), axis=1), mlp()), "a column for each example"),
        (lambda: xpnn.compose(lambda xp, net, X: net(X).T, mlp()), "a column for each example"),
        (lambda: xpnn.Trainer(xpnn.compose(walls, mlp(output_activation="softmax")), "cross_entropy"), "for logits"),
        (lambda: xpnn.Trainer(xpnn.compose(walls, mlp(output_activation="exp")), "poisson"), "works on a log-rate"),
        (lambda: xpnn.compose(heat, mlp()).standardize(X), "Standardize its parts before"),
        (lambda: xpnn.Trainer(xpnn.compose(heat, mlp(), frozen=True), "squared_error").fit(X, Y), "learn"),
    ],
)
def test_a_mistake_is_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def nested(nu=0.2):
    residual = xpnn.compose(functools.partial(heat, nu=nu), mlp().standardize(X + 1e6, Y))
    return xpnn.compose(flux, {"u": residual, "k": mlp(1, (1, 1)).standardize(X[:, :1] + 1e6)}, inputs=2, frozen=["k"])


def test_files_pickles_and_copies_predict_the_same(tmp_path, on_backend):
    net, path = nested(np.array([[0.2]])).to(**on_backend), tmp_path / "net.safetensors"
    net.save(path)
    twins = [xpnn.load(path, classes=[flux, heat], **on_backend), pickle.loads(pickle.dumps(net)), copy.deepcopy(net)]
    for twin in twins:
        assert_array_equal(twin.predict(X + 1e6), net.predict(X + 1e6))
        assert repr(twin) == repr(net)


def test_a_file_needs_the_function_that_it_was_saved_with(tmp_path):
    path = tmp_path / "net.safetensors"
    nested().save(path)

    def called_flux(function):
        function.__name__ = "flux"
        return [heat, function]

    with pytest.raises(ValueError, match=r"needs your function heat.*classes=\[heat\]"):
        xpnn.load(path, classes=[flux])
    with pytest.raises(TypeError, match="Pass the function itself"):
        xpnn.load(path, classes=[flux, functools.partial(heat, nu=0.2)])
    for wrong in (
        lambda xp, nets, X: 1.001 * flux(xp, nets, X),
        lambda xp, nets, X: nets["u"](X),
        lambda xp, nets, X: nets["v"](X),
    ):
        with pytest.raises(ValueError, match="flux or heat is not the function that this network was saved with"):
            xpnn.load(path, classes=called_flux(wrong))


def test_a_lambda_is_stored_and_may_be_undefined_in_places(tmp_path):
    path = tmp_path / "net.safetensors"
    net = xpnn.compose(lambda xp, net, X: xp.log(X[:1, :] - 0.5) * net(X), mlp())
    net.save(path)
    loaded = xpnn.load(path, classes=[lambda xp, net, X: net(X) * xp.log(X[:1, :] - 0.5)])
    assert_array_equal(loaded.predict(X + 1), net.predict(X + 1))
    with pytest.raises(FloatingPointError, match="not defined there"):
        loaded.predict(X)
    with pytest.raises(ValueError, match="needs a lambda"):
        xpnn.load(path)
    with pytest.raises(ValueError, match="Write one with def"):
        xpnn.compose(lambda xp, net, X: -net(X), net).save(path)


@pytest.mark.parametrize("seed", [0, None])
def test_a_checkpoint_resumes(tmp_path, monkeypatch, seed):
    def fit(**arguments):
        net = xpnn.compose(corrected, {"first": mlp(), "second": mlp(seed)}, inputs=2, frozen=["first"], compile=False)
        trainer = xpnn.Trainer(net, "squared_error", batch_size=4)
        return trainer.fit(X, Y, epochs=4, **arguments)["loss"]

    monkeypatch.setattr("xpnn.training.checkpoint.file.TRAINING_PER_WRITE", 0)
    losses = []
    with pytest.raises(Crash):
        fit(checkpoint=tmp_path / "fit", callbacks=[lambda trainer, logs: losses.append(logs["loss"]), crash_at(3)])
    resumed = fit(checkpoint=tmp_path / "fit", callbacks=[lambda trainer, logs: None, crash_at(9)])
    assert resumed[:3] == losses
    assert seed is None or resumed == fit()
