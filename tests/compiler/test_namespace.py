"""Each function of the tracing namespace gives what NumPy gives, in value, shape and dtype, or is refused."""

import math
import re

import numpy as np
import pytest

import xpnn
from xpnn.backend import choose_backend, to_numpy
from xpnn.compiler.along_axes import AlongAxes
from xpnn.compiler.composites import Composites
from xpnn.compiler.namespace import TracingNamespace
from xpnn.compiler.operations import ELEMENTWISE
from xpnn.compiler.trace import trace
from xpnn.engines.options import Options
from xpnn.engines.running import Runner
from xpnn.engines.variables import Variables

EXAMPLES = 7  # no other axis has this length


def operands():
    """X, Y, I, J, U and L have a column per example. W and b are variables, and C and v are NumPy's own."""
    rng = np.random.default_rng(0)
    X, Y = rng.normal(0, 2, (2, 5, EXAMPLES)).astype(np.float32)
    X[0, :5], Y[0, :5] = [0.5, 1.5, -2.5, 0.0, 3.0], [0.5, -1.0, 2.0, 3.0, 3.0]
    I, J = rng.integers(-9, 10, (2, 5, EXAMPLES), np.int32)
    U = rng.integers(0, 2**32, (5, EXAMPLES), np.uint32)
    U[2, ::2] = 0
    batch = {"X": X, "Y": Y, "I": I, "J": J, "U": U, "L": rng.integers(-(2**63), 2**63, (5, EXAMPLES))}
    return batch, {"W": rng.normal(size=(3, 5)).astype(np.float32), "b": rng.normal(size=(5, 1)).astype(np.float32)}


CONSTANTS = {"C": np.arange(15, dtype=np.float32).reshape(3, 5), "v": np.arange(5, dtype=np.float32)}

