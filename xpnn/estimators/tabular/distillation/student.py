"""The student's layers and training, in two sizes and several stages."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xpnn.estimators.tabular.distillation.monotonic import ProjectedAdamW, Signs
from xpnn.estimators.tabular.preprocessing import Encoding
from xpnn.estimators.tabular.recipes import HEIGHT, MOST_EMBEDDING_WEIGHTS, ROUNDS, MemberConfig
from xpnn.nn.embedding import Embedding
from xpnn.nn.features import Periodic, PiecewiseLinear, Scale
from xpnn.nn.layers import Activation, Dense, Layer
from xpnn.nn.losses import Loss
from xpnn.nn.muon import Muon
from xpnn.nn.optimizers import Optimizer
from xpnn.nn.parallel import Parallel
from xpnn.nn.schedules import Warmup

EMBEDDING = 4
FREQUENCY = 1.5
RAMPS_OF_A_CONSTRAINED_NUMBER = 24
FEWEST_STEPS = 400
LR = 0.01
WARMUP = 30


@dataclass(frozen=True)
class Size:
    """The form of a student."""

    width: int
    waves: int
    bins: int
    most_embedded: int
    """Waves over all numbers, and likewise ramps."""
    batch_size: int

    def configure(
        self, encoding: Encoding, inputs: np.ndarray, outputs: int, loss: Loss, examples: int, signs: Signs | None
    ) -> MemberConfig:
        """Its settings, to train on so many examples. `signs` make it monotonic."""
        first, directions = self._first_layer(encoding, inputs, signs.inputs if signs else {})
        width, embedded = self.width, len(directions)
        batch_size = int(np.clip(1 << (examples // FEWEST_STEPS).bit_length() >> 1, 32, self.batch_size))
        steps = math.ceil(examples / batch_size)
        rounds = min(ROUNDS, steps)

        kinds = {type(branch) for branch in first.branches}
        factors = {name: factor for kind, name, factor in FASTER if kind in kinds}
        settings: dict[str, Any] = {"lr": Warmup(LR, WARMUP), "betas": (0.9, 0.95), "lr_factors": factors}
        activation = "elu" if signs else "silu"  # which dips
        dense = [Dense(embedded, width, activation), Dense(width, width, activation)]
        last = Dense(width, outputs, init="zeros")
        optimizer: Optimizer
        if signs:
            layers: tuple[Layer, ...] = first, *dense, last
            optimizer = ProjectedAdamW(**settings, directions=signs.of_layers(directions, [width, width]))
        else:
            layers = first, Scale(embedded, gain=5.0), *dense, last
            optimizer = Muon(**settings, weight_decay=0.08, matrices=["2.W", "3.W"], iterations=3, rms=0.4)
        return MemberConfig(layers, loss, optimizer, batch_size, rounds, steps // rounds)

    def _first_layer(
        self, encoding: Encoding, inputs: np.ndarray, signs: dict[int, int | None]
    ) -> tuple[Parallel, list[int]]:
        """The layer, and for each of its outputs the sign of the input that it rises with."""
        columns = encoding.columns()
        numbers = [each for each in columns["quotients"] + columns["quantiles"] if signs.get(each, 0) is not None]
        free, constrained = [each for each in numbers if each not in signs], [each for each in numbers if each in signs]
        most = self.most_embedded // max(1, len(free))
        branches: list[tuple[Layer, list[int]]] = []
        directions: list[int] = []
        if free and (waves := min(self.waves, most)):
            branches.append((Periodic(len(free), waves, FREQUENCY, HEIGHT), free))
            directions += [0] * len(free) * (1 + waves)
        for chosen, bins in ((free, min(self.bins, most)), (constrained, RAMPS_OF_A_CONSTRAINED_NUMBER)):
            if edges := encoding.edges(inputs, chosen, bins):
                branches.append((PiecewiseLinear(len(chosen), edges, HEIGHT), chosen))
                ramps = [chosen[index] for index, each in edges.items() for _ in each[1:]]
                directions += [signs.get(each) or 0 for each in chosen + ramps]
        counts = [len(is_kept) for is_kept in encoding.codes.values()]
        if counts and (size := min(EMBEDDING, MOST_EMBEDDING_WEIGHTS // sum(counts))):
            branches.append((Embedding(len(counts), dict(enumerate(counts)), size), columns["codes"]))
            directions += [0] * size * len(counts)
        taken = {*columns["codes"], *(each for _, own in branches for each in own)}
        others = [each for each in range(inputs.shape[1]) if each not in taken and signs.get(each, 0) is not None]
        first = Parallel(*zip(*branches, (Activation("identity"), others), strict=True))
        return first, directions + [signs.get(each) or 0 for each in others]


FASTER = [(Periodic, "0.*.w", 3.0), (Embedding, "0.*.E*", 5.0)]
"""Factors on the learning rate."""


class Stage(NamedTuple):
    """A student's training, if the table is small and the settings are the defaults."""

    size: Size
    rows: int
    """How many are made up, with those of the earlier stages."""
    examples: int
    """How many it trains on, with repeats."""
    tolerance: float = math.inf
    """The share by which the student may then be expected to raise the error. It rises with the cost of going on."""


SMALL = Size(width=64, waves=12, bins=0, most_embedded=192, batch_size=256)
LARGE = Size(width=144, waves=12, bins=16, most_embedded=320, batch_size=512)

STAGES = (
    Stage(SMALL, 12_000, 250_000, 0.0006),
    Stage(SMALL, 32_000, 600_000, 0.0017),
    Stage(SMALL, 96_000, 1_800_000, 0.003),
    Stage(LARGE, 96_000, 1_200_000, 0.0035),
    Stage(LARGE, 320_000, 4_500_000, 0.015),  # the ensemble would be tens of times slower for every prediction
)
"""A student goes on from where the last stage left it, if that had its size."""

ONLY_STAGE = Stage(Size(width=96, waves=8, bins=0, most_embedded=256, batch_size=512), 160_000, 3_000_000)
"""For a student that is not compared with its teacher: a monotonic one, or that of a user's estimator."""
