"""Callbacks: what happens between epochs."""

import math
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, asdict, dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from xpnn import checks
from xpnn.nn.optimizers import Optimizer
from xpnn.nn.quasi_newton import QuasiNewton
from xpnn.nn.sequential import grouped, prefixed
from xpnn.training.totals import Logs

Trainer: TypeAlias = Any
"""An `xpnn.Trainer`. Its module imports this one."""

KNOWN_MODES = {"loss": "min", "accuracy": "max", "r2": "max"}
# A quasi-Newton optimizer's epoch is one iteration, and the held-out loss may rise for hundreds before it falls again.
PATIENCE, SEARCHING_PATIENCE = 10, 500


class Callback:
    """The base of callbacks, which `Trainer.fit` calls between epochs, in the order of its list.

    A subclass defines any of the methods. A plain function of `(trainer, logs)` may stand in for a callback that has
    only `end_epoch`. With `state` and `load_state`, what a callback remembers goes into checkpoints.

    Notes
    -----
    A callback may predict, evaluate, save the network, set weights and assign the trainer's settings.

    It may also overwrite the fit's arrays in place, and `fit` then checks and reads them again. In an array of over
    131,072 values, `fit` compares only evenly spaced rows after each epoch. It compares all rows at its end, and
    raises `ValueError` if it has missed an edit.

    In a fit with a checkpoint, changing the data, loss, optimizer, batch size or shuffling is an error, because a
    resumed fit would not repeat the change. `Trainer.lr_factor` may be changed.

    Examples
    --------
    >>> class StopAfterThree(xpnn.Callback):
    ...     def end_epoch(self, trainer, logs):
    ...         return trainer.epoch == 3
    ...
    ...     def end(self, trainer):
    ...         print("Ended after epoch", trainer.epoch)
    >>> trainer = xpnn.Trainer(xpnn.MLP([1, 1]), "squared_error")
    >>> history = trainer.fit([[1.0]], [2.0], epochs=100, callbacks=[StopAfterThree()])
    Ended after epoch 3
    """

    def begin(self, trainer: Trainer) -> None:
        """Called when a fit begins.

        Parameters
        ----------
        trainer : Trainer
            The trainer whose `fit` is running.
        """

    def end_epoch(self, trainer: Trainer, logs: Logs) -> bool | None:
        """Called after each epoch and its validation.

        Parameters
        ----------
        trainer : Trainer
            The trainer whose `fit` is running.
        logs : dict of str to float
            This epoch's loss and metrics, under the names of the history.

        Returns
        -------
        bool or None
            True to stop the fit.
        """
        return None

    def end(self, trainer: Trainer) -> None:
        """Called when a fit ends, also by an exception or Ctrl-C.

        By then, `EarlyStopping` has put the best weights back.

        Parameters
        ----------
        trainer : Trainer
            The trainer whose `fit` is running.
        """

    def state(self) -> dict[str, np.ndarray]:
        """Give what a checkpoint must hold for this callback to go on after a crash.

        Returns
        -------
        dict of str to numpy.ndarray
            The arrays that `load_state` will get back.
        """
        return {}

    def load_state(self, state: dict[str, np.ndarray]) -> None:
        """Take back what `state` gave. A resumed fit calls this after `begin`.

        Parameters
        ----------
        state : dict of str to numpy.ndarray
            The arrays from the checkpoint.
        """


CallbackLike: TypeAlias = Callback | Callable[[Trainer, Logs], bool | None]


