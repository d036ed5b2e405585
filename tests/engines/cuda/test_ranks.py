"""What an MPI rank asks of its GPU."""

import socket

import numpy as np
import pytest

import xpnn
from tests.engines.cuda import simulator
from xpnn.backend import LOCAL_RANKS
from xpnn.compiler.trace import trace
from xpnn.engines.queue import RunQueue
from xpnn.training.mpi import hardware
from xpnn.training.mpi.exchange import Exchange
from xpnn.training.mpi.step import HEADER
from xpnn.training.ranks import Ranks

HERE = socket.gethostname()


@pytest.fixture
def two_gpus(gpu, machine, monkeypatch):
    """In a process that no launcher has started."""
    for name in LOCAL_RANKS:
        monkeypatch.delenv(name, raising=False)
    assert machine.gpus == 2
    monkeypatch.setattr(machine, "gpus_used", 0)
    # CuPy's pool would hide a use of memory that it still holds.
    with gpu.cuda.Device(0), gpu.cuda.using_allocator(None):
        yield


@pytest.mark.usefixtures("two_gpus")
@pytest.mark.parametrize(
    ("environment", "device", "expected"),
    [
        ({"MPI_LOCALRANKID": "1"}, None, 1),
        ({"OMPI_COMM_WORLD_LOCAL_RANK": "1", "SLURM_LOCALID": "0"}, None, 1),
        ({"SLURM_LOCALID": "3"}, None, 1),
        ({"SLURM_LOCALID": "1"}, 1, 1),
    ],
)
def test_a_rank_uses_its_own_gpu_from_the_start(gpu, machine, monkeypatch, environment, device, expected):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    net = xpnn.MLP([2, 1], backend="cupy", device=device, compile=False)
    net.predict([[1.0, 2.0]])
    assert (net.weights()["0.W"].device.id, gpu.cuda.Device().id) == (expected, expected)
    assert not machine.gpus_used & 1


@pytest.mark.usefixtures("two_gpus")
def test_outside_a_job_the_current_gpu_stays_as_it_is(gpu):
    xpnn.MLP([2, 1], backend="cupy", device=1)
    assert gpu.cuda.Device().id == 0


def claim(gpu, places, rank):
    """Where a rank's weights end up, and its current GPU, when the ranks start on these (machine, GPU)."""
    net, ranks = xpnn.MLP([2, 1], backend="cupy", device=places[rank][1]), Ranks()
    others = [(host, gpu.cuda.Device(number).pci_bus_id) for host, number in places]
    ranks.rank, ranks.gather = rank, lambda own: [*others[:rank], own, *others[rank + 1 :]]
    hardware.claim_gpu(net, ranks)
    return net.weights()["0.W"].device.id, gpu.cuda.Device().id


@pytest.mark.usefixtures("two_gpus")
@pytest.mark.parametrize(("rank", "own"), [(1, 0), (3, 1)])
def test_ranks_on_the_same_gpu_move_to_that_of_their_local_rank(gpu, rank, own):
    assert claim(gpu, [("elsewhere", 0), (HERE, 0)] * 2, rank) == (own, own)


@pytest.mark.usefixtures("two_gpus")
def test_ranks_that_were_given_a_gpu_each_stay_there(gpu):
    assert claim(gpu, [(HERE, 1), (HERE, 0), ("elsewhere", 0)], rank=1) == (0, 0)


@pytest.mark.usefixtures("two_gpus")
def test_more_ranks_than_gpus_are_refused(gpu):
    with pytest.raises(RuntimeError, match="3 ranks on this machine share 2 GPUs"):
        claim(gpu, [(HERE, 0)] * 3, rank=0)


def test_a_step_waits_for_the_gpu_once_and_still_hears_of_a_divergence(cuda, machine):
    from xpnn.engines.cuda.engine import CudaEngine

    def invert(xp, state, batch):
        return {"last": {"sum": xp.sum(1 / batch["X"], axis=1, keepdims=True)}}, {}

    blank, queue = {HEADER: np.zeros((3, 1)), "sum": np.zeros((1, 1))}, RunQueue(cuda)
    exchange = Exchange(cuda, {"first": blank, "last": blank}, queue)
    engine = CudaEngine(trace(invert, exchange.messages, {"X": np.ones((2, 1))}), exchange.messages, cuda, 2, "full")

    def step(value):
        queue.reset()
        exchange.restart(all_reduce=lambda buffer: None)
        exchange.own_examples = 2
        with simulator.recording() as log:
            exchange.send()
            queue.run_on(engine, {"X": np.full((2, 1), value)}, 2, None)
            exchange.send()
        return log.count("download"), exchange.examples, queue.finite

    assert [step(value) for value in (1.0, 0.0, 4.0)] == [(1, 2, True), (1, 2, False), (1, 2, True)]
    assert exchange.messages["last"].to_numpy()["sum"] == 0.5
    queue.run_on(engine, {"X": np.zeros((2, 1))}, 2, None)
    queue.download([])
    assert not queue.finite


@pytest.fixture
def one_rank(gpu, monkeypatch):
    """A communicator that needs no NCCL, since an all-reduce over one rank changes nothing."""
    monkeypatch.setattr(hardware, "choose_all_reduce", lambda backend, ranks: lambda buffer: None)
    return pytest.importorskip("mpi4py.MPI").COMM_SELF


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize("normalizes", [False, True])
def test_a_fit_on_mpi_waits_once_in_a_step(one_rank, normalizes):
    layers = [xpnn.Dense(2, 3), *[xpnn.BatchNorm(3)] * normalizes, xpnn.Dense(3, 1)]
    net = xpnn.Network(layers, backend="cupy", compile=True, seed=0)
    trainer = xpnn.Trainer(net, "squared_error", xpnn.SGD(0.1), batch_size=4, comm=one_rank)

    def waits(steps):
        X = np.random.default_rng(0).normal(size=(4 * steps, 2))
        with simulator.recording() as log:
            trainer.fit(X, X[:, 0])
        return log.count("wait")

    waits(2)  # this one compiles
    assert waits(7) - waits(2) == 5


@pytest.mark.parametrize("call", ["step", "fit"])
@pytest.mark.parametrize("examples", [4, 12])
def test_an_update_that_overflows_raises_though_nothing_waited_for_it(one_rank, call, examples):
    net = xpnn.MLP([1, 1], backend="cupy", compile=True, seed=0)
    trainer = xpnn.Trainer(net, "squared_error", xpnn.SGD(1e30), batch_size=4, comm=one_rank)
    X = np.zeros((examples, 1))
    getattr(trainer, call)(X, X)  # the gradients are 0
    before = net.predict([[1.0]])
    with pytest.raises(xpnn.DivergenceError):
        getattr(trainer, call)(X, X + 1e15)
    assert net.predict([[1.0]]) == before
