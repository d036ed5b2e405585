"""Checkpoints: all that a fit needs to go on after a crash, and to know that it is the same fit."""

import os
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

import numpy as np

from xpnn import storage
from xpnn.backend import Arrays
from xpnn.nn.sequential import grouped, prefixed
from xpnn.training.callbacks import settings_of, with_state
from xpnn.training.fingerprint import fingerprint
from xpnn.training.recognition import marks_of_start, read_through, traced_math

if TYPE_CHECKING:
    from xpnn.training.fit import Fit

# Between two writes, training goes on for this many times as long as the last one took. So they cost about 2%.
TRAINING_PER_WRITE = 50


class CheckpointError(ValueError):
    """A checkpoint belongs to another fit. Neither it nor the weights have changed."""


class Checkpoint:
    """The file of one fit. Under MPI only rank 0 touches it, so the ranks need no file system in common."""

    def __init__(self, fit: "Fit", path: storage.FilePath) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"checkpoint must be the path of a file, but it is {path!r}.")
        self._fit, self._trainer, self._path = fit, fit.trainer, Path(path).expanduser()
        self._callbacks = with_state(fit.callbacks)
        self._settings = self._present_settings()
        with fit.ranks.together():
            (training, sample), (validation, _) = read_through(fit.data), read_through(fit.held_out)
            self._math = traced_math(fit.learner, sample)
        of_training, of_validation = map(list, zip(*fit.ranks.gather((training, validation)), strict=True))
        self._data = {"number of ranks": fit.ranks.size, "training data": of_training, "validation data": of_validation}
        self._start = marks_of_start(fit.trainer)
        self._next_write = 0.0

    def _present_settings(self) -> dict[str, Any]:
        trainer, net = self._trainer, self._trainer.net
        settings = {
            "layers": net.layers,
            "dtype": net.dtype,
            "precision": net.options.precision,
            "scaling": net.scaling,
            "loss": trainer.loss,
            "optimizer": trainer.optimizer,
            "batch_size": trainer.batch_size,
            "shuffle": bool(trainer.shuffle),
            "seed": [net.seed, trainer.given_seed],
            "metrics": list(self._fit.metrics),
            "callbacks": settings_of(self._callbacks),
        }
        return {name: fingerprint(value) for name, value in settings.items()}

    def resume(self, epochs: int) -> None:
        """Put the fit where the file has it, if there is a file."""
        ranks, saved = self._fit.ranks, None
        with ranks.together():
            if ranks.rank == 0 and self._path.exists():
                arrays, document = storage.read(self._path, "checkpoint")
                self._refuse_another_fit(document, len(arrays["history.loss"]), epochs)
                saved = grouped(arrays), document
            elif ranks.rank == 0:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                if not os.access(self._path.parent, os.W_OK):
                    raise PermissionError(f"The checkpoint {self._path} cannot be written: its folder is read-only.")
        if (saved := ranks.from_first(saved)) is not None:
            self._load(*saved)
        self._trainer.net.custody.starts.update(self._start)

    def _refuse_another_fit(self, document: dict[str, Any], done: int, epochs: int) -> None:
        different = [name for name, value in (self._settings | self._data).items() if document["fit"][name] != value]
        if not different and self._math and document["math"] not in (None, self._math):
            different = ["own layers, loss, optimizer or schedule, or in values that those read"]
        custody = self._trainer.net.custody
        if not different and {*self._start, *(() if custody.given else custody.starts)}.isdisjoint(document["start"]):
            different = ["starting weights or lr_factor"]
        if different:
            raise CheckpointError(
                f"{self._path} is the checkpoint of another fit, which differs in its {', '.join(different)}. "
                "To resume that fit, repeat its call. To start anew, delete the file or name another."
            )
        if done > epochs:
            raise CheckpointError(
                f"{self._path} has already reached epoch {done}, and training cannot go back to epochs={epochs}. "
                f"Pass epochs={done} or more. To start anew, delete the file or name another."
            )

    def _load(self, groups: dict[str, Arrays], document: dict[str, Any]) -> None:
        fit, trainer = self._fit, self._trainer
        fit.learner.load(groups["learner"])
        fit.learner.resume(document["seed"], document["engines"][fit.ranks.rank])
        trainer.seed, trainer.epoch = document["seed"], document["epoch"]
        trainer.history = {name: groups["history"][name].tolist() for name in trainer.history}
        fit.stopped, fit.planned, self._start = document["stopped"], document["planned"], document["start"]
        for number, callback in enumerate(self._callbacks):
            callback.load_state(groups.get(f"callback{number}", {}))

    def end_epoch(self, is_last: bool) -> None:
        """Write the file after the first epoch, after the last, and in between as often as is cheap."""
        ranks = self._fit.ranks
        engines = ranks.gather(self._fit.learner.engine_counts())
        with ranks.together():
            if ranks.rank == 0 and (is_last or monotonic() >= self._next_write):
                began = monotonic()
                self._write(engines)
                self._next_write = monotonic() + TRAINING_PER_WRITE * (monotonic() - began)

    def _write(self, engines: list[Any]) -> None:
        fit, trainer = self._fit, self._trainer
        if changed := [name for name, value in self._present_settings().items() if value != self._settings[name]]:
            raise ValueError(
                f"The trainer's {', '.join(changed)} changed during a fit with a checkpoint, which a resumed fit could "
                "not repeat. To change the learning rate, use a schedule or trainer.lr_factor."
            )
        arrays = prefixed("learner", fit.learner.export())
        arrays |= prefixed("history", {name: np.array(values) for name, values in trainer.history.items()})
        for number, callback in enumerate(self._callbacks):
            arrays |= prefixed(f"callback{number}", callback.state())
        document = {
            "fit": self._settings | self._data,
            "math": self._math,
            "start": self._start,
            "seed": trainer.seed,
            "epoch": trainer.epoch,
            "stopped": fit.stopped,
            "planned": fit.planned,
            "engines": engines,
        }
        storage.write(self._path, "checkpoint", arrays, document)
