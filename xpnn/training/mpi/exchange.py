"""Sums a step's messages over the ranks, one after the other, and carries word of a failure with them."""

from collections.abc import Callable

import numpy as np

from xpnn.backend import Array, Arrays, Backend, to_numpy
from xpnn.engines.protocol import Groups
from xpnn.engines.queue import RunQueue
from xpnn.engines.variables import Variables
from xpnn.training.step import HEADER


class StoppedByAnotherRank(Exception):  # noqa: N818 (the error is the other rank's)
    """Takes a healthy rank to the end of its call. It holds the other rank's error, once that is known."""


class Exchange:
    """Every rank sends the same messages in the same order, so that none is ever left waiting.

    Only the last message of a step is read on the host, so that a GPU is waited for once in a step. It tells `queue`
    whether the runs of all ranks were finite.
    """

    def __init__(self, backend: Backend, blank: Groups, queue: RunQueue) -> None:
        self.backend, self.queue = backend, queue
        self.messages = {name: Variables(backend, arrays) for name, arrays in blank.items()}
        self._in_order = list(self.messages.values())

    def restart(self, all_reduce: Callable[[Array], None]) -> None:
        """Begin with the first message of a step."""
        self._all_reduce, self._position = all_reduce, 0
        self.own_examples = 0
        """This rank's examples of the present term. Without any, it sends zeros."""
        self.examples = 0
        """Those of all ranks together, in the latest step's last term."""

    def send(self, sums: Arrays | None = None, *, failed: bool = False) -> None:
        """Replace the next message by its sum over all ranks. An engine has written it, or `sums` gives it."""
        message = self._in_order[self._position]
        is_last = message is self._in_order[-1]
        with self.backend.active():
            # A message is one block of memory, and so one all-reduce. Its padding is summed too, and never read.
            buffer = message.blocks[0].view(message[HEADER].dtype)
            if not self.own_examples:
                buffer.fill(0)
            header = [[self.own_examples], [failed], [not self.queue.finite]]
            message.assign({HEADER: np.array(header, buffer.dtype), **(sums or {})})
            for flag in self.queue.flags.values() if is_last else ():
                count = message[HEADER][2]  # a view: to assign to the index would launch a copy too
                count += flag
            self._position = (self._position + 1) % len(self._in_order)
            self._all_reduce(buffer)
            if not is_last:
                return
            examples, failures, divergences = to_numpy(message[HEADER])[:, 0].tolist()
        self.examples, self.queue.finite = int(examples), not divergences
        if failures and not failed:
            raise StoppedByAnotherRank

    def send_until(self, position: int) -> None:
        """Send the messages before the one at `position`."""
        while self._position < position:
            self.send()

    def abandon(self) -> None:
        """Send zeros for the rest of the step, and tell the ranks that wait for them that this one has failed."""
        self.own_examples = 0
        self.send_until(len(self._in_order) - 1)
        self.send(failed=True)
