"""The sole right to change a network's weights."""

import contextlib
import threading
from collections.abc import Iterator

BEING_TRAINED = "This network is being trained. Wait for that to end, or train a copy.deepcopy of it."


class Lock:
    """Raises where another lock would wait. It is re-entrant, so that a callback can set weights during a fit."""

    def __init__(self) -> None:
        self._claims: dict[str, tuple[int, bool]] = {}

    @contextlib.contextmanager
    def held(self, *, may_nest: bool = True) -> Iterator[None]:
        """Hold the lock. Two holders that both pass `may_nest=False` exclude each other even in one thread."""
        # Ctrl-C can strike after any call, and would leave a lock held. A claim is made inside `try`, and undone
        # without a call. One that waits for a traceback to be dropped does not hinder its own thread.
        claim = (threading.get_ident(), may_nest)
        try:
            thread, outer_may_nest = holder = self._claims.setdefault("weights", claim)
            if holder is not claim and not (thread == claim[0] and (may_nest or outer_may_nest)):
                raise RuntimeError(BEING_TRAINED)
            yield
        finally:
            if "weights" in self._claims and self._claims["weights"] is claim:
                del self._claims["weights"]
