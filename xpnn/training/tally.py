"""The loss and the metrics of one pass over the data, added up as the engines report them."""

import sys
from typing import Any

import numpy as np

from xpnn.backend import Array, Arrays, to_numpy
from xpnn.data import windows as slices
from xpnn.data.sources import Part, Source
from xpnn.training.data import placed
from xpnn.training.learner import Learner
from xpnn.training.metrics import Metric


class Tally:
    """What this rank has seen so far."""

    def __init__(self, learner: Learner, metrics: dict[str, Metric]) -> None:
        self._learner, self._metrics = learner, metrics
        self._loss, self._examples = 0.0, 0
        self._summaries: dict[str, list[Any]] = {name: [] for name in metrics}
        self.rows_at_once = max(1, slices.VALUES_PER_WINDOW // learner.net.widths[-1]) if metrics else sys.maxsize
        """The most that a run should take. With many outputs, its predictions would be far larger than its X."""

    def add(self, part: Part, outputs: Arrays) -> None:
        """Count the examples of `part`, given their "loss" and, if there are metrics, their "prediction"."""
        self._loss += self._learner.total(outputs["loss"])
        self._examples += outputs["loss"].shape[0]
        if not self._metrics:
            return
        scaling = self._learner.net.scaling
        predictions, y = scaling.restore(to_numpy(outputs["prediction"])), self._rows(part, "y")
        y = y[:, 0] if y.dtype.kind == "i" else scaling.restore_targets(y)
        weight = self._rows(part, "weight")[:, 0].astype(np.float64) if "weight" in part.data else None
        for name, metric in self._metrics.items():
            self._summaries[name].append(metric.summarize(y, predictions, weight))

    def _rows(self, part: Part, name: str) -> np.ndarray:
        array: Array = part.data[name]
        if part.order is None or isinstance(array, np.ndarray):
            return to_numpy(array) if part.order is None else array[part.order]
        backend = self._learner.net.options.backend
        with backend.active():
            return to_numpy(backend.xp.take(array, backend.asarray(part.order), axis=0))

    def figures(self) -> dict[str, float]:
        """The mean loss and each metric, over the examples of all ranks."""
        losses, counts, summaries = zip(
            *self._learner.ranks.gather((self._loss, self._examples, self._summaries)), strict=True
        )
        if not sum(counts):
            raise ValueError("The data holds no examples. If it is a series of chunks, each pass must start anew.")
        figures = {"loss": sum(losses) / sum(counts)}
        for name, metric in self._metrics.items():
            value = metric.combine([summary for of_rank in summaries for summary in of_rank[name]])
            if np.ndim(value) or value is None:
                raise TypeError(f"The metric {name!r} must give a single number, but it gave {value!r}.")
            figures[name] = float(value)
        return figures


def evaluate(learner: Learner, source: Source, metrics: dict[str, Metric]) -> dict[str, float]:
    """The figures of the network as it predicts."""
    tally = Tally(learner, metrics)
    with learner.ranks.together(), source.parts() as parts:
        for data, order in parts:
            for run in Part(placed(learner.net, data), order).runs(tally.rows_at_once):
                tally.add(run, learner.assess(*run, predicts=bool(metrics)))
    return tally.figures()
