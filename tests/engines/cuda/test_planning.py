"""What the planner decides, by its own model of the time. It needs no GPU."""

from dataclasses import replace

import numpy as np
import pytest

import xpnn
from xpnn.compiler.graph import BATCH
from xpnn.compiler.trace import trace
from xpnn.engines.cuda.machine import Machine, Tuning
from xpnn.engines.cuda.plan import Place, make_plan
from xpnn.engines.cuda.source import source
from xpnn.engines.cuda.stages import Distribution
from xpnn.engines.cuda.tiling import makespan

H100 = Machine(processors=132, shared_bytes=227 << 10, float64_slowdown=2, capability=90, capacity=1)
T4 = Machine(processors=40, shared_bytes=64 << 10, float64_slowdown=32, capability=75, capacity=1)


def planned(function, state, data, machine):
    graph = trace(function, {"state": state}, data)
    return make_plan(graph, machine, dict.fromkeys(graph.leaves("state"), Place("state0", 0, 1)))


def descent(widths, dtype="float32"):
    """A step of gradient descent on a network of these widths: the function, its state and its data."""
    layers = range(len(widths) - 1)

    def step(xp, state, batch):
        old, new, A = state["state"], {}, [batch["X"]]
        for l in layers:
            A.append(xp.tanh(old[f"W{l}"] @ A[-1] + old[f"b{l}"]))
        dA = A[-1] - batch["y"]
        for l in reversed(layers):
            dZ = dA * (1 - A[l + 1] ** 2)
            new[f"W{l}"] = old[f"W{l}"] - dZ @ A[l].mT
            new[f"b{l}"] = old[f"b{l}"] - xp.sum(dZ, axis=1, keepdims=True)
            dA = old[f"W{l}"].mT @ dZ
        return {"state": new}, {}

    state = {f"W{l}": np.empty((widths[l + 1], widths[l]), dtype) for l in layers}
    state |= {f"b{l}": np.empty((widths[l + 1], 1), dtype) for l in layers}
    return step, state, {"X": np.empty((1, widths[0]), dtype), "y": np.empty((1, widths[-1]), dtype)}


def one_sum(function, rows, columns):
    def step(xp, state, batch):
        return {"state": {"sum": function(xp, batch["X"], batch["index"][0, :], columns)}}, {}

    data = {"X": np.empty((1, rows), "float32"), "index": np.empty((1, 1), "int32")}
    return step, {"sum": np.empty((rows, columns), "float32")}, data


def largest(xp, X, index, columns):
    return xp.max(X, axis=1, keepdims=True)


def sums_the_batch(task):
    first = task.nodes[0]
    return not task.partial and first.columns != BATCH and any(arg.columns == BATCH for arg in first.args)


rng = np.random.default_rng(0)
RANDOM_WIDTHS = [(2 ** rng.uniform(0, 10, rng.integers(2, 5))).astype(int).tolist() for _ in range(12)]
WIDTHS = [[9, 64, 2], [1, 1], [2, 20, 20, 20, 1], [784, 128, 10], [3, 4096, 1], [2048, 2048, 5], *RANDOM_WIDTHS]
PROGRAMS = {
    **{f"network {widths}": descent(widths) for widths in WIDTHS},
    "network in float64": descent([9, 64, 2], "float64"),
    **{f"maximum of {rows}": one_sum(largest, rows, 1) for rows in (1, 5, 33, 300, 5000)},
    **{
        f"scatter {shape}": one_sum(xpnn.scatter_add, *shape)
        for shape in [(1, 2), (8, 7), (50, 256), (4, 257), (16, 3000), (32, 100_000)]
    },
}


@pytest.mark.parametrize("batch_size", [1 << 14, 1 << 16, 1 << 20])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_sum_over_a_long_batch_keeps_most_blocks_busy(name, batch_size):
    """Of the time that the blocks spend in its stage, over half is work. cuBLAS divides its own sums."""
    plan = planned(*PROGRAMS[name], replace(H100, capacity=batch_size))
    stages = [[chain.grid for chain in launch.chains] for launch in plan.launches]
    with_sums = [grids for grids in stages if any(sums_the_batch(task) for grid in grids for task in grid.tasks)]
    assert with_sums
    for grids in with_sums:
        assert sum(grid.tiles * grid.cycles for grid in grids) > 0.5 * 132 * makespan(grids, 132)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("batch_size", [64, 1 << 14])
def test_a_plan_fits_the_shared_memory_and_the_multiprocessors_of_a_t4(batch_size, dtype):
    machine = replace(T4, capacity=batch_size, tuning=Tuning(resident_cycles=np.inf))
    for widths in WIDTHS[:6]:
        plan = planned(*descent(widths, dtype), machine)
        assert max(launch.shared_bytes for launch in plan.launches) <= 64 << 10
        assert plan.blocks <= 40


def test_sharing_the_sums_makes_a_narrow_network_several_times_faster():
    machine = replace(H100, capacity=1 << 16)
    unshared = replace(machine, tuning=Tuning(long_batch=1 << 30))
    assert 2 * planned(*descent([9, 64, 2]), machine).cycles < planned(*descent([9, 64, 2]), unshared).cycles


@pytest.mark.parametrize("products", [Distribution.TILES, Distribution.CUBLAS])
def test_float64_takes_as_long_as_the_card_makes_it(products):
    def cycles(dtype, slowdown):
        machine = replace(H100, capacity=2048, float64_slowdown=slowdown, tuning=Tuning(products=products))
        return planned(*descent([2048, 2048], dtype), machine).cycles

    assert cycles("float32", 64) == cycles("float32", 2)
    assert cycles("float64", 64) > 1.5 * cycles("float64", 32) > 6 * cycles("float64", 2)


@pytest.mark.parametrize("products", [Distribution.TILES, Distribution.CUBLAS])
def test_a_large_product_takes_up_to_twice_as_long_with_half_the_lanes(products):
    def cycles(capability):
        machine = replace(H100, capacity=2048, capability=capability, tuning=Tuning(products=products))
        return planned(*descent([2048, 2048]), machine).cycles

    assert cycles(86) == cycles(90)
    assert 1.2 * cycles(90) < cycles(80) == cycles(75) <= 2 * cycles(90)


@pytest.mark.parametrize("resident_cycles", [np.inf, 0], ids=["resident", "graph"])
def test_more_layers_of_one_shape_add_no_code_for_nvrtc_to_compile(resident_cycles):
    def program(layers):
        machine = replace(H100, capacity=256, tuning=Tuning(resident_cycles, products=Distribution.TILES))
        return source(planned(*descent([9, *[256] * layers, 2]), machine))

    shallow, deep = program(10), program(20)
    assert deep.text.count("Product<") == shallow.text.count("Product<")
    assert len(deep.kernels) == len(shallow.kernels)
    assert "DEVICE void chain" not in deep.text
