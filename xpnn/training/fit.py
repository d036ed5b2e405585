"""One call of `fit`: epoch after epoch, with validation, callbacks and checkpoints in between."""

import contextlib
import math
from typing import TYPE_CHECKING

import numpy as np

from xpnn import checks
from xpnn.data.sources import InMemory, Part, Source
from xpnn.engines.runner import pieces_unchanging
from xpnn.storage import FilePath
from xpnn.training.callbacks import Callback, EarlyStopping, Figures, ReduceOnPlateau
from xpnn.training.checkpoint import Checkpoint
from xpnn.training.data import placed
from xpnn.training.learner import EXAMPLES_BETWEEN_SNAPSHOTS
from xpnn.training.metrics import Metric
from xpnn.training.progress import Progress
from xpnn.training.tally import Tally, evaluate

if TYPE_CHECKING:
    from xpnn.training.trainer import Trainer

# An epoch is cut into runs of about this many weights times examples, between which the progress bar moves.
WORK_PER_RUN = {"cupy": 1e12}
WORK_PER_CPU_RUN = 1e10


class Fit:
    """Runs a trainer over its data, and writes `trainer.history`."""

    def __init__(
        self,
        trainer: "Trainer",
        data: Source,
        held_out: Source | None,
        metrics: dict[str, Metric],
        callbacks: list[Callback],
    ) -> None:
        self.trainer, self.data, self.held_out, self.callbacks = trainer, data, held_out, callbacks
        self.learner, self.ranks = trainer.learner, trainer.learner.ranks
        self.metrics = metrics
        self.stopped = False
        """Whether a callback has ended the training."""
        self.planned = 0
        """The epochs that have been counted as work to come, in the choice of the engine."""

    def run(self, epochs: int, path: FilePath | None, show: bool | None) -> None:
        """Train until the history holds `epochs` epochs."""
        names = ["loss", *self.metrics]
        names += [f"val_{name}" for name in names if self.held_out is not None]
        self.trainer.history = {name: [] for name in names}
        with contextlib.ExitStack() as endings:
            begun: list[Callback] = []
            endings.callback(self._end, begun, self.learner.steps)
            with self.ranks.together():
                for callback in self.callbacks:
                    callback.begin(self.trainer)
                    begun.append(callback)
            checkpoint = None if path is None else Checkpoint(self, path)
            if checkpoint is not None:
                checkpoint.resume(epochs)
            done = len(self.trainer.history["loss"])
            if self.stopped or done == epochs:
                return
            self._plan(epochs)
            callbacks_are_ours = all(type(each) in (EarlyStopping, ReduceOnPlateau) for each in self.callbacks)
            if callbacks_are_ours and self.data.examples is not None:  # or else the user's code runs between runs
                endings.enter_context(pieces_unchanging())
            bar = endings.enter_context(Progress(done, epochs, self.data.examples, self.ranks.rank == 0 and show))
            while done < epochs and not self.stopped:
                bar.end_epoch(self._epoch(bar))
                done += 1
                if checkpoint is not None:
                    checkpoint.end_epoch(is_last=self.stopped or done == epochs)

    def _end(self, begun: list[Callback], first_step: int) -> None:
        """End the callbacks in order, even if one raises. Early stopping goes first, so that all see its weights."""
        in_order = sorted(begun, key=lambda each: not isinstance(each, EarlyStopping))
        with contextlib.ExitStack() as endings:  # which calls the last one first
            if self.trainer.history["loss"] or self.learner.steps != first_step:
                endings.callback(self.trainer.net.custody.note_training)
            for callback in reversed(in_order):
                endings.callback(callback.end, self.trainer)

    def _plan(self, epochs: int) -> None:
        """Tell the runner of all the work to come, so that a long fit is compiled from its first step."""
        if self.data.examples and epochs > self.planned:
            examples = (epochs - self.planned) * self.data.examples
            data = self.data.data if isinstance(self.data, InMemory) else {}
            self.learner.expect(data, examples, min(self._batch_size(), self.data.examples), bool(self.metrics))
            self.planned = epochs

    def _batch_size(self) -> int:
        return checks.integer("batch_size", self.trainer.batch_size)

    def _epoch(self, bar: Progress) -> Figures:
        with (
            self.trainer.net.custody.exclusive()
        ):  # anew, so that the learner can tell whether a callback has set weights
            figures = self._train(bar)
            self.trainer.epoch += 1
            self.trainer.net.custody.note_training()
            if self.held_out is not None:
                held_out = evaluate(self.learner, self.held_out, self.metrics)
                figures |= {f"val_{name}": value for name, value in held_out.items()}
        for name, value in figures.items():
            self.trainer.history[name].append(value)
        with self.ranks.together():
            verdicts = [callback.end_epoch(self.trainer, dict(figures)) for callback in self.callbacks]
        # Only a truth value counts: a callback such as `lambda *_: log.write(...)` returns what it happens to.
        stops = any(isinstance(verdict, bool | np.bool_) and verdict for verdict in verdicts)
        self.stopped = any(self.ranks.gather(stops))
        return figures

    def _train(self, bar: Progress) -> Figures:
        trainer, batch_size = self.trainer, self._batch_size()
        shuffles = trainer.shuffle and (self.data.examples is None or self.data.examples > batch_size)
        rng = np.random.default_rng([trainer.seed, trainer.epoch, self.ranks.rank]) if shuffles else None
        weights = trainer.net.variables.nbytes / np.dtype(trainer.net.dtype).itemsize
        wanted = max(EXAMPLES_BETWEEN_SNAPSHOTS, WORK_PER_RUN.get(trainer.net.backend, WORK_PER_CPU_RUN) / weights)
        tally = Tally(self.learner, self.metrics)
        run_length = batch_size * math.ceil(min(wanted, tally.rows_at_once) / batch_size)
        expected, predicts = self.data.examples is not None, bool(self.metrics)

        with self.learner.in_step_with_others(), self.data.parts(batch_size, rng) as parts:
            for data, order in parts:
                for run in Part(placed(trainer.net, data), order).runs(run_length):
                    outputs = self.learner.advance(
                        run.data, batch_size, run.order, expected=expected, predicts=predicts
                    )
                    tally.add(run, outputs)
                    bar.advance(outputs["loss"].shape[0])
        return tally.figures()
