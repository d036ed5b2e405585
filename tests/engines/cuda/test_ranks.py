"""What an MPI rank asks of its GPU."""

import numpy as np
import pytest

import xpnn
from tests.engines.cuda import simulator
from xpnn.backend import LOCAL_RANKS
from xpnn.compiler.trace import trace
from xpnn.training.mpi.exchange import Exchange
from xpnn.training.mpi.step import HEADER


@pytest.fixture
def three_gpus(gpu, machine, monkeypatch):
    """In a process that no launcher has started."""
    for name in LOCAL_RANKS:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(machine, "gpus", 3)
    monkeypatch.setattr(machine, "gpus_used", 0)
    with gpu.cuda.Device(0):
        yield


@pytest.mark.usefixtures("three_gpus")
@pytest.mark.parametrize(
    ("environment", "device", "expected"),
    [
        ({"MPI_LOCALRANKID": "1"}, None, 1),
        ({"OMPI_COMM_WORLD_LOCAL_RANK": "2", "SLURM_LOCALID": "0"}, None, 2),
        ({"SLURM_LOCALID": "4"}, None, 1),
        ({"SLURM_LOCALID": "1"}, 2, 2),
    ],
)
def test_a_rank_uses_its_own_gpu_from_the_start(gpu, machine, monkeypatch, environment, device, expected):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    gpu.get_default_memory_pool().free_all_blocks()  # so that any use of GPU 0 has to allocate
    net = xpnn.MLP([2, 1], backend="cupy", device=device, compile=False)
    net.predict([[1.0, 2.0]])
    assert (net.weights()["0.W"].device.id, gpu.cuda.Device().id) == (expected, expected)
    assert not machine.gpus_used & 1


@pytest.mark.usefixtures("three_gpus")
def test_outside_a_job_the_current_gpu_stays_as_it_is(gpu):
    xpnn.MLP([2, 1], backend="cupy", device=2)
    assert gpu.cuda.Device().id == 0


def test_a_step_waits_for_the_gpu_once_and_still_hears_of_a_divergence(cuda, machine):
    from xpnn.engines.cuda.engine import CudaEngine

    def invert(xp, state, batch):
        return {"last": {"sum": xp.sum(1 / batch["X"], axis=1, keepdims=True)}}, {}

    blank = {HEADER: np.zeros((3, 1)), "sum": np.zeros((1, 1))}
    exchange = Exchange(cuda, {"first": blank, "last": blank}, all_reduce=lambda buffer: None)
    engine = CudaEngine(trace(invert, exchange.messages, {"X": np.ones((2, 1))}), exchange.messages, cuda, 2, "full")

    def step(value):
        exchange.own_examples = 2
        with simulator.recording() as log:
            exchange.send()
            exchange.run(engine, {"X": np.full((2, 1), value)}, 2, None)
            exchange.send()
        return log.count("download"), exchange.examples, exchange.has_diverged

    assert [step(value) for value in (1.0, 0.0, 4.0)] == [(1, 2, False), (1, 2, True), (1, 2, False)]
    assert exchange.messages["last"].to_numpy()["sum"] == 0.5
    assert exchange.is_finite()
    exchange.run(engine, {"X": np.zeros((2, 1))}, 2, None)
    assert not exchange.is_finite()
