"""Sums a step's messages over the ranks, one after the other, and carries word of a failure with them."""

from collections.abc import Callable

import numpy as np

from xpnn.backend import Array, Arrays, Backend, to_numpy
from xpnn.engines.protocol import Engine, Groups, Result
from xpnn.engines.variables import Variables
from xpnn.training.mpi.ranks import StoppedByAnotherRank
from xpnn.training.step import HEADER


class Exchange:
    """Every rank sends the same messages in the same order, so that none is ever left waiting.

    Only the last message of a step is read on the host, so that a GPU is waited for once in a step.
    """

    def __init__(self, backend: Backend, blank: Groups, all_reduce: Callable[[Array], None]) -> None:
        self.backend, self._all_reduce = backend, all_reduce
        self.messages = {name: Variables(backend, arrays) for name, arrays in blank.items()}
        self._in_order = list(self.messages.values())
        # A message is one block of memory, and so one all-reduce. Its padding is summed too, and never read.
        self._buffers = [message.blocks[0].view(message[HEADER].dtype) for message in self._in_order]
        self.restart()

    def restart(self) -> None:
        """Begin with the first message of a step."""
        self._position = 0
        self._unread: list[Array] = []
        """The bytes on the GPU that say which of the queued runs were not finite."""
        self.own_examples = 0
        """This rank's examples in the present step. Without any, it sends zeros."""
        self.examples, self.has_diverged = 0, False
        """What the latest step's last message said of all ranks together."""
        self.has_stopped = False
        """Whether all ranks know that no more messages follow."""

    def run(self, engine: Engine, data: Arrays, batch_size: int, order: np.ndarray | None) -> Result:
        """`engine.run`, but a GPU is not waited for. Its run counts as finite until a step's last message tells."""
        if not hasattr(engine, "queue"):
            return engine.run(data, batch_size, order)
        outputs, flag = engine.queue(data, batch_size, order)
        self._unread.append(flag)
        return Result(outputs, True)

    def is_finite(self) -> bool:
        """Whether the latest step was finite on all ranks, and each run since then on this one. It waits for those."""
        with self.backend.active():
            return not (self.has_diverged or any(to_numpy(flag).any() for flag in self._unread))

    def send(self, sums: Arrays | None = None, *, failed: bool = False, diverged: bool = False) -> None:
        """Replace the next message by its sum over all ranks. An engine has written it, or `sums` gives it."""
        message, buffer = self._in_order[self._position], self._buffers[self._position]
        is_last = message is self._in_order[-1]
        with self.backend.active():
            if not self.own_examples:
                buffer.fill(0)
            header = [[self.own_examples], [failed], [diverged]]
            message.assign({HEADER: np.array(header, buffer.dtype), **(sums or {})})
            while is_last and self._unread:
                count = message[HEADER][2]  # a view: to assign to the index would launch a copy too
                count += self._unread.pop()
            self._position = (self._position + 1) % len(self._buffers)
            self._all_reduce(buffer)
            if not is_last:
                return
            examples, failures, divergences = to_numpy(message[HEADER])[:, 0].tolist()
        self.examples, self.has_diverged = int(examples), divergences > 0
        if failures:
            self.has_stopped = True
            if not failed:
                raise StoppedByAnotherRank

    def send_until(self, position: int) -> None:
        """Send the messages before the one at `position`."""
        while self._position < position:
            self.send()

    def abandon(self) -> None:
        """Send zeros for the rest of the step, and tell the ranks that wait for them that this one has failed."""
        if not self.has_stopped:
            self.own_examples = 0
            self.send_until(len(self._buffers) - 1)
            self.send(failed=True)
