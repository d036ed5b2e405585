"""A bag whose first members are judged after their cuts, while the others learn from all rows for as many epochs."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xpnn.backend import Arrays
from xpnn.estimators.tabular.bagging import Bag, Fold, SharedData
from xpnn.estimators.tabular.recipes import MemberConfig
from xpnn.estimators.tabular.trends import Trend


class Course(NamedTuple):
    """What one member learns: its fold, its share of the steps, its trend, and the data with that taken off y."""

    fold: Fold
    share: float
    trend: Trend | None
    data: Arrays


class ForwardBag(Bag):
    """`times` has each row's time in the units of the trends."""

    def __init__(
        self,
        name: str,
        config: MemberConfig,
        courses: list[Course],
        seeds: list[int],
        shared: SharedData,
        times: np.ndarray,
    ) -> None:
        super().__init__(name, config, [course.fold for course in courses], seeds, shared)
        self.courses, self._times = courses, times
        self.served = slice(sum(len(fold.held_out) > 0 for fold in self.folds), None)

    def _config_of(self, index: int) -> MemberConfig:
        return replace(self.config, steps_per_round=math.ceil(self.courses[index].share * self.config.steps_per_round))

    def _data_of(self, index: int) -> Arrays:
        return self.courses[index].data

    def predict(self, index: int, weights: Arrays, rows: np.ndarray) -> np.ndarray:
        outputs, trend = super().predict(index, weights, rows), self.courses[index].trend
        return outputs + trend.at(self._times[rows]).astype(np.float32) if trend else outputs
