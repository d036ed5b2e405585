"""Notices when a callback writes to the arrays of a fit, of which the engines may be reading copies."""

import math
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from xpnn import checks
from xpnn.backend import Backend
from xpnn.data import windows
from xpnn.training.inputs.by_term import Examples

VALUES_COMPARED = 1 << 17  # of an array after each epoch, which then takes no notable time


class EditWatcher:
    """After each epoch it compares all of a small array, and evenly spaced rows of a large one."""

    def __init__(self, given: Iterable[Examples]) -> None:
        arrays = []
        for X, y, sample_weight in given:
            arrays += [X, sample_weight, *(y.values() if isinstance(y, Mapping) else [y])]
        self._arrays = [array for array in arrays if array is not None and not _is_read_in_each_epoch(array)]
        self._steps = [math.ceil(math.prod(np.shape(array)) / VALUES_COMPARED) for array in self._arrays]
        self._large = [array for array, step in zip(self._arrays, self._steps, strict=True) if step > 1]
        self._of_samples, self._of_large = self._sampled(), list(map(_checksum, self._large))

    def _sampled(self) -> list[int]:
        return list(map(_checksum, self._arrays, self._steps))

    def has_seen_edits(self) -> bool:
        return self._sampled() != self._of_samples

    def refuse_unseen_edits(self) -> None:
        """Raise if rows have changed that the samples leave out."""
        if not self.has_seen_edits() and list(map(_checksum, self._large)) != self._of_large:
            raise ValueError(
                "A callback wrote to a few rows of a large array of the fit's data, and the epochs since then may "
                "have trained on the old values. The network keeps those epochs. To change a few rows, call fit again."
            )


def _is_read_in_each_epoch(array: Any) -> bool:
    return windows.is_large(array) and not windows.may_be_converted(math.prod(array.shape))


def _checksum(array: Any, step: int = 1) -> int:
    """Of one in `step` rows. A file gives its first rows, since to skip some would spare no reading."""
    array = checks.scipy_if_sparse("X", array)
    if windows.is_stored(array):
        array = array[0 : math.ceil(array.shape[0] / step)]
    elif step > 1:
        array = array.tocsr()[::step] if checks.is_sparse(array) else array[::step]
    if checks.is_sparse(array):
        rows = array.tocsr()
        return zlib.crc32(rows.data, zlib.crc32(rows.indices, zlib.crc32(rows.indptr)))
    return zlib.crc32(checks.real_array("X", array, Backend()).ravel("K"))
