"""Metrics: measures beside the loss, worked out a part of the data at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from xpnn import checks
from xpnn.data.argmax import argmax_of_rows
from xpnn.nn.activations import Identity, Sigmoid
from xpnn.nn.losses import BinaryCrossEntropy, Gamma, Poisson, Tweedie
from xpnn.training.terms import Term


class Metric:
    """The base of metrics that are summed up a part of the data at a time, and so suit data larger than memory.

    A subclass sets `name`, and defines `summarize` and `combine`.

    Attributes
    ----------
    name : str
        The metric's name in the history, unless a dict of metrics gives it another.

    Notes
    -----
    A trainer's `metrics` may also hold these:

    "accuracy"
        The share of examples whose largest output is their class. Under "binary_cross_entropy", or with one output, it
        is the share of outputs on the right side of the threshold.
    "r2"
        R², averaged over the outputs. Under the Gaussian loss it judges the means.
    A function of `(y, predictions)`
        Such as scikit-learn's metrics. It is called once, with the arrays of `summarize` for all of the data, which
        are kept until then. It also gets `sample_weight=` if the data has weights.

    Examples
    --------
    >>> class LargestError(xpnn.Metric):
    ...     name = "largest_error"
    ...
    ...     def summarize(self, y, predictions, weight):
    ...         return np.abs(predictions - y).max()
    ...
    ...     def combine(self, summaries):
    ...         return float(max(summaries))
    >>> trainer = xpnn.Trainer(xpnn.MLP([1, 1], init="zeros"), "absolute_error", metrics=[LargestError()])
    >>> trainer.evaluate([[0.0], [1.0]], [1.0, -3.0])
    {'loss': 2.0, 'largest_error': 3.0}
    """

    name: str

    def summarize(self, y: np.ndarray, predictions: np.ndarray, weight: np.ndarray | None) -> Any:
        """Reduce one part of the data to what `combine` has to know about it.

        Parameters
        ----------
        y : numpy.ndarray
            The targets, with a row per example, except that class indices are flat. Standardized targets come back in
            your own units to within the network's rounding, and zeros exactly.
        predictions : numpy.ndarray
            What `Network.predict` gives for these examples, in your own units.
        weight : numpy.ndarray or None
            The weight of each example, if the data has weights.

        Returns
        -------
        object
            Anything, such as a sum and a count.
        """
        raise NotImplementedError(f"{type(self).__name__} must define summarize(y, predictions, weight).")

    def combine(self, summaries: list[Any]) -> float:
        """Compute the value for all of the data.

        Parameters
        ----------
        summaries : list
            What `summarize` gave for each part.

        Returns
        -------
        float
            The metric's value.
        """
        raise NotImplementedError(f"{type(self).__name__} must define combine(summaries).")


MetricLike: TypeAlias = Literal["accuracy", "r2"] | Metric | Callable[..., float]
Metrics: TypeAlias = MetricLike | Sequence[MetricLike] | dict[str, MetricLike]


@dataclass(frozen=True)
class Accuracy(Metric):
    """The share of examples whose largest output is their class, or of outputs on the right side of a threshold."""

    judges_each_output: bool = False
    threshold: float = 0.5
    name = "accuracy"

    def summarize(self, y: np.ndarray, predictions: np.ndarray, weight: np.ndarray | None) -> tuple[float, float]:
        if y.shape[1:] == (1,) and predictions.shape[1] > 1 and np.all(y == np.floor(y)):
            y = y[:, 0]  # an objective's classes come as a column of floats
        if y.ndim == 2 and (y.min() < 0 or y.max() > 1):
            raise ValueError('"accuracy" needs classes or probabilities as targets. For regression, use "r2".')
        if self.judges_each_output or predictions.shape[1] == 1:
            right = ((predictions > self.threshold) == (y > 0.5)).mean(axis=1)
        else:
            right = argmax_of_rows(predictions) == (y if y.ndim == 1 else argmax_of_rows(y))
        return (right.sum(), len(right)) if weight is None else (right @ weight, weight.sum())

    def combine(self, summaries: list[tuple[float, float]]) -> float:
        right, total = np.sum(summaries, axis=0)
        return float(right / total) if total else math.nan


@dataclass(frozen=True)
class R2(Metric):
    """1 − Σ (y − a)² / Σ (y − ȳ)², averaged over the outputs. A constant target scores 1 if it is met, or else 0."""

    has_deviations: bool = False
    """Whether the outputs are means and then deviations, of which only the means are judged."""
    name = "r2"

    def summarize(self, y: np.ndarray, predictions: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
        predictions = predictions[:, : predictions.shape[1] // 2] if self.has_deviations else predictions
        if y.shape != predictions.shape:
            raise ValueError('"r2" needs a number as the target of each output. For classes, use "accuracy".')
        y = y.astype(np.float64)
        weight = np.ones(len(y)) if weight is None else weight
        total = weight.sum()
        mean = y[0] + weight @ (y - y[0]) / (total or 1)  # exact for a constant target
        return np.stack([np.full_like(mean, total), mean, weight @ (y - mean) ** 2, weight @ (y - predictions) ** 2])

    def combine(self, summaries: list[np.ndarray]) -> float:
        totals, means, spreads, errors = np.stack(summaries, axis=1)
        if not totals.any():
            return math.nan
        means = means - means[0]
        mean = np.average(means, axis=0, weights=totals)
        spread, error = (spreads + totals * (means - mean) ** 2).sum(axis=0), errors.sum(axis=0)
        unexplained = np.divide(error, spread, out=np.sign(error), where=spread > 0)
        return float(1 - unexplained.mean())


@dataclass(frozen=True)
class FunctionMetric(Metric):
    """`function(y, predictions)` of all the data at once, with `sample_weight=` if there are weights."""

    name: str
    function: Callable[..., float]

    def summarize(self, y: np.ndarray, predictions: np.ndarray, weight: np.ndarray | None) -> tuple[np.ndarray, ...]:
        return (y, predictions) if weight is None else (y, predictions, weight)

    def combine(self, summaries: list[tuple[np.ndarray, ...]]) -> float:
        y, predictions, *weight = map(np.concatenate, zip(*summaries, strict=True))
        return self.function(y, predictions, sample_weight=weight[0]) if weight else self.function(y, predictions)


def as_metrics(given: Metrics, term: Term) -> dict[str, Metric]:
    """Metrics by the names that they are reported under. A dict chooses those names."""
    if isinstance(given, dict):
        named = [(name, _as_metric(metric, term)) for name, metric in given.items()]
    else:
        several = given if isinstance(given, list | tuple) else [given]
        named = [(metric.name, metric) for metric in (_as_metric(metric, term) for metric in several)]
    metrics: dict[str, Metric] = {}
    for name, metric in named:
        if not isinstance(name, str) or name == "loss" or name.startswith("val_") or name in metrics:
            raise ValueError(f"A metric cannot go by the name {name!r} here. Name each: metrics={{'auc': function}}.")
        metrics[name] = metric
    return metrics


def _as_metric(metric: Any, term: Term) -> Metric:
    if isinstance(metric, Metric):
        return metric
    if callable(metric) and not isinstance(metric, type):
        return FunctionMetric(getattr(metric, "__name__", type(metric).__name__), metric)
    if not isinstance(metric, str):
        raise TypeError(f"A metric must be a name, a function of (y, predictions) or a Metric, but one is {metric!r}.")
    takes_logits = isinstance(term.loss, Poisson | Tweedie | Gamma | BinaryCrossEntropy)
    if metric == "r2" and takes_logits and isinstance(term.absorbed, Identity):
        raise ValueError(
            f'"r2" compares the outputs with y, but under {type(term.loss).__name__} they are logarithms or '
            'logits. End the network in "exp" or "sigmoid".'
        )
    has_deviations = "scale" in term.absorbed.estimates
    if metric == "accuracy" and has_deviations:
        raise ValueError('"accuracy" needs classes, but the network gives means and deviations. Use "r2".')
    return checks.choice("A metric", metric, {"accuracy": _accuracy(term), "r2": R2(has_deviations)})


def _accuracy(term: Term) -> Accuracy:
    if isinstance(term.loss, BinaryCrossEntropy):
        gives_logits = not isinstance(term.absorbed, Sigmoid)
        return Accuracy(judges_each_output=True, threshold=0.0 if gives_logits else 0.5)
    return Accuracy()
