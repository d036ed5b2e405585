"""Where the gradients of each term are summed, in one process. `mpi.sums` does the same for several."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from xpnn.backend import Arrays
from xpnn.engines.policy import CompilePolicy
from xpnn.engines.protocol import Engine, Result
from xpnn.engines.running import Runner
from xpnn.engines.variables import Variables
from xpnn.training.state import TrainingState
from xpnn.training.step import FACTORS, HEADER, SumGradients
from xpnn.training.terms import Terms


class Batch(NamedTuple):
    """This rank's examples of one term in one step, which are `rows` of `data` or else all of it."""

    engine: Callable[[], Engine]
    """Gives what runs on them. It is not called if there are none."""
    data: Arrays
    size: int
    rows: np.ndarray | None = None


class Summed(NamedTuple):
    """What came of summing a step's gradients."""

    outputs: dict[str, Arrays]
    """By term, for this rank's examples, if it has any."""
    examples: dict[str, int]
    """By term, on all ranks."""
    finite: bool


Batches: TypeAlias = dict[str, Batch]


def group_of(term: str) -> str:
    """The group of state that holds a term's sums."""
    return f"sums of {term}"


def blank_sums(state: TrainingState) -> Arrays:
    """A zero for every weight, statistic and unknown, and the header."""
    shapes = {name: W.shape for group in state.parameters().values() for name, W in group.items()} | {HEADER: (3, 1)}
    return {name: np.zeros(shape, state.net.dtype) for name, shape in shapes.items()}


def factor_group(state: TrainingState, terms: Terms) -> dict[str, Variables]:
    """The group from which `Apply` reads the loss weights. They start at 1."""
    ones = {group_of(term): np.ones((1, 1), state.net.dtype) for term in terms.by_name}
    return {FACTORS: Variables(state.net.options.backend, ones)}


class Sums(Protocol):
    """The terms' groups of sums, and the way in which they are filled."""

    groups: dict[str, Variables]

    def runner(self, function: SumGradients, policy: CompilePolicy) -> Runner:
        """The runner that writes one term's sums."""

    def block(self) -> contextlib.AbstractContextManager[None]:
        """The block around the calls below. An error in it on one rank is an error on all."""

    def add_up(self, batches: Batches) -> Summed:
        """Fill each term's group from its batch, or with zeros if that is empty."""

    def run(self, runner: Runner, data: Arrays) -> Result:
        """Run the update. On a GPU, only the next `add_up` or `is_finite` may show that it was not finite."""

    def is_finite(self) -> bool:
        """Whether all runs since the last `add_up` were."""

    def stop(self) -> None:
        """The block is about to end in an error that all ranks know of."""


class LocalSums:
    """The `Sums` of a single process."""

    def __init__(self, state: TrainingState, terms: Terms) -> None:
        self._state, backend = state, state.net.options.backend
        self.groups = {group_of(term): Variables(backend, blank_sums(state)) for term in terms.by_name}
        self._examples = dict.fromkeys(terms.by_name, 0)

    def runner(self, function: SumGradients, policy: CompilePolicy) -> Runner:
        state, options = self._state.groups | self.groups, self._state.net.options
        return Runner(function, state, options, policy=policy, interprets=function.term.needs_graph)

    def block(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def add_up(self, batches: Batches) -> Summed:
        if not any(batch.size for batch in batches.values()):  # the epoch is over, and nothing will read the sums
            return Summed({}, dict.fromkeys(batches, 0), True)
        outputs, all_finite = {}, True
        for term, (engine, data, size, rows) in batches.items():
            if size != self._examples[term]:
                header = {HEADER: np.array([[size], [0], [0]], self._state.net.dtype)}
                self._examples[term] = -1  # until the header is written
                self.groups[group_of(term)].assign(header if size else blank_sums(self._state))
                self._examples[term] = size
            if size:
                outputs[term], finite = engine().run(data, size, rows)
                all_finite &= finite
        return Summed(outputs, dict(self._examples), all_finite)

    def run(self, runner: Runner, data: Arrays) -> Result:
        return runner.run(data, 1)

    def is_finite(self) -> bool:
        return True

    def stop(self) -> None:
        pass
