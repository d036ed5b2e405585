"""The kinds of network in the ensemble, and what each comes to for a table of a given size."""

import math
from dataclasses import dataclass

import numpy as np

from xpnn.estimators.tabular.target_means import quantile_edges
from xpnn.estimators.tabular.tasks import Task
from xpnn.nn.features import PiecewiseLinear, Scale
from xpnn.nn.layers import Dense, Dropout, Layer
from xpnn.nn.losses import Loss
from xpnn.nn.optimizers import AdamW, Optimizer
from xpnn.nn.schedules import Warmup

ROUNDS = 32  # training is judged this many times
MOST_RAMPS = 512  # over all columns, so that a wide table gets coarser bins
ROWS_PER_BIN = 12
LARGE_TABLE = 20_000  # beyond this many rows, steps and batches both grow with the root of the rows
LONGEST_WARMUP = 64  # steps. A longer one could outlast a time limit
# The share of each weight that a step at the highest rate takes away, and the limit on its sum over a long run.
DECAY_PER_STEP, MOST_DECAY = 1e-3, 3.0
MOST_EPOCHS = 400  # for a handful of rows


@dataclass(frozen=True)
class MemberConfig:
    """All that the members of one recipe have in common."""

    layers: tuple[Layer, ...]
    loss: Loss
    optimizer: Optimizer
    batch_size: int
    rounds: int
    steps_per_round: int

    @property
    def steps(self) -> int:
        return self.rounds * self.steps_per_round

    def lr_factor(self, round: int) -> float:
        """Half a cosine wave. It goes by rounds and not by steps, so that it also ends where time cuts them short."""
        return (1 + math.cos(math.pi * (round + 0.5) / self.rounds)) / 2


@dataclass(frozen=True)
class Recipe:
    """A network and its training. A matrix learns at `lr` / √inputs, and the scales at `scale_lr`."""

    bins: int
    width: int = 128
    depth: int = 3
    activation: str = "silu"
    dropout: float = 0.1
    lr: float = 0.04
    scale_lr: float = 0.6
    ramp_height: float = 0.5
    label_smoothing: float = 0.0
    epochs: int = 48
    fewest_steps: int = 800
    batch_size: int = 128

    def configure(
        self, task: Task, inputs: np.ndarray, numbers: int, rows: int, max_epochs: int | None
    ) -> MemberConfig:
        """The settings of members that learn from `rows` of the `inputs`, of which the first are `numbers`."""
        growth = math.sqrt(max(1.0, rows / LARGE_TABLE))
        batch_size = min(self.batch_size // 2 if rows < 1000 else self.batch_size << round(math.log2(growth)), rows)
        epochs = max(self.epochs / growth, min(self.fewest_steps * batch_size / rows, MOST_EPOCHS))
        steps = math.ceil(min(epochs, max_epochs or epochs) * rows / batch_size)
        rounds = min(ROUNDS, steps)

        lr = self.lr / math.sqrt(self.width)
        layers: list[Layer] = []
        width = inputs.shape[1]
        bins = min(self.bins, MOST_RAMPS // max(1, numbers), rows // ROWS_PER_BIN)
        found = {index: quantile_edges(inputs[:, index], bins) for index in range(numbers if bins > 1 else 0)}
        if edges := {index: column.tolist() for index, column in found.items() if len(column) > 2}:
            layers.append(ramps := PiecewiseLinear(width, edges, self.ramp_height))
            width = ramps.outputs
        layers.append(Scale(width, gain=self.scale_lr / lr))
        lr_factors = {f"{len(layers)}.W": math.sqrt(self.width / width)}
        for index in range(self.depth):
            layers += [
                Dense(width, self.width, self.activation, init=None if index else "lecun"),
                Dropout(self.dropout),
            ]
            width = self.width
        layers.append(Dense(width, len(task.start), init="zeros"))

        optimizer = AdamW(
            Warmup(lr, min(steps // rounds, LONGEST_WARMUP)),
            betas=(0.9, 0.95),
            weight_decay=min(DECAY_PER_STEP, MOST_DECAY / steps) / lr,
            no_decay="*.b",
            lr_factors=lr_factors,
        )
        return MemberConfig(
            tuple(layers), task.loss(self.label_smoothing), optimizer, batch_size, rounds, steps // rounds
        )


RECIPES = {
    "stepped": Recipe(bins=16),
    "smooth": Recipe(bins=0, lr=0.05, label_smoothing=0.1, epochs=96, fewest_steps=1200),
}
"""Members take these in turn. Ramps win where trees do, and lose where the target is smooth in its inputs."""
