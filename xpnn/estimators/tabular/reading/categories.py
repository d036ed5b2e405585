"""Columns of categories, which are matched by their value in whatever spelling or dtype it comes."""

import contextlib
import decimal
import hashlib
import re
import unicodedata
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from xpnn.estimators.tabular.reading import dates
from xpnn.estimators.tabular.reading.column import Column, plain, tidy
from xpnn.estimators.tabular.reading.features import AS_IN_FIT, FIRST_CODE, GAP, OTHER, Feature
from xpnn.estimators.tabular.reading.numerals import PLAIN_NUMBER, TRUTH_VALUES, clock
from xpnn.estimators.tabular.reading.words import Vocabulary
from xpnn.estimators.tabular.support import MIN_FREQUENCY, Support

INTERVAL = re.compile(r"([(\[])(.+), (.+)([)\]])")
LARGEST_EXACT, LONG_CODE = 2**53, re.compile(r"-?[0-9]{16,300}")
LONG_NAME, MOST_LONG_NAMES = 64, 256  # characters, and categories. Where more are longer, their digests are stored
DIGEST = "\t"  # starts a digest, and no name


@dataclass(frozen=True)
class CategoryField:
    """A column of categories, or of free text, whose repeated values are categories too."""

    name: Hashable
    features: tuple[Feature, ...]
    categories: tuple[str, ...]
    """In the order of their codes."""
    spellings: tuple[str, ...] = ()
    """Other ways in which the training table often wrote them, such as with a space in front."""
    holds: tuple[str, ...] = ()
    """What the training values meant, rare ones included: "words", "numbers", "durations", "dates" or "zoned dates"."""
    is_numeric: bool = False
    """Whether they all came as numbers that a float holds."""
    vocabulary: Vocabulary | None = None

    @classmethod
    def of(cls, column: Column, position: int, support: Support, y: Any = None, may_be_text: bool = False) -> Self:
        """The field of a column of labels. It keeps only what is frequent. The targets y judge a text's words."""
        labels, places = column.labels or (), dict[str, int]()
        codes = column.spread([places.setdefault(name_of(label), len(places)) for label in labels], -1)
        names, (rows, units) = list(places), support.counts(codes, len(places))
        is_kept = support.suffices(rows, units)
        is_long = is_kept & np.array([len(name) > LONG_NAME for name in names], bool)
        is_long &= may_be_text and is_long.sum() > MOST_LONG_NAMES
        is_rare = ~is_kept | is_long | (rows < MIN_FREQUENCY)
        vocabulary = Vocabulary.of(names, codes, is_rare, support, y) if may_be_text else None
        is_kept &= rows < np.sum(support.units >= 0)  # what all rows have tells nothing
        kept = {_digest(names[i]) if is_long[i] else names[i] for i in np.flatnonzero(is_kept).tolist()}
        often = (labels[index] for index in np.flatnonzero(support.is_frequent(column.values, len(labels))).tolist())
        spellings = (x for x in often if isinstance(x, str) and x not in places and name_of(x) in kept)
        features = [Feature("category", position, count=FIRST_CODE + len(kept))] if kept else []
        if vocabulary:
            features += [Feature("text", position)] * vocabulary.width
        return cls(
            column.name,
            tuple(features),
            tuple(sorted(kept)),
            tuple(sorted(spellings)),
            tuple(sorted({_meanings(name)[0][0] for name in names})) if kept else (),
            all(isinstance(x, float) or (isinstance(x, int) and abs(x) <= LARGEST_EXACT) for x in labels),
            vocabulary,
        )

    @property
    def kind(self) -> str:
        return "text" if self.vocabulary else "category"

    @cached_property
    def codes(self) -> dict[str, int]:
        """The code of each category and of each of its known spellings."""
        codes = {name: code for code, name in enumerate(self.categories, start=FIRST_CODE)}
        return codes | {spelling: codes[name_of(spelling)] for spelling in self.spellings}

    @cached_property
    def _codes_by_meaning(self) -> dict[Hashable, int]:
        """A meaning that several categories share stands for none."""
        codes: dict[Hashable, int] = {}
        for code, name in enumerate(self.categories, start=FIRST_CODE):
            for meaning in _meanings(name):
                codes[meaning] = OTHER if meaning in codes else code
        return codes

    @cached_property
    def _has_long_codes(self) -> bool:
        return any(int(name) != float(name) for name in self.categories if LONG_CODE.fullmatch(name))

    def _is_rounded(self, label: Any) -> bool:
        """Whether it is a float that has lost digits which the categories have."""
        return isinstance(label, float) and abs(label) >= LARGEST_EXACT and self._has_long_codes

    def code(self, label: Any) -> int | None:
        """The code of a label, or None if the training rows held nothing of its kind, such as a number among words."""
        if type(label) is str and label in self.codes:
            return self.codes[label]
        if self._is_rounded(label):
            return None
        name = name_of(label)
        if self.is_numeric and LONG_CODE.fullmatch(name):  # the training values were rounded
            name = name_of(float(name))
        if len(name) > LONG_NAME and (digest := _digest(name)) in self.codes:
            name = digest
        if name in self.codes:
            return self.codes[name]
        meanings = _meanings(name)
        for meaning in meanings:
            if meaning in self._codes_by_meaning:
                return self._codes_by_meaning[meaning]
        holds = meanings[0][0]
        if holds == "words" or holds in self.holds or not self.holds or self.vocabulary:
            return OTHER
        is_new_word = isinstance(label, (str, bytes)) and not ("dates" in holds and "dates" in "".join(self.holds))
        return OTHER if is_new_word else None

    def write(self, column: Column, out: np.ndarray) -> None:
        """Fill a column of `out` for each feature."""
        labels = column.labels or ()
        if self.categories:
            codes = list(map(self.code, labels))
            if None in codes:
                is_rounded = self._is_rounded(labels[codes.index(None)])
                remedy = "A float cannot hold such codes. Pass integers or text." if is_rounded else AS_IN_FIT
                raise ValueError(
                    f"Column {column.name!r} holds {column.example(codes.index(None))}, but in fit its categories were "
                    f"{' and '.join(self.holds)}, such as {self.categories[0]!r}. {remedy}"
                )
            out[:, 0] = column.spread(codes, GAP)
        if self.vocabulary:
            self.vocabulary.write([*map(name_of, labels), ""], column.values, out[:, bool(self.categories) :])

    def encoder(self) -> Callable[[Any], list[float]]:
        """A function that does for one value what `write` does for a column. It raises for what that would refuse."""
        codes, vocabulary = self.codes, self.vocabulary

        def category(value: Any) -> list[float]:
            code = codes.get(value)  # which raises for a list
            if code is None:
                label = plain(value)
                code = GAP if label is None else self.code(label)
            if code is None:
                raise ValueError(value)
            return [code]

        def text(value: Any) -> list[float]:
            assert vocabulary is not None
            label = plain(value)
            words = vocabulary.encode("" if label is None else name_of(label))
            return [*category(value)[: len(codes)], *words.tolist()]

        return text if vocabulary else category


