"""Checkpoints: all that a fit needs to go on after a crash, and to know that it is the same fit."""

import os
import weakref
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

import numpy as np

from xpnn import storage
from xpnn.backend import Arrays
from xpnn.network import Network
from xpnn.nn.sequential import grouped, prefixed
from xpnn.training.callbacks import settings_of, with_state
from xpnn.training.fingerprint import digest, fingerprint
from xpnn.training.sources import Source

if TYPE_CHECKING:
    from xpnn.training.fit import Fit

# Between two writes, training goes on for this many times as long as the last one took. So they cost about 2%.
TRAINING_PER_WRITE = 50

# The weights that each network's checkpointed fits began with. A notebook gives a half-trained one a new trainer.
_starts: weakref.WeakKeyDictionary[Network, set[str]] = weakref.WeakKeyDictionary()


class CheckpointError(ValueError):
    """A checkpoint belongs to another fit. Neither it nor the weights have changed."""


class Checkpoint:
    """The file of one fit. Under MPI only rank 0 touches it, so the ranks need no file system in common."""

    def __init__(self, fit: "Fit", path: storage.FilePath) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"checkpoint must be the path of a file, but it is {path!r}.")
        self._fit, self._trainer, self._path = fit, fit.trainer, Path(path)
        self._callbacks = with_state(fit.callbacks)
        self._settings = self._present_settings()
        with fit.ranks.together():
            data = [_digest_of(source) for source in (fit.data, fit.held_out)]
        training, validation = map(list, zip(*fit.ranks.gather(data), strict=True))
        self._data = {"number of ranks": fit.ranks.size, "training data": training, "validation data": validation}
        self._start = self._repeatable_start()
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

    def _repeatable_start(self) -> str | None:
        """A hash of the starting weights, if the same script is bound to start from them again."""
        net = self._trainer.net
        return None if net.seed is None or self._fit.learner.steps else digest([net.variables.to_numpy()])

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
        if self._start is not None:
            _starts.setdefault(self._trainer.net, set()).add(self._start)

    def _refuse_another_fit(self, document: dict[str, Any], done: int, epochs: int) -> None:
        different = [name for name, value in (self._settings | self._data).items() if document["fit"][name] != value]
        known_starts = {self._start, *_starts.get(self._trainer.net, ())}
        if not different and self._start and document["start"] and document["start"] not in known_starts:
            different = ["starting weights"]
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
            "start": self._start,
            "seed": trainer.seed,
            "epoch": trainer.epoch,
            "stopped": fit.stopped,
            "planned": fit.planned,
            "engines": engines,
        }
        storage.write(self._path, "checkpoint", arrays, document)


def _digest_of(source: Source | None) -> str | None:
    if source is None:
        return None
    with source.contents() as parts:
        return digest(part.data for part in parts)
