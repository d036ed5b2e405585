"""What an engine is given, and what it gives back."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from xpnn.backend import Arrays, Namespace
from xpnn.engines.variables import Variables

Groups: TypeAlias = dict[str, Arrays]
"""Matrices by group and name, such as {"weights": {"0.W": W}, "optimizer": {"step": t}}."""

Function: TypeAlias = Callable[[Namespace, Groups, Arrays], tuple[Groups, Arrays]]
"""A pure (xp, state, batch) → (the state that changes, outputs). Batch and outputs have a column per example."""

State: TypeAlias = Mapping[str, Variables]


class TraceScope:
    """Runs that are given the same one share a trace: their caller vouches that no piece changes between them."""


class UntestableBatchError(Exception):
    """New kernels cannot be checked on this batch, because the eager step is not finite on it either."""


class Result(NamedTuple):
    """What a run over minibatches left behind."""

    outputs: Arrays
    """New arrays with a row per example, in the order of the run."""
    finite: bool
    """False if an output, or state that the run wrote, is NaN or infinite. The run may then have stopped early."""


class Engine(Protocol):
    """One function, bound to the state that it reads and overwrites."""

    def run(self, data: Arrays, batch_size: int, order: np.ndarray | None) -> Result:
        """Call the function on one batch after another. The last may be short.

        `data` holds checked arrays with a row per example, on the host or on the back end. `order` lists the rows to
        visit as contiguous int64 on the host, and None means all of them in turn. Ctrl-C stops between batches.
        """


class Repeat(Protocol):
    """A run that has been made, for any dense arrays of the same shapes and dtypes whose rows lie in one piece."""

    def on(self, data: Arrays) -> Result:
        """Run it on these."""

    def as_function(self) -> Callable[[np.ndarray], np.ndarray | None]:
        """The same from one array to another, with None in place of an output that is not finite."""


class Repeatable:
    """The base of engines whose runs on dense arrays can be repeated without asking them again."""

    def call(self, data: Arrays, batch_size: int) -> Repeat:
        """What repeats the run that has just been made on this data."""
        raise NotImplementedError
