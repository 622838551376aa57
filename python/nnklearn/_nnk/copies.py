"""The order of the rows decides no prediction, however many of them tie.

A search breaks ties by row number, so in a sorted table the tied rows that it finds all have one
label. A query is *crowded* if its last candidate ties with the next row, and either the tie is wide
or some candidates are identical. Its candidates are chosen again from the distinct rows. Those that
tie take turns in the order of their values' hashes, and each candidate's weight is shared by all of
its copies. No other query pays for this, or needs to know which rows are identical.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from nnklearn import _core
from nnklearn._data.folds import row_keys
from nnklearn._data.rows import Csr, Table, as_floats, is_sparse, row_bytes
from nnklearn._nnk.pipeline import weighed_pieces
from nnklearn._nnk.polytopes import Polytopes, assemble
from nnklearn._nnk.setting import Setting
from nnklearn._search.duplicates import find_duplicates
from nnklearn._search.protocols import Backend
from nnklearn._search.searcher import Queries, Searcher
from nnklearn._search.selection import Exclusion, Nearest, neighbor_matrix
from nnklearn._util.pieces import pieces
from nnklearn._util.types import Array, Floats, Ints

Matrix: TypeAlias = Floats | Csr
T = TypeVar("T")

_TELLING_COLUMNS = 32  # Rows that differ in one of so many columns need not be read whole.
# A tie is wide if it takes so many of the places, or all. Whole-number rows often tie for the last
# one or two, which carry little weight and are not worth a second search.
_WIDE_TIE = 8


def _as_seen(searcher: Searcher, rows: Table) -> Table:
    """The cosine cannot tell a row from its multiples, so under it they are made equal."""
    if searcher.backend.metric is None or searcher.backend.metric.kind != "cosine":
        return rows
    return normalize(rows.astype(np.float64) if is_sparse(rows) else as_floats(rows), norm="max")


def _firsts_among(searcher: Searcher, places: Ints) -> Ints:
    rows = _as_seen(searcher, searcher.rows[places])
    return places[find_duplicates(rows, n_jobs=searcher.n_jobs)]


def first_copies(searcher: Searcher) -> Ints:
    """For each row, the first that is identical to it."""
    rows, first = searcher.rows, np.arange(searcher.rows.shape[0])
    step = 1 if is_sparse(rows[:1]) else -(-rows.shape[1] // _TELLING_COLUMNS)
    parts = (rows[piece] for piece in pieces(len(first), 8 * row_bytes(rows[:1], rows[:1])))
    parts = (part if step == 1 else np.asarray(part)[:, ::step] for part in parts)
    keys = np.concatenate([row_keys(_as_seen(searcher, part)) for part in parts])
    _, alike, counts = np.unique(keys, return_inverse=True, return_counts=True)
    if len(suspects := np.flatnonzero(counts[alike] > 1)):
        first[suspects] = _firsts_among(searcher, suspects)
    return first


def _hashes(searcher: Searcher, places: Ints) -> Array:
    return row_keys(_as_seen(searcher, searcher.rows[places]))


def _members(sets: Ints) -> Csr:
    """A line for each set, with a 1 for each of its rows."""
    return sparse.csr_array((np.ones(len(sets)), (sets, np.arange(len(sets)))))


def _ranks(counts: Ints) -> Ints:
    """From 0 up to each count, end to end."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def padded(matrix: Csr) -> tuple[Ints, Floats]:
    """Each line's positive entries and their columns. A short line repeats its first, with 0."""
    matrix = matrix.multiply(matrix > 0).tocsr()
    matrix.sort_indices()
    counts = np.diff(matrix.indptr)[:, None]
    _core.require_memory(32 * len(counts) * int(counts.max()))
    real = np.arange(counts.max()) < counts
    at = matrix.indptr[:-1, None] + np.arange(counts.max()) * real
    return matrix.indices[at].astype(np.int64), matrix.data[at] * real


