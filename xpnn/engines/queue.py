"""Runs that a GPU is not waited for after. One wait then brings the outputs of many, and says if all were finite."""

from collections.abc import Iterable

import numpy as np

from xpnn.backend import Array, Arrays, Backend
from xpnn.engines import transfer
from xpnn.engines.protocol import Engine, TraceScope
from xpnn.engines.running import Runner


class RunQueue:
    """Only compiled code on a GPU is queued. Any other engine runs at once."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._spare: dict[Engine, Arrays] = {}
        """Outputs that have been downloaded, and that each engine's next run may overwrite."""
        self.reset()

    def reset(self) -> None:
        self.finite = True
        """Whether all runs since `reset` were, as far as is known without waiting."""
        self.flags: dict[Engine, Array] = {}
        """For each engine with queued runs, a byte on the GPU that is 1 if any of them was not finite."""
        self._first_outputs: dict[Engine, Arrays] = {}

    def run(
        self, runner: Runner, data: Arrays, size: int, order: np.ndarray | None, scope: TraceScope | None
    ) -> Arrays:
        """The outputs of `runner.run`."""
        if self._backend.name == "cupy":
            return self.run_on(runner.engine(data, size, order, scope), data, size, order)
        outputs, finite = runner.run(data, size, order, scope)
        self.finite &= finite
        return outputs

    def run_on(self, engine: Engine, data: Arrays, size: int, order: np.ndarray | None) -> Arrays:
        """The same on a given engine."""
        outputs: Arrays
        if hasattr(engine, "queue"):
            keeps_flag, into = engine in self.flags, self._spare.pop(engine, None)
            outputs, self.flags[engine] = engine.queue(data, size, order, keeps_flag=keeps_flag, into=into)
            self._first_outputs.setdefault(engine, dict(outputs))
            return outputs
        outputs, finite = engine.run(data, size, order)
        self.finite &= finite
        return outputs

    def download(self, groups: Iterable[Arrays]) -> None:
        """Wait for the runs, and replace each array in these dicts by its copy on the host."""
        if self._backend.name == "numpy":
            return
        places = [(arrays, name) for arrays in groups for name in arrays]
        copies = transfer.download(self._backend, [arrays[name] for arrays, name in places] + [*self.flags.values()])
        downloaded = {id(arrays[name]) for arrays, name in places}
        self._spare = {
            engine: outputs
            for engine, outputs in self._first_outputs.items()
            if downloaded >= set(map(id, outputs.values()))
        }
        for (arrays, name), copy in zip(places, copies, strict=False):
            arrays[name] = copy
        self.finite &= not any(flag.any() for flag in copies[len(places) :])
