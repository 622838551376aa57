"""Free text, as the leading singular vectors of its TF-IDF matrix (latent semantic analysis)."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from nnklearn._data.frames.categories import texts_in
from nnklearn._data.frames.column import Column
from nnklearn._data.frames.field import Field
from nnklearn._util.types import Array, Floats

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Each character of these scripts is a word.
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_SPACED_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
_MOST_COMPONENTS, _MOST_WORDS, _MOST_TEXTS = 32, 10_000, 20_000
_FEWEST_TEXTS = 30


def is_varied(column: Column) -> bool:
    """Return whether the values are too many to be learned as categories."""
    counts = column.distinct().counts()[:-1]
    return bool(len(counts) >= max(_FEWEST_TEXTS, counts.sum() / 10))


def is_free_text(column: Column) -> bool:
    """Return whether the values are varied, and have several words."""
    distinct = column.distinct()
    some = distinct.values[:: 1 + len(distinct.values) // 500]
    lengths = [len(_SPACED_WORD.findall(value)) for value in some if isinstance(value, str)]
    if not (lengths and is_varied(column)):
        return False
    # The rarest values are counted, and not the single ones, so that repeated rows read alike.
    counts = distinct.counts()[:-1]
    rarest = counts[counts <= counts.min()].sum() / counts.sum()
    return bool(np.mean(lengths) >= (1.5 if rarest > 0.3 else 4))


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _weighted(texts: Sequence[list[str]], places: dict[str, int], idf: Floats) -> sparse.csr_array:
    """Return rows of unit length, in which a word counts once however often it occurs."""
    known = [sorted({places[word] for word in words if word in places}) for words in texts]
    lengths = np.fromiter(map(len, known), np.int64, len(known))
    columns = np.fromiter(chain.from_iterable(known), np.int64)
    rows = np.repeat(np.arange(len(known)), lengths)
    values = idf[columns] / np.sqrt(np.bincount(rows, idf[columns] ** 2))[rows]
    return sparse.csr_array(
        (values, columns, np.append(0, lengths.cumsum())), (len(known), len(idf))
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class TextField(Field):
    """Reads free text. A blank text gives NaN, and a text with no known word gives zeros."""

    kind = "text"
    words: Sequence[str]
    idf: Floats
    components: Array  # (words, codes)

    @classmethod
    def fitted(cls, column: Column) -> "TextField | None":
        """Fit a field, or return None if every word occurs in only one text or in all of them."""
        distinct = sorted({text.strip().casefold() for text in texts_in(column)} - {""})
        texts = [_words(text) for text in distinct[:: 1 + len(distinct) // _MOST_TEXTS]]
        counts = Counter(chain.from_iterable(map(set, texts)))
        least = 2 if len(texts) > _FEWEST_TEXTS else 1
        ranked = sorted(counts, key=lambda word: (-counts[word], word))
        words = [word for word in ranked[:_MOST_WORDS] if counts[word] >= least]
        if not words or (least > 1 and counts[words[-1]] == len(texts)):
            return None
        idf = 1 + np.log((1 + len(texts)) / (1 + np.array([counts[word] for word in words])))
        matrix = _weighted(texts, {word: place for place, word in enumerate(words)}, idf)
        _, strengths, axes = randomized_svd(
            matrix, min(_MOST_COMPONENTS, *matrix.shape), random_state=0
        )
        components = np.ascontiguousarray(axes[strengths > 1e-6 * strengths[0]].T, np.float32)
        return cls(words=words, idf=idf, components=components)

    @property
    def width(self) -> int:
        return self.components.shape[1]

    def describe(self) -> str:
        return f"{len(self.words):,} words, in {self.width} components"

    @cached_property
    def _places(self) -> dict[str, int]:
        return {word: place for place, word in enumerate(self.words)}

    @cached_property
    def _axes(self) -> Floats:
        return self.components.astype(np.float64)

    def codes(self, column: Column) -> Array:
        texts = texts_in(column)
        rows = _weighted([_words(text) for text in texts], self._places, self.idf) @ self._axes
        rows[[not text.strip() for text in texts]] = np.nan
        return np.asarray(rows.T.astype(np.float32)[:, column.distinct().places])
