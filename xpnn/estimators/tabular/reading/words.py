"""Free text as features: the tf-idf weights of its most common words, and the main directions among the others."""

import math
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd
from threadpoolctl import threadpool_limits

from xpnn.estimators.tabular.reading.features import FEWEST_ROWS

UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese, in which each character counts as a word
WORD = rf"[{UNSPACED}]|[^\W{UNSPACED}]{{2,}}"
SPACED_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")  # an e-mail address or a URL is one of these
# A column is free text if this share of its rows is too rare to be a category, and those have so many words.
RARE_SHARE, FEWEST_WORDS = 0.2, 2.5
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

    @classmethod
    def of(cls, counts: Mapping[str, int]) -> Self | None:
        """The vocabulary of texts with their numbers of rows, or None if they are no free text or share no word."""
        rare = [text for text, count in counts.items() if count < FEWEST_ROWS]
        if sum(map(counts.__getitem__, rare)) < RARE_SHARE * sum(counts.values()) or not rare:
            return None
        if np.mean([len(SPACED_WORD.findall(text)) for text in _sample(rare, 1000)]) < FEWEST_WORDS:
            return None
        vectorizer = TfidfVectorizer(token_pattern=WORD, binary=True, min_df=FEWEST_ROWS, max_df=0.99)
        try:
            weights = vectorizer.fit_transform(_sample(list(counts), MOST_TEXTS))
        except ValueError:  # no word is left
            return None
        order = np.argsort(vectorizer.idf_, kind="stable")[:MOST_WORDS]
        directions = np.zeros((0, 0))
        if len(order) > COMMON_WORDS + DIRECTIONS:
            with threadpool_limits(1):  # so that the model is the same on any number of threads
                directions = randomized_svd(weights[:, order[COMMON_WORDS:]], DIRECTIONS, random_state=0)[2].T
        words = tuple(vectorizer.get_feature_names_out()[order].tolist())
        return cls(words, vectorizer.idf_[order], np.ascontiguousarray(directions, np.float32))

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
    def _analyzer(self) -> Any:
        return CountVectorizer(token_pattern=WORD).build_analyzer()

    @cached_property
    def _vectors(self) -> np.ndarray:
        """What each word adds to the features, before the text's vector is brought to its length."""
        vectors = np.zeros((len(self.words), self.width))
        vectors[: self._common, : self._common] = np.eye(self._common)
        vectors[self._common :, self._common :] = self.directions
        return vectors * LENGTH

    def write(self, texts: list[str], indices: np.ndarray, out: np.ndarray) -> None:
        """Fill each row of `out` with the features of the text that its index names."""
        vectorizer = CountVectorizer(token_pattern=WORD, binary=True, vocabulary=self._places)
        for start in range(0, len(indices), CHUNK):
            distinct, places = np.unique(indices[start : start + CHUNK], return_inverse=True)
            present = vectorizer.transform([texts[index] for index in distinct.tolist()])
            out[start : start + CHUNK] = (normalize(present.multiply(self.idf).tocsr()) @ self._vectors)[places]

    def encode(self, text: str) -> list[float]:
        """The features of one text, without the cost of a sparse matrix."""
        places = sorted({self._places[word] for word in self._analyzer(text) if word in self._places})
        weights = self.idf.take(places)
        features: list[float] = (weights / math.sqrt(weights @ weights or 1) @ self._vectors.take(places, 0)).tolist()
        return features


def _sample(texts: list[str], size: int) -> list[str]:
    """Up to `size` texts, chosen and ordered whatever order they came in."""
    hashes = np.fromiter((zlib.crc32(text.encode(errors="replace")) for text in texts), np.int64, len(texts))
    bound = np.partition(hashes, size)[size] if len(texts) > size else math.inf
    return sorted(texts[index] for index in np.flatnonzero(hashes < bound).tolist())
