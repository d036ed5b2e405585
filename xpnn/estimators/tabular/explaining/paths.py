"""Each column's effect on the way from a background row to another row, as the columns change over in some order."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

MOST_STEPS = 512  # each costs a prediction, whose time also grows with the columns
NUMBERS_PER_CHUNK = 1 << 20
ROWS_COMPARED = 256


@dataclass(frozen=True)
class Paths:
    """For a function from a schema's matrix to `outputs` numbers a row. A column may own several of its features.

    Each column takes a step of its own. If they are too many for that, all columns of numbers take one step together,
    whose effect is divided by their integrated gradients. Columns of categories share steps only if still too many.
    """

    function: Callable[[np.ndarray], np.ndarray]
    jacobian: Callable[[np.ndarray], np.ndarray]
    outputs: int
    owners: np.ndarray
    """For each feature, the number of its column, which rises from 0 without a leap."""
    is_code: np.ndarray
    """For each feature, whether it is a category, which has no gradient."""

    @cached_property
    def columns(self) -> int:
        return int(self.owners.max(initial=-1)) + 1

    @cached_property
    def steps(self) -> int:
        return self.columns if self.columns <= MOST_STEPS else min(int(self._has_code.sum()) + 1, MOST_STEPS)

    @cached_property
    def _has_code(self) -> np.ndarray:
        return np.bincount(self.owners, self.is_code) > 0

    @cached_property
    def _firsts(self) -> np.ndarray:
        """For each column, the position of its first feature."""
        return np.flatnonzero(np.diff(self.owners, prepend=-1))

    def changing_steps(self, X: np.ndarray) -> float:
        """How many steps change something, on average, on the way from one of these rows to another."""
        if self.steps < self.columns:
            return self.steps
        some = X[np.random.default_rng(0).permutation(len(X))[:ROWS_COMPARED]]
        differs = np.logical_or.reduceat(some != np.roll(some, 1, axis=0), self._firsts, axis=1)
        return float(differs.sum(axis=1).mean())

    def orders(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """For each of `count` paths, the step at which each column changes over."""
        ranks = rng.permuted(np.tile(np.arange(self.steps), (count, 1)), axis=1).astype(np.int16)
        if self.steps == self.columns:
            return ranks
        orders, codes = np.repeat(ranks[:, :1], self.columns, axis=1), int(self._has_code.sum())
        if codes:
            orders[:, self._has_code] = rng.permuted(ranks[:, 1 + np.arange(codes) % (self.steps - 1)], axis=1)
        return orders

    def effects(self, X: np.ndarray, starts: np.ndarray, orders: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The weighted sum over some paths, in the shape (rows, columns, outputs).

        A path leads from one of `starts` to the row. X has the shape (rows, 1, features), or a row for each path.
        """
        total = np.zeros((len(X), self.columns, self.outputs))
        size = 2 * self.steps * (len(self.owners) + self.outputs) + len(self.owners) * self.outputs
        shares = (np.arange(len(starts)) + 0.5) / len(starts)
        for paths in _chunks(len(starts), size):
            for rows in _chunks(len(X), size * len(starts[paths])):
                ends = X[rows] if X.shape[1] == 1 else X[rows, paths]
                effects = self._there_and_back(ends, starts[paths], orders[paths])
                if self.steps < self.columns:
                    effects = self._divided(effects, ends, starts[paths], orders[paths], shares[paths])
                total[rows] += np.tensordot(effects, weights[paths], (1, 0))
        return total

    def exact_effects(self, X: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """The mean over every start and every order."""
        count = self.columns
        subsets = (np.arange(1 << count)[:, None] >> np.arange(count) & 1).astype(bool)
        # The chance that a given set of so many others is just what precedes a column.
        chances = np.array([1 / (count * math.comb(count - 1, others)) for others in range(count)])
        factors = np.where(subsets, 1, -1) * chances[subsets.sum(axis=1, keepdims=True) - subsets]
        chunks = _chunks(len(X), len(starts) * len(subsets) * (len(self.owners) + self.outputs))
        means = (self._mixed(X[rows, None], starts, subsets[None, :, self.owners]).mean(axis=1) for rows in chunks)
        return np.concatenate([factors.T @ each for each in means])

    def _there_and_back(self, ends: np.ndarray, starts: np.ndarray, orders: np.ndarray) -> np.ndarray:
        """The mean effect of each column's step as all are taken in turn, and as they are undone in the same order.

        That is one permutation and its reverse, which is exact where no more than two columns interact at a time.
        """
        firsts = orders[:, None, self.owners] < np.arange(self.steps, dtype=orders.dtype)[:, None]
        predictions = self._mixed(ends, starts, np.concatenate([firsts, ~firsts], axis=1))
        there, back = np.split(np.roll(predictions, -1, axis=2) / 2 - predictions / 2, 2, axis=2)
        return np.asarray((there - back)[:, np.arange(len(orders))[:, None], orders])

    def _mixed(self, ends: np.ndarray, starts: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """The predictions for each row, path and mask, which marks the features that have changed over."""
        mixed = np.where(masks, ends[:, :, None], starts[:, None])
        rows = mixed.reshape(-1, len(self.owners))
        is_new = np.r_[True, (rows[1:] != rows[:-1]).any(axis=1)]  # a step to the same category needs no prediction
        predictions: np.ndarray = self.function(rows.compress(is_new, axis=0))[np.cumsum(is_new) - 1]
        return predictions.reshape(*mixed.shape[:3], -1)

    def _divided(
        self, effects: np.ndarray, ends: np.ndarray, starts: np.ndarray, orders: np.ndarray, shares: np.ndarray
    ) -> np.ndarray:
        """Each path gives the gradient that share of its way. What that leaves of a step, its columns get evenly."""
        changes = ends.astype(np.float64) - starts
        estimates = np.zeros(effects.shape)
        if not self._has_code.all():
            between = starts + changes * np.where(self._has_code[self.owners], shares[:, None].round(), shares[:, None])
            slopes = self.jacobian(between.reshape(-1, len(self.owners))).reshape(*changes.shape[:2], self.outputs, -1)
            estimates = np.add.reduceat(slopes.swapaxes(2, 3) * changes[..., None], self._firsts, axis=2)
            estimates *= ~self._has_code[:, None]
        differs = np.logical_or.reduceat(changes != 0, self._firsts, axis=2)[..., None]
        places = np.arange(np.prod(changes.shape[:2])).reshape(*changes.shape[:2], 1) * self.steps + orders

        def over_its_step(values: np.ndarray) -> np.ndarray:
            sums = [np.bincount(places.ravel(), each.ravel()) for each in np.moveaxis(values, 3, 0)]
            return np.asarray(np.stack(sums, axis=1)[places])

        rest = (effects - over_its_step(estimates)) / np.maximum(over_its_step(differs), 1)
        return np.asarray(estimates + differs * rest)


def _chunks(count: int, size: int) -> Iterator[slice]:
    """Of so many things, each of which takes `size` numbers."""
    step = NUMBERS_PER_CHUNK // size + 1
    return (slice(start, start + step) for start in range(0, count, step))
