"""What each rank computes on, and the all-reduce that suits it: MPI's for the CPU and NCCL's for GPUs."""

import contextlib
import functools
import os
import socket
from collections.abc import Callable
from typing import Any

import threadpoolctl

from xpnn.backend import Array, Backend
from xpnn.network.network import Network
from xpnn.system import thread_limit
from xpnn.training.ranks import Ranks


def _neighbours(ranks: Ranks, value: Any) -> dict[int, Any]:
    """The value of each rank on this machine, this one included."""
    machine = socket.gethostname()
    return {rank: theirs for rank, (host, theirs) in enumerate(ranks.gather((machine, value))) if host == machine}


def fair_threads(ranks: Ranks) -> Callable[[], contextlib.AbstractContextManager[Any]]:
    """Makes the context in which ranks that may use the same cores each keep to their share of them."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
    share = max(1, len(cores) // sum(bool(cores & theirs) for theirs in _neighbours(ranks, cores).values()))
    limit = functools.partial(threadpoolctl.ThreadpoolController().limit, limits=share, user_api="blas")
    return lambda: limit() if share < thread_limit() else contextlib.nullcontext()


def claim_gpu(net: Network, ranks: Ranks) -> None:
    """Move the network to the GPU of its local rank, unless the ranks of this machine have one each already.

    They have, if the launcher is one that `choose_backend` knows.
    """
    import cupy

    gpus = _neighbours(ranks, net.options.backend.device.pci_bus_id)
    if len(set(gpus.values())) < len(gpus):
        visible, own = cupy.cuda.runtime.getDeviceCount(), list(gpus).index(ranks.rank)
        if visible < len(gpus):
            raise RuntimeError(
                f"{len(gpus)} ranks on this machine share {visible} GPUs, but NCCL needs one for each. "
                "Start as many ranks on each machine as it has GPUs."
            )
        cupy.cuda.Device(own).use()
        net.to("cupy", own)


def choose_all_reduce(backend: Backend, ranks: Any) -> Callable[[Array], None]:
    """What replaces a flat array of the back end by its sum over the ranks."""
    if backend.name == "cupy":
        with backend.active():
            return _nccl_all_reduce(ranks)
    if backend.name != "numpy":
        raise ValueError(f'Training on MPI needs backend="numpy" or "cupy", but the network is on {backend.name}.')
    from mpi4py import MPI

    return functools.partial(ranks.comm.Allreduce, MPI.IN_PLACE)


def _nccl_all_reduce(ranks: Ranks) -> Callable[[Array], None]:
    import cupy
    from cupy.cuda import nccl

    if not nccl.available:
        raise RuntimeError("Training on GPUs under MPI needs NCCL. Install nvidia-nccl-cu12 or nvidia-nccl-cu13.")
    meeting_point = ranks.gather(nccl.get_unique_id() if ranks.rank == 0 else None)[0]
    communicator = nccl.NcclCommunicator(ranks.size, meeting_point, ranks.rank)
    dtypes = {"float32": nccl.NCCL_FLOAT32, "float64": nccl.NCCL_FLOAT64}

    def all_reduce(buffer: Array) -> None:
        address, stream = buffer.data.ptr, cupy.cuda.get_current_stream()
        communicator.allReduce(address, address, buffer.size, dtypes[buffer.dtype.name], nccl.NCCL_SUM, stream.ptr)

    return all_reduce
