"""One call of `fit`: epoch after epoch, with validation, callbacks and checkpoints in between."""

import contextlib
import functools
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from xpnn import checks
from xpnn.data.columns import Columns
from xpnn.engines.protocol import TraceScope
from xpnn.training.balancing.balancer import Balancer
from xpnn.training.callbacks import Callback, EarlyStopping, ReduceOnPlateau, settings_of
from xpnn.training.checkpoint import Checkpoint
from xpnn.training.inputs.by_term import Examples, metrics_by_term
from xpnn.training.inputs.data import open_sources
from xpnn.training.inputs.edits import EditWatcher
from xpnn.training.inputs.loader import Loader
from xpnn.training.learning import Learner
from xpnn.training.progress import Progress
from xpnn.training.state import DivergenceError
from xpnn.training.totals import Logs, log_names

ENDLESS = 10**12  # epochs


def checked_batch_size(batch_size: Any) -> int | None:
    """A number of rows, or None for all."""
    return None if batch_size is None else checks.integer("batch_size", batch_size)


class Fit:
    """Fills the history of `trainer`, which callbacks are given. They may assign its settings between epochs."""

    def __init__(
        self,
        trainer: Any,
        learner: Learner,
        training: dict[str, Examples],
        validation: dict[str, Examples],
        epochs: int,
        callbacks: list[Callback],
        deadline: float | None,
    ) -> None:
        self._trainer, self._learner, self._epochs, self._callbacks = trainer, learner, epochs, callbacks
        self._given, self._deadline = (training, validation), deadline
        self._metrics = metrics_by_term(learner.terms, trainer.metrics)
        self._columns = Columns(learner.state.net.columns)
        """The names of the data's columns, which the network takes over once it has trained on them."""
        names = log_names({term: self._metrics[term] for term in validation}) if validation else []
        self.history: dict[str, list[float]] = {name: [] for name in log_names(self._metrics)}
        self.history |= {f"val_{name}": [] for name in names}
        self.stall: str | None = None
        """See `Stepper.stall`."""

    def run(self, path: Path | None, show: bool | None) -> None:
        """Train until the history is full, a callback says to stop, or the stepper stalls."""
        trainer, learner, ranks = self._trainer, self._learner, self._learner.ranks
        plan = {"epochs": (trainer.epoch, self._epochs), "history": list(self.history), "checkpoint": path is not None}
        ranks.synchronize(learner.stepper, plan | {"callbacks": settings_of(self._callbacks, learner.optimizer)})
        learner.state.accept_edits()
        learner.refresh()
        self._open(passes=self._epochs + (path is not None))
        trainer.history = self.history
        loaders = self._data, self._held_out
        self._checkpoint = None if path is None else Checkpoint(path, trainer, learner, *loaders, self._callbacks)
        begun: list[Callback] = []
        with contextlib.ExitStack() as endings:
            if self._checkpoint is not None:
                endings.callback(self._checkpoint.end)
            endings.callback(self._end, begun, learner.state.steps)
            with ranks.together("epochs"):  # so that callbacks end on all ranks at once
                for callback in self._callbacks:
                    callback.begin(trainer)
                    begun.append(callback)
                learner.stepper.run_fit(functools.partial(self._resume_and_train, show))

    def _open(self, passes: int) -> None:
        learner, (training, validation) = self._learner, self._given
        opened = functools.partial(open_sources, learner.state.net, learner.terms, learner.ranks, self._columns)
        sources = opened(training, passes + learner.stepper.takes_all_rows, trains=True)
        chunked = [term for term, source in sources.items() if source.examples is None]
        if chunked and len(sources) > 1:
            raise TypeError(
                f"The data of the term {chunked[0]!r} is a series of chunks, but each step takes a share of every "
                "term's rows, so their number must be known. Pass arrays, which may be memory maps."
            )
        callbacks_are_ours = all(type(each) in (EarlyStopping, ReduceOnPlateau) for each in self._callbacks)
        scope = TraceScope() if callbacks_are_ours and not chunked else None
        self._data = Loader(learner.state, learner.ranks, sources, self._metrics, None, False, scope)
        self._held_out = replace(self._data, sources=opened(validation, passes, "_val")) if validation else None
        loaded = zip((training, validation), (sources, self._held_out.sources if self._held_out else {}), strict=True)
        arrays = [given[term] for given, own in loaded for term in given if own[term].examples]
        self._checked_for = [term.loss for term in learner.terms.by_name.values()]
        self._edits = EditWatcher(() if callbacks_are_ours else arrays)

    def _resume_and_train(self, show: bool | None) -> None:
        learner, checkpoint, losses = self._learner, self._checkpoint, self.history["loss"]
        # This comes first, so that a resumed fit goes on with the checkpoint's counts, and picks the same engines.
        if self._held_out and (examples := sum(source.examples or 0 for source in self._held_out.sources.values())):
            learner.evaluator.announce(examples, self._epochs)
        stopped = checkpoint is not None and checkpoint.resume(self._epochs)
        if stopped or len(losses) == self._epochs:
            return
        data = self._present_data()
        data.announce(learner.stepper.policy, self._epochs - len(losses))
        if balancer := self._balancer():
            balancer.refresh(data)
        one_by_one = bool(self._held_out or self._callbacks or checkpoint)
        with Progress(
            len(losses), None if self._deadline else self._epochs, data.examples, learner.ranks.rank == 0 and show
        ) as bar:
            is_last = False
            while not is_last:
                data.on_progress = bar.advance
                balancer = self._balancer()
                if balancer and not balancer.steps_to_update:
                    self._rebalance(balancer)
                count = 1 if one_by_one else self._epochs_at_once(balancer)
                try:
                    logs = self._epoch() if count == 1 else self._short_epochs(count)
                except DivergenceError:
                    if count == 1:
                        raise
                    one_by_one = True  # to keep the epochs before the divergence
                    continue
                if balancer:
                    balancer.count(count * data.steps(), logs)
                if balancer and self.stall is not None:
                    self._look_past_stall(balancer)
                    logs = {name: self.history[name][-1] for name in logs}  # with the new weights
                bar.end_epochs(count, logs)
                stopped = self._call_back(logs) or self.stall is not None
                is_last = stopped or len(losses) == self._epochs or self._is_out_of_time()
                if checkpoint is not None:
                    checkpoint.end_epoch(stopped, is_last=is_last)
                data = data if is_last else self._present_data()
        self._edits.refuse_unseen_edits()

    def _balancer(self) -> Balancer | None:
        return self._trainer._balancer if len(self._metrics) > 1 else None

    def _rebalance(self, balancer: Balancer) -> None:
        """The history's sums are then taken with the new weights too, so that all epochs can be compared."""
        learner, before = self._learner, self._learner.terms
        learner.ranks.synchronize(learner.stepper, {})
        balancer.update(self._data)
        if learner.terms is before:
            return
        for prefix in ("", "val_") if self._held_out else ("",):
            by_term = {
                term: np.array(self.history[prefix + term]) for term in before.by_name if prefix + term in self.history
            }
            self.history[f"{prefix}loss"][:] = np.asarray(learner.terms.total(by_term)).tolist()

    def _look_past_stall(self, balancer: Balancer) -> None:
        """A search that has converged on noise goes on once that has less weight."""
        cuts = sum(balancer.balance.cuts.values())
        self._rebalance(balancer)
        self._rebalance(balancer)
        if sum(balancer.balance.cuts.values()) > cuts:
            self.stall = None

    def _epochs_at_once(self, balancer: Balancer | None) -> int:
        count = min(self._epochs - len(self.history["loss"]), self._learner.stepper.epochs_at_once(self._data))
        if self._deadline:  # so that a short limit is passed by little
            count = min(count, len(self.history["loss"]) // 4 + 1)
        return min(count, balancer.steps_to_update) if balancer else count

    def _is_out_of_time(self) -> bool:
        return any(self._learner.ranks.gather(self._deadline is not None and time.monotonic() >= self._deadline))

    def _present_data(self) -> Loader:
        """The training data and its batches, as the callbacks have left them."""
        trainer, learner = self._trainer, self._learner
        if learner.terms.by_name.keys() != self._metrics.keys():
            raise ValueError(
                "A callback gave the loss other terms than the fit has data for. Call fit again for those."
            )
        losses = zip(learner.terms.by_name.values(), self._checked_for, strict=True)
        has_other_loss = any(term.loss is not loss for term, loss in losses)
        if any(learner.ranks.gather(has_other_loss or self._edits.has_seen_edits())):
            if self._checkpoint is not None:
                raise ValueError(
                    "A callback changed the data or the loss of a fit with a checkpoint, which a resumed fit could not "
                    "repeat. To go on with others, call fit again with another checkpoint."
                )
            self._open(passes=1)
        batch_size = checked_batch_size(trainer.batch_size)
        for loader in filter(None, (self._data, self._held_out)):
            loader.batch_size, loader.shuffle = None if learner.stepper.takes_all_rows else batch_size, trainer.shuffle
        return self._data

    def _epoch(self) -> Logs:
        learner, data, stepper = self._learner, self._data, self._learner.stepper
        logs, self.stall = stepper.epoch(data), stepper.stall
        learner.state.epoch += 1
        self._columns.share(learner.ranks.gather)  # a stream shows its names only once it is read
        learner.state.net.columns = dict(self._columns.names)
        measured = {term: source for term, source in data.sources.items() if self._metrics[term]}
        if measured and not logs.keys() >= set(log_names(self._metrics)):
            logs = learner.evaluator.logs(replace(data, sources=measured, on_progress=None), data) | logs
        if self._held_out:
            logs |= {f"val_{name}": value for name, value in learner.evaluator.logs(self._held_out, data).items()}
        for name, value in logs.items():
            self.history[name].append(value)
        return logs

    def _short_epochs(self, count: int) -> Logs:
        """An exception loses the logs. So the epochs are then all taken back, as if it had come before them."""
        state, done = self._learner.state, len(self.history["loss"])
        before, first = state.snapshot(), state.epoch
        try:
            epochs = self._learner.stepper.short_epochs(self._data, count)
            for name, values in self.history.items():
                values += [logs[name] for logs in epochs]
            state.epoch += count
        except BaseException:
            before.restore()
            state.epoch = first
            for values in self.history.values():
                del values[done:]
            raise
        return epochs[-1]

    def _call_back(self, logs: Logs) -> bool:
        """Whether a callback stops the training."""
        verdicts = [callback.end_epoch(self._trainer, dict(logs)) for callback in self._callbacks]
        # Only a truth value counts: a callback such as `lambda *_: log.write(...)` returns what it happens to.
        stops = any(isinstance(verdict, bool | np.bool_) and verdict for verdict in verdicts)
        return any(self._learner.ranks.gather(stops))

    def _end(self, begun: list[Callback], first_step: int) -> None:
        """End the callbacks in order, even if one raises. Early stopping goes first, so that all see its weights."""
        state = self._learner.state
        if self.history["loss"] or state.steps != first_step:
            state.net.columns = dict(self._columns.names)
        in_order = sorted(begun, key=lambda each: not isinstance(each, EarlyStopping))
        with contextlib.ExitStack() as endings:  # which calls the last one first
            for callback in reversed(in_order):
                endings.callback(callback.end, self._trainer)
