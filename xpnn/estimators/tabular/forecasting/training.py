"""The making of an ensemble that is judged forward in time, and whose members learn from all rows."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from xpnn.estimators.tabular.bagging import Bag, BagCheckpoint, Fold
from xpnn.estimators.tabular.blending import Blend, calibrated
from xpnn.estimators.tabular.ensembling import Settings, Trained, Training
from xpnn.estimators.tabular.forecasting.bagging import Course, ForwardBag
from xpnn.estimators.tabular.forecasting.cuts import favouring_recent, forward_folds
from xpnn.estimators.tabular.forecasting.later import LaterRows
from xpnn.estimators.tabular.forecasting.scouting import SCOUT, dealt
from xpnn.estimators.tabular.forecasting.uses import TimeInputs, TimeUse
from xpnn.estimators.tabular.reading import Feature
from xpnn.estimators.tabular.recipes import ROUNDS, MemberConfig, Recipe
from xpnn.estimators.tabular.sample import Sample
from xpnn.estimators.tabular.tasks import Regression, Task
from xpnn.estimators.tabular.trends import Drift, Span, Trend, growth_of, slopes_of

MOST_NUMBERS_FOR_A_TREND = 1 << 21  # of the inputs
SPARED = 2  # of a recipe's members. The three that are judged cost as much, as they learn from fewer rows
SHARE_FOR_SCOUTS = 0.25  # of a time limit
GREEDY_SHARE = 0.5
NEARLY_AS_GOOD = 0.1  # in log loss. A recipe that is so much worse than the best gets 1/e of its share
LEAST_SHARE = 0.1  # of the largest. A smaller one is not worth its time in prediction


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
        self._given, self._features, self._column = task, features, column
        times = (
            n for n, each in enumerate(features) if (each.column, each.kind, each.part) == (column, "number", "value")
        )
        self._position = next(times, None)
        self._has_line = self._position is not None and isinstance(task, Regression)
        self._times = np.zeros(len(sample))  # the middle, which is also where a row without a time belongs
        if self._position is not None and sample.times is not None:
            self._times = np.where(np.isnan(sample.times), self._times, sample.X[:, self._position])
        super().__init__(task, features, sample, None, settings, rng)

    def _split(self) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
        sample, rng = self._sample, self._rng
        self._time_inputs = TimeInputs(self.encoding, self._inputs, self._features, sample, self._column, rng)
        pairs = forward_folds(sample, rng)
        return self._time_inputs.with_clocks_stopped(self._inputs, pairs), pairs

    def _bag(self, name: str, recipe: Recipe, use: TimeUse, served: int, rng: np.random.Generator) -> ForwardBag:
        """A member for each cut, and so many more that learn from all rows."""
        everything = np.arange(len(self._sample))
        courses = [self._course(fold, use) for fold in self._folds]
        courses += [self._course(Fold(everything, everything[:0], everything[:0]), use)] * served if served else []
        seeds = rng.integers(2**63, size=len(courses)).tolist()
        return ForwardBag(f"{name} ({use})", self._config_for(recipe, use), courses, seeds, self._shared, self._times)

    def _config_for(self, recipe: Recipe, use: TimeUse) -> MemberConfig:
        recipe = replace(recipe, embedding=recipe.embedding or Recipe.embedding) if use.calendar == "days" else recipe
        columns, max_epochs = self._time_inputs.columns(use), self.settings.max_epochs
        return recipe.configure(self.task, self.encoding, self._inputs, len(self._sample), max_epochs, columns)

    def _course(self, fold: Fold, use: TimeUse) -> Course:
        sample, task, data = self._sample, self.task, self._shared.data
        assert sample.times is not None
        rows, trend = favouring_recent(fold.rows, sample.times) if use.recent else fold.rows, None
        if use.clock and self._has_line:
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
        slopes = slopes_of(
            y, span.progress(self._times[rows]), self._inputs[rows][:, others], weights, task.has_log_link
        )
        # On a multiplicative scale, the sides of an interval grow with the level.
        rise, lasting = np.hstack([slopes, *[slopes * task.has_log_link] * 2])
        return Trend(span, rise, lasting * use.trend)

    def run(self) -> Trained:
        """Try the uses of time on a small network, and then train the recipes with the better ones."""
        now, (usual, *others) = time.monotonic(), self._time_inputs.calendars
        deadline = now + SHARE_FOR_SCOUTS * (self.settings.deadline - now)
        of_uses = self._scout_uses_and_scale(TimeUse(usual, clock=bool(self._time_inputs.clocks)), deadline)
        # The calendars come second, since a trend that is left out would hide what they are worth.
        best = min(of_uses, key=of_uses.__getitem__)
        of_calendars = self._scout(self.task, [replace(best, calendar=each) for each in others], deadline)
        self._uses = dealt(of_uses, {best: of_uses[best]} | of_calendars, len(self._recipes))
        later = LaterRows(self._features, self._sample.X, self._time_inputs.directions)
        return super().run()._replace(later=later)

    def _scout_uses_and_scale(self, usual: TimeUse, deadline: float) -> dict[TimeUse, float]:
        """The error of each use. If a multiplicative scale does better, that becomes the task."""
        given, sample = self._given, self._sample
        main = [usual, replace(usual, trend=self._has_line)]
        task, errors = given, self._scout(given, main, deadline)
        if isinstance(given, Regression) and (other := given.multiplicative(sample.y, sample.weights)):
            others = self._scout(other, main, deadline)
            if others and min(others.values()) < min(errors.values()):
                task, errors = other, others
                self.settings = replace(self.settings, blends_by_metric=True)  # which is still that of the given task
        rest = [use for use in (replace(usual, clock=False), replace(usual, recent=True)) if use not in main]
        self._take_on(task)
        return (errors | self._scout(task, rest, deadline)) or {usual: 0.0}

    def _scout(self, task: Task, uses: Sequence[TimeUse], deadline: float) -> dict[TimeUse, float]:
        """The given task's log loss after the cuts, for those uses of that task for which there was time."""
        uses, given, seed = list(dict.fromkeys(uses)), self._given, int(self._rng.integers(2**63))
        if not uses or time.monotonic() > deadline:
            return {}
        self._take_on(task)
        bags = (self._bag("scout", SCOUT, use, 0, np.random.default_rng(seed)) for use in uses)
        rows, _, weights = self._shared.judged
        y, errors = given.targets(self._sample.y[rows]), {}
        for use, scout in zip(uses, self._trained(bags, ROUNDS * len(uses), deadline), strict=False):
            outputs = scout.checkpoints[0].outputs
            outputs = outputs if task is given else given.targets(task.answers(outputs)[:, : task.predicted])
            errors[use] = given.log_loss(outputs.__getitem__, y, weights)
        return errors

    def _bags(self, seed: int) -> Iterator[Bag]:
        rng = np.random.default_rng(seed)
        for (name, recipe, members), use in zip(self._recipes, self._uses, strict=True):
            yield self._bag(name, recipe, use, max(1, members - SPARED), rng)

    def _blend(self, outputs: Sequence[np.ndarray], bests: list[int], members: int) -> Blend:
        """Rows of one period err together, so the greedy choice is mixed with all recipes that are nearly as good."""
        rows, y, weights = judged = self._shared.judged
        errors = np.array([self.task.log_loss(outputs[best].__getitem__, y, weights) for best in bests])
        even = np.exp((errors.min() - errors) / NEARLY_AS_GOOD)
        shares = GREEDY_SHARE * super()._blend(outputs, bests, members).shares
        shares[bests] += (1 - GREEDY_SHARE) * even / even.sum()
        shares[shares < LEAST_SHARE * shares.max()] = 0
        shares /= shares.sum()
        mixed = Blend(shares, np.ones(1), np.zeros(1)).of(outputs)(slice(None))
        return calibrated(self.task, mixed, judged, self._periods_of(rows))._replace(shares=shares)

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
        widths = np.exp(np.clip(A[:, count:], -20, 40)).reshape(-1, 2, count).sum(axis=1)
        growth = growth_of(np.abs(task.predictions(A) - y) / widths, distances[rows], weights)
        outputs[:, count:] += np.log1p(growth * distances[rows])[:, None]
        values[:, count:] += np.log1p(growth * span.beyond(span.knots))[:, None]
        return Drift(self._position, span.knots, values)
