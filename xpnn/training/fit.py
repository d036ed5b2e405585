"""One call of `fit`: epoch after epoch, with validation, callbacks and checkpoints in between."""

import contextlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpnn import checks
from xpnn.data.columns import Columns
from xpnn.data.sources import Source
from xpnn.engines.blas import ONE_BLAS_THREAD
from xpnn.engines.compiling import tracing_once
from xpnn.training.callbacks import Callback, EarlyStopping, ReduceOnPlateau
from xpnn.training.checkpoint import Checkpoint
from xpnn.training.epochs import Epochs, evaluate
from xpnn.training.learner import Learner
from xpnn.training.logs import Logs
from xpnn.training.metrics import Metric
from xpnn.training.progress import Progress
from xpnn.training.searching import warn_of_stall
from xpnn.training.state import DivergenceError


def checked_batch_size(batch_size: Any) -> int | None:
    """A number of rows, or None for all."""
    return None if batch_size is None else checks.integer("batch_size", batch_size)


@dataclass
class Fit:
    """Runs a learner over the data of its terms, and fills `history`."""

    trainer: Any
    """What callbacks are given. They may change its `batch_size` and `shuffle`, which are read for each epoch."""
    learner: Learner
    data: Epochs
    validation: dict[str, Source]
    metrics: dict[str, dict[str, Metric]]
    callbacks: list[Callback]
    history: dict[str, list[float]]
    columns: Columns
    """The names of the data's columns, which the network takes over once it has trained on them."""

    def run(self, epochs: int, checkpoint: Checkpoint | None, show: bool | None) -> None:
        """Train until the history holds `epochs` epochs, a callback says to stop, or no step lowers the loss."""
        ranks = self.learner.ranks
        with contextlib.ExitStack() as endings:
            if checkpoint is not None:
                endings.callback(checkpoint.end)
            begun: list[Callback] = []
            endings.callback(self._end, begun, self.learner.state.steps)
            with ranks.together():
                for callback in self.callbacks:
                    callback.begin(self.trainer)
                    begun.append(callback)
                self._batch_size()  # refused here, a wrong one on one rank raises on all
            # This comes first, so that a resumed fit goes on with the checkpoint's counts, and picks the same engines.
            if held_out := sum(source.examples or 0 for source in self.validation.values()):
                self.learner.announce_evaluations(held_out, epochs)
            stopped = checkpoint is not None and checkpoint.resume(epochs)
            done = len(self.history["loss"])
            if stopped or done == epochs:
                return
            self.data.announce(epochs - done, self._batch_size())
            examples = self.data.examples
            callbacks_are_ours = all(type(each) in (EarlyStopping, ReduceOnPlateau) for each in self.callbacks)
            if callbacks_are_ours and examples is not None:  # or else the user's code runs between runs
                endings.enter_context(tracing_once())
            if self.learner.searches:  # each step would set and lift this limit, which is a tenth of a small one's time
                endings.enter_context(ONE_BLAS_THREAD.held())
            bar = endings.enter_context(Progress(done, epochs, examples, ranks.rank == 0 and show))
            is_watched = bool(self.validation or self.callbacks or checkpoint)
            while done < epochs and not stopped:
                count = 1 if is_watched else min(epochs - done, self.data.at_once(self._batch_size()))
                try:
                    logs = self._epoch(bar) if count == 1 else self._several_epochs(count, bar)
                except DivergenceError:
                    if count == 1:
                        raise
                    is_watched = True  # go through these epochs one by one, to keep those before the divergence
                    continue
                bar.end_epochs(count, logs)
                stopped, done = self._call_back(logs, done + count == epochs) or self.data.stalled, done + count
                if checkpoint is not None:
                    checkpoint.end_epoch(stopped, is_last=stopped or done == epochs)
        if self.data.stalled:
            warn_of_stall(self.learner.state, self.learner.optimizer)

    def _batch_size(self) -> int:
        return self.data.batch_size(checked_batch_size(self.trainer.batch_size))

    def _epoch(self, bar: Progress) -> Logs:
        logs = self.data.train(self._batch_size(), self.trainer.shuffle, bar.advance)
        self.columns.share(self.learner.ranks.gather)  # a stream shows its names only once it is read
        self.learner.net.columns = dict(self.columns.names)
        held_out = evaluate(self.learner, self.validation, self.metrics) if self.validation else {}
        logs |= {f"val_{name}": value for name, value in held_out.items()}
        for name, value in logs.items():
            self.history[name].append(value)
        return logs

    def _several_epochs(self, count: int, bar: Progress) -> Logs:
        losses = self.data.train_several(count, self._batch_size(), self.trainer.shuffle)
        self.history["loss"] += losses
        bar.advance(count * (self.data.examples or 0))
        return {"loss": losses[-1]}

    def _call_back(self, logs: Logs, is_last: bool) -> bool:
        """Whether a callback on any rank stops the training."""
        with self.learner.ranks.together():
            verdicts = [callback.end_epoch(self.trainer, dict(logs)) for callback in self.callbacks]
            # Only a truth value counts: a callback such as `lambda *_: log.write(...)` returns what it happens to.
            stops = any(isinstance(verdict, bool | np.bool_) and verdict for verdict in verdicts)
            if not (stops or is_last):
                self._batch_size()  # the next epoch would refuse it on this rank alone, and the others would hang
        return any(self.learner.ranks.gather(stops))

    def _end(self, begun: list[Callback], first_step: int) -> None:
        """End the callbacks in order, even if one raises. Early stopping goes first, so that all see its weights."""
        if self.history["loss"] or self.learner.state.steps != first_step:
            self.learner.net.columns = dict(self.columns.names)
        in_order = sorted(begun, key=lambda each: not isinstance(each, EarlyStopping))
        with contextlib.ExitStack() as endings:  # which calls the last one first
            for callback in reversed(in_order):
                endings.callback(callback.end, self.trainer)
