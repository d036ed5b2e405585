"""Every operation of the compiler's table, in every dtype, gives in ONNX Runtime what it gives in NumPy."""

import itertools

import numpy as np
import pytest

import xpnn
from tests.engines.random_programs import random_problem
from tests.export.formulas import Formula
from xpnn.compiler.graph import DTYPES
from xpnn.compiler.operations import ELEMENTWISE, OPERATIONS, Kind

onnxruntime = pytest.importorskip("onnxruntime")

INTEGERS = [dtype for dtype in DTYPES if "int" in dtype]
FLOATS = ["float32", "float64"]
UNARY = {"negative", "abs", "bitwise_invert", *(name for name in ELEMENTWISE if OPERATIONS[name].floats_only)}


def awkward(dtype):
    """Ordinary values, and those at which an operation is most likely to go wrong."""
    if dtype == "bool":
        return np.array([False, True])
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        values = [0, 1, 2, 7, 31, 32, 63, 64, 2**24 + 1, 2**31 - 1, 2**31, 2**32 + 5, 2**53 + 1, 2**63, limits.max]
        values += [-value for value in values] + [limits.max - 1, limits.max - 2**31]
        return np.unique(np.array([value for value in values if limits.min <= value <= limits.max], dtype))
    values = [0, 1e-30, 1e-9, 0.3, 1, 1.5, np.pi / 2, np.pi, 7, 80, 1e3, 1e9, 1e22, np.finfo(dtype).max, np.inf]
    return np.array([*values, *(-value for value in values), np.nan], dtype)


def dtypes_of(name):
    if OPERATIONS[name].floats_only or name == "divide":
        return FLOATS
    numbers = INTEGERS if name.startswith("bitwise") else INTEGERS + FLOATS
    return [*numbers, "bool"] if OPERATIONS[name].on_booleans else numbers


def in_float64(xp, A):
    """A 64-bit integer takes two rows, so that no bit is lost."""
    if A.dtype in (xp.int64, xp.uint64):
        A = xp.concat([A >> 32, A & 0xFFFFFFFF])
    return xp.astype(A, xp.float64)


@pytest.fixture
def check(tmp_path):
    def check(formula, values, *, rounds=False, scale=0):
        """`formula` gets two matrices, in whose first rows each of the values meets each.

        If it `rounds`, it may err in the last bits of its result, or of `scale`.
        """

        def function(xp, X):  # the values are looked up, so that the runtime cannot compute the result beforehand
            table = xp.asarray(values[None, :])
            rows = [xp.take(table, xp.astype(X[row, :], xp.int32), axis=1) for row in range(6)]
            return in_float64(xp, formula(xp, xp.concat(rows[:3]), xp.concat(rows[3:])))

        X = np.random.default_rng(0).integers(len(values), size=(len(values) ** 2, 6)).astype(float)
        X[:, [0, 3]] = list(itertools.product(range(len(values)), repeat=2))
        with np.errstate(all="ignore"):
            net = xpnn.Network([Formula(function)], dtype="float64", compile=False)
            xpnn.to_onnx(net, tmp_path / "net.onnx")
            session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
            for rows in (X, X[-2:-1]):
                (found,) = session.run(None, {"X": rows})
                rtol = 4 * float(np.finfo(values.dtype).eps) if rounds else 0
                np.testing.assert_allclose(found, function(np, rows.T).T, rtol=rtol, atol=rtol * scale)

    return check


def cases(names):
    return [(name, dtype) for name in sorted(names) for dtype in dtypes_of(name)]


@pytest.mark.parametrize(("name", "dtype"), cases(UNARY))
def test_a_function_of_one_operand(check, name, dtype):
    scale = {"sin": 1, "cos": 1, "exp": 1e-290}.get(name, 0)  # a runtime's own are no more exact near 0
    check(lambda xp, A, B: getattr(xp, name)(A), awkward(dtype), rounds=OPERATIONS[name].floats_only, scale=scale)


@pytest.mark.parametrize(("name", "dtype"), cases(ELEMENTWISE - UNARY - {"where", "cast", "copy"}))
def test_a_function_of_two_operands(check, name, dtype):
    def formula(xp, A, B):
        zero, one = (xp.asarray(np.full((1, 1), value, dtype)) for value in (0, 1))
        pairs = [(A, B), (A, B[:1, :]), (A[:1, :], B[1:2, :]), (A, one), (one, B), (A, zero)]
        return xp.concat([getattr(xp, name)(*pair) for pair in pairs])

    check(formula, awkward(dtype), rounds=name == "divide")


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(DTYPES, 2)))
def test_a_cast(check, source, target):
    values = awkward(source)
    if source in FLOATS and target in INTEGERS:  # the others have no defined result
        values = np.append(values, np.array([3e9, 1e19], source))
        values = values[(np.iinfo(target).min <= values) & (values < np.iinfo(target).max)]
    check(lambda xp, A, B: xp.astype(A, getattr(xp, target)), values)