def name_of(label: Any) -> str:
    """A label as text. 7 and 7.0 are one category, since a single gap turns a column of integers into floats."""
    if isinstance(label, (str, bytes)):
        text: str = tidy(label)
        # Readers of CSV files make booleans of these, if nothing else is in the column.
        return text.title() if len(text) < 6 and text.lower() in TRUTH_VALUES else text
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def _digest(name: str) -> str:
    return DIGEST + hashlib.blake2b(str(_meanings(name)[0][1]).encode(errors="replace"), digest_size=8).hexdigest()


def _meanings(name: str) -> list[tuple[str, Hashable]]:
    """What a name stands for, from the strictest sense on. "01067" and "1067.0" have one in common."""
    if name in ("True", "False"):
        return [("numbers", name == "True")]
    if PLAIN_NUMBER.fullmatch(name):
        with contextlib.suppress(decimal.InvalidOperation):  # a code such as "1e" and twenty digits
            exact = decimal.Decimal(name)
            # A float32 that was widened shows more digits, and has a fraction only below 2²³.
            is_fraction = exact.copy_abs() < 2**23 and exact != exact.to_integral_value()
            return [("numbers", exact), *([("numbers", ("float32", float(np.float32(name))))] if is_fraction else [])]
    if name[:1].isdigit() and (moment := dates.moment(name, dates.ISO)):
        return [("zoned dates" if moment.tzinfo else "dates", dates.seconds(moment))]
    if ":" in name and (seconds := clock(name)) is not None:
        return [("durations", seconds)]
    if ends := INTERVAL.fullmatch(name):
        return [("words", (ends[1], _meanings(ends[2])[-1], _meanings(ends[3])[-1], ends[4]))]
    return [("words", " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".\0"))]
