"""How ranks share out GPUs, with stand-ins for MPI and CuPy. It would take a machine with several to run for real."""

import socket
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from xpnn.training.mpi.hardware import claim_gpu
from xpnn.training.ranks import Ranks

HERE = socket.gethostname()


def claimed(monkeypatch, places, rank, visible):
    """The GPU that a rank moves to, when the ranks' networks are on these (machine, GPU)."""
    cupy, net, ranks = Mock(), Mock(), Ranks()
    cupy.cuda.runtime.getDeviceCount.return_value = visible
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    net.options.backend.device = SimpleNamespace(pci_bus_id=places[rank][1])
    ranks.rank, ranks.gather = rank, lambda own: places
    claim_gpu(net, ranks)
    return net.to.call_args and net.to.call_args.args[1]


def test_ranks_on_the_same_gpu_move_to_that_of_their_local_rank(monkeypatch):
    places = [("elsewhere", "a"), (HERE, "a"), ("elsewhere", "a"), (HERE, "a")]
    assert [claimed(monkeypatch, places, rank, visible=2) for rank in (1, 3)] == [0, 1]


def test_ranks_that_were_given_a_gpu_each_stay_there(monkeypatch):
    assert claimed(monkeypatch, [(HERE, "b"), (HERE, "a"), ("elsewhere", "a")], rank=1, visible=1) is None


def test_more_ranks_than_gpus_are_refused(monkeypatch):
    with pytest.raises(RuntimeError, match="3 ranks on this machine share 2 GPUs"):
        claimed(monkeypatch, [(HERE, "a")] * 3, rank=0, visible=2)
