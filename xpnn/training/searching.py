"""Steps of a quasi-Newton optimizer: a line search on all rows, and then an update of its memory."""

import math
import warnings
import weakref
from typing import NoReturn

import numpy as np

from xpnn.backend import Array, Arrays, Namespace
from xpnn.compiler.purity import is_pure
from xpnn.data.sources import Source
from xpnn.engines.blas import ONE_BLAS_THREAD
from xpnn.engines.compiling import is_tracing_once, tracing_once
from xpnn.engines.policy import CompileAtOnce
from xpnn.engines.protocol import Result
from xpnn.engines.variables import uninterrupted
from xpnn.network.network import Network
from xpnn.nn.context import Context
from xpnn.nn.optimizers import Optimizer
from xpnn.nn.quasi_newton import BFGS, Move, QuasiNewton
from xpnn.system import require_memory
from xpnn.training.full_batch import FullBatch
from xpnn.training.line_search import LossAt, Point, line_search
from xpnn.training.ranks import Ranks
from xpnn.training.state import EXAMPLES_BETWEEN_SNAPSHOTS, NOT_FINITE_AT_THE_START, TrainingState
from xpnn.training.terms import Terms

FIRST_STEP = 0.1  # how far the weights move in the first trial, when nothing is known of the curvature
FIRST_GAIN = 1e-3  # the share of the loss that a longer first trial promises, if that one finds nothing
# New data or another loss may multiply the slope along −H g by this much. Fresh points of the same problem stay well
# below it, and gain from the old H. Above it, H takes far longer to unlearn than to learn anew.
LARGEST_CHANGE_OF_SLOPE = 1e6
SAME_LOSS = 1e-4  # relative, which allows for the rounding of rows that come in another order


