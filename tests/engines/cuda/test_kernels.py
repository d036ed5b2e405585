"""The CUDA engine computes what the eager engine does, however a graph is planned."""

import numpy as np
import pytest

import xpnn
from tests.engines.cuda import simulator
from tests.engines.random_programs import assert_agree, run_random_function, run_random_network
from xpnn.backend import Backend, to_numpy
from xpnn.compiler import CompileError
from xpnn.engines.cuda.source import source
from xpnn.engines.cuda.stages import Distribution
from xpnn.engines.options import Options
from xpnn.engines.running import Runner
from xpnn.engines.variables import Variables

WAYS = ("chosen", "tiles", "graph", "cublas", "parts", "compact", "compact graph")


def run(function, backend, state, data, batch_size, order=None, precision="full", compile=True):
    """The outputs and the final state on the host, and whether they were finite."""
    variables = Variables(backend, state)
    outputs, finite = Runner(function, {"weights": variables}, Options(backend, compile, precision)).run(
        data, batch_size, order
    )
    return {name: to_numpy(array) for name, array in outputs.items()} | variables.to_numpy(), finite


def assert_as_on_numpy(function, cuda, *arguments):
    actual, finite = run(function, cuda, *arguments)
    assert finite
    assert_agree(actual, run(function, Backend(), *arguments, compile=False)[0])


