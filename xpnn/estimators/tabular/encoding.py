"""From a schema's matrix to a network's inputs, by what the training rows show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from xpnn.estimators.tabular.sample import Sample
from xpnn.estimators.tabular.schema import Schema
from xpnn.estimators.tabular.target_means import TargetMeans, quantile_edges

DAY = 86_400.0
YEAR = 365.2425 * DAY
SOFT_LIMIT = 3.0  # in interquartile ranges from the median
FEWEST_OF_A_CATEGORY = 3  # rarer ones, identifiers among them, have nothing to teach
FEWEST_RARE_ROWS = 20  # to learn what a rare category means
MOST_INDICATORS = 48  # for one column. Its other categories are told apart by their mean target
ROWS_PER_REPEATED_VALUE = 5  # from here on a column of numbers may hold values with a meaning of their own


@dataclass(frozen=True)
class Scaled:
    """z = (x − median) / spread, bent into (−3, 3) by z / √(1 + (z/3)²), so that no outlier dominates. A gap is 0."""

    median: float
    spread: float

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        """The spread is the interquartile range, or where most values are one, the others' usual distance from it."""
        low, median, high = np.quantile(values / 2, [0.25, 0.5, 0.75], method="nearest")  # halves cannot overflow
        distances = np.abs(values / 2 - median)
        return cls(median, high - low or np.median(distances[distances > 0]))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            z = np.clip((values / 2 - self.median) / self.spread, -1e9, 1e9)
        return np.asarray(np.where(np.isnan(z), 0.0, z / np.hypot(1.0, z / SOFT_LIMIT))[:, None])


@dataclass(frozen=True)
class Gaps:
    """1 for a gap, since being missing often means something."""

    def __call__(self, values: np.ndarray) -> np.ndarray:
        result: np.ndarray = np.isnan(values)[:, None]
        return result


@dataclass(frozen=True)
class Indicators:
    """For each common category, 1 or 0 less its share of the rows.

    One that was never seen counts as a rare one, or where there were too few of those, as the average: all 0.
    """

    codes: np.ndarray
    shares: np.ndarray
    is_known: np.ndarray
    """By code, and last for −1."""

    def __call__(self, values: np.ndarray) -> np.ndarray:
        indicators: np.ndarray = ((values[:, None] == self.codes) - self.shares) * self.is_known[
            values.astype(int), None
        ]
        return indicators


Feature = Scaled | Gaps | Indicators | TargetMeans


class Encoder:
    """Turns each column into features. The scaled numbers come first, and `numbers` counts them."""

    def __init__(self, kinds: Sequence[str], categories: Sequence[int]) -> None:
        self.kinds, self.categories = kinds, categories
        self.features: list[tuple[int, Feature]] = []

    @classmethod
    def of(cls, schema: Schema) -> Self:
        return cls([field.kind for field in schema.fields], [len(field.categories or ()) for field in schema.fields])

    @property
    def numbers(self) -> int:
        return sum(isinstance(feature, Scaled) for _, feature in self.features)

    def fit_transform(self, sample: Sample, targets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Learn the features, and give those of the sample. No row's own entry of `targets` is in its features."""
        columns, shuffle = list(self._columns(sample.X)), rng.permutation(len(sample))
        found = []
        for index, (values, categories) in enumerate(columns):
            features = _of_categories(values, categories) if categories else _of_numbers(values)
            found += [(index, feature, feature(values).astype(np.float32)) for feature in features]
            if _has_telling_values(values, categories):
                means = TargetMeans.of(values, targets, sample.weights, shuffle, are_numbers=not categories)
                found += [] if means is None else [(index, *means)]
        found.sort(key=lambda entry: not isinstance(entry[1], Scaled))
        self.features = [(index, feature) for index, feature, _ in found]
        return _side_by_side([block for _, _, block in found], len(sample))

    def transform(self, X: np.ndarray) -> np.ndarray:
        """The features of new rows."""
        columns = [values for values, _ in self._columns(X)]
        return _side_by_side([feature(columns[index]) for index, feature in self.features], len(X))

    def edges(self, inputs: np.ndarray, bins: int) -> dict[int, list[float]]:
        """The edges of up to `bins` bins for each scaled number that has more than two values."""
        edges = {index: quantile_edges(inputs[:, index], bins) for index in range(self.numbers)}
        return {index: column.tolist() for index, column in edges.items() if len(column) > 2}

    def _columns(self, X: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
        """Each column and its number of categories. A date adds its weekday, and its place in the day and the year."""
        for values, kind, categories in zip(X.T, self.kinds, self.categories, strict=True):
            yield values, categories
            if kind == "date":
                yield np.nan_to_num(np.floor(values / DAY) % 7 + 1), 7
                yield values % DAY, 0
                for period in (DAY, YEAR):
                    angle = 2 * np.pi * (values % period) / period
                    yield from ((np.round(wave(angle), 9), 0) for wave in (np.sin, np.cos))


def _side_by_side(blocks: list[np.ndarray], rows: int) -> np.ndarray:
    """A table without any feature gets a constant one, from which a network learns the average."""
    return np.ascontiguousarray(np.concatenate(blocks or [np.zeros((rows, 1))], axis=1, dtype=np.float32))


def _of_numbers(values: np.ndarray) -> Iterator[Feature]:
    present = values[~np.isnan(values)]
    if len(present) and present.min() / 2 < present.max() / 2:
        yield Scaled.of(present)
    if 0 < len(present) < len(values):
        yield Gaps()


def _of_categories(codes: np.ndarray, categories: int) -> Iterator[Feature]:
    counts = np.bincount(codes.astype(int), minlength=categories + 2)
    fewest = FEWEST_OF_A_CATEGORY if counts.max() > 2 * FEWEST_OF_A_CATEGORY else 2
    common = np.argsort(-counts, kind="stable")[:MOST_INDICATORS]
    common = common[(counts[common] >= fewest) & (counts[common] < len(codes))]
    if len(common):
        knows_rare_ones = len(codes) - counts[common].sum() >= FEWEST_RARE_ROWS
        yield Indicators(common, counts[common] / len(codes), (counts > 0) | knows_rare_ones)


def _has_telling_values(values: np.ndarray, categories: int) -> bool:
    """Whether to try the mean target of each value: for categories beyond the indicators, and numbers that repeat."""
    distinct = len(np.unique(values))
    return MOST_INDICATORS < distinct < len(values) if categories else distinct * ROWS_PER_REPEATED_VALUE < len(values)
