"""The sole right to change a network's weights."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
BEING_TRAINED = "This network is being trained. Wait for that to end, or train a copy.deepcopy of it."


class Lock:
    """Raises where another lock would wait. It is re-entrant, so that a callback can set weights during a fit."""

    def __init__(self) -> None:
        self._claims: dict[str, tuple[int, bool]] = {}

    def run(self, work: Callable[..., T], *args: Any, may_nest: bool = True) -> T:
        """`work(*args)`, holding the lock. Two that pass `may_nest=False` exclude each other even in one thread."""
        # Ctrl-C can strike at any call, also at that of a context manager's exit, which would leave a lock held. So a
        # claim is made inside `try`, and undone without a call.
        claim = (threading.get_ident(), may_nest)
        try:
            thread, outer_may_nest = holder = self._claims.setdefault("weights", claim)
            if holder is not claim and not (thread == claim[0] and (may_nest or outer_may_nest)):
                raise RuntimeError(BEING_TRAINED)
            return work(*args)
        finally:
            if "weights" in self._claims and self._claims["weights"] is claim:
                del self._claims["weights"]
