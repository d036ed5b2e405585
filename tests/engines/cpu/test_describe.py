"""The description of a graph's kernels calls its nodes as the printed graph does."""

import re

import numpy as np
import pytest

from tests.engines.cpu.machines import sharing_small_work
from xpnn.backend import Backend
from xpnn.compiler.printer import format_graph
from xpnn.compiler.trace import trace
from xpnn.engines.cpu.describe import describe
from xpnn.engines.cpu.runtime import jit
from xpnn.engines.variables import Variables


def step(xp, state, batch):
    W, X = state["weights"]["W"], batch["X"]
    A = xp.tanh(W @ X)
    return {"weights": {"W": W - A @ X.mT}}, {"E": xp.exp(xp.sum(A @ X.mT, axis=1, keepdims=True) * A)}


@pytest.mark.usefixtures("no_cached_code")
@pytest.mark.parametrize("parts", [0, 4])
def test_a_node_keeps_its_number_when_sums_are_done_in_parts(monkeypatch, parts):
    monkeypatch.setattr(jit, "machine_code", None)
    graph = trace(step, {"weights": Variables(Backend(), {"W": np.ones((5, 3))})}, {"X": np.ones((64, 3))})
    with sharing_small_work(parts):
        text = describe(graph, 64, "full")
    assert ("done in 4 parts" in text) == ("sum_of_parts" in text) == bool(parts)
    for function in ("tanh", "exp"):
        (number,) = re.findall(rf"(%\d+) = {function}\(", format_graph(graph))
        assert re.findall(rf"{function} -> (%\d+)", text) == [number]
