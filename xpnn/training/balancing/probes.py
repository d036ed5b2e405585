"""Measures a term on a few of its examples, with the code that training has compiled."""

import math
from collections.abc import Callable

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Arrays, to_numpy
from xpnn.engines import transfer
from xpnn.training.inputs.data import on_device
from xpnn.training.inputs.loader import Loader
from xpnn.training.steppers.base import Stepper

EXAMPLES_PROBED = 24
PAIRS_COMPARED, NEIGHBOURS_SEARCHED, FEWEST_PAIRS = 200, 5000, 12
NUDGE = 0.01  # small beside usual weights and inputs, and large beside their rounding


class Probe:
    """One term, on this process's rows. `rng` picks among those."""

    def __init__(
        self, stepper: Stepper, loader: Loader, term: str, data: Arrays, batch_size: int, rng: np.random.Generator
    ) -> None:
        self._state, self._net, self._X, self._rng = stepper.state, stepper.state.net, data["X"], rng
        self._on: Callable[[Array], Probe] = lambda X: Probe(
            stepper, loader, term, data | {"X": X}, batch_size, rng.spawn(1)[0]
        )
        self._run = stepper.rows_runner(loader, term, on_device(self._net, data), batch_size)
        statistics = self._net.model.statistics()
        self._names = [name for name in self._net.variables if name not in statistics]
        self._with_weight = np.flatnonzero(to_numpy(data["weight"])) if "weight" in data else None

    def sensitivities(self) -> list[float]:
        """|∂r/∂weights|² for some examples. For a loss r², that is |gradient|² / (4 loss)."""
        sizes, backend = [], self._net.options.backend
        for row in self._rows(EXAMPLES_PROBED):
            losses, sums = self._run(np.array([row]))
            loss, *gradient = transfer.download(backend, [losses, *(sums[name] for name in self._names)])
            if loss.item() < 0:
                raise ValueError('loss_weights="auto" needs losses that are never negative. Give a dict of weights.')
            flat = np.concatenate([[], *gradient], axis=None, dtype=np.float64)  # a frozen network has none
            with np.errstate(all="ignore"):
                sizes.append(float(flat @ flat / (4 * np.float64(loss.item()))))
        share = 1 if self._with_weight is None else len(self._with_weight) / self._X.shape[0]
        return [share * size for size in sizes if math.isfinite(size)]

    def sensitivities_nearby(self) -> list[float]:
        """Those at slightly other weights. A residual of exactly 0, as zero biases give at the origin, shows none."""
        variables = self._net.variables
        weights, present = variables.to_numpy(), self._state.snapshot(weights_only=True)
        try:
            variables.assign({name: self._rng.normal(weights[name], NUDGE) for name in self._names})
            return self.sensitivities()
        finally:
            present.restore()

    def sensitivities_beside(self) -> list[float]:
        """Those at points slightly closer to the origin, where a factor that vanishes at the term's own does not."""
        return [] if checks.is_sparse(self._X) else self._on(self._X * (1 - NUDGE)).sensitivities()

    def smoothness(self) -> float | None:
        """The rank correlation between an example's loss and its nearest neighbour's. Noise has none, a misfit much."""
        rows = self._rows(NEIGHBOURS_SEARCHED)
        if len(rows) < FEWEST_PAIRS or checks.is_sparse(self._X):
            return None
        X = to_numpy(self._X)[rows].astype(np.float64)
        X = (X - X.mean(axis=0)) / np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1)
        distances = np.sum(X**2, axis=1) - 2 * X[:PAIRS_COMPARED] @ X.T  # less a constant in each row
        np.fill_diagonal(distances, np.inf)
        pairs = np.concatenate([rows[:PAIRS_COMPARED], rows[distances.argmin(axis=1)]])
        losses = to_numpy(self._run(pairs)[0]).reshape(2, -1)
        ranks = losses.argsort().argsort() - (losses.shape[1] - 1) / 2
        return float(ranks[0] @ ranks[1] / (ranks[0] @ ranks[0]))

    def _rows(self, count: int) -> np.ndarray:
        """Some of those whose sample weight is not 0."""
        examples = self._X.shape[0] if self._with_weight is None else len(self._with_weight)
        chosen = self._rng.choice(examples, min(count, examples), replace=False)
        return chosen if self._with_weight is None else self._with_weight[chosen]
