"""The processes of an MPI job, which share their values, their errors, Ctrl-C and one training state."""

import contextlib
import pickle
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from xpnn import optional
from xpnn.backend import Array, Backend, to_numpy
from xpnn.data.sources import is_empty
from xpnn.engines.policy import CompileAtOnce
from xpnn.network.network import Network
from xpnn.nn.optimizers import Optimizer
from xpnn.training.fingerprint import fingerprint, graph_hash
from xpnn.training.mpi import hardware
from xpnn.training.mpi.exchange import StoppedByAnotherRank
from xpnn.training.mpi.stepper import DataParallelStepper
from xpnn.training.ranks import Ranks
from xpnn.training.state import TrainingState
from xpnn.training.step import no_batch
from xpnn.training.steppers.base import Stepper
from xpnn.training.steppers.fused import FusedStepper
from xpnn.training.steppers.summed import SummedStepper

T = TypeVar("T")


class OutOfStepError(RuntimeError):
    """The ranks are in different calls. All find that out at once."""


class MpiRanks(Ranks):
    """The processes of an mpi4py communicator. Each must make the same calls in the same order.

    A rank that raises goes to the end of its `together` block, and gathers the error there. The others meet it in
    whichever `gather` they come to next. So any other way of talking must directly follow a `gather`.
    """

    policy = CompileAtOnce  # so that all ranks choose alike, whatever their shards
    all_reduce: Callable[[Array], None]

    def __init__(self, comm: Any) -> None:
        if not hasattr(comm, "Allreduce"):
            raise TypeError(f"comm must be a communicator of mpi4py, such as MPI.COMM_WORLD, but it is {comm!r}.")
        optional.require("Training on MPI", "mpi4py")
        self.comm, self.rank, self.size = comm, comm.Get_rank(), comm.Get_size()
        self._calls: list[str] = []
        self._interrupted = False
        self._connected: Backend | None = None
        self._agreed: tuple[object, object] = None, None
        """The stepper and the terms that all ranks last found alike."""

    def gather(self, value: T, *, failure: BaseException | None = None, ends_call: bool = False) -> list[T]:
        if failure is None:
            self.heed_interrupt()
        values, failures, calls, ends = zip(*self.comm.allgather((value, failure, self._calls, ends_call)), strict=True)
        first = next((each for each in failures if each is not None), None)
        if calls.count(self._calls) < self.size or (first is None and len(set(ends)) > 1):
            raise OutOfStepError(
                "The ranks are in different calls. All must call fit, evaluate, step and gradients together, also in "
                "a callback. One that has no rows passes empty arrays."
            ) from first
        if first is not None and failure is None:
            raise StoppedByAnotherRank(first)
        return list(values)

    @contextlib.contextmanager
    def together(self, call: str) -> Iterator[None]:
        with self._deferring_interrupts(), contextlib.ExitStack() as leaving:
            self._calls.append(call)
            leaving.callback(self._calls.pop)
            try:
                yield
                self.gather(None, ends_call=True)
            except OutOfStepError:
                raise
            except BaseException as error:
                self._agreed = None, None  # this rank alone may have gone back to a snapshot
                if isinstance(error, StoppedByAnotherRank):
                    raise error.args[0] from None
                self.gather(None, failure=_for_other_ranks(error, self.rank))
                raise

    @contextlib.contextmanager
    def _deferring_interrupts(self) -> Iterator[None]:
        """Ctrl-C waits for a point at which the other ranks can be told."""
        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return
        signal.signal(signal.SIGINT, lambda *_: setattr(self, "_interrupted", True))
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            interrupted, self._interrupted = self._interrupted, False
        if interrupted:
            raise KeyboardInterrupt

    def heed_interrupt(self) -> None:
        """Raise a Ctrl-C that has been deferred."""
        if self._interrupted:
            raise KeyboardInterrupt

    def adopt(self, net: Network) -> None:
        """It gets a GPU of its own, and the first rank's scaling."""
        self.agree({"back end": net.backend})
        if net.backend == "cupy":
            hardware.claim_gpu(net, self)
        net.scaling, net.columns = self.gather((net.scaling, net.columns))[0]
        self.fair_threads = hardware.fair_threads(self)

    def stepper_class(self, kind: Any, optimizer: Optimizer) -> Any:
        if kind in (FusedStepper, SummedStepper):
            return DataParallelStepper
        if self.size > 1:
            name = type(optimizer).__name__
            raise ValueError(f"{name} does not train on MPI. Leave out comm, or use an optimizer such as Adam.")
        return kind

    def has_no_rows(self, X: Any) -> bool:
        return self.size > 1 and is_empty(X)

    def synchronize(self, stepper: Stepper, plan: dict[str, Any]) -> None:
        state, terms, net = stepper.state, stepper.terms, stepper.state.net
        has_changed = bool(plan) or state.was_edited() or stepper is not self._agreed[0] or terms is not self._agreed[1]
        if not any(self.gather(has_changed)):
            return
        settings = {"layers": net.layers, "dtype": net.dtype, "scaling": net.scaling, "back end": net.backend}
        settings["loss"] = [(name, term.loss, terms.factors[name]) for name, term in terms.by_name.items()]
        settings["optimizer"] = stepper.optimizer, _update_hash(stepper)
        net._lock.run(self._share_state, state, settings | plan)
        self._agreed = stepper, terms

    def _share_state(self, state: TrainingState, settings: dict[str, Any]) -> None:
        self.agree(settings)
        backend = state.net.options.backend
        if any(self.gather(self._connected is not backend)):
            self.all_reduce, self._connected = hardware.choose_all_reduce(backend, self), backend
        with backend.active():
            for block in state.blocks():
                on_host = to_numpy(block)
                self.comm.Bcast(on_host)
                block[...] = backend.asarray(on_host)
        state.accept_edits()

    def agree(self, settings: dict[str, Any]) -> None:
        first, *others = self.gather(fingerprint(settings))
        for rank, theirs in enumerate(others, start=1):
            different = [name for name in first | theirs if first.get(name) != theirs.get(name)]
            if different:
                raise ValueError(f"Ranks 0 and {rank} differ in their {', '.join(different)}. Give all ranks the same.")


def _update_hash(stepper: Stepper) -> str | None:
    """Ranks whose schedules differed would drift apart, and a schedule may be any function."""
    if not callable(stepper.optimizer.lr):
        return None
    update = stepper.runners({})[""]
    return graph_hash(update.function, update.state, no_batch(stepper.state))


def _for_other_ranks(error: BaseException, rank: int) -> BaseException:
    """An error of the same class, so that all ranks take the same `except`, if that class can make the journey."""
    try:
        copy: BaseException = pickle.loads(pickle.dumps(type(error)(f"On rank {rank}: {error}")))
    except Exception:
        return RuntimeError(f"On rank {rank}: {type(error).__name__}: {error}")
    return copy
