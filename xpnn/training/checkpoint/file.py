"""Reads and writes the file of one fit."""

import dataclasses
import functools
import os
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from xpnn import checks
from xpnn.backend import Arrays
from xpnn.network.network import Origin
from xpnn.nn.sequential import grouped, prefixed
from xpnn.serialization import storage
from xpnn.serialization.migration import upgraded_checkpoint
from xpnn.training.balancing.balancer import Balance
from xpnn.training.callbacks import Callback, with_state
from xpnn.training.checkpoint.identity import data_and_math, settings_of_fit, start_hashes
from xpnn.training.inputs.loader import Loader
from xpnn.training.learning import Learner
from xpnn.version import __version__

# Between two writes, training goes on for this many times as long as the last one took. So they cost about 2%.
TRAINING_PER_WRITE = 50


class CheckpointError(ValueError):
    """A checkpoint belongs to another fit. Neither it nor the weights have changed. It is a `ValueError`.

    It is also raised if the file has already gone past the `epochs` that were asked for.

    Notes
    -----
    The message names what differs, which may be:

    - The layers, dtype, precision or scaling.
    - The starting weights or `lr_factor`. Without a seed, each run draws other weights, so weights that are still as
      they were drawn are compared by their initializers. A network that has been trained before needs a seed, unless
      that training also resumes from a checkpoint.
    - The loss, optimizer, batch size, shuffling, seed, names of the metrics, or callbacks that have state.
    - The traced math, which shows an edit to your own layers, loss, optimizer or schedule, or to a global value that
      they read. If they cannot be traced, or another release wrote the file, only their names and attributes are
      compared.
    - Any value of the training or validation data, or the number of MPI ranks.

    Examples
    --------
    >>> def train(optimizer):
    ...     trainer = xpnn.Trainer(xpnn.MLP([1, 1], seed=0), "squared_error", optimizer)
    ...     return trainer.fit([[1.0]], [2.0], epochs=2, checkpoint="fit.safetensors")
    >>> history = train("adam")
    >>> try:
    ...     train("sgd")
    ... except xpnn.CheckpointError as error:
    ...     print("Refused:", error)
    Refused: ...fit.safetensors is the checkpoint of another fit, which differs in its optimizer. ...
    """


