"""From a schema's matrix to the members' inputs, as layers whose weights come from the training rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from xpnn import migration
from xpnn.estimators.tabular import parts
from xpnn.estimators.tabular.parts import Part
from xpnn.estimators.tabular.reading import Feature
from xpnn.estimators.tabular.sample import Sample
from xpnn.estimators.tabular.target_means import FEWEST_GROUPS, SIGNIFICANT, TargetEncoder
from xpnn.nn.embedding import Embedding
from xpnn.nn.encodings import Interpolation, SoftClip
from xpnn.nn.layers import Activation

SOFT_LIMIT = 3.0  # in interquartile ranges from the median
LONG_TAIL = 6.0  # likewise. Beyond this, the soft limit leaves too little of a number's size
FEWEST_RARE_ROWS = 20  # to learn what a rare category means
MOST_INDICATORS = 48  # for one column. Its other categories are told apart by their mean target
ROWS_PER_REPEATED_VALUE = 5  # from here on a column of numbers may hold values with a meaning of their own
NUMBERS_PER_CHUNK = 1 << 20
RARE = 0  # the schema's code for a category that is rare or new


@dataclass
class Encoding:
    """What becomes of the `width` columns of a matrix, each by its position. The results stand in this order."""

    width: int
    numbers: list[int] = field(default_factory=list)
    """Bent into (−3, 3), so that no outlier dominates."""
    tails: dict[int, tuple[float, float, float]] = field(default_factory=dict)
    """Once more without bending: kept between a low and a high, and multiplied by a factor."""
    unchanged: list[int] = field(default_factory=list)
    tables: dict[int, np.ndarray] = field(default_factory=dict)
    """A row for each category: its indicators, and then its mean targets."""
    curves: dict[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    """The knots of a number, and a row of mean targets for each."""

    @classmethod
    def learn(
        cls, features: Sequence[Feature], sample: Sample, means: TargetEncoder, has_classes: bool
    ) -> tuple[Self, np.ndarray]:
        """The encoding, and the sample's inputs. No row's own target is in its inputs, nor one of its group."""
        encoding, out_of_fold = cls(sample.X.shape[1]), {}
        for position, feature in enumerate(features):
            values = sample.X[:, position].astype(np.float64)
            if feature.kind == "category":
                codes = values.astype(int)
                table = _indicators(codes, feature.count)
                if feature.count > MOST_INDICATORS and (found := means.of_categories(codes, feature.count)):
                    table, out_of_fold[position] = np.hstack([table, found.table]), found.out_of_fold
                encoding.tables |= {position: table} if table.size else {}
            elif feature.kind == "number":
                encoding.numbers.append(position)
                if np.abs(values).max() > LONG_TAIL and (not has_classes or _tail_tells(values, means.targets)):
                    encoding.tails[position] = values.min(), values.max(), 1 / np.sqrt(np.mean(np.square(values)))
                repeats = len(np.unique(values)) * ROWS_PER_REPEATED_VALUE < len(values)
                if repeats and (curve := means.of_numbers(values)):
                    encoding.curves[position], out_of_fold[position] = (curve[0], curve[1].table), curve[1].out_of_fold
            else:
                encoding.unchanged.append(position)
        inputs, ends = encoding.apply(sample.X), encoding.ends()
        for position, block in out_of_fold.items():
            inputs[:, ends[position] - block.shape[1] : ends[position]] = block
        return encoding, inputs

    def ends(self) -> dict[int, int]:
        """Where the results of each table and curve end."""
        blocks = self.tables | {position: table for position, (_, table) in self.curves.items()}
        start = len(self.numbers) + len(self.tails) + len(self.unchanged)
        return dict(zip(blocks, start + np.cumsum([table.shape[1] for table in blocks.values()]), strict=True))

    def part(self) -> Part:
        """The encoding as one layer."""
        branches = list(self._branches())
        # A layer takes as many inputs as it reads, and the members need one input to learn even an average from.
        if not any(self.width - 1 in positions for _, positions in branches):
            branches.append((parts.scaled([0.0]), [self.width - 1]))
        return parts.side_by_side(*zip(*branches, strict=True))

    def _branches(self) -> Iterator[tuple[Part, list[int]]]:
        if self.numbers:
            yield Part(SoftClip(SOFT_LIMIT), {}), self.numbers
        if self.tails:
            low, high, factors = zip(*self.tails.values(), strict=True)
            yield parts.in_series([parts.clipped(low, high), parts.scaled(factors)]), list(self.tails)
        if self.unchanged:
            yield Part(Activation("identity"), {}), self.unchanged
        if self.tables:
            yield _lookup(dict(enumerate(self.tables.values()))), list(self.tables)
        for position, (knots, table) in self.curves.items():
            yield Part(Interpolation(*table.shape), {"x": knots[None, :], "y": table.T}), [position]

    def apply(self, X: np.ndarray) -> np.ndarray:
        """The inputs for new rows, in float32."""
        net = parts.network([self.part()], compile=False)
        inputs, step = np.empty((len(X), net.widths[-1]), np.float32), NUMBERS_PER_CHUNK // sum(net.widths) + 1
        for start in range(0, len(X), step):
            inputs[start : start + step] = net.predict(X[start : start + step])
        return inputs


def _tail_tells(values: np.ndarray, targets: np.ndarray) -> bool:
    """Whether the classes still change with a number's size beyond the soft limit. Otherwise its tail is only noise."""
    for tail in (values > SOFT_LIMIT, values < -SOFT_LIMIT):
        if (count := tail.sum()) > 2:
            sizes, news = np.log(np.abs(values[tail])), targets[tail] - targets[tail].mean(axis=0, dtype=float)
            sizes -= sizes.mean()
            # The squared correlation times the rows, which by chance alone is about 1.
            if np.any(count * (sizes @ news) ** 2 > SIGNIFICANT**2 * (sizes @ sizes) * np.sum(news**2, axis=0) + 1e-9):
                return True
    return False


def _lookup(tables: Mapping[int, np.ndarray]) -> Part:
    counts, sizes = ({column: table.shape[axis] for column, table in tables.items()} for axis in (0, 1))
    return Part(Embedding(len(tables), counts, sizes), {f"E{column}": table.T for column, table in tables.items()})


def _indicators(codes: np.ndarray, count: int) -> np.ndarray:
    """For each common category, 1 or 0 less its share of the rows. What was seen too seldom is the average: all 0."""
    counts = np.bincount(codes, minlength=count)
    is_known = counts > 0
    is_known[RARE] = counts[RARE] >= FEWEST_RARE_ROWS
    common = np.argsort(-counts * is_known, kind="stable")[:MOST_INDICATORS]
    common = common[is_known[common] & (counts[common] >= FEWEST_GROUPS) & (counts[common] < len(codes))]
    table: np.ndarray = ((np.arange(count)[:, None] == common) - counts[common] / len(codes)) * is_known[:, None]
    return table


migration.serve_old_names(__name__)