class SearchingStepper:
    """Moves the state from one accepted point to the next. The weights of a trial never outlast a call.

    Besides the optimizer's memory, the state's `curvature` holds the "weights" that it belongs to, their "gradient" and
    the next "direction". Other weights start it anew, and so does a gradient that has changed beyond recognition.
    """

    def __init__(self, state: TrainingState, terms: Terms, optimizer: Optimizer) -> None:
        self._state, self._is_pure = state, is_pure(terms)
        # Nobody can announce how many trials will follow, and a change of engine would round the loss differently.
        self.problem = FullBatch(state.net, terms.by_name, state.parameters(), CompileAtOnce)
        self.set_update(terms.factors, optimizer)

    def set_update(self, factors: dict[str, float], optimizer: Optimizer) -> None:
        """Change the loss weights, or the optimizer's settings. The terms' runners stay."""
        assert isinstance(optimizer, QuasiNewton)
        self._factors, self._optimizer, self._slots = factors, optimizer, optimizer.identity(0, 1.0).keys()
        self._latest: tuple[Point, int, list[weakref.ref[Source]]] | None = None
        """The point of the latest step, which the next need not compute again, with its number and its data."""

    @property
    def compiled(self) -> bool:
        """Whether the gradients come from compiled code."""
        return any(runner.compiled for runner in self.problem.runners.values())

    def step(self, sources: dict[str, Source]) -> tuple[Point, Point]:
        """The points before and after one iteration. They are the same if no step lowers the loss."""
        state, start = self._state, self._known_start(sources)
        points: list[Point] = []

        def run() -> Result:
            # BLAS's threads would round differently, and go on spinning on the cores that the gradient needs.
            with tracing_once(), ONE_BLAS_THREAD.held(), np.errstate(all="ignore"):
                points.append(start or self._present(sources))
                points.append(self._step(sources, points[0]))
            return Result({}, True)

        self._latest = None
        state.update(run, EXAMPLES_BETWEEN_SNAPSHOTS)
        before, after = points
        self._latest = after, state.steps, [*map(weakref.ref, sources.values())]
        return before, after

    def _known_start(self, sources: dict[str, Source]) -> Point | None:
        if self._latest is None or self._state.was_edited() or not (self._is_pure or is_tracing_once()):
            return None
        point, steps, known = self._latest
        return point if steps == self._state.steps and [each() for each in known] == [*sources.values()] else None

    def _step(self, sources: dict[str, Source], start: Point) -> Point:
        state, steps = self._state, self._state.steps
        latest: Point | None = start  # whose weights the network holds

        def at(weights: np.ndarray) -> Point | None:
            nonlocal latest
            latest = None
            self.problem.set_weights(weights)
            latest = self._point(sources, weights)
            return latest

        def commit() -> None:
            if latest is not end:
                self.problem.set_weights(end.weights)
            state.curvature = curvature
            state.groups["optimizer"].assign({"step": np.full((1, 1), steps + (end is not start))})

        end, curvature = start, state.curvature
        try:
            # Where the optimizer's direction fails, the steepest one gets its turn.
            end, curvature = self._go_on(at, start) or self._start_anew(at, start) or (end, curvature)
        finally:
            uninterrupted(commit)
        if end is start and not math.isclose(again := self._present(sources).loss, start.loss, rel_tol=SAME_LOSS):
            raise ValueError(
                f"The loss at the same weights was {start.loss:.6g} and is now {again:.6g}, so no search can work. "
                "The data must be the same on each pass of a fit. To go on with other data, call fit again."
            )
        return end

    def _go_on(self, at: LossAt, start: Point) -> tuple[Point, Arrays] | None:
        """The next point and its curvature, by what the optimizer has learned."""
        memory = self._state.curvature
        # Early stopping may bring back the memory of another optimizer, if a callback has replaced that.
        if not (memory.keys() >= self._slots and np.array_equal(memory["weights"], start.weights)):
            return None
        is_same_loss = np.array_equal(memory["gradient"], start.gradient)
        direction = memory["direction"] if is_same_loss else -self._optimizer.times(memory, start.gradient)
        if direction @ start.gradient < LARGEST_CHANGE_OF_SLOPE * (memory["direction"] @ memory["gradient"]):
            return None
        if not (found := line_search(at, start, direction, self._optimizer.first_length(memory))):
            return None
        length, end = found
        return end, self._learned(memory, Move(direction, length, start.gradient, end.gradient), end)

    def _start_anew(self, at: LossAt, start: Point) -> tuple[Point, Arrays] | None:
        """The same by a step against the gradient. H starts with the scale that fits it, so units do not matter."""
        norm = np.linalg.norm(start.gradient)
        rate, longer = FIRST_STEP / norm, FIRST_GAIN * abs(start.loss) / norm**2
        found = line_search(at, start, -rate * start.gradient)
        if not found and longer > rate:  # where the loss is huge, what the usual step gains is lost in rounding
            rate, found = longer, line_search(at, start, -longer * start.gradient)
        if not found:
            return None
        length, end = found
        s, y = -length * rate * start.gradient, end.gradient - start.gradient
        if not 0 < (scale := (s @ y) / (y @ y)) < math.inf:
            return end, {}
        move = Move(-scale * start.gradient, length * rate / scale, start.gradient, end.gradient)
        return end, self._learned(self._optimizer.identity(len(s), scale), move, end)

    def _learned(self, memory: Arrays, move: Move, end: Point) -> Arrays:
        if move.direction @ (move.gradient - move.old_gradient) > 0:
            memory, direction = self._optimizer.after(memory, move)
        else:  # no positive definite matrix fits this step
            direction = -self._optimizer.times(memory, end.gradient)
        place = {"weights": end.weights, "gradient": end.gradient, "direction": direction}
        return memory | place if np.isfinite(direction).all() else {}

    def _present(self, sources: dict[str, Source]) -> Point:
        """The point of the network's weights, with the digits that the optimizer has beyond their dtype's."""
        weights, known = self.problem.weights(), self._state.curvature.get("weights")
        if known is not None and np.array_equal(known.astype(self._state.net.dtype), weights):
            weights = known
        if (point := self._point(sources, weights)) is None:
            raise FloatingPointError(NOT_FINITE_AT_THE_START)
        return point

    def _point(self, sources: dict[str, Source], weights: np.ndarray) -> Point | None:
        loss, gradient, by_term = 0.0, np.zeros_like(weights), {}
        for term, source in sources.items():
            if (sums := self.problem.sum(term, source)) is None:
                return None
            if not sums.examples:
                raise ValueError("The data holds no examples. If it is a series of chunks, each pass must start anew.")
            by_term[term] = sums.loss / sums.examples
            loss += self._factors[term] * by_term[term]
            gradient += self._factors[term] / sums.examples * sums.gradient
        # A weight can overflow and leave the loss finite, as in front of a tanh.
        is_finite = (
            math.isfinite(loss + gradient @ gradient) and np.isfinite(weights.astype(self._state.net.dtype)).all()
        )
        return Point(weights, loss, gradient, by_term) if is_finite else None

    def loss_and_gradients(self, sources: dict[str, Source]) -> tuple[float, Arrays]:
        """Those that a step would start from."""
        point, backend = self._present(sources), self._state.net.options.backend
        with backend.active():
            return point.loss, {name: backend.asarray(dW) for name, dW in self.problem.matrices(point.gradient).items()}