@dataclass
class Watcher(Callback):
    """Follows one entry of the logs, and counts the epochs since it last improved."""

    monitor: str = "val_loss"
    _: KW_ONLY
    patience: int | None = None
    """None means 10, or 500 under `BFGS` and `LBFGS`."""
    min_delta: float = 0.0
    mode: Literal["min", "max"] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.monitor, str):
            raise TypeError(f'monitor must name a loss or metric, such as "val_loss", but it is {self.monitor!r}.')
        if self.patience is not None:
            self.patience = checks.integer("patience", self.patience, at_least=0)
        self.min_delta = checks.number("min_delta", self.min_delta)
        mode = self.mode or KNOWN_MODES.get(self.monitor.removeprefix("val_"))
        if mode is None:
            raise ValueError(f'Say whether {self.monitor!r} should fall or rise, with mode="min" or mode="max".')
        self._sign = checks.choice("mode", mode, {"min": 1.0, "max": -1.0})
        self._forget()

    def _forget(self) -> None:
        self.best = self._sign * math.inf
        """The best value of `monitor` in the latest fit."""
        self._waited, self._improved_at = 0, -1

    def begin(self, trainer: Trainer) -> None:
        if self.monitor not in trainer.history:
            lacks_validation = self.monitor.startswith("val_") and "val_loss" not in trainer.history
            remedy = "Pass validation=(X, y)" if lacks_validation else "Add it to the trainer's metrics"
            raise ValueError(
                f"{type(self).__name__} monitors {self.monitor!r}, but this fit reports only "
                f"{', '.join(map(repr, trainer.history))}. {remedy}, or monitor one of those."
            )
        self._forget()

    def _patience_under(self, optimizer: Optimizer) -> int:
        if self.patience is not None:
            return self.patience
        return SEARCHING_PATIENCE if isinstance(optimizer, QuasiNewton) else PATIENCE

    def _settings_under(self, optimizer: Optimizer) -> dict[str, Any]:
        """A default patience counts as its number, which is also what the checkpoints of 0.1.0 hold."""
        return asdict(self) | {"patience": self._patience_under(optimizer)}

    def _has_stalled(self, trainer: Trainer, logs: Logs) -> bool:
        """Count an epoch, and say whether it is the `patience`-th in a row that did not improve by `min_delta`."""
        values = trainer.history[self.monitor]
        if self._improved_at >= 0:  # the history follows loss weights that are balanced
            self.best = values[self._improved_at]
        if self._sign * logs[self.monitor] < self._sign * self.best - self.min_delta:
            self.best, self._waited, self._improved_at = logs[self.monitor], 0, len(values) - 1
            return False
        self._waited += 1
        return self._waited >= self._patience_under(trainer.optimizer)

    def state(self) -> dict[str, np.ndarray]:
        numbers = {"best": self.best, "waited": self._waited, "improved_at": self._improved_at}
        return {name: np.array([number]) for name, number in numbers.items()}

    def load_state(self, state: dict[str, np.ndarray]) -> None:
        self.best, self._waited = state["best"].item(), state["waited"].item()
        self._improved_at = state.get("improved_at", np.array(-1)).item()


@dataclass
class EarlyStopping(Watcher):
    """Stops a fit once a loss or metric no longer improves, and restores the best epoch.

    The weights and the optimizer's state go back to the best epoch however the fit ends: out of patience, out of
    epochs, by Ctrl-C or by an exception. The callback starts to count anew in each fit.

    Parameters
    ----------
    monitor : str, default="val_loss"
        The entry of the history to watch.
    patience : int, optional
        Stops after this many epochs in a row without an improvement. The default is 10, or 500 under `BFGS` and
        `LBFGS`, whose epoch is one iteration.
    min_delta : float, default=0.0
        A gain of this size or less does not count as an improvement.
    mode : {"min", "max"}, optional
        Whether `monitor` should fall or rise. It is known for "loss", "accuracy" and "r2", in training or
        validation. Any other name needs it.

    Attributes
    ----------
    best : float
        The best value of `monitor` in the latest fit.
    best_epoch : int or None
        The index of that value in the history, or None before any epoch.

    Examples
    --------
    Training draws the output from 0 towards 1, past the validation target of 0.75:

    >>> trainer = xpnn.Trainer(xpnn.MLP([1, 1]), "squared_error", xpnn.SGD(0.5))
    >>> stopping = xpnn.EarlyStopping(patience=3)
    >>> history = trainer.fit([[0.0]], [1.0], epochs=100, validation=([[0.0]], [0.75]), callbacks=[stopping])
    >>> len(history["loss"]), stopping.best_epoch
    (5, 1)
    >>> trainer.net.predict([[0.0]]).item()
    0.75
    """

    def _forget(self) -> None:
        super()._forget()
        self.best_epoch: int | None = None
        self._kept: dict[str, np.ndarray] = {}
        self._optimizer: Optimizer | None = None

    def end_epoch(self, trainer: Trainer, logs: Logs) -> bool:
        has_stalled = self._has_stalled(trainer, logs)
        # A gain too small to extend the patience is a gain all the same.
        values = trainer.history[self.monitor]
        record = math.inf if self.best_epoch is None else self._sign * values[self.best_epoch]
        if self._sign * values[-1] < record:
            self._kept, self.best_epoch = trainer._learner.state.export(), len(values) - 1
            self._optimizer = trainer.optimizer
        return has_stalled

    def end(self, trainer: Trainer) -> None:
        if self.best_epoch is not None:
            trainer._learner.state.load(self._kept)
            if self._optimizer is not None and not trainer.optimizer.continues_schedule_of(self._optimizer):
                trainer._learner.state.restart_schedule()  # a callback has assigned it since the best epoch
            self.best, self._kept, self._optimizer = trainer.history[self.monitor][self.best_epoch], {}, None

    def state(self) -> dict[str, np.ndarray]:
        best_epoch = np.array([] if self.best_epoch is None else [self.best_epoch], np.int64)
        return super().state() | {"best_epoch": best_epoch} | prefixed("kept", self._kept)

    def load_state(self, state: dict[str, np.ndarray]) -> None:
        super().load_state(state)
        if state["best_epoch"].size:
            self._kept, self.best_epoch = grouped(state)["kept"], state["best_epoch"].item()


