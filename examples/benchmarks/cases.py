"""What the benchmarks train: the networks' shapes, their data and their first weights. Needs only NumPy."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

# plain:     Dense -> ReLU, with Adam
# layernorm: Dense -> LayerNorm -> ReLU -> Dropout
# batchnorm: Dense -> BatchNorm -> ReLU
# adamw:     plain, with AdamW, a cosine schedule and gradient clipping
VARIANTS = ("plain", "layernorm", "batchnorm", "adamw")
SMOOTH = ("tanh", "silu", "gelu")  # in place of ReLU, which leaves zeros to skip

# Further variants, for xpnn and JAX alone. Each changes one piece of the plain network.
LAYERS = ("dropout", "residual", "embedding")
ACTIVATIONS = ("identity", "leaky_relu", "sigmoid", "tanh", "elu", "selu", "silu", "gelu", "softplus", "mish")
LOSSES = ("squared_error", "absolute_error", "huber", "quantile", "poisson", "binary_cross_entropy")
OPTIMIZERS = ("sgd", "momentum", "nesterov", "rmsprop")

LEARNING_RATE = 1e-3
DROPOUT = 0.1
WEIGHT_DECAY = 0.01
CLIP_NORM = 1.0
COSINE_STEPS = 100_000  # Longer than any run, so that the rate moves at every timed step.
SGD_RATE, SGD_MOMENTUM = 0.01, 0.9
QUANTILE = 0.9
EMBEDDED_COLUMNS, CATEGORIES, EMBEDDING_SIZE = 8, 100, 8
WRONG_LABELS = 0.1  # Keeps the loss and the gradients away from 0, as real data does.


@dataclass(frozen=True)
class Case:
    """A ReLU network under cross-entropy: softmax, or sigmoid where it has a single output."""

    name: str
    widths: tuple[int, ...]
    batch: int
    rows: int  # a multiple of the batch
    epochs: int  # in one timed call
    variant: str = "plain"
    dtype: str = "float32"

    @property
    def steps(self) -> int:
        """The updates in one epoch."""
        return self.rows // self.batch

    @property
    def classes(self) -> int:
        return max(self.widths[-1], 2)

    @property
    def matrices(self) -> list[tuple[int, int]]:
        """The inputs and outputs of each dense layer."""
        added = EMBEDDED_COLUMNS * (EMBEDDING_SIZE - 1) if self.variant == "embedding" else 0
        return list(pairwise([self.widths[0] + added, *self.widths[1:]]))

    @property
    def blind_loss(self) -> float:
        """The loss of outputs that are all 0, which is about where training starts."""
        of_one_hot = {"squared_error": 0.5, "absolute_error": 1.0, "huber": 0.5, "quantile": QUANTILE}
        of_one_hot |= {"poisson": self.classes, "binary_cross_entropy": self.classes * math.log(2)}
        return of_one_hot.get(self.variant, math.log(self.classes))


CASES = {
    case.name: case
    for case in [
        Case("online", (784, 10, 2), batch=1, rows=2_000, epochs=3),
        Case("tiny", (16, 32, 32, 3), batch=32, rows=16_000, epochs=5),
        Case("tabular", (54, 100, 7), batch=200, rows=40_000, epochs=5),
        Case("deep", (64, 64, 64, 64, 64, 10), batch=256, rows=25_600, epochs=5),
        Case("mnist", (784, 128, 10), batch=64, rows=12_800, epochs=5),
        Case("medium", (784, 512, 512, 10), batch=256, rows=10_240, epochs=2),
        Case("wide", (1024, 2048, 2048, 10), batch=1_024, rows=4_096, epochs=1),
    ]
}


def synthetic_data(case: Case) -> tuple[np.ndarray, np.ndarray]:
    """Rows from a Gaussian cloud for each class, and int64 labels, or one-hot rows for the other losses.

    Class k has a share ∝ 1 / (k + 1).
    """
    rng = np.random.default_rng(0)
    shares = 1 / np.arange(1, case.classes + 1)
    y, wrong = rng.choice(case.classes, size=(2, case.rows), p=shares / shares.sum())
    centres = rng.standard_normal((case.classes, case.widths[0]), dtype=np.float32)
    X = (centres[y] + rng.standard_normal((case.rows, case.widths[0]), dtype=np.float32)) / math.sqrt(2)
    y = np.where(rng.random(case.rows) < WRONG_LABELS, wrong, y)
    y[: case.classes] = np.arange(case.classes)  # scikit-learn has an output only for a class that it sees
    if case.variant == "embedding":
        X[:, :EMBEDDED_COLUMNS] = rng.integers(CATEGORIES, size=(case.rows, EMBEDDED_COLUMNS))
    return X.astype(case.dtype, copy=False), np.eye(case.classes, dtype=case.dtype)[y] if case.variant in LOSSES else y


def first_weights(case: Case) -> list[np.ndarray]:
    """The (out, in) matrices that every contender starts from, with biases of 0. He's, and a small last one."""
    rng = np.random.default_rng(1)
    weights = [rng.standard_normal((o, i), dtype=np.float32) * math.sqrt(2 / i) for i, o in case.matrices]
    weights[-1] *= 0.1  # so that the loss starts at that of a blind guess, log(classes)
    return [W.astype(case.dtype, copy=False) for W in weights]


# Limits on a random case, which keep the slowest contender's call to about a second.
MAX_STEP_WORK = 500_000_000  # multiply-adds in a forward pass
MAX_EPOCH_WORK = 4 * MAX_STEP_WORK
MAX_EPOCH_LAYERS = 2_000  # steps × layers, since an eager peer pays for each call
MAX_DATA_VALUES = 50_000_000
UPDATE_ROWS = 32  # An update costs about what this many more examples in the batch would.


def random_cases(seed: int) -> Iterator[Case]:
    """Shapes that nobody tuned for, without end. Each size is drawn evenly on a log scale."""
    rng = np.random.default_rng(seed)

    def draw(low: int, high: int) -> int:
        return int(math.exp(rng.uniform(math.log(low), math.log(high + 1))))

    number = 0
    while True:
        layers, typical, batch = draw(1, 20), draw(16, 1_024), draw(1, 8_192)
        widths = (draw(4, 5_000), *(draw(typical // 2, typical * 2) for _ in range(layers - 1)), draw(1, 1_000))
        work = sum(i * o for i, o in pairwise(widths)) * (batch + UPDATE_ROWS)
        steps = min(MAX_EPOCH_WORK // work, MAX_EPOCH_LAYERS // layers, MAX_DATA_VALUES // (batch * widths[0]))
        if work <= MAX_STEP_WORK and steps * batch >= 4 * widths[-1]:
            number += 1
            yield Case(f"random{number}", widths, batch, rows=steps * batch, epochs=3)
