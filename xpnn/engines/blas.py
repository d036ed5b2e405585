"""Holds BLAS to one thread where more would cost more than they gain."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from threadpoolctl import ThreadpoolController


class OneBlasThread:
    """A limit that several threads may hold, and let go of in any order. The last to do so lifts it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # the garbage collector may end an interrupted context at any time
        self._claims: set[object] = set()
        self._libraries: list[Any] | None = None
        self._before: list[tuple[Any, int]] = []

    def rescan(self) -> None:
        """Look for libraries again, because another has been loaded. That takes some milliseconds."""
        self._libraries = None

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Ctrl-C can strike after any call, so a claim is made inside `try`, and to undo it twice does no harm."""
        claim = object()
        try:
            self._enter(claim)
            yield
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
