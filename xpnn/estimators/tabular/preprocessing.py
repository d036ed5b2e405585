"""From a schema's matrix to the members' inputs, as layers whose weights come from the training rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from xpnn.estimators.tabular import parts
from xpnn.estimators.tabular.evidence import SIGNIFICANT
from xpnn.estimators.tabular.generated import MOST_KEPT, Cross, Quotient, Search
from xpnn.estimators.tabular.parts import Subnetwork
from xpnn.estimators.tabular.quantiles import normalizing_curve, quantile_edges
from xpnn.estimators.tabular.reading import Feature
from xpnn.estimators.tabular.sample import Sample
from xpnn.estimators.tabular.serving import Server
from xpnn.estimators.tabular.support import Support
from xpnn.estimators.tabular.target_encoding import CLOSEST_KNOTS, TargetEncoder
from xpnn.nn.encodings import Interpolation, Lookup, Ratio, SoftClip

SOFT_LIMIT = 3.0  # in interquartile ranges from the median
LONG_TAIL = 6.0  # likewise. Beyond this, the soft limit leaves too little of a number's size
FEWEST_RARE_ROWS = 20  # to learn what a rare category means
# A column with more categories than the first gets indicators for the second, and mean targets to tell the rest apart.
MOST_INDICATORS, INDICATORS_AMONG_MANY = 48, 16
MOST_EMBEDDED_COLUMNS = 128  # each has a matrix in every member, and thousands of those are too many to compile
ROWS_PER_REPEATED_VALUE = 5  # from here on a column of numbers may hold values with a meaning of their own
MOST_INPUTS_FROM_CROSSES = 64
ROWS_FOR_EDGES = 50_000
NUMBERS_PER_CHUNK = 1 << 19
COMPILED_FROM = 4_000_000  # numbers in the matrix. Encoding fewer is quicker than compiling
RARE = 0  # the schema's code for a category that is rare or new

Points = tuple[np.ndarray, np.ndarray]
"""Rising positions, and a row of values for each."""


class Branch(NamedTuple):
    """A layer that makes `outputs` inputs of one kind from the matrix's columns at `positions`."""

    kind: str
    part: Subnetwork
    positions: list[int]
    outputs: int


