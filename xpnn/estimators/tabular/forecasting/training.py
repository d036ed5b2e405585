"""The making of an ensemble that is judged forward in time, and whose members learn from all rows."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from xpnn.estimators.tabular.bagging import Bag, BagCheckpoint, Fold
from xpnn.estimators.tabular.blending import Blend
from xpnn.estimators.tabular.ensembling import Settings, Training
from xpnn.estimators.tabular.forecasting.bagging import Course, ForwardBag
from xpnn.estimators.tabular.forecasting.cuts import favouring_recent, forward_folds
from xpnn.estimators.tabular.forecasting.trends import Drift, Span, Trend, growth_of, rise_of
from xpnn.estimators.tabular.forecasting.uses import TimeInputs, TimeUse
from xpnn.estimators.tabular.reading import Feature
from xpnn.estimators.tabular.recipes import MemberConfig, Recipe
from xpnn.estimators.tabular.sample import Sample
from xpnn.estimators.tabular.tasks import Regression, Task

MOST_NUMBERS_FOR_A_TREND = 1 << 21  # of the inputs
LEAST_RATE = 0.05  # in means of y. It is added before a logarithm is taken
SPARED = 2  # of a recipe's members. The three that are judged cost as much, as they learn from fewer rows


class ForwardTraining(Training):
    """`column` is the position of the time in the table, if it is there."""

    def __init__(
        self,
        task: Task,
        features: Sequence[Feature],
        sample: Sample,
        column: int | None,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        self._features, self._column = features, column
        times = (
            n for n, each in enumerate(features) if (each.column, each.kind, each.part) == (column, "number", "value")
        )
        self._position = next(times, None)
        self._times = np.zeros(len(sample)) if self._position is None else sample.X[:, self._position].astype(float)
        super().__init__(task, features, sample, None, settings, rng)

    def _split(self) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
        sample, rng = self._sample, self._rng
        self._time_inputs = TimeInputs(self.encoding, self._inputs, self._features, sample, self._column, rng)
        pairs = forward_folds(sample, rng)
        return self._time_inputs.with_clocks_stopped(self._inputs, pairs), pairs

    def _bag(self, name: str, config: MemberConfig, use: TimeUse, served: int, rng: np.random.Generator) -> ForwardBag:
        """A member for each cut, and so many more that learn from all rows."""
        everything = np.arange(len(self._sample))
        courses = [self._course(fold, use) for fold in self._folds]
        courses += [self._course(Fold(everything, everything[:0], everything[:0]), use)] * served if served else []
        seeds = rng.integers(2**63, size=len(courses)).tolist()
        return ForwardBag(f"{name} ({use})", config, courses, seeds, self._shared, self._times)

    def _config_for(self, recipe: Recipe, use: TimeUse, max_epochs: int | None) -> MemberConfig:
        recipe = replace(recipe, embedding=recipe.embedding or Recipe.embedding) if use.calendar == "days" else recipe
        columns = self._time_inputs.columns(use)
        return recipe.configure(self.task, self.encoding, self._inputs, len(self._sample), max_epochs, columns)

    def _course(self, fold: Fold, use: TimeUse) -> Course:
        sample, task, data = self._sample, self.task, self._shared.data
        assert sample.times is not None
        rows, trend = favouring_recent(fold.rows, sample.times) if use.recent else fold.rows, None
        if use.trend:
            assert isinstance(task, Regression)
            trend, y = self._trend(task, rows, use), task.targets(sample.y)
            levels = trend.at(self._times)[:, : task.predicted]
            data = self._data_with(y * np.exp(-levels) if task.has_log_link else y - levels)
        return Course(fold._replace(rows=rows), len(fold.rows) / len(sample), trend, data)

    def _trend(self, task: Regression, rows: np.ndarray, use: TimeUse) -> Trend:
        span, columns = Span.of(self._times[np.unique(rows)]), self._time_inputs.columns(replace(use, clock=False))
        others = [each for kind, places in columns.items() if kind not in ("codes", "quantiles") for each in places]
        rows = rows[:: len(rows) * len(others) // MOST_NUMBERS_FOR_A_TREND + 1]
        rows, repeats = np.unique(rows, return_counts=True)
        y, weights = task.targets(self._sample.y[rows]), repeats * self._sample.weights[rows]
        y = np.log(y + LEAST_RATE) if task.has_log_link else y
        rise = rise_of(y, span.progress(self._times[rows]), self._inputs[np.ix_(rows, others)], weights)
        # On a multiplicative scale, the sides of an interval grow with the level.
        return Trend(span, np.concatenate([rise, *[rise * task.has_log_link] * 2]))

    def _bags(self, seed: int) -> Iterator[Bag]:
        rng, calendar = np.random.default_rng(seed), self._time_inputs.calendars[:2][-1]
        uses = [TimeUse(calendar, clock=True), TimeUse(calendar), TimeUse(calendar, clock=True, recent=True)]
        for (name, recipe, members), use in zip(self._recipes, itertools.cycle(uses)):
            config = self._config_for(recipe, use, self.settings.max_epochs)
            yield self._bag(name, config, use, max(1, members - SPARED), rng)

    def _drift(self, shares: dict[BagCheckpoint, float], blend: Blend, outputs: np.ndarray) -> Drift | None:
        """The blend of the trends, and the widening of intervals. The held-out `outputs` are widened too."""
        task, (rows, y, weights) = self.task, self._held_out
        if self._position is None or not isinstance(task, Regression):
            return None
        span, count, distances = Span.of(self._times), task.predicted, np.zeros(len(self._times))
        values = np.zeros((len(span.knots), len(task.start)))
        for checkpoint, share in shares.items():
            assert isinstance(checkpoint.bag, ForwardBag)
            if trend := checkpoint.bag.courses[-1].trend:
                values += share * blend.gain * trend.at(span.knots)
        self.task = task.reaching(values[-1, :count] - values[1, :count])

        for fold in self._folds:
            distances[fold.held_out] = Span.of(self._times[fold.rows]).beyond(self._times[fold.held_out])
        A = blend.of([outputs])(slice(None))
        errors = np.abs(task.predictions(A) - y) / np.exp(np.clip(A[:, count:], -20, 40)).reshape(-1, 2, count).sum(
            axis=1
        )
        growth = growth_of(errors, distances[rows], weights)
        outputs[:, count:] += np.log1p(growth * distances[rows])[:, None]
        values[:, count:] += np.log1p(growth * span.beyond(span.knots))[:, None]
        return Drift(self._position, span.knots, values)