def scatter_add(xp, A, B):
    groups = xp.astype(A[0, :] == B[0, :], xp.int32)
    return xp.take(xpnn.scatter_add(xp, B[1:, :], groups, 2), groups, axis=1)


def positions(xp, A, B):
    down, across = (xp.astype(xp.arange(extent), A.dtype) for extent in A.shape)
    return xp.where(A == B, down[:, None] + across, xp.astype(xp.asarray(A.shape[1]), A.dtype))


def transpose(xp, A, B):
    column = xp.max(A, axis=1, keepdims=True)
    return xp.broadcast_to(xp.min(xp.where(column == column.mT, column, column.mT), axis=1, keepdims=True), A.shape)


FORMULAS = {
    "where": lambda xp, A, B: xp.where(A[:1, :] == B[1:2, :], A, B),
    "copy": lambda xp, A, B: xp.broadcast_to(A[:1, :], B.shape),
    "slice": lambda xp, A, B: A[1:, :],
    "concat": lambda xp, A, B: xp.concat([A, B]),
    "take_rows": lambda xp, A, B: xp.take_along_axis(A, xp.astype(A == B, xp.uint32), axis=0),
    "take_columns": lambda xp, A, B: A,
    "transpose": transpose,
    "iota": positions,
    "scatter": scatter_add,
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", FORMULAS)
def test_an_operation_that_moves_values(check, name, dtype):
    check(FORMULAS[name], awkward(dtype))


def test_no_operation_is_left_out():
    leaves = {name for name, operation in OPERATIONS.items() if operation.kind is Kind.LEAF}
    never_exported = {name for name, operation in OPERATIONS.items() if operation.kind in (Kind.MARK, Kind.PARTS)}
    assert set(OPERATIONS) - leaves - never_exported - ELEMENTWISE - set(FORMULAS) == {"reduce", "matmul", "callback"}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("name", ["sum", "max", "min"])
def test_a_reduction(check, name, axis, dtype):
    def formula(xp, A, B):
        A = xp.concat([A, B, A])  # enough rows to fill a vector
        options = {"dtype": A.dtype} if name == "sum" and dtype != "bool" else {}
        return xp.broadcast_to(getattr(xp, name)(A, axis=axis, keepdims=True, **options), A.shape)

    is_float_sum = name == "sum" and dtype in FLOATS  # whose rounding depends on the order
    check(formula, np.array([-7, 0, 0.5, 80], dtype) if is_float_sum else awkward(dtype))
    if dtype.endswith("int64"):  # equal in their upper halves
        check(formula, np.array([1, 7, 2**31, 2**32 - 1], dtype))


PRODUCTS = {
    "plain": lambda xp, W, A: W @ A,
    "scaled": lambda xp, W, A: (W @ A) * 0.1 + (W.mT @ A) / 0.3,
    "scaled first": lambda xp, W, A: W @ (A * 0.1),
    "cosine": lambda xp, W, A: xp.cos(W @ A / 4) + xp.cos(W.mT / 4 @ A),
    "dense": lambda xp, W, A: xp.maximum(xp.tanh(W @ A + W[:, :1]), 0.0),
    "of the batch": lambda xp, W, A: (A @ (W @ A).mT).mT @ A,
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", PRODUCTS)
def test_a_product_stays_exact_whatever_the_runtime_fuses_it_with(check, name, dtype):
    W = np.arange(1, 10, dtype=dtype).reshape(3, 3) / 7
    check(lambda xp, A, B: PRODUCTS[name](xp, xp.asarray(W), A), np.array([0, 0.3, 0.9], dtype), rounds=True)


@pytest.mark.parametrize("seed", range(60))
def test_a_random_program_survives_the_runtimes_optimizer(tmp_path, seed):
    function, weights, data, *_ = random_problem(seed)

    def formula(xp, X):
        state = {"weights": {name: xp.asarray(W) for name, W in weights.items()}}
        rows = {name: xp.take(X, xp.asarray(np.arange(A.shape[1]) % 6), axis=0) for name, A in data.items()}
        _, outputs = function(xp, state, {name: xp.astype(rows[name], A.dtype) for name, A in data.items()})
        return xp.concat([X, *outputs.values()])

    X = np.random.default_rng(seed).normal(size=(11, 6))
    xpnn.to_onnx(xpnn.Network([Formula(formula)], dtype="float64"), tmp_path / "net.onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "net.onnx").run(None, {"X": X})
    tolerance = 1000 * np.finfo(data["X"].dtype).eps
    np.testing.assert_allclose(found, formula(np, X.T).T, rtol=tolerance, atol=tolerance)
