"""A tabular model whose network has been moved to the GPU."""

import copy

import numpy as np
import pytest

import xpnn
from tests.engines.cuda import simulator

pytest.importorskip("sklearn")

X = np.random.default_rng(0).normal(size=(1000, 3))
Y = 1e9 + X[:, 0] * X[:, 1] + X[:, 2]  # float32 could not hold a digit of what varies


@pytest.fixture(scope="module")
def on_cpu():
    return xpnn.TabularRegressor(n_members=2, max_epochs=2, random_state=0, compile=False).fit(X[:100], Y[:100])


@pytest.fixture
def on_gpu(gpu, on_cpu, monkeypatch):
    monkeypatch.setattr("xpnn.network.prediction.ACTIVATIONS_PER_GPU_BATCH", 1 << 19)  # which the simulator can take
    model = copy.deepcopy(on_cpu).set_params(compile="auto")
    model.network_.to("cupy")
    return model


def test_a_thousand_rows_take_one_step(machine, force, on_cpu, on_gpu):
    force("graph")  # each step is a replay
    np.testing.assert_allclose(on_gpu.predict(X[:1]) - 1e9, on_cpu.predict(X[:1]) - 1e9, atol=1e-5)
    with simulator.recording() as log:
        found = on_gpu.predict(X), on_gpu.explain(X[:100], background=X[-2:])
    assert log.count("replay") == 3  # the rows, the background, and 1,600 mixtures of the two
    np.testing.assert_allclose(found[0] - 1e9, on_cpu.predict(X) - 1e9, atol=1e-5)
    np.testing.assert_allclose(found[1], on_cpu.explain(X[:100], background=X[-2:]), atol=1e-5)
    np.testing.assert_allclose(on_gpu.explain(X[:2]), on_cpu.explain(X[:2]), atol=1e-5)


def test_the_members_run_in_float32_by_one_program_for_any_number_of_rows(on_gpu, monkeypatch):
    from xpnn.engines.cuda import verify

    graphs, build = [], verify.verified_engine
    monkeypatch.setattr(verify, "verified_engine", lambda graph, *rest: graphs.append(graph) or build(graph, *rest))
    for rows in (1, 5, 200):
        on_gpu.predict(X[:rows])
    (graph,) = graphs
    sizes = {node.dtype: 0 for node in graph.nodes}
    for product in graph.leaves("matmul"):
        sizes[product.dtype] += product.rows * product.terms
    assert sizes["float32"] > 10 * sizes["float64"]