# One program holds all expressions of a row, since compiling it takes longer than anything else here.
AS_IN_NUMPY = {
    "arithmetic": """X + Y; 2 - X; X * b; X / Y; 3 / Y; X / b; -X; +X; abs(X); X % Y; X // Y; 7.5 // Y; xp.add(X, 1);
        xp.subtract(X, Y); xp.multiply(2.5, X); xp.divide(I, 4); xp.negative(I); xp.positive(I); xp.abs(I);
        xp.square(X); xp.reciprocal(Y); xp.sign(X); xp.sign(I); xp.sign(U)""",
    "integers": """I + J; I * J; U * U; U - 5; I % J; I // J; U % 7; U // 7; L % 1000; L // 3; L // -1000; L // J;
        L // (L >> 20); xp.astype(L, xp.uint64) // 3; xp.astype(L, xp.uint64) // 1; xp.remainder(I, -4);
        xp.floor_divide(I, 4); I + U; xp.floor(I); xp.ceil(U); xp.round(L)""",
    "bits": """I & J; I | J; I ^ J; ~I; U << 3; U >> 31; I >> 1; I << abs(J); U >> 32; U << 40; I >> 40; 1 << abs(J);
        xp.bitwise_and(U, 255); xp.bitwise_or(U, 1); xp.bitwise_xor(U, U); xp.bitwise_invert(U);
        xp.bitwise_left_shift(L, 7); xp.bitwise_right_shift(L, 7)""",
    "comparisons": """X < Y; X <= Y; X > Y; X >= Y; X == Y; X != Y; 0 < X; U > 2**31; I < X; xp.less(I, J);
        xp.less_equal(I, J); xp.greater(I, J); xp.greater_equal(I, J); xp.equal(I, J); xp.not_equal(I, J);
        xp.isnan(xp.sqrt(X)); xp.isinf(1 / X); xp.isfinite(xp.log(X)); xp.isfinite(I)""",
    "logic": """(X > 0) & (Y > 0); (X > 0) | (Y > 0); ~(X > 0); (X > 0) + (Y > 0); (X > 0) * (Y > 0); (X > 0) * Y;
        xp.logical_and(X > 0, I); xp.logical_or(X > 0, I); xp.logical_xor(X > 0, I); xp.logical_not(I);
        xp.where(X > 0, X, Y); xp.where(X > 0, 1.0, 0); xp.where(b > 0, X, 0.0); xp.where(I, I, X)""",
    "limits": """xp.maximum(X, Y); xp.minimum(X, 0.0); xp.maximum(0, I); xp.minimum(U, 2**31); xp.clip(X, -1.0, 1.0);
        xp.maximum(xp.sqrt(X), 1.0); xp.minimum(Y, xp.sqrt(X)); xp.clip(X, min=b); xp.clip(X, max=0);
        xp.clip(I, -2, 3); xp.floor(X); xp.ceil(X); xp.trunc(X); xp.round(X); xp.round(X * 1e7)""",
    "functions": """xp.sqrt(X); xp.exp(X); xp.expm1(X); xp.log(X); xp.log1p(X); xp.log2(X); xp.log10(X); xp.tanh(X);
        xp.sin(X); xp.cos(X); xp.tan(X); xp.sinh(X); xp.cosh(X); xp.logaddexp(X, Y); xp.logaddexp(1 / X, 1 / X);
        xp.exp(I)""",
    "powers": """X**2; X**3.0; X**0; X**1; X**-2; X**0.5; X**1.7; X**21; X**Y; 2.0**X; X**I; xp.pow(abs(X), b); I**2;
        I**2.0; I**21; xp.astype(I, xp.int64) ** 19; (1 / X) ** -0.7; (-1 / X) ** 0.7; X**math.inf""",
    "dtypes": """xp.astype(X, xp.int32); xp.astype(X, xp.bool); xp.astype(X > 0, xp.float64); xp.astype(U, xp.float32);
        xp.astype(U, xp.int64); xp.astype(I, xp.uint32); xp.astype(L, xp.int32); xp.astype(L, xp.float64); X + I;
        X * np.float64(2); X * np.float32(2); X ** np.float64(2); I * 0.5; xp.asarray(X, dtype=xp.float64);
        xp.astype(I, xp.result_type(X, 1.0)); X + xp.finfo(X.dtype).eps; X * xp.pi""",
    "the number of examples": """X / X.shape[1]; X * (X.shape[1] - 1); X * X.shape[1] ** -0.5; X / X.size;
        I + X.shape[1] // 2; I % X.shape[1]; X * (1 / X.shape[1]); xp.where(X.shape[1] > 1, X, Y);
        xp.asarray(X.shape[1], dtype=X.dtype); xp.arange(X.shape[1]); xp.ones((2, X.shape[1]))""",
    "sums": """xp.sum(X); xp.sum(X, axis=0); xp.sum(X, axis=-1); xp.sum(X, axis=(0, 1), keepdims=True); xp.sum(X[0]);
        xp.sum(X.mT, axis=1); xp.sum(X.mT, axis=0, keepdims=True); xp.sum(X > 0, axis=0); xp.sum(U, axis=1);
        xp.sum(X, axis=0, dtype=xp.float64); xp.sum(b, axis=1); xp.mean(X); xp.mean(X, axis=1); xp.mean(I, axis=0);
        xp.var(X, axis=1, correction=1); xp.std(X, axis=0, keepdims=True); xp.var(W)""",
    "extremes": """xp.max(X); xp.max(X, axis=0); xp.min(X, axis=1); xp.max(U, axis=0); xp.min(I, axis=1);
        xp.max(xp.sqrt(X), axis=0); xp.max(X > 3, axis=0); xp.any(X > 3, axis=1); xp.all(I, axis=0);
        xp.argmax(X, axis=0); xp.argmax(I, axis=1, keepdims=True); xp.argmin(X.mT, axis=-1); xp.argmin(U, axis=0);
        xp.argmin(X > 0, axis=0); xp.argmin(b, keepdims=True);
        xp.argmax(xp.sqrt(X), axis=0); xp.argmin(xp.sqrt(X), axis=0); xp.argmax(X[0])""",
    "products": """W @ X; X @ Y.mT; X.mT @ W.mT; W.mT @ W; W @ W.T; C @ X; W @ b; b.mT @ X; b @ X[:1]; v @ X; W @ v;
        X @ Y[0]; X[0] @ Y[0]; X[:1] @ Y.mT; X.mT @ b; xp.matmul(W, I); W @ (X > 0); W[:, :1] @ X[:1]""",
    "indices": """X[1]; X[-1, :]; X[1:4]; X[::2]; X[::-1]; X[3:99]; X[1:][1:]; X[...]; X[[4, 0, -1]]; W[1, 2]; W[:, 1];
        W[:, 1:3]; W[..., ::-2]; W[0][1:]; X[0][None, :]; X[0][:, None]; b[:, 0]; X.mT[:, 1:3]; W[:, I[0] % 5];
        W[[0, 2], 1]; xp.take(W, I[0] % 3 - 3, axis=0); xp.take(X, np.array([1, 1, 3]), axis=0); xp.take(v, I[0] % 5);
        xp.take_along_axis(X, I[:2] % 5, axis=0); xp.take_along_axis(X.mT, I[:1].mT % 5, axis=1);
        xpnn.scatter_add(xp, X, I[0] % 4, 4); xpnn.scatter_add(xp, X > 0, I[0] % 2, 2)""",
    "shapes": """X.mT; X[0].T; xp.matrix_transpose(W); xp.permute_dims(W, (1, 0)); xp.permute_dims(W, (-1, -2));
        xp.permute_dims(W, (0, 1)); xp.reshape(b, (-1,)); xp.reshape(b, (1, 5)); xp.reshape(X[0], (-1, 1));
        xp.reshape(X, X.shape); xp.squeeze(b, axis=1); xp.expand_dims(X[0], axis=-1); xp.expand_dims(X[0], axis=-2);
        xp.expand_dims(W[0, 0], axis=(0, 1)); xp.broadcast_to(b, X.shape); xp.broadcast_to(v, X.mT.shape);
        X.mT + v; xp.concat([X, I]); xp.concat([W, W], axis=1); xp.concat([X.mT, Y.mT], axis=-1);
        xp.concat([v, b[:, 0]]); xp.stack([X[0], Y[1]]); xp.stack([X[0], Y[1]], axis=1);
        xp.stack([W[0, 0], W[1, 1]])""",
    "angles": """xp.atan(X); xp.atan(1 / X); xp.atan(I); xp.atan2(X, Y); xp.atan2(-X, -Y); xp.atan2(X, -X);
        xp.atan2(1 / X, -1 / X); xp.atan2(b, X); xp.atan2(xp.sqrt(X), Y); xp.atan2(Y, xp.sqrt(X)); xp.atan2(1.0, X.mT);
        xp.asinh(X); xp.asinh(X * 1e30); xp.asinh(1 / X); xp.asinh(I); xp.asin(X); xp.acos(X); xp.asin(I);
        xp.acos(X.mT / 3)""",
    "along an axis": """xp.flip(X, axis=0); xp.flip(W); xp.flip(v); xp.flip(X.mT, axis=-1); xp.roll(X, 2, axis=0);
        xp.roll(W, (-1, 7), axis=(0, 1)); xp.roll(b, 1); xp.roll(X, 5, axis=0); xp.diff(X, axis=0); xp.diff(W, n=2);
        xp.diff(X > 0, axis=0); xp.diff(X, axis=0, prepend=Y[:3], append=np.float32(1)); xp.diff(X, axis=0, n=0);
        xp.cumulative_sum(X, axis=0); xp.cumulative_sum(1 / X, axis=0); xp.cumulative_sum(v, include_initial=True);
        xp.cumulative_sum(I.mT, axis=1); xp.cumulative_sum(X > 0, axis=0); xp.prod(X, axis=0); xp.prod(W);
        xp.prod(I, axis=0, keepdims=True); xp.prod(W, axis=1, dtype=xp.float64); xp.prod(X.mT, axis=-1)""",
    "norms": """xp.linalg.vector_norm(X); xp.linalg.vector_norm(X, axis=0, keepdims=True);
        xp.linalg.vector_norm(I, axis=1); xp.linalg.vector_norm(X, axis=0, ord=1); xp.linalg.vector_norm(X, ord=0);
        xp.linalg.vector_norm(X, axis=0, ord=math.inf); xp.linalg.vector_norm(W, ord=-math.inf);
        xp.linalg.vector_norm(X, axis=0, ord=2.5); xp.linalg.vector_norm(X, axis=0, ord=-1)""",
    "stacked transposes": """xp.concat([(2 * b).mT, W]); xp.concat([(3 * W[:1]).mT, b]);
        xp.concat([(4 * W).mT, b @ W.mT[:1]])""",
    "operands that have no memory": """W @ xp.arange(5, dtype=xp.float32); xp.arange(5)[:, None][1:3];
        xp.take(xp.arange(5), I[0] % 5); xp.take(xp.ones(1), I[0] % 1); X @ xp.arange(X.shape[1], dtype=X.dtype);
        xp.take_along_axis(xp.arange(5)[:, None], I % 5, axis=0)""",
    "new arrays": """xp.zeros((2, 3)); xp.ones(4, dtype=xp.int32); xp.full((2, 3), 1.5); xp.zeros_like(X);
        xp.ones_like(I); xp.full_like(X.mT, 2.5); xp.arange(4); xp.arange(1, 10, 3);
        xp.arange(3, dtype=xp.float32)[:, None];
        xp.eye(3, 4, k=1); xp.asarray([[1, 2], [3, 4]]); xp.asarray(C.astype('>f4')) + W; xp.asarray(2.0)""",
}

