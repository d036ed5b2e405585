"""A copy of the training state to go back to."""

from xpnn.backend import Backend
from xpnn.engines.protocol import State


class Snapshot:
    """The contents of some variables at one moment."""

    def __init__(self, state: State, backend: Backend) -> None:
        self._backend = backend
        self._blocks = [block for variables in state.values() for block in variables.blocks]
        with backend.active():
            self._copies = [backend.xp.asarray(block, copy=True) for block in self._blocks]

    def retake(self) -> None:
        """Remember the present in place of that moment."""
        with self._backend.active():
            for copy, block in zip(self._copies, self._blocks, strict=True):
                copy[...] = block

    def restore(self) -> None:
        """Put the variables back as they were."""
        with self._backend.active():
            for copy, block in zip(self._copies, self._blocks, strict=True):
                block[...] = copy
