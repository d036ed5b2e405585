"""The names under which losses and metrics are reported."""

from typing import TypeAlias

from xpnn.training.metrics import Metric
from xpnn.training.terms import SOLE

Logs: TypeAlias = dict[str, float]
"""The loss and the metrics of one pass, named as in the history."""


def log_names(metrics: dict[str, dict[str, Metric]]) -> list[str]:
    """The names in the logs of a pass over these terms."""
    names = (log_name(term, name) for term, own in metrics.items() for name in ("loss", *own))
    return list(dict.fromkeys(["loss", *names]))


def log_name(term: str, name: str) -> str:
    """That of a term's "loss", or of one of its metrics."""
    return name if term == SOLE else term if name == "loss" else f"{term}_{name}"