REFUSED = {
    "X if xp.max(X) > 0 else Y": "branches on an array",
    "X / max(X.shape[1] - 1, 1)": "branches on the number of examples",
    "X * float(xp.sum(X))": "makes a Python number of an array",
    "X / math.sqrt(X.shape[1])": "makes a Python number of the number of examples",
    "X / len(X.mT)": "the number of examples",
    "np.exp(X)": "xp in place of np",
    "np.where(X > 0, X, Y)": "calls NumPy on an array",
    "xp.sort(X)": "xp.sort",
    "X.sum(axis=0)": r"\.sum",
    "X.__setitem__(0, 1.0)": "assigns to part of an array",
    "X.__iadd__(Y)": "in place to an input or a view",
    "(X + 1)[:2].__imul__(2)": "in place to an input or a view",
    "X[:, 1:]": "picks examples",
    "X[:, ::-1]": "picks examples",
    "xp.take(X, I[0] % 7, axis=1)": "picks examples",
    "xp.prod(X)": "xp.prod along the examples",
    "xp.diff(X)": "xp.diff along the examples",
    "xp.flip(X)": "xp.flip along the examples",
    "xp.roll(X, 1, axis=1)": "xp.roll along the examples",
    "xp.cumulative_sum(X, axis=1)": "xp.cumulative_sum along the examples",
    "X[X > 0]": "vector of indices",
    "X[v > 1]": "indexes with an array of bool",
    "X[True]": "indexes with a truth value",
    "W[[0, 1], [1, 2]]": "two arrays at once",
    "X[5:]": "empty array",
    "xp.arange(-1)": "empty array",
    "X.mT @ Y": "a row per example",
    "X + np.ones((5, 7), np.float32)": "fixed number of columns",
    "X @ np.ones((7, 2), np.float32)": "matrix of a fixed size",
    "xp.concat([X, Y], axis=1)": "a row per example",
    "xp.concat([W, W], axis=None)": "reshapes a matrix",
    "xp.argmax(W)": "reshapes a matrix",
    "xp.reshape(W, (5, 3))": "reshapes a matrix",
    "X[None]": "three dimensions",
    "xp.zeros((2, 2, 2))": "3 dimensions",
    "xp.astype(X, np.float16)": "the dtype float16",
    "I @ J.mT": "matrices of int32",
    "I ** abs(J)": "integers to a power",
    "I < 2**40": "out of bounds",
    "xp.maximum(X, math.nan)": "NaN",
}


