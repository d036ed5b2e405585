"""Who may change a network's weights, and where the present ones came from."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

BEING_TRAINED = "This network is being trained. Wait for that to end, or train a copy.deepcopy of it."


class Custody:
    """What a network and its trainers tell each other about its weights."""

    def __init__(self) -> None:
        self.edits = 0
        """Counts changes to the weights, so that a trainer can tell whether they were all its own."""
        self.trained = False
        """Whether the weights have learned, and so mean something only in the present units."""
        self.given: set[str] = set()
        """The weights that the user has loaded or set since the last training."""
        self.starts: set[str] = set()
        """The marks of how its fits with a checkpoint began. A notebook resumes one with the half-trained network."""
        self._claims: dict[str, tuple[int, bool]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_claims": {}}

    def note_training(self) -> None:
        """The weights are now the outcome of training."""
        self.trained, self.given = True, set()

    @contextlib.contextmanager
    def exclusive(self, *, may_nest: bool = True) -> Iterator[None]:
        """Hold the sole right to change the weights. It may nest in one thread, so that callbacks can use it."""
        # Ctrl-C can strike after any call, and would leave a lock held. A claim is made inside `try`, and undone
        # without a call. One that waits for a traceback to be dropped does not hinder its own thread.
        claim = (threading.get_ident(), may_nest)
        try:
            thread, outer_may_nest = holder = self._claims.setdefault("weights", claim)
            if holder is not claim and not (thread == claim[0] and (may_nest or outer_may_nest)):
                raise RuntimeError(BEING_TRAINED)
            self.edits += 1
            yield
        finally:
            if "weights" in self._claims and self._claims["weights"] is claim:
                del self._claims["weights"]
