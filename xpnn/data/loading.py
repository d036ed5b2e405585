"""From whatever a user passes as data to the source that reads it."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from xpnn import checks
from xpnn.backend import Arrays, Backend
from xpnn.data import windows
from xpnn.data.chunks import Chunks, is_matrix, is_pair, is_sequence
from xpnn.data.examples import Checker, mean_of
from xpnn.data.sources import InMemory, Mapped, Sliced, Source


def load(checker: Checker, X: Any, y: Any, sample_weight: Any, passes: int, classes: int) -> Source:
    """The source of some examples, which will be read `passes` times. Its windows should hold all of `classes`."""
    checks.refuse_lazy(checker.label("X"), X)
    if y is None and _are_chunks(X, has_targets=bool(checker.target_names)):
        _check_chunks(checker.label("X"), X, sample_weight, passes)
        return Chunks(X, checker, classes)
    given = checker.named(X, y, sample_weight)
    if any(windows.is_large(array) for name, array in given.items() if name != "weight"):
        return _load_large(checker, given, classes)
    data = checker.checked({name: _whole(array) for name, array in given.items()})
    return InMemory(on_device(checker.backend, data))


def on_device(backend: Backend, data: Arrays) -> Arrays:
    """Checked data, where the engines read it best."""
    return data if backend.name == "numpy" else {name: backend.place(array) for name, array in data.items()}


def unpacked(name: str, examples: Any, has_targets: bool) -> tuple[Any, Any, Any]:
    """Examples that come as one argument, as (X, y, sample_weight)."""
    is_list = isinstance(examples, tuple | list)
    has_parts = is_list and len(examples) in (2, 3)
    if has_parts and (isinstance(examples[1], Mapping | None) or (has_targets and not is_pair(examples[0]))):
        X, y, sample_weight = (*examples, None)[:3]
        return X, y, sample_weight
    is_series = (not examples or is_pair(examples[0])) if is_list else _are_chunks(examples, has_targets)
    if is_series or not has_targets:
        return examples, None, None
    raise TypeError(f"{name} must be (X, y), (X, y, sample_weight) or a series of (X, y) chunks.")


def window_means(name: str, sample_weight: Any) -> list[tuple[float, int]]:
    """The mean and the number of the weights in each window."""
    weights = _sliceable(name, sample_weight)
    if not weights.shape:
        raise ValueError(f"{name} is a single number, but it needs one weight per example.")

    def mean(window: Any) -> tuple[float, int]:
        return mean_of(checks.sample_weights(name, window, Backend(), window.shape[0])), window.shape[0]

    return list(windows.map_windows(mean, weights, share=8))  # checking makes copies


def _are_chunks(X: Any, has_targets: bool) -> bool:
    if hasattr(X, "shape") or isinstance(X, str | bytes | Mapping):
        return False
    if isinstance(X, tuple | list) and X and not has_targets:  # which may also be a list of points
        return is_matrix(X[0]) or (isinstance(X[0], tuple | list) and bool(X[0]) and is_matrix(X[0][0]))
    return isinstance(X, Iterable) or is_sequence(X)


def _check_chunks(name: str, chunks: Any, sample_weight: Any, passes: int) -> None:
    if sample_weight is not None:
        raise TypeError("Chunks take no sample_weight. Pass arrays, which may be memory maps, or weigh the classes.")
    if passes > 1 and isinstance(chunks, Iterator):
        raise ValueError(
            f"{name} is an iterator, which can be read only once, but this call reads the data more than once. "
            "Pass a list, or an object whose __iter__ starts anew."
        )


def _whole(array: Any) -> Any:
    return array[0 : array.shape[0]] if windows.is_stored(array) else array


def _sliceable(name: str, array: Any) -> Any:
    """What fits a window is loaded. A store of labels would decompress a long chunk for each block of X."""
    if windows.is_large(array):
        return array
    array = checks.sparse_or_real(name, _whole(array), Backend())
    return array.tocsr() if checks.is_sparse(array) else array


def _load_large(checker: Checker, given: dict[str, Any], classes: int) -> Source:
    arrays = {name: _sliceable(checker.label(name), array) for name, array in given.items()}
    for name, array in arrays.items():
        if not array.shape or array.shape[0] != arrays["X"].shape[0]:
            other = f"{checker.label('X')} has {arrays['X'].shape[0]} rows" if arrays["X"].shape else "it needs rows"
            raise ValueError(f"{checker.label(name)} has the shape {array.shape}, but {other}.")
    sample = checker.checked({name: array[0:2] for name, array in arrays.items()})

    def needs_no_copy(name: str) -> bool:
        return isinstance(arrays[name], np.ndarray) and np.may_share_memory(sample[name], arrays[name])

    copied = sum(math.prod(array.shape) for name, array in arrays.items() if not needs_no_copy(name))
    in_place = checker.backend.name == "numpy" and "weight" not in arrays and needs_no_copy("X")
    kind = Mapped if in_place and windows.may_be_converted(copied) else Sliced
    return kind(arrays, checker.checked, classes)
