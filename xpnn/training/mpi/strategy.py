"""The ranks of an MPI job as one learner: all hold the same weights, and make the same updates."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xpnn.backend import Array, Backend, to_numpy
from xpnn.engines.policy import CompileAtOnce
from xpnn.network.network import Network
from xpnn.nn.optimizers import Optimizer
from xpnn.training.fingerprint import fingerprint, graph_hash
from xpnn.training.mpi import hardware
from xpnn.training.mpi.ranks import MpiRanks
from xpnn.training.mpi.sums import AllReducedSums
from xpnn.training.state import TrainingState
from xpnn.training.step import Apply
from xpnn.training.strategy import Strategy
from xpnn.training.sums import LocalSums, Sums, factor_group
from xpnn.training.terms import Terms


class DataParallel(Strategy):
    """Each rank finds the gradients of its own rows. It gives `net` a GPU of its own, and the first rank's scaling."""

    ranks: MpiRanks
    policy = CompileAtOnce  # so that all ranks choose alike, whatever their shards
    always_sums = True

    def __init__(self, net: Network, comm: Any) -> None:
        self.ranks = ranks = MpiRanks(comm)
        self._agree({"back end": net.backend})
        if net.backend == "cupy":
            hardware.claim_gpu(net, ranks)
        net.scaling, net.columns = ranks.from_first((net.scaling, net.columns))
        self._fair_threads = hardware.fair_threads(ranks)
        self._connection: tuple[Backend, Callable[[Array], None]] | None = None
        self._agreed: tuple[object, ...] = ()
        """The settings and the memory that all ranks last found alike."""

    def sums(self, state: TrainingState, terms: Terms) -> Sums:
        assert self._connection is not None
        return AllReducedSums(state, terms, self.ranks, self._connection[1], self._fair_threads)

    def synchronize(self, state: TrainingState, terms: Terms, optimizer: Optimizer, plan: dict[str, Any]) -> None:
        net, present = state.net, (terms, optimizer, state.groups)
        has_changed = bool(plan) or state.was_edited() or [*map(id, present)] != [*map(id, self._agreed)]
        if not any(self.ranks.gather(has_changed)):
            return
        settings = {"layers": net.layers, "dtype": net.dtype, "scaling": net.scaling, "back end": net.backend}
        settings["loss"] = [(name, term.loss, terms.factors[name]) for name, term in terms.by_name.items()]
        with self.ranks.together():
            settings["optimizer"] = optimizer, _update_hash(state, terms, optimizer)
        self._agree(settings | plan)
        backend = net.options.backend
        if any(self.ranks.gather(self._connection is None or self._connection[0] is not backend)):
            self._connection = backend, hardware.choose_all_reduce(backend, self.ranks)
        with net.lock.held(), backend.active():
            for block in state.blocks():
                self.ranks.comm.Bcast(on_host := to_numpy(block))
                block[...] = backend.asarray(on_host)
        state.accept_edits()
        self._agreed = present

    def _agree(self, settings: dict[str, Any]) -> None:
        first, *others = self.ranks.gather(fingerprint(settings))
        for rank, theirs in enumerate(others, start=1):
            if different := [name for name in first | theirs if first.get(name) != theirs.get(name)]:
                raise ValueError(f"Ranks 0 and {rank} differ in their {', '.join(different)}. Give all ranks the same.")


def _update_hash(state: TrainingState, terms: Terms, optimizer: Optimizer) -> str | None:
    """Ranks whose schedules differed would drift apart, and a schedule may be any function."""
    if not callable(optimizer.lr):
        return None
    sums = LocalSums(state, terms).groups
    update = Apply(optimizer, tuple(sums), state.net.model.statistics())
    groups = state.groups | sums | factor_group(state, terms)
    return graph_hash(update, groups, {"X": np.zeros((1, 1), state.net.dtype)})