def checked_path(path: Any) -> Path:
    """The file that `path` names now. A callback that changes the working folder does not move it."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"checkpoint must be the path of a file, but it is {path!r}.")
    return Path(path).expanduser().resolve()


class Checkpoint:
    """The file of one call of `trainer.fit`. Only the first rank touches it, so ranks need no common file system."""

    def __init__(
        self,
        path: Path,
        trainer: Any,
        learner: Learner,
        data: Loader,
        held_out: Loader | None,
        callbacks: list[Callback],
    ) -> None:
        self._path, self._learner, self._callbacks = path, learner, with_state(callbacks)
        self._trainer = trainer
        self._history: dict[str, list[float]] = trainer.history
        self._present_settings = functools.partial(settings_of_fit, trainer, data.metrics, callbacks)
        self._settings = self._present_settings()
        self._data, self._math = data_and_math(learner.stepper, data.sources, held_out.sources if held_out else {})
        self._start: list[str] = []
        self._next_write = 0.0

    def resume(self, epochs: int) -> bool:
        """Put the fit where the file has it, if there is a file. It gives whether a callback had stopped the fit."""
        ranks, start = self._learner.ranks, start_hashes(self._learner.state)
        saved = ranks.gather(self._read(start, epochs) if ranks.rank == 0 else None)[0]
        if saved is None:
            self._start = start
            return False
        with storage.interpreting(self._path, "checkpoint"):
            return self._load(*saved)

    def _read(self, start: list[str], epochs: int) -> tuple[dict[str, Arrays], dict[str, Any]] | None:
        if not self._path.exists():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            if not os.access(self._path.parent, os.W_OK):
                raise PermissionError(f"The checkpoint {self._path} cannot be written: its folder is read-only.")
            return None
        net, (arrays, document) = self._learner.state.net, storage.read(self._path, "checkpoint")
        with storage.interpreting(self._path, "checkpoint"):
            if "xpnn" not in document:
                arrays, document = upgraded_checkpoint(arrays, document)
            different = [name for name, own in (self._settings | self._data).items() if document["fit"][name] != own]
            # Another release may trace the same math to another graph.
            math_differs = document["xpnn"] == __version__ and self._math and document["math"] not in (None, self._math)
            start_differs = {*start, *net._origin.checkpoint}.isdisjoint(document["start"])
            done = len(arrays["history.loss"])
            for name in ("seed", "epoch"):
                checks.integer(f"Its {name}", document[name], at_least=0)
            if not isinstance(document["stopped"], bool):
                raise ValueError("It does not say whether the fit has stopped.")
            if document.get("balance") and not self._trainer._balancer:
                different.append("loss weights")
        remedy = "To resume that fit, repeat its call."
        if not different and math_differs:
            different = ["own layers, loss, optimizer or schedule, or in values that those read"]
        if not different and start_differs:
            different = ["starting weights or lr_factor"]
            if net.seed is None and net._origin.trained:
                remedy = "Without a seed, earlier training ends in other weights each time, so give the network a seed."
        if different:
            raise CheckpointError(
                f"{self._path} is the checkpoint of another fit, which differs in its {', '.join(different)}. "
                f"{remedy} To start anew, delete the file or name another."
            )
        if done > epochs:
            raise CheckpointError(
                f"{self._path} has already reached epoch {done}, and training cannot go back to epochs={epochs}. "
                f"Pass epochs={done} or more. To start anew, delete the file or name another."
            )
        return grouped(arrays), document

    def _load(self, groups: dict[str, Arrays], document: dict[str, Any]) -> bool:
        learner, state = self._learner, self._learner.state
        history = {name: groups["history"][name].tolist() for name in self._history}
        if not state.matches(groups["learner"]):
            raise ValueError("It holds other weights, or another optimizer's state, than this fit has.")
        state.load(groups["learner"])
        state.seed, state.epoch, state.net._origin = document["seed"], document["epoch"], Origin(trained=True)
        if document.get("balance"):
            self._trainer._balancer.resume(Balance(**document["balance"]))
        elif self._trainer._balancer:  # the fit goes on with the weights that it had
            self._trainer.loss_weights = {}
        learner.build(document["policies"][learner.ranks.rank])
        for name, values in history.items():
            self._history[name] += values
        self._start = document["start"]
        for number, callback in enumerate(self._callbacks):
            callback.load_state(groups.get(f"callback{number}", {}))
        return bool(document["stopped"])

    def end_epoch(self, stopped: bool, is_last: bool) -> None:
        """Write the file after the first epoch, after the last, and in between as often as is cheap."""
        ranks = self._learner.ranks
        policies = ranks.gather(self._learner.policy_counts())
        if ranks.rank == 0 and (is_last or monotonic() >= self._next_write):
            began = monotonic()
            self._write(stopped, policies)
            self._next_write = monotonic() + TRAINING_PER_WRITE * (monotonic() - began)

    def end(self) -> None:
        """Let the same fit be resumed with the network as this call leaves it, as happens in a notebook."""
        if self._start and self._learner.state.net._origin.trained:
            self._learner.state.net._origin = Origin(trained=True, checkpoint=tuple(self._start))

    def _write(self, stopped: bool, policies: list[Any]) -> None:
        state = self._learner.state
        present = self._present_settings()
        if changed := [name for name, value in present.items() if value != self._settings[name]]:
            raise ValueError(
                f"The trainer's {', '.join(changed)} changed during a fit with a checkpoint, which a resumed fit could "
                "not repeat. To change the learning rate, use a schedule or trainer.lr_factor."
            )
        arrays = prefixed("learner", state.export())
        arrays |= prefixed("history", {name: np.array(values) for name, values in self._history.items()})
        for number, callback in enumerate(self._callbacks):
            arrays |= prefixed(f"callback{number}", callback.state())
        document = {
            "xpnn": __version__,
            "fit": self._settings | self._data,
            "math": self._math,
            "start": self._start,
            "seed": state.seed,
            "epoch": state.epoch,
            "stopped": stopped,
            "policies": policies,
            "balance": self._trainer._balancer and dataclasses.asdict(self._trainer._balancer.balance),
        }
        storage.write(self._path, "checkpoint", arrays, document)