def evaluate(expression, xp, arrays):
    return eval(expression, {"xp": xp, "np": np, "math": math, "xpnn": xpnn, **CONSTANTS, **arrays})


def traced(expression):
    batch, weights = operands()

    def function(xp, state, batch):
        evaluate(expression, xp, state["weights"] | batch)
        return {}, {"X": batch["X"]}

    return trace(function, {"weights": weights}, {name: array.T for name, array in batch.items()})


def laid_out(xp, array):
    """As a matrix, with any examples in its columns."""
    matrix = xp.reshape(array, (1, -1)) if array.ndim < 2 else array
    return matrix if isinstance(matrix.shape[0], int) and matrix.shape[0] != EXAMPLES else matrix.mT


@pytest.mark.parametrize("group", AS_IN_NUMPY)
def test_compiled_expressions_equal_numpys(group, backend_name, compiles):
    if not compiles:
        pytest.skip("it has no compiler")
    batch, weights = operands()
    with np.errstate(all="ignore"):
        expected = {
            e.strip(): np.asarray(evaluate(e.strip(), np, weights | batch)) for e in AS_IN_NUMPY[group].split(";")
        }
    fixed = {e: np.zeros_like(laid_out(np, value)) for e, value in expected.items() if EXAMPLES not in value.shape}

    def function(xp, state, batch):
        results = {}
        for expression, wanted in expected.items():
            # A GPU first tries its kernels beside an eager call, and CuPy does not mix with NumPy's arrays.
            is_traced = isinstance(xp, TracingNamespace)
            result = xp.asarray(evaluate(expression, xp, state["weights"] | batch) if is_traced else wanted)
            shape = tuple(extent if isinstance(extent, int) else EXAMPLES for extent in result.shape)
            assert (expression, shape, result.dtype) == (expression, wanted.shape, wanted.dtype)
            results[expression] = laid_out(xp, result)
        return {"results": {e: results.pop(e) for e in fixed}}, results | {"X": batch["X"]}

    backend = choose_backend(backend_name)
    state = {"weights": Variables(backend, weights), "results": Variables(backend, fixed)}
    data = {name: np.ascontiguousarray(array.T) for name, array in batch.items()}
    outputs, _ = Runner(function, state, Options(backend, compile=True)).run(data, EXAMPLES)
    results = {name: to_numpy(array).T for name, array in outputs.items()} | state["results"].to_numpy()
    for expression, wanted in expected.items():
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(results[expression], laid_out(np, wanted), 1e-5, 1e-6, err_msg=expression)
        else:
            np.testing.assert_array_equal(results[expression], laid_out(np, wanted), err_msg=expression)


