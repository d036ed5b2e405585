"""Graphs hold what the math needs and no more, and share their structure where only numbers differ."""

import random

import numpy as np
import pytest
from array_api_compat import array_namespace

import xpnn
from xpnn.compiler.interpreter import Interpreter
from xpnn.compiler.printer import format_graph, format_schedule
from xpnn.compiler.schedule import schedule
from xpnn.compiler.trace import trace, trace_twice

STATE = {"weights": {"W": np.zeros((3, 4), np.float32), "b": np.zeros((3, 1), np.float32)}}
DATA = {"X": np.zeros((10, 4), np.float32)}
RNG = np.random.default_rng(0)


def graph_of(formula, tracer=trace):
    return tracer(lambda xp, state, batch: ({}, {"A": formula(xp, **state["weights"], **batch)}), STATE, DATA)


def operations(graph):
    return [node.op for node in graph.nodes if node.args]


def test_what_is_repeated_is_computed_once_and_what_is_unused_not_at_all():
    def wasteful(xp, W, b, X):
        xp.exp(W @ X + b)
        return xp.tanh(W @ X) * xp.tanh(W.mT.mT @ X)

    assert operations(graph_of(wasteful)) == ["matmul", "tanh", "multiply"]


def test_floats_are_settings_and_integers_are_part_of_the_code():
    def line(slope, offset):
        return graph_of(lambda xp, W, b, X: slope * X + offset)

    assert line(0.5, 0.5).structure == line(0.1, 3.0).structure
    assert not line(0.5, 0.5).same_as(line(0.1, 3.0))
    assert line(2, 0.5).structure != line(3, 0.5).structure


def test_in_place_arithmetic_reaches_every_name_of_the_array():
    def aliased(xp, W, b, X):
        Z = same = W @ X
        Z += b
        return same

    assert operations(graph_of(aliased)) == ["matmul", "add"]


def test_in_place_arithmetic_replaces_a_scalar_but_changes_an_array_without_axes():
    def aliased(start):
        def formula(xp, W, b, X):
            total = same = start(xp, b)
            total += 1
            return X * same

        return operations(graph_of(formula))

    assert "add" not in aliased(lambda xp, b: xp.sum(b))
    assert "add" in aliased(lambda xp, b: xp.zeros((), dtype=b.dtype))


def test_an_output_needs_a_column_per_example():
    with pytest.raises(xpnn.CompileError, match="column per example"):
        graph_of(lambda xp, W, b, X: xp.sum(X, axis=1, keepdims=True))


def test_what_differs_from_call_to_call_is_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(xpnn.CompileError, match="differs from call to call"):
        graph_of(lambda xp, W, b, X: X + rng.random(), trace_twice)


class OwnCoin:
    """Skips its work so seldom that two traces in a row look the same."""

    def __init__(self):
        self.rng = np.random.default_rng(0)

    def toss(self, xp):
        return self.rng.uniform()

    def __call__(self, xp, state, batch):
        return {}, {"A": batch["X"] if self.toss(xp) < 1e-9 else 2 * batch["X"]}


class GlobalCoin(OwnCoin):
    def toss(self, xp):
        return RNG.uniform()


class NumPysCoin(OwnCoin):
    def toss(self, xp):
        return np.random.rand()  # noqa: NPY002


class PythonsCoin(OwnCoin):
    def toss(self, xp):
        return random.uniform(0, 1)


class NoCoin(OwnCoin):
    def toss(self, xp):
        return 1 if self.rng else RNG.uniform()


@pytest.mark.parametrize("coin", [OwnCoin, GlobalCoin, NumPysCoin, PythonsCoin])
def test_a_branch_on_a_random_number_is_not_frozen(coin):
    with pytest.raises(xpnn.CompileError, match="draws random numbers"):
        trace_twice(coin(), STATE, DATA)


def test_a_generator_that_is_not_drawn_from_does_no_harm():
    assert operations(trace_twice(NoCoin(), STATE, DATA)) == ["multiply"]


def test_a_known_graph_spares_the_second_trace_unless_the_math_has_changed():
    def function(xp, state, batch):
        calls.append(xp)
        return {}, {"A": slope * batch["X"]}

    calls, slope = [], 0.5
    known = trace_twice(function, STATE, DATA)
    assert (trace_twice(function, STATE, DATA, known), len(calls)) == (known, 3)
    slope = 0.25
    assert trace_twice(function, STATE, DATA, known).constants[0].item() == 0.25


def test_an_array_from_another_trace_is_refused():
    kept = []
    with pytest.raises(xpnn.CompileError, match="kept from an earlier step"):
        graph_of(lambda xp, W, b, X: kept.append(X) or X + kept[0], trace_twice)


def test_elementwise_work_is_the_epilogue_of_its_product():
    plan = schedule(graph_of(lambda xp, W, b, X: xp.maximum(W @ X + b, 0.0)))
    assert len(plan.phases) == 1
    assert [kernel.nodes[0].op for kernel in plan.kernels] == ["data", "matmul"]


def test_a_step_of_descent_has_one_barrier_between_the_examples_and_the_weights():
    def step(xp, state, batch):
        W, b, X = state["weights"]["W"], state["weights"]["b"], batch["X"]
        dZ = xp.tanh(W @ X + b)
        return {"weights": {"W": W - 0.1 * (dZ @ X.mT), "b": b - 0.1 * xp.sum(dZ, axis=1, keepdims=True)}}, {}

    assert len(schedule(trace(step, STATE, DATA)).phases) == 2


def test_a_graph_and_its_schedule_print_as_the_math_reads():
    graph = graph_of(lambda xp, W, b, X: xp.sum(xp.maximum(W @ X + b, 0.5)[1:], axis=0, keepdims=True))
    assert [" ".join(line.split()) for line in format_graph(graph).splitlines()] == [
        "input weights[W] float32[3, 4]",
        "input weights[b] float32[3, 1]",
        "input X float32[4, B]",
        "%0 = weights[W] @ X float32[3, B]",
        "%1 = %0 + weights[b] float32[3, B]",
        "%2 = maximum(%1, 0.5) float32[3, B]",
        "%3 = %2[1:3] float32[2, B]",
        "%4 = sum(%3, axis=0) float32[1, B]",
        "output A = %4",
    ]
    assert [" ".join(line.split()) for line in format_schedule(graph, schedule(graph)).splitlines()] == [
        "phase 1",
        "float32[4, B] columns fetch -> X",
        "float32[3, B] columns matmul, add, maximum -> %2",
        "float32[1, B] columns slice, sum -> %4",
    ]


def test_a_product_with_one_hot_columns_or_equal_ones_is_not_multiplied_out():
    def function(xp, state, batch):
        W, index = state["weights"]["W"], batch["index"]
        one_hot = xp.astype(xp.arange(3, dtype=xp.int32)[:, None] == index, W.dtype)
        equal = xp.broadcast_to(W[:, :1], one_hot.shape)
        return {}, {"picked": W @ one_hot, "flipped": W.mT @ one_hot, "equal": W @ equal}

    state, index = {"weights": {"W": np.arange(9.0).reshape(3, 3)}}, np.int32([[2, -1, 0, 3]])
    graph = trace(function, state, {"index": index.T})
    assert [node.columns for node in graph.leaves("matmul")] == [1]
    xp = array_namespace(index)
    np.testing.assert_equal(Interpreter(graph)(xp, state, {"index": index}), function(xp, state, {"index": index}))
