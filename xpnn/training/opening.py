"""From whatever a user passes as data to the source that reads it."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from xpnn import checks
from xpnn.backend import Arrays, Backend
from xpnn.data import windows as slices
from xpnn.data.chunks import Chunks, is_sequence
from xpnn.data.sources import Check, InMemory, Mapped, Sliced, Source, is_empty
from xpnn.network.network import Network
from xpnn.nn.losses import CrossEntropy, Loss
from xpnn.training.data import checked, mean_of, placed, prepare
from xpnn.training.ranks import Ranks


def open_data(net: Network, loss: Loss, ranks: Ranks, given: tuple[Any, ...], passes: int, suffix: str = "") -> Source:
    """The source of (X, y, sample_weight), which will be read `passes` times. Without y, X is a series of chunks."""
    X, y, sample_weight = given
    has_no_rows = ranks.size > 1 and is_empty(X)
    mean_weight = _mean_weight(f"sample_weight{suffix}", sample_weight, has_no_rows, ranks)
    if mean_weight == 0:
        raise ValueError(
            f"sample_weight{suffix} is zero for every example, so there is no mean to take. Give some weight."
        )

    def check(X: Any, y: Any, sample_weight: Any = None, place: str = "") -> Arrays:
        return checked(net, loss, X, y, sample_weight, suffix + place, mean_weight)

    with ranks.together():
        if has_no_rows:
            return Source()
        if y is None:
            _check_chunks(f"X{suffix}", X, sample_weight, passes)
            return Chunks(X, check)
        if _is_large(X) or _is_large(y):
            return _open_large(net, loss, given, check, suffix)
        return InMemory(placed(net, check(*map(_loaded, given))))


def open_batch(net: Network, loss: Loss, ranks: Ranks, X: Any, y: Any, sample_weight: Any) -> Arrays:
    """This rank's part of a single batch, which is empty if it has no rows."""
    if ranks.size == 1:
        return prepare(net, loss, X, y, sample_weight)
    mean_weight = _mean_weight("sample_weight", sample_weight, is_empty(X), ranks)
    with ranks.together():
        return {} if is_empty(X) else placed(net, checked(net, loss, X, y, sample_weight, "", mean_weight))


def unpacked(validation: Any) -> tuple[Any, ...]:
    """The `validation` of a fit, as (X, y, sample_weight)."""
    if isinstance(validation, tuple | list):
        first = validation[0] if validation else None
        if not validation or (isinstance(first, tuple | list) and len(first) == 2 and np.ndim(first[0]) == 2):
            return validation, None, None
        if len(validation) in (2, 3):
            return (*validation, None)[:3]
    elif _could_be_chunks(validation):
        return validation, None, None
    raise TypeError("validation must be (X, y), (X, y, sample_weight) or a series of (X, y) chunks.")


def _could_be_chunks(X: Any) -> bool:
    is_table = hasattr(X, "shape") or isinstance(X, str | bytes | Mapping)
    return not is_table and (isinstance(X, Iterable) or is_sequence(X))


def _check_chunks(name: str, chunks: Any, sample_weight: Any, passes: int) -> None:
    if not _could_be_chunks(chunks):
        raise TypeError(f"y is missing. It may be left out only if {name} is a series of (X, y) chunks.")
    if sample_weight is not None:
        raise TypeError("Chunks take no sample_weight. Pass arrays, which may be memory maps, or weigh the classes.")
    if passes > 1 and isinstance(chunks, Iterator):
        raise ValueError(
            f"{name} is an iterator, which can be read only once, but this call needs {passes} passes: one for each "
            "epoch, and one to recognize a checkpoint. Pass a list, or an object whose __iter__ starts anew."
        )


def _is_large(array: Any) -> bool:
    return slices.is_stored(array) and array.shape[0] > slices.rows_per_window(array)


def _loaded(array: Any) -> Any:
    return array[0 : array.shape[0]] if slices.is_stored(array) else array


def _sliceable(name: str, array: Any) -> Any:
    """What fits a window is loaded. A store of labels would decompress a long chunk for each block of X."""
    if checks.is_sparse(array):
        return array.tocsr()
    return array if _is_large(array) else checks.real_array(name, _loaded(array), Backend())


def _open_large(net: Network, loss: Loss, given: tuple[Any, ...], check: Check, suffix: str) -> Source:
    names = (f"X{suffix}", f"y{suffix}", f"sample_weight{suffix}")
    arrays = [_sliceable(name, array) for name, array in zip(names, given, strict=True) if array is not None]
    for name, array in zip(names, arrays, strict=False):
        if not array.shape or array.shape[0] != arrays[0].shape[0]:
            raise ValueError(f"{name} has the shape {array.shape}, but {names[0]} has {arrays[0].shape[0]} rows.")
    sample = check(*(array[0:2] for array in arrays))

    def needs_no_copy(name: str, array: Any) -> bool:
        return isinstance(array, np.ndarray) and np.may_share_memory(sample[name], array)

    y_is_cheap = math.prod(arrays[1].shape) <= 2 * slices.VALUES_PER_WINDOW or needs_no_copy("y", arrays[1])
    in_place = net.backend == "numpy" and "weight" not in sample and needs_no_copy("X", arrays[0]) and y_is_cheap
    classes = net.widths[-1] if isinstance(loss, CrossEntropy) else 1
    return (Mapped if in_place else Sliced)(arrays, check, classes)


def _mean_weight(name: str, sample_weight: Any, has_no_rows: bool, ranks: Ranks) -> float | None:
    """The mean of the weights over all ranks, or None if there are none."""
    means: list[tuple[float, int]] = []
    with ranks.together():
        if sample_weight is not None and not has_no_rows:
            weights = _sliceable(name, sample_weight)
            if not weights.shape:
                raise ValueError(f"{name} is a single number, but it needs one weight per example.")
            for rows in slices.windows(weights, share=8):  # checking makes copies
                with slices.counting_rows_as(rows):
                    piece = checks.sample_weights(name, weights[rows.start : rows.stop], Backend(), len(rows))
                means.append((mean_of(piece), len(rows)))
    shards = [shard for shard in ranks.gather(None if has_no_rows else means) if shard is not None]
    if not any(shards):
        return None
    if not all(shards):
        raise ValueError(f"Some ranks pass {name} and others do not. Pass it on all, or on none.")
    values, counts = np.concatenate(shards).T
    return float(values @ (counts / counts.sum()))
