"""A kind of network and its training, and what that comes to for a table of a given size."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from xpnn.estimators.tabular.noise import Noise
from xpnn.estimators.tabular.preprocessing import Encoding
from xpnn.estimators.tabular.tasks import Task
from xpnn.network.network import Network
from xpnn.nn.embedding import Embedding
from xpnn.nn.features import Periodic, PiecewiseLinear, Scale
from xpnn.nn.layers import Activation, Dense, Dropout, Layer
from xpnn.nn.losses import Loss
from xpnn.nn.muon import Muon
from xpnn.nn.optimizers import Adam, AdamW, Optimizer
from xpnn.nn.parallel import Parallel
from xpnn.nn.schedules import Exponential, Warmup

ROUNDS = 16  # training is judged this many times
MOST_EMBEDDED = 512  # ramps or waves over all numbers, so that a wide table gets fewer for each
MOST_EMBEDDING_WEIGHTS = 1 << 17  # over all categories. Every step updates them all
ROWS_PER_BIN = 12
BATCH_SIZE = 128  # twice that under Muon, whose work in each step must be spread over more rows
# The recipes suit up to so many rows. More can fill wider layers, and need less input dropout and decay.
USUAL_TABLE, WIDENING, RELAXING, MOST_SIZE = 8000, 0.15, 0.5, 50
LARGE_TABLE = 20_000  # beyond this many rows, steps and batches both grow with the root of the rows
LONGEST_WARMUP = 64  # steps. A longer one could outlast a time limit
LONG_RUN = 3000  # steps. Beyond this the decay of each step shrinks, so that their sum stays the same
MOST_EPOCHS = 400  # for a handful of rows
NARROWEST_FOR_MUON = 32  # a layer with fewer inputs has too few directions to gain
HEIGHT = 0.5  # of a ramp or a wave, beside inputs whose interquartile range is 1
NUMBERS_FOR_DEVIATIONS = 1 << 20
# The first and the last ridge penalty, in units of the best one for a signal that is as strong as the noise.
STRONGEST_PENALTY, WEAKEST_PENALTY = 30.0, 0.003


@dataclass(frozen=True)
class MemberConfig:
    """All that the members of one recipe have in common."""

    layers: tuple[Layer, ...]
    """The first is a `Parallel`, which picks the inputs and embeds some."""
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
    """A network and its training. A matrix learns at `lr` / √inputs, and the scales of the inputs at `scale_lr`."""

    scaling: Literal["numbers", "quantiles"] = "quantiles"
    generated: bool = True
    """Whether it takes crosses, ratios and differences."""
    bins: int = 0
    waves: int = 0
    frequency: float = 0.2
    embedding: int = 4
    """The size of a learned vector, in a column of many categories."""
    width: int = 96
    depth: int = 2
    activation: str = "silu"
    dropout: float = 0.1
    input_dropout: float = 0.0
    noise: float = 0.0
    """On the inputs, in their own deviations."""
    label_smoothing: float = 0.0
    muon: bool = False
    lr: float = 0.1
    scale_lr: float = 0.5
    wave_lr: float = 0.02
    decay: float = 0.004
    """The share of each weight that a step at the highest rate takes away."""
    epochs: float = 24
    fewest_steps: float = 500

    def paced(self, effort: float) -> Self:
        """The recipe for a table that repays so many times the usual effort.

        Less effort only shortens it. More goes to networks with waves, which get the means to follow finer detail.
        """
        if effort < 1:
            return replace(self, epochs=self.epochs * effort, fewest_steps=self.fewest_steps * effort)
        if not self.waves:
            return self
        root = math.sqrt(effort)
        return replace(
            self,
            waves=round(self.waves * root),
            frequency=self.frequency * effort**2,
            width=round(self.width * root),
            input_dropout=self.input_dropout / effort,
            lr=self.lr / root,
            decay=self.decay / root,
            epochs=self.epochs * root,
            fewest_steps=self.fewest_steps * root,
        )

    def configure(
        self,
        task: Task,
        encoding: Encoding,
        inputs: np.ndarray,
        rows: int,
        max_epochs: int | None,
        columns: dict[str, list[int]] | None = None,
    ) -> MemberConfig:
        """The settings of members that learn from so many `rows` of the `inputs`, or of those `columns` of them."""
        growth, usual = math.sqrt(max(1.0, rows / LARGE_TABLE)), 2 * BATCH_SIZE if self.muon else BATCH_SIZE
        batch_size = min(usual // 2 if rows < 1000 else usual << round(math.log2(growth)), rows)
        epochs = max(self.epochs / growth, min(self.fewest_steps * batch_size / rows, MOST_EPOCHS))
        steps = math.ceil(min(epochs, max_epochs or epochs) * rows / batch_size)
        rounds = min(ROUNDS, steps)
        first, embedded = self._first_layer(encoding, dict(columns or encoding.columns()), inputs, rows)
        hidden, optimizer = self._hidden_layers_and_optimizer(first, embedded, inputs, rows, steps)
        fan_in = [embedded, *(layer.outputs for layer in hidden if isinstance(layer, Dense))][-1]
        layers = first, *hidden, Dense(fan_in, len(task.start), init="zeros")
        return MemberConfig(layers, task.loss(self.label_smoothing), optimizer, batch_size, rounds, steps // rounds)

    def _hidden_layers_and_optimizer(
        self, first: Parallel, embedded: int, inputs: np.ndarray, rows: int, steps: int
    ) -> tuple[list[Layer], Optimizer]:
        size = float(np.clip(rows / USUAL_TABLE, 1, MOST_SIZE))
        width, strength = 16 * round(self.width / 16 * size**WIDENING), size**-RELAXING
        lr = self.lr / math.sqrt(width)
        layers: list[Layer] = [first]
        if self.noise:
            layers.append(Noise(tuple((strength**2 * self.noise * _deviations(first, inputs)).tolist())))
        layers += [Scale(embedded, gain=self.scale_lr / lr), Dropout(strength * self.input_dropout)]
        lr_factors, matrices, fan_in = {f"{len(layers)}.W": math.sqrt(width / embedded)}, [], embedded
        for index in range(self.depth):
            if self.muon and fan_in >= NARROWEST_FOR_MUON:
                matrices.append(f"{len(layers)}.W")
            layers += [Dense(fan_in, width, self.activation, init=None if index else "lecun"), Dropout(self.dropout)]
            fan_in = width

        no_decay = ["*.b"]
        if any(isinstance(branch, Periodic) for branch in first.branches):
            lr_factors["0.*.w"] = self.wave_lr * max(1.0, self.frequency) / lr
            no_decay.append("0.*.w")
        if any(isinstance(branch, Embedding) for branch in first.branches):
            lr_factors["0.*.E*"] = self.lr / lr
        settings: dict[str, Any] = {
            "lr": Warmup(lr, min(max(1, steps // 32), LONGEST_WARMUP)),
            "betas": (0.9, 0.95),
            "weight_decay": self.decay * min(math.sqrt(strength), LONG_RUN / steps) / lr,
            "no_decay": no_decay,
            "lr_factors": lr_factors,
        }
        optimizer = Muon(**settings, matrices=matrices, iterations=3, rms=0.4) if matrices else AdamW(**settings)
        return layers[1:], optimizer

    def _first_layer(
        self, encoding: Encoding, columns: dict[str, list[int]], inputs: np.ndarray, rows: int
    ) -> tuple[Parallel, int]:
        """The layer, and the number of its outputs."""
        if not self.generated:
            columns["quotients"], columns["crosses"] = [], []
        numbers = columns["quotients"] + columns[self.scaling]
        others = [each for kind in ("tails", "unchanged", "tables", "curves") for each in columns[kind]]
        others = sorted(columns["crosses"] + others)
        branches: list[tuple[Periodic | PiecewiseLinear | Embedding, list[int]]] = []
        layer = self._for_numbers(encoding, inputs, numbers, rows) if numbers else None
        if layer:
            branches.append((layer, numbers))
        else:
            others = sorted(numbers + others)
        counts = [len(is_kept) for place, is_kept in enumerate(encoding.codes.values()) if place in columns["codes"]]
        size = min(self.embedding, MOST_EMBEDDING_WEIGHTS // sum(counts)) if counts else 0
        if size:
            branches.append((Embedding(len(counts), dict(enumerate(counts)), size), columns["codes"]))
        first = Parallel(*zip(*branches, (Activation("identity"), others), strict=True))
        return first, len(others) + sum(layer.outputs for layer, _ in branches)

    def _for_numbers(
        self, encoding: Encoding, inputs: np.ndarray, numbers: list[int], rows: int
    ) -> Periodic | PiecewiseLinear | None:
        count = len(numbers)
        if waves := min(self.waves, MOST_EMBEDDED // count):
            return Periodic(count, waves, self.frequency, HEIGHT)
        bins = min(self.bins, MOST_EMBEDDED // count, rows // ROWS_PER_BIN)
        edges = encoding.edges(inputs, numbers, bins)
        return PiecewiseLinear(count, edges, HEIGHT) if edges else None


class LinearRecipe(Recipe):
    """A linear model whose ridge penalty falls from round to round, so that the best round has the best penalty."""

    def paced(self, effort: float) -> Self:
        """It has to follow its penalty, whatever the networks need."""
        return self

    def _hidden_layers_and_optimizer(
        self, first: Parallel, embedded: int, inputs: np.ndarray, rows: int, steps: int
    ) -> tuple[list[Layer], Optimizer]:
        variance = 1 + float(np.sum(np.square(_deviations(first, inputs))))
        penalty = Exponential(STRONGEST_PENALTY * variance / rows, WEAKEST_PENALTY / STRONGEST_PENALTY, steps)
        # With more inputs than rows, a step of every weight at once goes much further.
        lr = self.lr * math.sqrt(min(rows, embedded)) / embedded
        return [], Adam(lr, betas=(0.9, 0.95), weight_decay=penalty, no_decay=["*.b"], lr_factors={"*.b": 0.02 / lr})


def _deviations(first: Parallel, inputs: np.ndarray) -> np.ndarray:
    """Those of the first layer's outputs."""
    some_rows = inputs[:: inputs.size // NUMBERS_FOR_DEVIATIONS + 1, : first.input_width()]
    return np.asarray(Network([first], seed=0, backend="numpy", compile=False).predict(some_rows).std(axis=0))