@dataclass
class Encoding:
    """What becomes of the `width` columns of a matrix, each by its position. The results stand in this order.

    Every member takes the last four kinds, and its recipe chooses among the others.
    """

    width: int
    support: Support
    codes: dict[int, np.ndarray] = field(default_factory=dict)
    """Columns of many categories pass unchanged, for a member to embed. Only the categories marked keep a vector."""
    crosses: dict[Cross, Points] = field(default_factory=dict)
    """The keys of the common combinations, and for each its mean targets and how common it is."""
    quotients: dict[Quotient, Points] = field(default_factory=dict)
    """Each with the curve that gives its normal scores."""
    quantiles: dict[int, Points] = field(default_factory=dict)
    """The same curve for each number."""
    numbers: list[int] = field(default_factory=list)
    """Bent into (−3, 3), so that no outlier dominates."""
    tails: dict[int, tuple[float, float, float]] = field(default_factory=dict)
    """Once more without bending: kept between a low and a high, and multiplied by a factor."""
    unchanged: list[int] = field(default_factory=list)
    tables: dict[int, np.ndarray] = field(default_factory=dict)
    """A row for each category: its indicators, and then its mean targets and how common it is."""
    curves: dict[int, Points] = field(default_factory=dict)
    """The knots of a number, and its mean targets."""

    @classmethod
    def learn(
        cls,
        features: Sequence[Feature],
        sample: Sample,
        targets: np.ndarray,
        has_classes: bool,
        rng: np.random.Generator,
        compile: Any,
        min_frequency: int,
    ) -> tuple[Self, np.ndarray]:
        """The encoding, and the sample's inputs. No row's own target is in its inputs, nor one of its group."""
        means = TargetEncoder(sample, targets, min_frequency, rng)
        encoding, out_of_fold = cls(sample.X.shape[1], means.support), {}
        for position, feature in enumerate(features):
            values = sample.X[:, position].astype(np.float64)
            if feature.kind == "category":
                out_of_fold[position] = encoding._add_category(position, values.astype(int), feature.count, means)
            elif feature.kind == "number":
                out_of_fold[position] = encoding._add_number(position, values, means, has_classes)
            else:
                encoding.unchanged.append(position)

        search = Search(features, means, rng)
        crosses = search.crosses(min(MOST_KEPT, MOST_INPUTS_FROM_CROSSES // (targets.shape[1] + 1)))
        of_crosses = [encoding._add_cross(cross, means) for cross in crosses]
        for quotient in search.quotients():
            values = means.support.blurred(quotient.values(sample.X))
            encoding.quotients[quotient] = normalizing_curve(values, quotient.resolution)

        inputs, columns = encoding.apply(sample.X, compile), encoding.columns()
        for kind, blocks in (("crosses", of_crosses), ("curves", [out_of_fold[each] for each in encoding.curves])):
            for index, block in enumerate(blocks):
                inputs[:, columns[kind][index :: len(blocks)]] = block
        ends = np.cumsum([table.shape[1] for table in encoding.tables.values()])
        for position, end in zip(encoding.tables, ends, strict=True):
            inputs[:, columns["tables"][end - out_of_fold[position].shape[1] : end]] = out_of_fold[position]
        return encoding, inputs

    def _add_category(self, position: int, codes: np.ndarray, count: int, means: TargetEncoder) -> np.ndarray:
        """Like the next two, it gives what the training rows get in place of the means."""
        rows, groups = means.support.counts(codes, count)
        is_kept = means.support.suffices(rows, groups)
        is_kept[RARE] &= rows[RARE] >= FEWEST_RARE_ROWS
        table, out_of_fold = _indicators(rows, is_kept), np.empty((len(codes), 0))
        if count > MOST_INDICATORS:
            found = means.of_categories(codes, count)
            if is_kept.any() and len(self.codes) < MOST_EMBEDDED_COLUMNS:
                self.codes[position] = is_kept  # otherwise members would lean on vectors that the model then lacks
            kept = slice(0 if means.holds_up(means.targets, found.out_of_fold[:, :-1]) else -1, None)
            table, out_of_fold = np.hstack([table, found.table[:, kept]]), found.out_of_fold[:, kept]
        self.tables |= {position: table} if table.size else {}
        return out_of_fold

    def _add_number(self, position: int, values: np.ndarray, means: TargetEncoder, has_classes: bool) -> np.ndarray:
        self.numbers.append(position)
        blurred = self.support.blurred(values)
        self.quantiles[position] = normalizing_curve(blurred, CLOSEST_KNOTS)
        if np.abs(values).max() > LONG_TAIL and (not has_classes or _tail_tells(values, means.targets)):
            self.tails[position] = blurred.min(), blurred.max(), 1 / np.sqrt(np.mean(np.square(blurred)))
        repeats = len(np.unique(values)) * ROWS_PER_REPEATED_VALUE < len(values)
        if repeats and (curve := means.of_numbers(values)):
            self.curves[position] = curve[0], curve[1].table
            return curve[1].out_of_fold
        return np.empty((len(values), 0))

    def _add_cross(self, cross: Cross, means: TargetEncoder) -> np.ndarray:
        keys, codes = cross.codes(means.sample.X)
        found = means.of_categories(codes, len(keys))
        is_common = means.support.is_frequent(codes, len(keys))
        # No key is negative, and a table needs two.
        self.crosses[cross] = np.r_[-1, keys[is_common]], np.pad(found.table[is_common], ((1, 0), (0, 0)))
        return found.out_of_fold

    def edges(self, inputs: np.ndarray, columns: list[int], bins: int) -> dict[int, list[float]]:
        """The edges of bins in some columns of the sample's inputs, by place among those. One bin needs none."""
        rows = slice(None, None, len(inputs) // ROWS_FOR_EDGES + 1)
        found = (quantile_edges(self.support.blurred(inputs[rows, each], rows), bins) for each in columns if bins > 1)
        return {index: each.tolist() for index, each in enumerate(found) if len(each) > 2}

    def columns(self) -> dict[str, list[int]]:
        """Where the inputs of each kind stand."""
        columns: dict[str, list[int]] = {kind: [] for kind in vars(self)}
        start = 0
        for branch in self._branches():
            columns[branch.kind] += range(start, start + branch.outputs)
            start += branch.outputs
        return columns

    @property
    def outputs(self) -> int:
        """How many inputs it makes."""
        return sum(branch.outputs for branch in self._branches())

    def sources(self) -> dict[int, tuple[str, Any]]:
        """For each input its kind, and the position, cross or quotient that it is made from."""
        found: dict[int, tuple[str, Any]] = {}
        for kind, places in self.columns().items():
            keys = list(getattr(self, kind)) if places else []
            if kind == "tables":
                keys = [key for key, table in self.tables.items() for _ in table.T]
            elif kind in ("crosses", "curves"):  # a block for each of their values
                keys *= len(places)
            found |= {place: (kind, key) for place, key in zip(places, keys, strict=False)}
        return found

    def part(self, extras: Sequence[tuple[Subnetwork, list[int]]] = ()) -> Subnetwork:
        """The encoding as one layer. Each of the `extras` takes some columns, and adds its outputs at the end."""
        branches = [(branch.part, branch.positions) for branch in self._branches()]
        return parts.side_by_side(*zip(*branches, *extras, strict=True))

    def _branches(self) -> Iterator[Branch]:
        def branch(kind: str, part: Subnetwork, outputs_each: int = 1) -> Branch:
            return Branch(kind, part, list(getattr(self, kind)), outputs_each * len(getattr(self, kind)))

        if self.codes:
            yield branch("codes", parts.unchanged())
        if self.crosses:
            keys, positions = _sums([(cross.positions, (*cross.strides, 0)) for cross in self.crosses])
            part = parts.in_series([keys, parts.through_points(Lookup, self.crosses.values())])
            yield Branch("crosses", part, positions, sum(values.shape[1] for _, values in self.crosses.values()))
        if self.quotients:
            above = [(each.positions, each.above) for each in self.quotients]
            sums, positions = _sums(above + [(each.positions, each.below) for each in self.quotients])
            scores = parts.through_points(Interpolation, self.quotients.values())
            part = parts.in_series([sums, Subnetwork(Ratio(len(self.quotients)), {}), scores])
            yield Branch("quotients", part, positions, len(self.quotients))
        if self.quantiles:
            yield branch("quantiles", parts.through_points(Interpolation, self.quantiles.values()))
        if self.numbers:
            yield branch("numbers", Subnetwork(SoftClip(SOFT_LIMIT), {}))
        if self.tails:
            low, high, factors = zip(*self.tails.values(), strict=True)
            yield branch("tails", parts.in_series([parts.clipped(low, high), parts.scaled(factors)]))
        if self.unchanged:
            yield branch("unchanged", parts.unchanged())
        if self.tables:
            outputs = sum(table.shape[1] for table in self.tables.values())
            yield Branch("tables", parts.tables(list(self.tables.values())), list(self.tables), outputs)
        if self.curves:
            curves = list(self.curves.values())
            yield branch("curves", parts.through_points(Interpolation, curves), curves[0][1].shape[1])
        # A layer must read its last input. So this one reads the matrix's, and gives one that every member takes.
        yield Branch("unchanged", parts.scaled([0.0]), [self.width - 1], 1)

    def apply(self, X: np.ndarray, compile: Any) -> np.ndarray:
        """The inputs for new rows, in float32."""
        net = parts.network([self.part()], compile=False)
        run = Server(net, compile).in_batches if X.size > COMPILED_FROM else net.predict
        inputs, step = np.empty((len(X), net.widths[-1]), np.float32), NUMBERS_PER_CHUNK // sum(net.widths) + 1
        for start in range(0, len(X), step):
            inputs[start : start + step] = run(X[start : start + step])
        return inputs


def _sums(terms: Sequence[tuple[Sequence[int], Sequence[float]]]) -> tuple[Subnetwork, list[int]]:
    """A layer for some sums, and the columns that it takes. Each sum has a factor for its columns, and a constant."""
    used = sorted({position for positions, _ in terms for position in positions})
    W = np.zeros((len(terms), len(used)))
    for row, (positions, factors) in zip(W, terms, strict=True):
        row[np.searchsorted(used, positions)] = factors[:-1]
    return parts.dense(W, np.array([factors[-1] for _, factors in terms])), used


def _tail_tells(values: np.ndarray, targets: np.ndarray) -> bool:
    """Whether the classes still change with a number's size beyond the soft limit. Otherwise its tail is only noise."""
    for tail in (values > SOFT_LIMIT, values < -SOFT_LIMIT):
        count = tail.sum()
        if count > 2:
            sizes, residuals = np.log(np.abs(values[tail])), targets[tail] - targets[tail].mean(axis=0, dtype=float)
            sizes -= sizes.mean()
            # The squared correlation times the rows, which by chance alone is about 1.
            threshold = SIGNIFICANT**2 * (sizes @ sizes) * np.sum(residuals**2, axis=0) + 1e-9
            if np.any(count * (sizes @ residuals) ** 2 > threshold):
                return True
    return False


def _indicators(counts: np.ndarray, is_kept: np.ndarray) -> np.ndarray:
    """For each common category, 1 or 0 less its share of the rows. What was seen too seldom is the average: all 0."""
    count, rows, is_known = len(counts), counts.sum(), counts > 0
    is_known[RARE] = counts[RARE] >= FEWEST_RARE_ROWS
    common = np.argsort(-counts * is_kept, kind="stable")[: INDICATORS_AMONG_MANY if count > MOST_INDICATORS else None]
    common = common[is_kept[common] & (counts[common] < rows)]
    table: np.ndarray = ((np.arange(count)[:, None] == common) - counts[common] / rows) * is_known[:, None]
    return table
