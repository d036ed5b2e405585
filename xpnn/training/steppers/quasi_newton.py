"""Steps of a quasi-Newton optimizer: a line search on all rows, and then an update of its memory."""

import math
import weakref
from collections.abc import Callable, KeysView
from functools import cached_property, partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from xpnn.backend import Array, Arrays, Namespace
from xpnn.data.sources import InMemory, Source
from xpnn.engines.blas import ONE_BLAS_THREAD
from xpnn.engines.policy import CompileAtOnce
from xpnn.engines.protocol import TraceScope
from xpnn.engines.running import Runner
from xpnn.engines.variables import uninterrupted
from xpnn.network.network import Network
from xpnn.nn.context import Context
from xpnn.nn.optimizers import Optimizer
from xpnn.nn.quasi_newton import BFGS, Move, QuasiNewton
from xpnn.system import require_memory
from xpnn.training.inputs.loader import Loader
from xpnn.training.state import EXAMPLES_BETWEEN_SNAPSHOTS, NOT_FINITE_AT_THE_START
from xpnn.training.steppers.base import RowsRunner, Stepper
from xpnn.training.steppers.full_batch import FullBatch
from xpnn.training.steppers.line_search import LossAt, Point, line_search
from xpnn.training.terms import Terms
from xpnn.training.totals import Logs

FIRST_STEP = 0.1  # how far the weights move in the first trial, when nothing is known of the curvature
FIRST_GAIN = 1e-3  # the share of the loss that a longer first trial promises, if that one finds nothing
# New data or another loss may multiply the slope along −H g by this much. Fresh points of the same problem stay well
# below it, and gain from the old H. Above it, H takes far longer to unlearn than to learn anew.
LARGEST_CHANGE_OF_SLOPE = 1e6
SAME_LOSS = 1e-4  # relative, which allows for the rounding of rows that come in another order


class Reached(NamedTuple):
    """The end of an iteration, which the next need not compute again under the same conditions."""

    point: Point
    steps: int
    conditions: list[Any]


