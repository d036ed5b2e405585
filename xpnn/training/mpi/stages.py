"""Compiled code that waits for sums over all ranks. Its graph is split into stages, with the messages in between."""

import numpy as np

from xpnn.backend import Arrays
from xpnn.engines.protocol import Engine, Result
from xpnn.training.mpi.exchange import Exchange


class StagedEngine:
    """Takes one batch a run. Each stage is filed under the number of messages that must be sent before it."""

    def __init__(self, stages: dict[int, Engine], outputs: list[str], exchange: Exchange) -> None:
        self._stages, self._outputs, self._exchange = stages, outputs, exchange

    def run(self, data: Arrays, batch_size: int, order: np.ndarray | None) -> Result:
        with self._exchange.backend.active():
            known = {name: array if order is None else array[order] for name, array in data.items()}
        all_finite = True
        for number, stage in self._stages.items():
            self._exchange.send_until(number)
            outputs, finite = self._exchange.run(stage, known, batch_size, None)
            known |= outputs
            all_finite &= finite
        return Result({name: known[name] for name in self._outputs}, all_finite)
