"""Holds BLAS to one thread where more would cost more than they gain."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")


class OneBlasThread:
    """A limit that several threads may hold, and let go of in any order. The last to do so lifts it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._claims: set[object] = set()
        self._libraries: list[Any] | None = None
        self._before: list[tuple[Any, int]] = []

    def rescan(self) -> None:
        """Look for libraries again, because another has been loaded. That takes some milliseconds."""
        self._libraries = None

    def run(self, work: Callable[..., T], *args: Any) -> T:
        """`work(*args)`. Ctrl-C can strike at any call, so a claim is made inside `try`, and may be undone twice."""
        claim = object()
        try:
            self._enter(claim)
            return work(*args)
        finally:
            try:
                self._leave(claim)
            except BaseException:
                self._leave(claim)
                raise

    def _enter(self, claim: object) -> None:
        with self._lock:
            if self._libraries is None:  # our own engine answers to user_api="blas" too, and has to keep its threads
                found = ThreadpoolController().select(internal_api=["openblas", "flexiblas", "blis", "mkl"])
                self._libraries = found.lib_controllers
            self._claims.add(claim)
            if not self._before:
                self._before = [(library, library.num_threads) for library in self._libraries]
                _set_threads([(library, 1) for library in self._libraries])

    def _leave(self, claim: object) -> None:
        with self._lock:
            self._claims.discard(claim)
            if not self._claims:
                _set_threads(self._before)
                self._before = []


def _set_threads(counts: list[tuple[Any, int]]) -> None:
    for library, threads in counts:
        library.set_num_threads(threads)
        # threadpoolctl 3.8 would heed only this thread from now on, but another may be the last to leave.
        getattr(library, "clear_controlling_thread", bool)()


ONE_BLAS_THREAD = OneBlasThread()