class _Memo:
    """Results that last as long as the fitted state, each known by the array that it came from."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[object, Any]] = {}

    def of(self, source: object, compute: Callable[[], T]) -> T:
        if id(source) not in self._known:
            self._known[id(source)] = source, compute()  # Holding it keeps its id from reuse.
        return self._known[id(source)][1]


def _nearest(searcher: Searcher, queries: Queries, k: int) -> Nearest:
    """Exactly, and padded where a query's own group leaves fewer than k."""
    found = Nearest.empty(searcher.n_queries(queries), k)
    for _ in searcher._replace(recall=1.0).each_nearest(queries, k, out=found):
        pass
    return found


def _ends_in_tie(distances: Floats, k: int) -> Ints:
    """The queries whose k-th row is as far as the next."""
    if distances.shape[1] <= k:
        return np.arange(0)
    last = distances[:, k - 1]
    tied = (last == distances[:, k]).nonzero()[0]
    return tied[np.isfinite(last[tied])] if len(tied) else tied


class _Sets:
    """The stored rows, in sets of identical ones. A set is numbered as its first row is."""

    def __init__(self, searcher: Searcher) -> None:
        self.first = first_copies(searcher)
        self.members, self.sizes = _members(self.first), np.bincount(self.first)
        self.each_alone = np.arange(len(self.first))
        is_first = self.first == self.each_alone
        self._firsts = np.flatnonzero(is_first)
        self._distinct = searcher.among(is_first, len(is_first)).backend
        self._shuffled: tuple[Ints, Backend] | None = None
        self.sums, self.parts = _Memo(), _Memo()

    def nearest(self, searcher: Searcher, queries: Queries, k: int) -> Nearest:
        """Each query's k nearest sets. Of those that tie for the last places, the lowest hashes."""
        distinct = searcher._replace(backend=self._distinct)
        distances, indices = _nearest(distinct, queries, min(k + 1, len(self._firsts)))
        if len(tied := _ends_in_tie(distances, k)):
            indices[tied, :k] = self._nearest_by_hash(searcher, queries, tied, k)
        return Nearest(distances[:, :k], indices[:, :k])

    def _nearest_by_hash(self, searcher: Searcher, queries: Queries, tied: Ints, k: int) -> Ints:
        """This takes a copy of the distinct rows, in the order of their hashes."""
        if self._shuffled is None:
            order = self._firsts[np.argsort(_hashes(searcher, self._firsts))]
            self._shuffled = order, searcher.subset(order).backend
        assert queries.table is not None
        (order, backend), table = self._shuffled, queries.table[tied]
        if backend.precomputed:
            by_place = table.shape[1] == len(self.first)
            table = table[:, order if by_place else searcher.numbered(order)]
        asked = Queries(table, "X")
        if queries.groups is not None and queries.own_groups is not None:
            asked = Queries(table, "X", queries.groups[order], own_groups=queries.own_groups[tied])
        return order[_nearest(Searcher(backend, searcher.n_jobs), asked, k).indices]


class _Parts:
    """The sets, cut by the groups that queries leave out."""

    def __init__(self, sets: _Sets, groups: Ints) -> None:
        self._n_rows, self._groups, self.sums = len(groups), groups, _Memo()
        self._keys, self._of_row, self.sizes = np.unique(
            groups * self._n_rows + sets.first, return_inverse=True, return_counts=True
        )
        # A set is barred to a query only if all of its rows are.
        self._whole = self.sizes[self._of_row] == sets.sizes[sets.first]

    @cached_property
    def members(self) -> Csr:
        return _members(self._of_row)

    def barred_groups(self, own: Ints) -> Ints:
        return np.where(self._whole, self._groups, max(self._groups.max(), own.max()) + 1)

    def find(self, own: Ints, firsts: Ints) -> tuple[Ints, Ints]:
        """The part of each query's sets that is in its own group, and its size, which may be 0."""
        wanted = own[:, None] * self._n_rows + firsts
        at = np.minimum(np.searchsorted(self._keys, wanted), len(self._keys) - 1)
        return at, np.where(self._keys[at] == wanted, self.sizes[at], 0)


