"""One call of `fit`: epoch after epoch, with validation, callbacks and checkpoints in between."""

import contextlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpnn import checks
from xpnn.data.columns import Columns
from xpnn.data.sources import InMemory, Source
from xpnn.engines.compiling import tracing_once
from xpnn.training.callbacks import Callback, EarlyStopping, ReduceOnPlateau
from xpnn.training.checkpoint import Checkpoint
from xpnn.training.epochs import Logs, evaluate, train_epoch
from xpnn.training.learner import Learner
from xpnn.training.metrics import Metric
from xpnn.training.progress import Progress


@dataclass
class Fit:
    """Runs a learner over the data of its terms, and fills `history`."""

    trainer: Any
    """What callbacks are given. They may change its `batch_size` and `shuffle`, which are read for each epoch."""
    learner: Learner
    data: dict[str, Source]
    validation: dict[str, Source]
    metrics: dict[str, dict[str, Metric]]
    callbacks: list[Callback]
    history: dict[str, list[float]]
    columns: Columns
    """The names of the data's columns, which the network takes over once it has trained on them."""

    def run(self, epochs: int, checkpoint: Checkpoint | None, show: bool | None) -> None:
        """Train until the history holds `epochs` epochs, or a callback says to stop."""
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
            stopped = checkpoint is not None and checkpoint.resume(epochs)
            done = len(self.history["loss"])
            if stopped or done == epochs:
                return
            examples = self._announce(epochs - done)
            callbacks_are_ours = all(type(each) in (EarlyStopping, ReduceOnPlateau) for each in self.callbacks)
            if callbacks_are_ours and examples is not None:  # or else the user's code runs between runs
                endings.enter_context(tracing_once())
            bar = endings.enter_context(Progress(done, epochs, examples, ranks.rank == 0 and show))
            while done < epochs and not stopped:
                logs = self._epoch(bar)
                stopped, done = self._call_back(logs), done + 1
                bar.end_epoch(logs)
                if checkpoint is not None:
                    checkpoint.end_epoch(stopped, is_last=stopped or done == epochs)

    def _announce(self, epochs: int) -> int | None:
        """Tell the learner of the work to come. It gives the examples of an epoch, unless only reading can tell."""
        (source,) = self.data.values()
        if source.examples:
            data = source.data if isinstance(source, InMemory) else {}
            self.learner.announce(data, epochs * source.examples, min(self._batch_size(), source.examples))
        return source.examples

    def _batch_size(self) -> int:
        return checks.integer("batch_size", self.trainer.batch_size)

    def _epoch(self, bar: Progress) -> Logs:
        logs = train_epoch(self.learner, self.data, self.metrics, self._batch_size(), self.trainer.shuffle, bar.advance)
        self.learner.net.columns = dict(self.columns.names)
        if self.validation:
            held_out = evaluate(self.learner, self.validation, self.metrics)
            logs |= {f"val_{name}": value for name, value in held_out.items()}
        for name, value in logs.items():
            self.history[name].append(value)
        return logs

    def _call_back(self, logs: Logs) -> bool:
        """Whether a callback on any rank stops the training."""
        with self.learner.ranks.together():
            verdicts = [callback.end_epoch(self.trainer, dict(logs)) for callback in self.callbacks]
        # Only a truth value counts: a callback such as `lambda *_: log.write(...)` returns what it happens to.
        return any(self.learner.ranks.gather(any(isinstance(v, bool | np.bool_) and v for v in verdicts)))

    def _end(self, begun: list[Callback], first_step: int) -> None:
        """End the callbacks in order, even if one raises. Early stopping goes first, so that all see its weights."""
        if self.history["loss"] or self.learner.state.steps != first_step:
            self.learner.net.columns = dict(self.columns.names)
        in_order = sorted(begun, key=lambda each: not isinstance(each, EarlyStopping))
        with contextlib.ExitStack() as endings:  # which calls the last one first
            for callback in reversed(in_order):
                endings.callback(callback.end, self.trainer)
