"""The helper threads of the process. They sleep in Python, and serve their mailboxes in native code."""

import contextlib
import ctypes
import os
import sys
import threading
from collections.abc import Callable

import numpy as np

from xpnn.engines.cpu.layout import MAILBOX_LENGTH, WANTED, YIELD
from xpnn.engines.cpu.runtime import code_cache
from xpnn.engines.variables import allocate

MOST_THREADS = 256


class ThreadPool:
    """One program at a time leads the pool. Any other runs alone, which gives the same result."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Start without helpers, as a forked child has to."""
        (buffer,), _ = allocate(np, [MOST_THREADS * MAILBOX_LENGTH * 8])
        self.slots = buffer.view(np.int64)
        if sys.platform == "win32":
            give_way = ctypes.windll.kernel32.SwitchToThread
        else:
            give_way = ctypes.CDLL(None).sched_yield
        self.slots[YIELD] = ctypes.cast(give_way, ctypes.c_void_p).value
        self._claims: dict[str, object] = {}
        self._alarms: list[threading.Lock] = []

    def lead(self, shares: int, work: Callable[[int], bool]) -> bool:
        """Wake helpers for `work(shares)`, or if another thread leads them, do `work(1)`."""
        # Ctrl-C can strike after any call. It would leave a lock held, and every later run on one thread. So the claim
        # is made inside `try`, and undone without a call.
        claim = object()
        try:
            if self._claims.setdefault("leader", claim) is not claim:
                return work(1)
            self.slots[WANTED] = shares
            while len(self._alarms) < shares - 1:
                self._add_helper()
            for alarm in self._alarms[: shares - 1]:
                if alarm.locked():
                    alarm.release()
            return work(shares)
        finally:
            if "leader" in self._claims and self._claims["leader"] is claim:
                self.slots[WANTED] = 0
                del self._claims["leader"]

    def _add_helper(self) -> None:
        alarm, share, serve, slots = threading.Lock(), len(self._alarms) + 1, code_cache.helper_loop(), self.slots

        def sleep_and_serve() -> None:
            while alarm.acquire():
                serve(slots.ctypes.data, share)

        self._alarms.append(alarm)
        with contextlib.suppress(RuntimeError):  # no more threads are to be had, so the leader does this share
            threading.Thread(target=sleep_and_serve, name=f"xpnn-{share}", daemon=True).start()


POOL = ThreadPool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=POOL.reset)