def test_every_function_of_the_namespace_is_compared():
    names = {*ELEMENTWISE, *vars(Composites), *vars(AlongAxes), *vars(TracingNamespace)} - {
        "cast",
        "copy",
        "erf",
        "scatter_add",
    }
    compared = set(re.findall(r"xp\.(\w+)", " ".join(AS_IN_NUMPY.values())))
    assert {name for name in names if not name.startswith("_")} <= compared


@pytest.mark.parametrize(("expression", "reason"), REFUSED.items(), ids=REFUSED)
def test_what_numpy_can_do_and_a_graph_cannot_is_refused_by_name(expression, reason):
    batch, weights = operands()
    evaluate(expression, np, weights | batch)
    with pytest.raises(xpnn.CompileError, match=reason):
        traced(expression)


@pytest.mark.parametrize(
    "expression",
    [
        "W + b",
        "W @ W",
        "X[5]",
        "X[0, 0, 0]",
        "X[[0, 5]]",
        "xp.take(W, np.array([-6]), axis=1)",
        "xp.take(W, np.array([0]), axis=2)",
        "xp.sum(X, axis=2)",
        "xp.squeeze(W, axis=0)",
        "xp.concat([W, b])",
        "xp.concat([W, W], axis=2)",
        "xp.concat([W, v])",
        "xp.broadcast_to(W, (1, 5))",
        "X & Y",
        "(X > 0) - (Y > 0)",
        "-(X > 0)",
        "I**-1",
        "(b + 1).__iadd__(X)",
        "(I + 1).__iadd__(X)",
    ],
)
def test_a_mistake_that_numpy_rejects_is_not_compiled(expression):
    batch, weights = operands()
    with pytest.raises((ValueError, IndexError, TypeError)) as in_numpy:
        evaluate(expression, np, weights | batch)
    with pytest.raises((in_numpy.type, ValueError, xpnn.CompileError)):
        traced(expression)