class QuasiNewtonStepper(Stepper):
    """Moves the state from one accepted point to the next. The weights of a trial never outlast a call.

    Besides the optimizer's memory, the state's `curvature` holds the "weights" that it belongs to, their "gradient" and
    the next "direction". Other weights start it anew, and so does a gradient that has changed beyond recognition.
    """

    takes_all_rows = True
    optimizer: QuasiNewton
    _latest: Reached | None = None

    @staticmethod
    def suits(terms: Terms, optimizer: Optimizer) -> bool:
        return isinstance(optimizer, QuasiNewton)

    @staticmethod
    def check(net: Network, terms: Terms, optimizer: Any) -> None:
        backend, statistics = net.options.backend, net.model.statistics()
        size = sum(math.prod(W.shape) for name, W in net.variables.items() if name not in statistics)
        try:
            require_memory(f"{type(optimizer).__name__} on {size:,} weights", optimizer.memory_bytes(size))
        except MemoryError as error:
            remedy = "Use xpnn.LBFGS(), or a smaller network" if isinstance(optimizer, BFGS) else "Lower its history"
            raise MemoryError(f"{error} {remedy}.") from None
        with backend.active(), np.errstate(all="ignore"):
            X, key = map(backend.asarray, (np.zeros((net.widths[0], 2), net.dtype), np.zeros((1, 1), np.uint32)))
            net.model.forward(backend.xp, dict(net.variables), X, _NoRandomNumbers(training=True, key=key))

    @cached_property
    def _problem(self) -> FullBatch:
        # Nobody can announce how many trials will follow, and a change of engine would round the loss differently.
        problem = FullBatch(self.state, self.terms.by_name, CompileAtOnce)
        self.built_runners.update(problem.runners.items())
        return problem

    @cached_property
    def _slots(self) -> KeysView[str]:
        return self.optimizer.identity(0, 1.0).keys()

    def runners(self, predicts: dict[str, bool]) -> dict[str, Runner]:
        return self._problem.runners

    def rows_runner(self, loader: Loader, term: str, data: Arrays, batch_size: int) -> RowsRunner:
        return self._problem.rows_runner(term, data, loader.scope)

    def run_fit(self, loop: Callable[[], None]) -> None:
        ONE_BLAS_THREAD.run(loop)  # to set and lift the limit is a tenth of a small iteration's time

    def epoch(self, loader: Loader) -> Logs:
        """One iteration. Its logs are those of the weights that it ends with."""
        _, end = self._iterate(loader.sources, loader.scope)
        return end.by_term | {"loss": end.loss}

    def step(self, batches: dict[str, Arrays]) -> Logs:
        start, _ = self._iterate({term: InMemory(data) for term, data in batches.items()}, None)
        return start.by_term | {"loss": start.loss}

    def gradients(self, batches: dict[str, Arrays]) -> tuple[float, Arrays]:
        point = self._present(partial(self._point, {term: InMemory(data) for term, data in batches.items()}, None))
        backend = self.state.net.options.backend
        return point.loss, {name: backend.asarray(dW) for name, dW in self._problem.matrices(point.gradient).items()}

    def _iterate(self, sources: dict[str, Source], scope: TraceScope | None) -> tuple[Point, Point]:
        """The points before and after one iteration. They are the same if no step lowers the loss."""
        state, runners, latest = self.state, self._problem.runners.values(), self._latest
        loss_at = partial(self._point, sources, scope or TraceScope())
        conditions = [self.terms.factors, *map(weakref.ref, sources.values())]
        may_have_changed = scope is None and not all(runner.is_pure for runner in runners)
        if latest and (may_have_changed or latest.conditions != [state.versions(), *conditions]):
            latest = None

        def run() -> tuple[tuple[Point, Point, int], int]:
            with np.errstate(all="ignore"):
                start, steps = (latest.point, latest.steps) if latest else (self._present(loss_at), state.steps)
                end = self._search(loss_at, start, steps)
            return (start, end, steps + (end is not start)), EXAMPLES_BETWEEN_SNAPSHOTS

        # BLAS's threads would round differently, and go on spinning on the cores that the gradient needs.
        start, end, steps = ONE_BLAS_THREAD.run(state.update, run)
        self._latest = Reached(end, steps, [state.versions(), *conditions])
        self.compiled = any(runner.compiled for runner in runners)
        self.stall = self._why_stalled() if end is start else None
        return start, end

    def _search(self, loss_at: LossAt, start: Point, steps: int) -> Point:
        state, problem = self.state, self._problem
        held: Point | None = start  # by the network

        def at(weights: np.ndarray) -> Point | None:
            nonlocal held
            held = None
            problem.set_weights(weights, steps + 1)
            held = loss_at(weights)
            return held

        def commit() -> None:
            if held is not end:
                problem.set_weights(end.weights, steps + (end is not start))
            state.curvature = curvature

        end, curvature = start, state.curvature
        try:
            # Where the optimizer's direction fails, the steepest one gets its turn.
            end, curvature = self._go_on(at, start) or self._start_anew(at, start) or (end, curvature)
        finally:
            uninterrupted(commit)
        again = self._present(loss_at).loss if end is start else start.loss
        if not math.isclose(again, start.loss, rel_tol=SAME_LOSS):
            raise ValueError(
                f"The loss at the same weights was {start.loss:.6g} and is now {again:.6g}, so no search can work. "
                "The data must be the same on each pass of a fit. To go on with other data, call fit again."
            )
        return end

    def _go_on(self, at: LossAt, start: Point) -> tuple[Point, Arrays] | None:
        """The next point and its curvature, by what the optimizer has learned."""
        memory = self.state.curvature
        # Early stopping may bring back the memory of another optimizer, if a callback has replaced that.
        if not (memory.keys() >= self._slots and np.array_equal(memory["weights"], start.weights)):
            return None
        is_same_loss = np.array_equal(memory["gradient"], start.gradient)
        direction = memory["direction"] if is_same_loss else -self.optimizer.times(memory, start.gradient)
        if direction @ start.gradient < LARGEST_CHANGE_OF_SLOPE * (memory["direction"] @ memory["gradient"]):
            return None
        found = line_search(at, start, direction, self.optimizer.first_length(memory))
        if not found:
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
        scale = (s @ y) / (y @ y)
        if not 0 < scale < math.inf:
            return end, {}
        move = Move(-scale * start.gradient, length * rate / scale, start.gradient, end.gradient)
        return end, self._learned(self.optimizer.identity(len(s), scale), move, end)

    def _learned(self, memory: Arrays, move: Move, end: Point) -> Arrays:
        if move.direction @ (move.gradient - move.old_gradient) > 0:
            memory, direction = self.optimizer.after(memory, move)
        else:  # no positive definite matrix fits this step
            direction = -self.optimizer.times(memory, end.gradient)
        place = {"weights": end.weights, "gradient": end.gradient, "direction": direction}
        return memory | place if np.isfinite(direction).all() else {}

    def _present(self, loss_at: LossAt) -> Point:
        """The point of the network's weights, with the digits that the optimizer has beyond their dtype's."""
        weights, known = self._problem.weights(), self.state.curvature.get("weights")
        if known is not None and np.array_equal(known.astype(self.state.net.dtype), weights):
            weights = known
        point = loss_at(weights)
        if point is None:
            raise FloatingPointError(NOT_FINITE_AT_THE_START)
        return point

    def _point(self, sources: dict[str, Source], scope: TraceScope | None, weights: np.ndarray) -> Point | None:
        """That of the weights that the network holds."""
        sums = self._problem.sums(sources, scope)
        if sums is None:
            return None
        loss, gradient, by_term = 0.0, np.zeros_like(weights), {}
        for term, own in sums.items():
            by_term[term] = own.loss / own.examples
            loss += self.terms.factors[term] * by_term[term]
            gradient += self.terms.factors[term] / own.examples * own.gradient
        # A weight can overflow and leave the loss finite, as in front of a tanh.
        held = weights.astype(self.state.net.dtype)
        is_finite = math.isfinite(loss + gradient @ gradient) and np.isfinite(held).all()
        return Point(weights, loss, gradient, by_term) if is_finite else None

    def _why_stalled(self) -> str:
        cause = 'The rounding errors of float32 may hide what is left, so a network with dtype="float64" goes further.'
        if self.state.net.dtype == "float64":
            cause = "The weights may be at a minimum as far as float64 can tell, or at a kink such as a ReLU makes."
        return (
            f"{type(self.optimizer).__name__} stopped after {self.state.steps:,} steps, because no step lowers the "
            f"loss. {cause} If the loss is still high, standardize the data, and keep stop_gradient out of the loss."
        )


class _NoRandomNumbers(Context):
    def uniform(self, xp: Namespace, like: Array) -> NoReturn:
        raise ValueError(
            f"The layer {self.prefix[:-1]} draws random numbers in training, as Dropout does, but BFGS and LBFGS need "
            "a loss that is the same each time. Leave that layer out, or train with Adam."
        )