class _NoRandomNumbers(Context):
    def uniform(self, xp: Namespace, like: Array) -> NoReturn:
        raise ValueError(
            f"The layer {self.prefix[:-1]} draws random numbers in training, as Dropout does, but BFGS and LBFGS need "
            "a loss that is the same each time. Leave that layer out, or train with Adam."
        )


def check_searchable(net: Network, optimizer: Optimizer, ranks: Ranks) -> None:
    """Refuse what a quasi-Newton optimizer cannot train, if this is one."""
    if not isinstance(optimizer, QuasiNewton):
        return
    name, backend = type(optimizer).__name__, net.options.backend
    if ranks.size > 1:
        raise ValueError(f"{name} does not train on MPI. Leave out comm, or use an optimizer such as Adam.")
    size = net.variables.nbytes // np.dtype(net.dtype).itemsize
    try:
        require_memory(f"{name} on {size:,} weights", optimizer.memory_bytes(size))
    except MemoryError as error:
        remedy = "Use xpnn.LBFGS(), or a smaller network" if isinstance(optimizer, BFGS) else "Lower its history"
        raise MemoryError(f"{error} {remedy}.") from None
    with backend.active(), np.errstate(all="ignore"):
        X, key = (backend.asarray(a) for a in (np.zeros((net.widths[0], 2), net.dtype), np.zeros((1, 1), np.uint32)))
        net.model.forward(backend.xp, dict(net.variables), X, _NoRandomNumbers(training=True, key=key))


def require_rate(what: str, optimizer: Optimizer) -> None:
    """Refuse to turn a learning rate that the optimizer does not have."""
    if isinstance(optimizer, QuasiNewton):
        raise ValueError(
            f"{what} changes the learning rate, but {type(optimizer).__name__} has none: a line search finds the "
            "length of each step. Leave it out."
        )


def warn_of_stall(state: TrainingState, optimizer: Optimizer) -> None:
    """Say why a call ends. The warning points to whoever called the trainer, which called the caller."""
    cause = 'The rounding errors of float32 may hide what is left, so a network with dtype="float64" goes further.'
    if state.net.dtype == "float64":
        cause = "The weights may be at a minimum as far as float64 can tell, or at a kink such as a ReLU makes."
    stop = f"{type(optimizer).__name__} stopped after {state.steps:,} steps, because no step lowers the loss."
    doubt = "If the loss is still high, standardize the data, and keep stop_gradient out of the loss."
    warnings.warn(f"{stop} {cause} {doubt}", RuntimeWarning, stacklevel=4)