@pytest.fixture
def planned(seed, force, monkeypatch):
    """Seeds take turns at the ways of planning, and at the order in which the simulated GPU runs its threads."""
    force(WAYS[seed // 2 % len(WAYS)])
    if simulator.is_attached():
        monkeypatch.setattr(simulator.machine(), "backwards", seed % 3 == 0)


@pytest.mark.usefixtures("planned")
@pytest.mark.parametrize("seed", range(20))
def test_random_functions_agree_with_the_eager_engine(cuda, seed):
    assert_agree(run_random_function(seed, cuda, compile=True), run_random_function(seed, compile=False))


@pytest.mark.usefixtures("planned")
@pytest.mark.parametrize("seed", range(10))
def test_random_networks_agree_with_the_eager_engine(cuda, seed):
    actual = run_random_network(seed, backend=cuda.name, compile=True)
    assert_agree(actual, run_random_network(seed, compile=False))


def test_the_order_of_threads_and_blocks_changes_no_bit(machine, monkeypatch):
    forwards = run_random_network(1, backend="cupy", compile=True)
    monkeypatch.setattr(machine, "backwards", True)
    np.testing.assert_equal(run_random_network(1, backend="cupy", compile=True), forwards)


@pytest.mark.parametrize("barrier", ["__syncthreads();", "barrier.wait();"])
@pytest.mark.usefixtures("machine")
def test_the_simulated_gpu_notices_a_missing_barrier(cuda, monkeypatch, barrier):
    def without_barrier(plan):
        program = source(plan)
        headers, generated = program.text.split("struct Run")
        return program._replace(text=headers + "struct Run" + generated.replace(barrier, ""))

    def function(xp, state, batch):
        shifted = batch["X"] - xp.max(batch["X"], axis=0, keepdims=True)
        return {}, {"Y": shifted - xp.mean(shifted, axis=1, keepdims=True)}

    monkeypatch.setattr("xpnn.engines.cuda.engine.source", without_barrier)
    with pytest.raises(CompileError, match="disagree"):
        run(function, cuda, {}, {"X": np.random.default_rng(0).normal(size=(64, 100))}, 64)


def test_integers_wrap_and_divide_as_in_numpy(cuda):
    def function(xp, state, batch):
        a, b = batch["a"], batch["b"]
        wide, unsigned = xp.astype(a, xp.int64), xp.astype(a, xp.uint32)
        outputs = {"product": a * a, "negative": -a, "abs": xp.abs(a), "remainder": a % b, "wide": wide * -(2**40)}
        outputs |= {"left": unsigned << xp.astype(xp.abs(b), xp.uint32), "right": a >> xp.abs(b), "not": ~(a < b)}
        outputs |= {"float remainder": xp.astype(a, xp.float64) % -2.5, "largest": xp.max(a, axis=0, keepdims=True)}
        return {}, outputs

    data = {
        "a": np.array([[-(2**31), -7], [2**31 - 1, 7], [-7, -1], [7, 0]], np.int32),
        "b": np.array([[-1, 3], [40, -3], [0, 32], [31, 5]], np.int32),
    }
    np.testing.assert_equal(run(function, cuda, {}, data, 4), run(function, Backend(), {}, data, 4, compile=False))


@pytest.mark.parametrize("categories", [7, 700])
def test_scatter_sums_repeated_indices(cuda, categories):
    def function(xp, state, batch):
        return {"weights": {"sums": xpnn.scatter_add(xp, batch["X"], batch["index"][0, :], categories)}}, {}

    rng = np.random.default_rng(0)
    data = {"X": rng.normal(size=(300, 40)), "index": rng.choice(rng.integers(0, categories, 50), (300, 1))}
    assert_as_on_numpy(function, cuda, {"sums": np.ones((40, categories))}, data, 300)


@pytest.mark.parametrize("way", ["chosen", "cublas"])
def test_sparse_rows_with_duplicates_are_made_dense(cuda, force, way):
    sparse = pytest.importorskip("scipy.sparse")

    def function(xp, state, batch):
        Z = state["weights"]["W"] @ batch["X"]
        return {"weights": {"W": state["weights"]["W"] - 0.01 * (Z @ batch["X"].mT)}}, {"Z": Z}

    force(way)
    rng = np.random.default_rng(0)
    starts = np.cumsum([0, *rng.choice([0, 3, 50], 21)])
    X = sparse.csr_array((rng.normal(size=starts[-1]), rng.integers(0, 90, starts[-1]), starts), shape=(21, 90))
    assert_as_on_numpy(function, cuda, {"W": rng.normal(size=(5, 90))}, {"X": X}, 8, rng.permutation(21))
    assert X.nnz == starts[-1]
    assert_as_on_numpy(function, cuda, {"W": rng.normal(size=(5, 90))}, {"X": sparse.csr_array((21, 90))}, 8)


@pytest.mark.parametrize("shuffled", [False, True])
def test_strided_data_on_the_gpu_and_on_the_host_goes_through_many_segments(cuda, force, shuffled):
    def function(xp, state, batch):
        total = 0.5 * state["weights"]["total"] + xp.sum(batch["host"] * batch["gpu"], axis=1, keepdims=True)
        return {"weights": {"total": total}}, {"Y": batch["host"] + batch["gpu"] + total}

    force(segment_bytes=300)
    rng = np.random.default_rng(0)
    host, other = rng.normal(size=(61, 5))[::-1, :3], rng.normal(size=(6, 61))
    arguments = 4, rng.permutation(61) if shuffled else None
    state = {"total": np.zeros((3, 1))}
    actual, _ = run(function, cuda, state, {"host": host, "gpu": cuda.place(other).T[::-1, ::2]}, *arguments)
    expected, _ = run(function, Backend(), state, {"host": host, "gpu": other.T[::-1, ::2]}, *arguments, compile=False)
    assert_agree(actual, expected)


def test_a_function_may_read_no_data_and_give_no_output(cuda):
    def swap(xp, state, batch):
        return {"weights": {"a": state["weights"]["b"], "b": state["weights"]["a"] + 1}}, {}

    assert_as_on_numpy(swap, cuda, {"a": np.eye(3), "b": np.ones((3, 3))}, {"X": np.zeros((5, 1))}, 1)


def test_what_is_not_finite_is_reported_for_its_run_alone(cuda):
    def function(xp, state, batch):
        largest = xp.max(xp.maximum(batch["X"], 0.0), axis=1, keepdims=True)
        return {"weights": {"largest": largest}}, {"inverse": 1.0 / batch["Y"]}

    runner = Runner(function, {"weights": Variables(cuda, {"largest": np.zeros((1, 1))})}, Options(cuda, True))
    good = np.ones((3, 1))
    runs = [(good, good), (np.array([[1], [np.nan], [1]]), good), (good, 0 * good), (good, good)]
    assert [runner.run({"X": X, "Y": Y}, 3).finite for X, Y in runs] == [True, False, False, True]


@pytest.mark.parametrize(
    ("precision", "least", "most"),
    [("full", 0, 1e-6), ("tf32", 1e-4, 1e-3), ("bf16", 1e-3, 5e-3)],
    indirect=["precision"],
)
def test_precision_sets_the_rounding_of_large_products(cuda, force, precision, least, most):
    force("cublas")
    rng = np.random.default_rng(0)
    W, X = rng.normal(size=(2, 256, 256)).astype(np.float32)
    results, _ = run(
        lambda xp, state, batch: ({}, {"Z": state["weights"]["W"] @ batch["X"]}),
        cuda,
        {"W": W},
        {"X": X},
        256,
        precision=precision,
    )
    exact = X.astype(np.float64) @ W.T
    assert least < np.linalg.norm(results["Z"] - exact) / np.linalg.norm(exact) < most
    np.testing.assert_array_equal(results["W"], W, strict=True)


@pytest.mark.parametrize("way", ["compact", "compact graph"])
def test_layers_of_one_shape_share_their_code_and_keep_their_own_weights(cuda, force, way):
    def function(xp, state, batch):
        A, new = batch["X"], {}
        for name, W in state["weights"].items():
            A = xp.tanh(W @ A)
            new[name] = W - 0.01 * (A @ A.mT)
        return {"weights": new}, {"A": A}

    force(way, products=Distribution.TILES)
    rng = np.random.default_rng(0)
    state = {name: rng.normal(size=(70, 70)) / 8 for name in "abc"}
    assert_as_on_numpy(function, cuda, state, {"X": rng.normal(size=(150, 70))}, 100)


def test_graphs_of_one_structure_keep_their_own_names_and_constants(cuda):
    for name, factor in [("a", 2.5), ("b", -3.5)]:
        function = lambda xp, state, batch, n=name, f=factor: ({}, {n.upper(): f * batch[n]})  # noqa: E731
        results, _ = run(function, cuda, {}, {name: np.ones((3, 2))}, 4)
        np.testing.assert_equal(results, {name.upper(): np.full((3, 2), factor)})