class Shares(NamedTuple):
    """The weight that crowded queries give to every row: `whole` by set, less `barred` by part."""

    sets: _Sets
    whole: Csr
    parts: _Parts | None = None
    barred: Csr | None = None

    def sums(self, source: Array, lines: Callable[[], Matrix]) -> Matrix:
        """The weighted sums of the rows' `lines`, which are made from `source` only once."""
        sets, parts = self.sets, self.parts
        total = self.whole @ sets.sums.of(source, lambda: sets.members @ lines())
        if parts is None or self.barred is None:
            return total
        return total - self.barred @ parts.sums.of(source, lambda: parts.members @ lines())

    def by_row(self) -> Csr:
        _core.require_memory(64 * self.sets.sizes[self.whole.indices].sum())
        weights = self.whole @ self.sets.members
        if self.parts is not None and self.barred is not None:
            weights = weights - weights.multiply((self.barred @ self.parts.members) != 0)
        return weights


class Pooled(NamedTuple):
    """Polytopes, of which those of the `crowded` queries name each set by its first row."""

    polytopes: Polytopes
    crowded: Ints
    shares: Shares | None = None

    @property
    def indices(self) -> Ints:
        return self.polytopes.indices

    @property
    def weights(self) -> Floats:
        return self.polytopes.weights

    def voters(self) -> tuple[Ints, Floats, Floats]:
        """The rows, weights and distances with every copy listed, so perhaps more than k."""
        found, lines = self.polytopes, self.crowded
        if self.shares is None:
            return found.indices, found.weights, found.distances
        rows, weights = padded(self.shares.by_row())
        n_rows, (n_queries, k) = len(self.shares.sets.first), found.indices.shape
        width = max(k, rows.shape[1])
        _core.require_memory(48 * n_queries * width)
        # A copy is as far as the candidate that stands for its set.
        offsets = np.arange(len(lines))[:, None] * n_rows
        keys, at = np.unique(offsets + found.indices[lines], return_index=True)
        sets = np.searchsorted(keys, offsets + self.shares.sets.first[rows])
        distances = np.where(weights > 0, found.distances[lines].ravel()[at[sets]], np.inf)
        whole = widened(found.indices, found.weights, found.distances, width)
        for array, part in zip(whole, widened(rows, weights, distances, width), strict=True):
            array[lines] = part
        return whole


def widened(
    indices: Ints, weights: Floats, distances: Floats, width: int
) -> tuple[Ints, Floats, Floats]:
    """Padded as `Polytopes` are: with the first row, at weight 0 and infinite distance."""
    more = np.zeros((len(indices), width - indices.shape[1]), np.int64)
    return (
        np.hstack([indices, more + indices[:, :1]]),
        np.hstack([weights, more]),
        np.hstack([distances, more + np.inf]),
    )


def _crowded(searcher: Searcher, found: Nearest, k: int) -> Ints:
    if not len(tied := _ends_in_tie(found.distances, k)):
        return tied
    crowded = found.distances[tied, max(0, k - _WIDE_TIE)] == found.distances[tied, k]
    if not crowded.all():
        rows, at = np.unique(found.indices[tied[~crowded], : k + 1], return_inverse=True)
        sets = np.sort(_firsts_among(searcher, rows)[at].reshape(-1, k + 1), axis=1)
        crowded[~crowded] = (np.diff(sets, axis=1) == 0).any(axis=1)
    return tied[crowded]


