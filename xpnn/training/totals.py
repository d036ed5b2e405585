"""The loss and the metrics of a pass over the data, added up as the engines report them, and their names."""

from typing import Any, TypeAlias

import numpy as np

from xpnn.backend import Array, Arrays, to_numpy
from xpnn.data.scaling import Scaling
from xpnn.data.sources import Part
from xpnn.network.network import Network
from xpnn.nn.objective import Objective
from xpnn.training.metrics import Metric
from xpnn.training.ranks import Ranks
from xpnn.training.terms import DEFAULT_TERM, Term, Terms

Logs: TypeAlias = dict[str, float]
"""The loss and the metrics of one pass, named as in the history."""

LOSSES_SUMMED_IN_PYTHON = 64  # NumPy takes as long to start a sum as a small step takes
NO_EXAMPLES = "The data holds no examples. If it is a series of chunks, each pass must start anew."


def total(losses: Array) -> float:
    """The sum of the examples' losses, in float64 on the host."""
    losses = losses if type(losses) is np.ndarray else to_numpy(losses)
    are_few = len(losses) <= LOSSES_SUMMED_IN_PYTHON
    return float(sum(losses.ravel().tolist()) if are_few else np.add.reduce(losses, None, np.float64))


class Totals:
    """Those of one term so far."""

    def __init__(self, net: Network, term: Term, metrics: dict[str, Metric], ranks: Ranks) -> None:
        self._backend, self._metrics, self._ranks = net.options.backend, metrics, ranks
        self._scaling = Scaling() if isinstance(term.loss, Objective) else net.scaling
        self._loss, self._examples = 0.0, 0
        self._summaries: dict[str, list[Any]] = {name: [] for name in metrics}

    def add(self, part: Part, outputs: Arrays) -> None:
        """Count the examples of `part`, given their "loss" and, if there are metrics, their "prediction"."""
        self._loss += total(outputs["loss"])
        self._examples += outputs["loss"].shape[0]
        if not self._metrics:
            return
        predictions, y = self._scaling.restore(to_numpy(outputs["prediction"])), self._rows(part, "y")
        y = y[:, 0] if y.dtype.kind == "i" else self._scaling.restore_targets(y)
        weight = self._rows(part, "weight")[:, 0].astype(np.float64) if "weight" in part.data else None
        for name, metric in self._metrics.items():
            self._summaries[name].append(metric.summarize(y, predictions, weight))

    def _rows(self, part: Part, name: str) -> np.ndarray:
        array: Array = part.data[name]
        if part.order is None or isinstance(array, np.ndarray):
            return to_numpy(array) if part.order is None else array[part.order]
        with self._backend.active():
            return to_numpy(self._backend.xp.take(array, self._backend.asarray(part.order), axis=0))

    def means(self) -> dict[str, float]:
        """The mean "loss" and each metric."""
        losses, counts, summaries = zip(*self._ranks.gather((self._loss, self._examples, self._summaries)), strict=True)
        if not sum(counts):
            raise ValueError(NO_EXAMPLES)
        means = {"loss": sum(losses) / sum(counts)}
        for name, metric in self._metrics.items():
            value = metric.combine([summary for own in summaries for summary in own[name]])
            if np.ndim(value) or value is None:
                raise TypeError(f"The metric {name!r} must give a single number, but it gave {value!r}.")
            means[name] = float(value)
        return means


def logs_of(terms: Terms, totals: dict[str, Totals]) -> Logs:
    """The logs of a pass that has ended."""
    means = {term: own.means() for term, own in totals.items()}
    logs = {"loss": terms.total({term: own["loss"] for term, own in means.items()})}
    return logs | {_log_name(term, name): value for term, own in means.items() for name, value in own.items()}


def log_names(metrics: dict[str, dict[str, Metric]]) -> list[str]:
    """The names in the logs of a pass over these terms."""
    names = (_log_name(term, name) for term, own in metrics.items() for name in ("loss", *own))
    return list(dict.fromkeys(["loss", *names]))


def _log_name(term: str, name: str) -> str:
    """That of a term's "loss", or of one of its metrics."""
    if term == DEFAULT_TERM:
        return name
    return term if name == "loss" else f"{term}_{name}"
