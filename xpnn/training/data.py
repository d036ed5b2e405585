"""Loads a user's data for one network and loss, on one rank or several."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Arrays
from xpnn.data import loading
from xpnn.data.columns import Columns, Names
from xpnn.data.examples import Checker
from xpnn.data.scaling import exact_inputs
from xpnn.data.sources import InMemory, Source, is_empty
from xpnn.data.windows import is_stored
from xpnn.network.network import Network, checked_inputs
from xpnn.nn.losses import CrossEntropy, Loss
from xpnn.nn.objective import Objective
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
    checker = _checker(net, loss, suffix)
    if columns is not None:
        checker.columns, checker.trains = columns, trains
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


def open_batch(net: Network, loss: Loss, ranks: Ranks, X: Any, y: Any, sample_weight: Any, suffix: str = "") -> Arrays:
    """This rank's part of a single batch, which is empty if it has no rows."""
    if ranks.size == 1:
        return prepare(net, loss, X, y, sample_weight, suffix)
    checker = _checker(net, loss, suffix)
    checker.mean_weight = _mean_weight("sample_weight", sample_weight, is_empty(X), ranks)
    with ranks.together():
        data = {} if is_empty(X) else placed(net, checker.checked(checker.named(X, y, sample_weight)))
    checker.columns.share(ranks.gather)
    return data


def prepare(net: Network, loss: Loss, X: Any, y: Any, sample_weight: Any = None, suffix: str = "") -> Arrays:
    """A user's arrays in memory, checked and placed: "X", the targets, and "weight" if there are weights."""
    if _are_plain(loss, X, y, sample_weight):
        X, name = checked_inputs(net, "X" + suffix, X), "y" + suffix
        y = checks.per_example(name, y, net.options.backend, X.shape[0])
        return placed(net, {"X": X, "y": _checked_y(net, loss, name, y)})
    checker = _checker(net, loss, suffix)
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
    checker = _checker(net, loss)
    checker.trains = True
    checker.named(X, y)
    return checker.columns.names


def _checker(net: Network, loss: Loss, suffix: str = "") -> Checker:
    backend, columns = net.options.backend, Columns(net.columns)
    if not isinstance(loss, Objective):
        return Checker(partial(checked_inputs, net), _TargetsOfLoss(net, loss), backend, net.dtype, columns, suffix)
    dtype = np.result_type(net.dtype, *net.scaling.arrays().values()).name  # that in which `predict` answers
    inputs = partial(checked_inputs, net) if net.scaling.inputs is None else partial(_in_own_units, net, dtype)
    return Checker(inputs, _ArraysOfObjective(loss.array_names()), backend, dtype, columns, suffix)


def _in_own_units(net: Network, dtype: str, name: str, X: Any) -> Array:
    backend = net.options.backend
    with backend.active():
        X = checks.cast(exact_inputs(name, X, backend, net.widths[0]), dtype)
        checks.finite(name, X)
        net.model.check_inputs(name, X)
    return X


@dataclass(slots=True)
class _ArraysOfObjective:
    """They may have any number of columns, and stay in the user's units."""

    target_names: tuple[str, ...]

    def check_target(self, key: str, name: str, array: Array, dtype: str) -> Array:
        return checks.targets(name, array, dtype, array.shape[1])


@dataclass(slots=True)
class _TargetsOfLoss:
    """An ordinary loss takes the one array y, in the network's units."""

    net: Network
    loss: Loss
    target_names = ("y",)

    def check_target(self, key: str, name: str, array: Array, dtype: str) -> Array:
        return _checked_y(self.net, self.loss, name, array)


def _checked_y(net: Network, loss: Any, name: str, y: Array) -> Array:
    units, outputs = net.scaling.targets, net.widths[-1]
    if units is None:
        return loss.check_targets(name, y, net.dtype, outputs)
    if not loss.takes_any_units:
        raise ValueError(
            f"The network's targets are standardized, but {type(loss).__name__} needs them as they are. "
            "Make the network anew, and call standardize(X) alone."
        )
    if y.shape[1] != (columns := units.center.shape[1]):
        raise ValueError(f"{name} has {y.shape[1]} columns, but the network was standardized for {columns}.")
    y = loss.check_targets(name, units.standardized(y, net.dtype), net.dtype, outputs)
    if outputs != (expected := columns * loss.outputs_per_target * len(units.estimates)):
        raise ValueError(
            f"The network has {outputs} outputs, but with {type(loss).__name__} its standardized targets call for "
            f"{expected}, so the units of the others are unknown. For means and deviations, end the network in "
            '"gaussian". Otherwise make it anew, call standardize(X) alone, and scale y yourself.'
        )
    return y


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
