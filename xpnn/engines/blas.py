"""Holds BLAS to one thread where more would cost more than they gain."""

import threading
from typing import Any

from threadpoolctl import ThreadpoolController


class OneBlasThread:
    """A context that several threads may enter, and leave in any order. The last to leave lifts the limit."""

    def __init__(self) -> None:
        self._lock, self._inside = threading.Lock(), 0
        self._libraries: list[Any] | None = None
        self._before: list[tuple[Any, int]] = []

    def rescan(self) -> None:
        """Look for libraries again, because another has been loaded. That takes some milliseconds."""
        self._libraries = None

    def __enter__(self) -> None:
        with self._lock:
            if self._libraries is None:  # our own engine answers to user_api="blas" too, and has to keep its threads
                found = ThreadpoolController().select(internal_api=["openblas", "flexiblas", "blis", "mkl"])
                self._libraries = found.lib_controllers
            if not self._inside:
                self._before = [(library, library.num_threads) for library in self._libraries]
                _set_threads([(library, 1) for library in self._libraries])
            self._inside += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                _set_threads(self._before)


def _set_threads(counts: list[tuple[Any, int]]) -> None:
    for library, threads in counts:
        library.set_num_threads(threads)
        # threadpoolctl 3.8 would heed only this thread from now on, but another may be the last to leave.
        getattr(library, "clear_controlling_thread", bool)()


ONE_BLAS_THREAD = OneBlasThread()
