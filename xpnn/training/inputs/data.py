"""Loads a user's data for one network and loss."""

from typing import Any

import numpy as np

from xpnn import checks
from xpnn.backend import Arrays
from xpnn.data import loading
from xpnn.data.columns import Columns, Names
from xpnn.data.examples import Checker
from xpnn.data.sources import InMemory, Source
from xpnn.data.windows import is_stored
from xpnn.network.network import Network, checked_inputs
from xpnn.nn.losses import CrossEntropy, Loss
from xpnn.nn.objective import Objective
from xpnn.training.inputs.by_term import Examples
from xpnn.training.inputs.checkers import checked_y, checker_for
from xpnn.training.ranks import Ranks
from xpnn.training.terms import DEFAULT_TERM, Terms


def open_sources(
    net: Network,
    terms: Terms,
    ranks: Ranks,
    columns: Columns,
    given: dict[str, Examples],
    passes: int,
    suffix: str = "",
    trains: bool = False,
) -> dict[str, Source]:
    """The source of each term's examples, which will be read `passes` times. `suffix` is for messages.

    A fit passes the same `columns` with all of its data. They take up the column names of what it `trains` on.
    """
    sources: dict[str, Source] = {}
    for term, (X, y, sample_weight) in given.items():
        loss, label = terms.by_name[term].loss, suffix + _suffix(term)
        if ranks.size == 1 and _are_plain(loss, X, y, sample_weight) and not (is_stored(X) or is_stored(y)):
            sources[term] = InMemory(prepare(net, loss, X, y, None, label))
            continue
        checker = checker_for(net, loss, label, columns)
        checker.trains, checker.mean_weight = trains, _mean_weight(checker, X, sample_weight, ranks)
        if checker.mean_weight == 0:
            raise ValueError(
                f"sample_weight{label} is zero for every example, so there is no mean to take. Give some weight."
            )
        classes = net.widths[-1] if isinstance(loss, CrossEntropy) else 1
        is_empty = ranks.has_no_rows(X)
        sources[term] = Source() if is_empty else loading.load(checker, X, y, sample_weight, passes, classes)
        columns.share(ranks.gather)
    return sources


def open_batches(net: Network, terms: Terms, ranks: Ranks, given: dict[str, Examples]) -> dict[str, Arrays]:
    """Each term's examples as a single batch."""
    batches, columns = {}, None if terms.is_single else Columns(net.columns)
    for term, (X, y, sample_weight) in given.items():
        loss = terms.by_name[term].loss
        if ranks.size == 1:
            batches[term] = prepare(net, loss, X, y, sample_weight, _suffix(term), columns)
            continue
        checker = checker_for(net, loss, _suffix(term), columns)
        checker.mean_weight = _mean_weight(checker, X, sample_weight, ranks)
        if not ranks.has_no_rows(X):
            batches[term] = on_device(net, checker.checked(checker.named(X, y, sample_weight)))
        checker.columns.share(ranks.gather)
    return batches


def _suffix(term: str) -> str:
    """What follows the name of an array in messages."""
    return "" if term == DEFAULT_TERM else f"[{term!r}]"


def prepare(
    net: Network,
    loss: Loss,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    suffix: str = "",
    columns: Columns | None = None,
) -> Arrays:
    """A user's arrays in memory, checked and on the device: "X", the targets, and "weight" if there are weights."""
    if _are_plain(loss, X, y, sample_weight):
        X, name = checked_inputs(net, "X" + suffix, X), "y" + suffix
        y = checks.per_example(name, y, net.options.backend, X.shape[0])
        return on_device(net, {"X": X, "y": checked_y(net, loss, name, y)})
    checker = checker_for(net, loss, suffix, columns)
    return on_device(net, checker.checked(checker.named(X, y, sample_weight)))


def _are_plain(loss: Loss, X: Any, y: Any, sample_weight: Any) -> bool:
    """Whether nothing has a name to look up. To set up a `Checker` takes as long as a small batch's step."""
    return type(X) is type(y) is np.ndarray and sample_weight is None and not isinstance(loss, Objective)


def on_device(net: Network, data: Arrays) -> Arrays:
    """Checked data, where the network's engines read it best."""
    return loading.on_device(net.options.backend, data)


def columns_after(net: Network, loss: Loss, X: Any, y: Any) -> dict[str, Names]:
    """The column names that the network knows once it has trained on this batch."""
    if type(X) is np.ndarray and (y is None or type(y) is np.ndarray):
        return net.columns
    checker = checker_for(net, loss)
    checker.trains = True
    checker.named(X, y)
    return checker.columns.names


def _mean_weight(checker: Checker, X: Any, sample_weight: Any, ranks: Ranks) -> float | None:
    """The mean of all the weights, or None if there are none."""
    name, means = checker.label("weight"), None
    if not ranks.has_no_rows(X):
        means = [] if sample_weight is None else loading.window_means(name, sample_weight)
    shards = [shard for shard in ranks.gather(means) if shard is not None]
    if not any(shards):
        return None
    if not all(shards):
        raise ValueError(f"Some ranks pass {name} and others do not. Pass it on all, or on none.")
    values, counts = np.concatenate(shards).T
    return float(values @ (counts / counts.sum()))
