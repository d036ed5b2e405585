"""A sum over the batch that blocks share in parts is right, and repeats bit for bit."""

import re

import numpy as np
import pytest

import xpnn
from tests.engines.cuda import simulator
from xpnn.compiler.trace import trace
from xpnn.engines.cuda.machine import Tuning
from xpnn.engines.variables import Variables

SHAPES = {"product": (37, 5), "row": (1, 37), "sum": (37, 1), "largest": (5, 1), "least": (1, 1)}
SHAPES |= {"few": (5, 7), "many": (5, 300)}


def sums(xp, state, batch):
    X, Y, index = batch["X"], batch["Y"], batch["index"]
    new = {
        "product": 0.5 * state["sums"]["product"] + X @ Y.mT,
        "row": Y[:1, :] @ X.mT,
        "sum": xp.sum(X * X, axis=1, keepdims=True),
        "largest": xp.max(Y - 100, axis=1, keepdims=True),
        "least": xp.min(index + 1, axis=1, keepdims=True),
        "few": xpnn.scatter_add(xp, Y, index[0, :] % 7, 7),
        "many": xpnn.scatter_add(xp, Y, index[0, :], 300),
    }
    return {"sums": new}, {"centred": X - new["sum"]}


def blank():
    return {name: np.zeros(shape, "int64" if name == "least" else "float64") for name, shape in SHAPES.items()}


def examples(count):
    rng = np.random.default_rng(count)
    return {
        "X": rng.normal(size=(count, 37)),
        "Y": rng.normal(size=(count, 5)),
        "index": rng.integers(0, 300, (count, 1)),
    }


@pytest.fixture(
    params=[Tuning(resident_cycles=np.inf), Tuning(resident_cycles=0)],
    ids=["resident", "graph"],
)
def run(request, cuda, monkeypatch):
    """Gives the results of one batch, from kernels that are planned for long ones."""
    from xpnn.engines.cuda.engine import CudaEngine

    if simulator.is_attached():
        monkeypatch.setitem(cuda.device.attributes, "MultiProcessorCount", 40)  # CuPy asks only once
        monkeypatch.setattr(simulator.machine(), "processors", 40)
    state = {"sums": Variables(cuda, blank())}
    engine = CudaEngine(trace(sums, state, examples(1)), state, cuda, 1 << 16, "full", request.param)
    assert {node.op for node, parts in engine.plan.parts.items() if parts > 1} == {"matmul", "reduce", "scatter"}

    def run(data):
        state["sums"].assign(blank())
        outputs, finite = engine.run(data, 512, None)
        assert finite
        return state["sums"].to_numpy() | {"centred": outputs["centred"].get()}

    return run


def test_parts_add_up_to_numpys_sums_even_where_some_are_empty(run):
    for count in (512, 301, 2):  # a shorter batch must not see what a longer one left behind
        data = examples(count)
        new, outputs = sums(np, {"sums": blank()}, {name: array.T for name, array in data.items()})
        expected = new["sums"] | {"centred": outputs["centred"].T}
        for name, actual in run(data).items():
            np.testing.assert_allclose(actual, expected[name], rtol=1e-12, atol=1e-12, err_msg=name)


def test_the_order_of_threads_and_blocks_changes_no_bit(run, monkeypatch):
    first = run(examples(301))
    if simulator.is_attached():
        monkeypatch.setattr(simulator.machine(), "backwards", True)
    np.testing.assert_equal(run(examples(301)), first)


def test_a_long_batch_trains_as_on_numpy(cuda):
    def trained(**options):
        net = xpnn.MLP([3, 6, 2], dtype="float64", seed=0, **options)
        xpnn.Trainer(net, "cross_entropy", xpnn.SGD(0.1), batch_size=4096, seed=0).fit(X, X[:, 0] > 0)
        return net.predict(X[:9])

    X = np.random.default_rng(0).normal(size=(2100, 3))
    np.testing.assert_allclose(trained(backend="cupy", compile=True), trained(compile=False), rtol=1e-10)


def test_the_description_shows_the_parts_and_the_stage_that_finishes_them(cuda):
    from xpnn.engines.cuda.describe import describe

    text = describe(trace(sums, {"sums": blank()}, examples(1)), 1 << 14, "full", cuda)
    assert re.search(r"(?s)float64\[37, 1\] +parts +\d+ tiles +reduce\n.*stage \d.*finish reduce", text)
