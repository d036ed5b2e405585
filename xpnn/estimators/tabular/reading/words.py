"""Free text as features: the tf-idf weights of its most common words, and the main directions among the others."""

import math
import re
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from xpnn.estimators.tabular.support import Support

# Whole blocks of Unicode less their punctuation, since \w leaves out vowel signs, and means less in ONNX.
LETTERS = (
    "0-9a-z_ß-öø-\u05bd\u05d0-\u05f2\u0620-\u0669\u066e-\u06d3\u06d5-\u0963\u0966-\u0dff\u0f40-\u0fbc\u10a0-\u135f"
    "\u1e00-\u1fff\uac00-\ud7af\uff10-\uff19\uff41-\uff5a\uff66-\uff9f"
)
IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese, in which each character counts as a word
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese and Khmer, in which each two and three do
WORD, UNSPACED_RUN = re.compile(f"[{LETTERS}]+|[{IDEOGRAPHS}]"), re.compile(f"[{UNSPACED}]+")
WORD_WITHOUT_MARKS = re.compile(rf"[{IDEOGRAPHS}]|[^\W{IDEOGRAPHS}]{{2,}}")
SPACED_WORD = re.compile(rf"[{IDEOGRAPHS}]{{1,2}}|[^\s{IDEOGRAPHS}]+")  # an e-mail address or a URL is one of these
RARE_SHARE = 0.2  # of the rows of free text, at least, are too rare to be categories
LONG_TEXT = 12  # words. Shorter text may be names or addresses, so its words must hold up out of fold
COMMON_WORDS, DIRECTIONS = 64, 64  # features. Each costs four bytes a row, and a column of the first layer
MOST_WORDS = 4096
MOST_TEXTS = 30_000  # from which the words are learned
CHUNK = 20_000  # texts that are vectorized at once
LENGTH = 4.0  # of a text's vector, so that each of 16 words comes to 1


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Words, the common ones first, with their inverse document frequencies."""

    words: tuple[str, ...]
    idf: np.ndarray
    directions: np.ndarray
    """A row for each of the last words, which have no feature of their own."""
    keeps_marks: bool = True
    """Models of version 0.2 end a word at a vowel sign."""

    @classmethod
    def of(cls, texts: list[str], codes: np.ndarray, is_rare: np.ndarray, support: Support, y: Any) -> Self | None:
        """The vocabulary of distinct texts, or None if they are no free text. `codes` has each row's, or −1."""
        rows = np.flatnonzero((codes >= 0) & (support.units >= 0))
        if is_rare[codes[rows]].sum() <= RARE_SHARE * len(rows):
            return None
        from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
        from sklearn.utils.extmath import randomized_svd

        from xpnn.estimators.tabular.evidence import words_hold_up

        chosen, places = _sample(texts, MOST_TEXTS), np.full(len(texts), -1)
        vectorizer = CountVectorizer(analyzer=_words, binary=True, min_df=support.min_frequency, max_df=0.99)
        try:
            present = vectorizer.fit_transform(texts[index] for index in chosen)
        except ValueError:  # no word is left
            return None
        places[chosen] = np.arange(len(chosen))
        rows = rows[places[codes[rows]] >= 0]
        pairs = present[places[codes[rows]]].tocoo()
        frequent = np.flatnonzero(support.is_frequent(pairs.col, pairs.shape[1], rows[pairs.row]))
        present, rows = present[:, frequent], rows[is_rare[codes[rows]]]
        if not len(frequent) or not len(rows):
            return None
        if np.mean([len(SPACED_WORD.findall(texts[index])) for index in chosen if is_rare[index]]) < LONG_TEXT:
            folds = support.units if support.has_groups else codes
            if not words_hold_up(present[places[codes[rows]]], y[rows], folds[rows]):
                return None
        tf_idf = TfidfTransformer()
        weights = tf_idf.fit_transform(present)
        order = np.argsort(tf_idf.idf_, kind="stable")[:MOST_WORDS]
        directions = np.zeros((0, 0))
        if len(order) > COMMON_WORDS + DIRECTIONS:
            with threadpool_limits(1):  # so that the model is the same on any number of threads
                directions = randomized_svd(weights[:, order[COMMON_WORDS:]], DIRECTIONS, random_state=0)[2].T
        words = tuple(vectorizer.get_feature_names_out()[frequent[order]].tolist())
        return cls(words, tf_idf.idf_[order], np.ascontiguousarray(directions, np.float32))

    @property
    def width(self) -> int:
        """The number of features."""
        return self._common + int(self.directions.shape[1])

    @property
    def _common(self) -> int:
        return len(self.words) - len(self.directions)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {word: place for place, word in enumerate(self.words)}

    @cached_property
    def vectors(self) -> np.ndarray:
        """What each word adds to the features, before the text's vector is brought to its length."""
        vectors = np.zeros((len(self.words), self.width))
        vectors[: self._common, : self._common] = np.eye(self._common)
        vectors[self._common :, self._common :] = self.directions
        return vectors * LENGTH

    def write(self, texts: list[str], indices: np.ndarray, out: np.ndarray) -> None:
        """Fill each row of `out` with the features of the text that its index names."""
        for start in range(0, len(indices), CHUNK):
            distinct, places = np.unique(indices[start : start + CHUNK], return_inverse=True)
            out[start : start + CHUNK] = np.array([self.encode(texts[index]) for index in distinct.tolist()])[places]

    def encode(self, text: str) -> np.ndarray:
        """The features of one text."""
        words = _words(text) if self.keeps_marks else WORD_WITHOUT_MARKS.findall(text.lower())
        places = sorted({self._places[word] for word in words if word in self._places})
        weights = self.idf.take(places)
        return np.asarray(weights / math.sqrt(weights @ weights or 1) @ self.vectors.take(places, 0))


def _words(text: str) -> list[str]:
    runs = () if text.isascii() else UNSPACED_RUN.findall(text)
    pieces = [run[start : start + size] for run in runs for size in (2, 3) for start in range(len(run) - size + 1)]
    return WORD.findall(text.lower()) + pieces


def _sample(texts: list[str], size: int) -> list[int]:
    """The positions of up to `size` texts, chosen and ordered whatever order they came in."""
    hashes = np.fromiter((zlib.crc32(text.encode(errors="replace")) for text in texts), np.int64, len(texts))
    bound = np.partition(hashes, size)[size] if len(texts) > size else math.inf
    return sorted(np.flatnonzero(hashes < bound).tolist(), key=texts.__getitem__)
