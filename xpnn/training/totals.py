"""The loss and the metrics of one pass over a term's data, added up as the engines report them."""

import sys
from typing import Any

import numpy as np

from xpnn.backend import Array, Arrays, to_numpy
from xpnn.data import windows
from xpnn.data.scaling import Scaling
from xpnn.data.sources import Part
from xpnn.training.learner import Learner
from xpnn.training.metrics import Metric
from xpnn.training.reduction import total


class Totals:
    """What this rank has seen so far."""

    def __init__(self, learner: Learner, term: str, metrics: dict[str, Metric]) -> None:
        self._net, self._ranks, self.metrics = (net := learner.net), learner.ranks, metrics
        self._scaling = Scaling() if learner.terms.by_name[term].needs_graph else net.scaling
        self._loss, self._examples = 0.0, 0
        self._summaries: dict[str, list[Any]] = {name: [] for name in metrics}
        self.rows_at_once = max(1, windows.VALUES_PER_WINDOW // net.widths[-1]) if metrics else sys.maxsize
        """The most that a run should take. With many outputs, its predictions would be far larger than its X."""

    def add(self, part: Part, outputs: Arrays) -> None:
        """Count the examples of `part`, given their "loss" and, if there are metrics, their "prediction"."""
        self._loss += total(outputs["loss"], self._net.options.backend)
        self._examples += outputs["loss"].shape[0]
        if not self.metrics:
            return
        scaling = self._scaling
        predictions, y = scaling.restore(to_numpy(outputs["prediction"])), self._rows(part, "y")
        y = y[:, 0] if y.dtype.kind == "i" else scaling.restore_targets(y)
        weight = self._rows(part, "weight")[:, 0].astype(np.float64) if "weight" in part.data else None
        for name, metric in self.metrics.items():
            self._summaries[name].append(metric.summarize(y, predictions, weight))

    def _rows(self, part: Part, name: str) -> np.ndarray:
        array: Array = part.data[name]
        if part.order is None or isinstance(array, np.ndarray):
            return to_numpy(array) if part.order is None else array[part.order]
        backend = self._net.options.backend
        with backend.active():
            return to_numpy(backend.xp.take(array, backend.asarray(part.order), axis=0))

    def means(self) -> dict[str, float]:
        """The mean "loss" and each metric, over the examples of all ranks."""
        losses, counts, summaries = zip(*self._ranks.gather((self._loss, self._examples, self._summaries)), strict=True)
        if not sum(counts):
            raise ValueError("The data holds no examples. If it is a series of chunks, each pass must start anew.")
        means = {"loss": sum(losses) / sum(counts)}
        for name, metric in self.metrics.items():
            value = metric.combine([summary for of_rank in summaries for summary in of_rank[name]])
            if np.ndim(value) or value is None:
                raise TypeError(f"The metric {name!r} must give a single number, but it gave {value!r}.")
            means[name] = float(value)
        return means
