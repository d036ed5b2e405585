"""Loads a user's data for one network and loss, on one rank or several."""

from typing import Any

import numpy as np

from xpnn import checks
from xpnn.backend import Arrays
from xpnn.data import loading
from xpnn.data.columns import Columns, Names
from xpnn.data.sources import InMemory, Source, is_empty
from xpnn.data.windows import is_stored
from xpnn.network.network import Network, checked_inputs
from xpnn.nn.losses import CrossEntropy, Loss
from xpnn.nn.objective import Objective
from xpnn.training.checkers import checked_y, checker_for
from xpnn.training.ranks import Ranks


def open_data(
    net: Network,
    loss: Loss,
    ranks: Ranks,
    given: tuple[Any, ...],
    passes: int,
    suffix: str = "",
    *,
    columns: Columns | None = None,
    trains: bool = True,
) -> Source:
    """The source of (X, y, sample_weight), which will be read `passes` times. `suffix` is for messages.

    A fit passes the same `columns` with all of its data. They take up the column names of what it `trains` on.
    """
    X, y, sample_weight = given
    if ranks.size == 1 and _are_plain(loss, X, y, sample_weight) and not (is_stored(X) or is_stored(y)):
        return InMemory(prepare(net, loss, X, y, None, suffix))
    has_no_rows = ranks.size > 1 and is_empty(X)
    checker = checker_for(net, loss, suffix, columns)
    checker.trains = trains
    checker.mean_weight = _mean_weight(checker.label("weight"), sample_weight, has_no_rows, ranks)
    if checker.mean_weight == 0:
        raise ValueError(
            f"sample_weight{suffix} is zero for every example, so there is no mean to take. Give some weight."
        )
    classes = net.widths[-1] if isinstance(loss, CrossEntropy) else 1
    with ranks.together():
        source = Source() if has_no_rows else loading.load(checker, X, y, sample_weight, passes, classes)
    checker.columns.share(ranks.gather)
    return source


def open_batch(
    net: Network,
    loss: Loss,
    ranks: Ranks,
    X: Any,
    y: Any,
    sample_weight: Any,
    suffix: str = "",
    columns: Columns | None = None,
) -> Arrays:
    """This rank's part of a single batch, which is empty if it has no rows. The terms of a call share `columns`."""
    if ranks.size == 1:
        return prepare(net, loss, X, y, sample_weight, suffix, columns)
    checker = checker_for(net, loss, suffix, columns)
    checker.mean_weight = _mean_weight("sample_weight", sample_weight, is_empty(X), ranks)
    with ranks.together():
        data = {} if is_empty(X) else placed(net, checker.checked(checker.named(X, y, sample_weight)))
    checker.columns.share(ranks.gather)
    return data


def prepare(
    net: Network,
    loss: Loss,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    suffix: str = "",
    columns: Columns | None = None,
) -> Arrays:
    """A user's arrays in memory, checked and placed: "X", the targets, and "weight" if there are weights."""
    if _are_plain(loss, X, y, sample_weight):
        X, name = checked_inputs(net, "X" + suffix, X), "y" + suffix
        y = checks.per_example(name, y, net.options.backend, X.shape[0])
        return placed(net, {"X": X, "y": checked_y(net, loss, name, y)})
    checker = checker_for(net, loss, suffix, columns)
    return placed(net, checker.checked(checker.named(X, y, sample_weight)))


def _are_plain(loss: Loss, X: Any, y: Any, sample_weight: Any) -> bool:
    """Whether nothing has a name to look up. To set up a `Checker` takes as long as a small batch's step."""
    return type(X) is type(y) is np.ndarray and sample_weight is None and not isinstance(loss, Objective)


def placed(net: Network, data: Arrays) -> Arrays:
    """Checked data, where the network's engines read it best."""
    return loading.placed(net.options.backend, data)


def unpacked(name: str, examples: Any, loss: Loss) -> tuple[Any, Any, Any]:
    """Examples that come as one argument, such as a fit's `validation`, as (X, y, sample_weight)."""
    return loading.unpacked(name, examples, has_targets=not isinstance(loss, Objective) or bool(loss.array_names()))


def columns_after(net: Network, loss: Loss, X: Any, y: Any) -> dict[str, Names]:
    """The column names that the network knows once it has trained on this batch."""
    if type(X) is np.ndarray and (y is None or type(y) is np.ndarray):
        return net.columns
    checker = checker_for(net, loss)
    checker.trains = True
    checker.named(X, y)
    return checker.columns.names


def _mean_weight(name: str, sample_weight: Any, has_no_rows: bool, ranks: Ranks) -> float | None:
    """The mean of the weights over all ranks, or None if there are none."""
    with ranks.together():
        means = [] if sample_weight is None or has_no_rows else loading.window_means(name, sample_weight)
    shards = [shard for shard in ranks.gather(None if has_no_rows else means) if shard is not None]
    if not any(shards):
        return None
    if not all(shards):
        raise ValueError(f"Some ranks pass {name} and others do not. Pass it on all, or on none.")
    values, counts = np.concatenate(shards).T
    return float(values @ (counts / counts.sum()))