@dataclass(kw_only=True)
class ReduceOnPlateau(Watcher):
    """Lowers the learning rate whenever a loss or metric no longer improves.

    It changes `Trainer.lr_factor`, so it works on top of a schedule, and the lower rate carries over to the next fit.
    The callback starts to count anew in each fit. `BFGS` and `LBFGS` have no learning rate, and refuse it.

    Parameters
    ----------
    monitor : str, default="val_loss"
        The entry of the history to watch.
    patience : int, optional
        Lowers the rate after this many epochs in a row without an improvement. The default is 10.
    min_delta : float, default=0.0
        A gain of this size or less does not count as an improvement.
    mode : {"min", "max"}, optional
        Whether `monitor` should fall or rise. It is known for "loss", "accuracy" and "r2", in training or
        validation. Any other name needs it.
    factor : float, default=0.1
        What `lr_factor` is multiplied by each time, between 0 and 1.
    min_factor : float, default=0.0
        The lowest `lr_factor` that it sets.

    Attributes
    ----------
    best : float
        The best value of `monitor` in the latest fit.

    Examples
    --------
    At this rate, each step jumps across the minimum and gains nothing. Half of it lands there:

    >>> trainer = xpnn.Trainer(xpnn.MLP([1, 1]), "squared_error", xpnn.SGD(2.0))
    >>> plateau = xpnn.ReduceOnPlateau("loss", patience=2, factor=0.5)
    >>> trainer.fit([[0.0]], [1.0], epochs=5, callbacks=[plateau])["loss"]
    [0.5, 0.5, 0.5, 0.5, 0.0]
    >>> trainer.lr_factor
    0.5
    """

    factor: float = 0.1
    min_factor: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.factor = checks.number("factor", self.factor, "(0, 1)")
        self.min_factor = checks.number("min_factor", self.min_factor, "[0, 1]")

    def begin(self, trainer: Trainer) -> None:
        require_rate("ReduceOnPlateau", trainer.optimizer)
        super().begin(trainer)

    def end_epoch(self, trainer: Trainer, logs: Logs) -> None:
        if self._has_stalled(trainer, logs) and trainer.lr_factor > self.min_factor:
            trainer.lr_factor = max(trainer.lr_factor * self.factor, self.min_factor)
            self._waited = 0


@dataclass
class _FunctionCallback(Callback):
    function: Callable[[Trainer, Logs], bool | None]

    def end_epoch(self, trainer: Trainer, logs: Logs) -> bool | None:
        return self.function(trainer, logs)


def require_rate(what: str, optimizer: Optimizer) -> None:
    """Refuse to turn a learning rate that the optimizer does not have."""
    if isinstance(optimizer, QuasiNewton):
        raise ValueError(
            f"{what} changes the learning rate, but {type(optimizer).__name__} has none: a line search finds the "
            "length of each step. Leave it out."
        )


def with_state(callbacks: Iterable[Callback]) -> list[Callback]:
    """Those that remember something from epoch to epoch, and so are a part of the training itself."""
    return [callback for callback in callbacks if type(callback).state is not Callback.state]


def settings_of(callbacks: Iterable[Callback], optimizer: Optimizer) -> list[Any]:
    """What tells these callbacks from others. Of a user's class that is its name, since its attributes may change."""
    return [
        (type(each).__name__, isinstance(each, Watcher) and each._settings_under(optimizer))
        for each in with_state(callbacks)
    ]


def as_callbacks(given: CallbackLike | Iterable[CallbackLike]) -> list[Callback]:
    """Callbacks, from one or several of themselves or of plain functions."""
    return [_as_callback(callback) for callback in (given if isinstance(given, Iterable) else [given])]


def _as_callback(callback: Any) -> Callback:
    if isinstance(callback, Callback):
        return callback
    if not callable(callback) or isinstance(callback, type):
        raise TypeError(
            "A callback must be a function of (trainer, logs) or an instance such as xpnn.EarlyStopping(), "
            f"but one is {callback!r}."
        )
    return _FunctionCallback(callback)