def _dealt(searcher: Searcher, distinct: Nearest, sizes: Ints, k: int) -> Nearest:
    """k places for each query's sets, nearest first. Sets that tie take turns, by their hashes."""
    (n_queries, width), (distances, indices) = distinct.indices.shape, distinct
    places, at = np.unique(indices, return_inverse=True)
    order = np.lexsort((_hashes(searcher, places)[at].reshape(indices.shape), distances))
    indices, sizes = (np.take_along_axis(one, order, axis=1) for one in (indices, sizes))
    starts = np.ones((n_queries, width), bool)
    starts[:, 1:] = distances[:, 1:] != distances[:, :-1]
    taken = np.maximum.accumulate((np.cumsum(sizes, axis=1) - sizes) * starts, axis=1)
    counts = np.clip(k - taken, 0, sizes).ravel()
    _core.require_memory(40 * counts.sum())
    turns = np.repeat(np.cumsum(starts), counts) * k + _ranks(counts)
    dealt = np.repeat(np.arange(len(counts)), counts)[np.argsort(turns, kind="stable")]
    kept = dealt[_ranks(counts.reshape(n_queries, width).sum(axis=1)) < k].reshape(n_queries, k)
    return Nearest(distances.ravel()[kept], indices.ravel()[kept])


class Copies:
    """The weigher of one unchanging state of some rows. It finds their sets when it first must."""

    def __init__(self) -> None:
        self._sets: _Sets | None = None

    def polytopes(
        self, searcher: Searcher, queries: Queries, settings: Sequence[Setting]
    ) -> Iterator[tuple[slice, list[Pooled]]]:
        exclusion = searcher.exclusion(queries)
        for piece, nearest, settled, found in weighed_pieces(searcher, queries, settings, beyond=1):
            pooled = [Pooled(one, np.arange(0)) for one in found]
            for k in {setting.n_neighbors for setting in settled}:
                if len(crowded := _crowded(searcher, nearest, k)):
                    asked = piece.start + crowded
                    table = (searcher.rows if queries.table is None else queries.table)[asked]
                    same = [i for i, setting in enumerate(settled) if setting.n_neighbors == k]
                    again = self._again(
                        searcher, table, exclusion.of_queries(asked), [settled[i] for i in same]
                    )
                    for i, (polytopes, shares) in zip(same, again, strict=True):
                        pooled[i] = Pooled(_patched(found[i], crowded, polytopes), crowded, shares)
            yield piece, pooled

    def _again(
        self, searcher: Searcher, table: Table, exclusion: Exclusion, settings: Sequence[Setting]
    ) -> Iterator[tuple[Polytopes, Shares]]:
        """The polytopes of crowded queries, under settings with the same number of candidates."""
        sets = self._sets = self._sets or _Sets(searcher)
        k, queries, parts = settings[0].n_neighbors, Queries(table, "X"), None
        left_out, groups, own = exclusion
        if left_out is not None:
            groups, own = sets.each_alone, left_out
        if groups is not None and own is not None:
            parts = sets.parts.of(groups, lambda: _Parts(sets, groups))
            queries = queries._replace(groups=parts.barred_groups(own), own_groups=own)

        def barred(firsts: Ints) -> tuple[Ints, Ints]:
            return (firsts, 0 * firsts) if parts is None or own is None else parts.find(own, firsts)

        distinct = sets.nearest(searcher, queries, k)
        sizes = sets.sizes[distinct.indices] - barred(distinct.indices)[1]
        nearest = _dealt(searcher, distinct, sizes * np.isfinite(distinct.distances), k)
        distances, weighed = searcher.weigh(nearest, [setting.rule() for setting in settings])
        own_parts, n_barred = barred(nearest.indices)
        for one in weighed:
            found = assemble(distances, nearest.indices, one, len(sets.first))
            each = found.weights / (sets.sizes[found.indices] - n_barred)
            shares = Shares(sets, neighbor_matrix(each, found.indices, len(sets.sizes), each > 0))
            if parts is not None:
                less = neighbor_matrix(each, own_parts, len(parts.sizes), each * n_barred > 0)
                shares = shares._replace(parts=parts, barred=less)
            yield found, shares


def _patched(found: Polytopes, lines: Ints, others: Polytopes) -> Polytopes:
    arrays = {
        one.name: np.copy(getattr(found, one.name)) for one in fields(found) if one.name != "n_rows"
    }
    for name, array in arrays.items():
        array[lines] = getattr(others, name)
    return replace(found, **arrays)  # type: ignore[arg-type]
