"""Kernels that are wrong, or do not compile, never touch the weights."""

import numpy as np
import pytest

import xpnn
from xpnn.backend import choose_backend, to_numpy
from xpnn.compiler import CompileError
from xpnn.engines.cuda import cublas, expressions
from xpnn.engines.options import Options
from xpnn.engines.running import Runner

X = np.random.default_rng(0).normal(size=(16, 3))
y = np.arange(16) % 2


def trainer_on(cuda, **options):
    return xpnn.Trainer(xpnn.MLP([3, 5, 2], backend=cuda.name, seed=0, **options), "cross_entropy", batch_size=16)


def weights_of(trainer):
    return {name: to_numpy(W) for name, W in trainer.net.weights().items()}


@pytest.mark.parametrize(
    ("op", "formula"),
    [("log", "1.05 * log({0})"), ("less", "true"), ("sqrt", "{0}")],
    ids=["in the loss", "in the gradients", "in the update"],
)
def test_a_wrong_kernel_raises_and_leaves_the_weights(cuda, monkeypatch, op, formula):
    monkeypatch.setitem(expressions.FORMULAS, op, formula)
    trainer = trainer_on(cuda, compile=True)
    before = weights_of(trainer)
    with pytest.raises(CompileError, match="disagree with the eager step"):
        trainer.fit(X, y)
    np.testing.assert_equal(weights_of(trainer), before)


@pytest.mark.parametrize(("formula", "cause"), [("true", "disagree"), ("no such code", "NVRTC could not compile")])
def test_auto_warns_and_trains_eagerly(cuda, monkeypatch, formula, cause):
    monkeypatch.setitem(expressions.FORMULAS, "less", formula)
    trainer, eager = trainer_on(cuda), trainer_on(cuda, compile=False)
    trainer._learner.stepper.policy.announce({}, 10**12, 1)
    with pytest.warns(RuntimeWarning, match=f"Running eagerly.*{cause}"):
        trainer.fit(X, y)
    eager.fit(X, y)
    np.testing.assert_equal(weights_of(trainer), weights_of(eager))


def test_a_product_that_cublas_refuses_is_a_compile_error(machine, force, monkeypatch):
    force("cublas")
    monkeypatch.setitem(cublas.TYPES, "float32", cublas.CUDA_R_16BF)
    with pytest.raises(CompileError, match="could not run.*cublasGemmEx failed with the status 15"):
        xpnn.MLP([3, 2], backend="cupy", compile=True).predict(X)


def test_a_layer_may_hold_an_array_of_cupys(gpu):
    """NumPy could not call such a layer."""
    factors = gpu.asarray([[2.0], [3.0], [4.0]], "float32")
    function = lambda xp, state, batch: ({}, {"Y": batch["X"] * factors})  # noqa: E731
    outputs, _ = Runner(function, {}, Options(choose_backend("cupy"), True)).run({"X": X.astype("float32")}, 16)
    np.testing.assert_allclose(outputs["Y"].get(), X * [2, 3, 4], rtol=1e-6)


def test_a_step_that_is_too_large_for_numpy_is_checked_on_the_gpu(cuda, monkeypatch):
    from xpnn.engines.cuda import verify

    monkeypatch.setattr(verify, "MOST_MULTIPLY_ADDS_ON_HOST", 0)
    xpnn.MLP([3, 6, 2], "tanh", backend=cuda.name, compile=True, seed=0).predict(X)
    monkeypatch.setitem(expressions.FORMULAS, "tanh", "{0}")
    with pytest.raises(CompileError, match="disagree with the eager step"):
        xpnn.MLP([3, 6, 2], "tanh", backend=cuda.name, compile=True, seed=0).predict(X)


def test_a_gradient_that_is_only_rounding_raises_no_alarm(cuda):
    """A bias before batch normalization has no gradient, and Adam makes whole steps of the noise in its place."""
    net = xpnn.Network([xpnn.Dense(3, 8), xpnn.BatchNorm(8), xpnn.Dense(8, 2)], backend=cuda.name, compile=True, seed=0)
    trainer = xpnn.Trainer(net, "cross_entropy", xpnn.Adam(), batch_size=16)
    trainer.fit(X, y)
    assert trainer.compiled
    assert np.abs(to_numpy(net.weights()["0.b"])).max() > 1e-5


def test_a_first_batch_that_is_not_finite_lets_no_kernel_pass_unchecked(cuda, monkeypatch):
    monkeypatch.setitem(expressions.FORMULAS, "tanh", "{0}")
    net = xpnn.MLP([3, 5, 2], "tanh", backend=cuda.name, compile=True, seed=0)
    with pytest.raises(ValueError, match="X holds NaN"):
        net.predict(X * np.nan)
    with pytest.raises(CompileError, match="disagree with the eager step"):
        net.predict(X)
