"""The statistics of two pooled sets under shared shuffles, in time that is linear in the rows.

A sample of bounded size is ranked exactly and searched. The other rows pass by once, in pieces, and
add to the sums of every statistic but the graph's.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse
from tqdm.auto import tqdm

from nnklearn._analysis.drift.permutations import Shuffles, combine, family_pvalues
from nnklearn._analysis.drift.pooling import PooledRows
from nnklearn._analysis.drift.rare_events import Counts, EventFinder, event_matrix
from nnklearn._analysis.drift.statistics import Graph, Marginals, Mmd, RankTable, ranked
from nnklearn._analysis.votes import Matrix, Search
from nnklearn._data.rows import Table, is_sparse, row_bytes
from nnklearn._nnk.pipeline import all_polytopes, farthest_candidates, store
from nnklearn._search.searcher import Queries
from nnklearn._util.blas import ONE_BLAS_THREAD
from nnklearn._util.checks import thread_count
from nnklearn._util.pieces import pieces
from nnklearn._util.types import Array, Floats, Ints

# Lengths are compared in steps of this ratio, so that the rounding of unit rows is no shift.
_LENGTH_STEP = 1e-3


class Outcome(NamedTuple):
    statistic: float
    pvalue: float
    squares: Floats  # This and `pvalues` have an entry for each of the user's columns.
    pvalues: Floats
    excess: Floats  # How much each row looks like one of X's.


def _log_lengths(rows: Table) -> Floats:
    if is_sparse(rows):
        squares = (rows * rows).sum(axis=1)
    else:
        values = np.asarray(rows)
        squares = np.einsum("ij,ij->i", values, values, dtype=np.float64)
    return np.log(squares + np.finfo(float).tiny) / 2


def _ranked_traits(traits: Floats) -> tuple[Array, Array]:
    """Rank the traits of the rows.

    The first two traits are logarithms of lengths, and are rounded.
    """
    traits[:, :2] = np.round((traits[:, :2] - np.median(traits[:, :2], axis=0)) / _LENGTH_STEP)
    return ranked(traits)


class DriftTest:
    def __init__(self, both: PooledRows, first: Ints, shuffles: Shuffles, search: Search) -> None:
        """`first` gives, for each row, the first row that equals it."""
        self._both, self._shuffles, sample = both, shuffles, shuffles.sample
        rows, blocks = both.rows(sample), shuffles.blocks[:, sample]
        self._finder: EventFinder | None = None
        self._events: list[tuple[Ints, Ints]] = []
        if is_sparse(rows):
            self._factors: Array = np.float32(1 / (abs(rows).max() or 1))  # type: ignore[assignment]
            geometry = values = sparse.csr_array(rows * self._factors, dtype=np.float32)
            self._columns = Marginals(values, None, blocks, shuffles)
        else:
            self._finder = EventFinder(np.asarray(rows))
            self._note_events(np.asarray(rows), sample)
            values, common = ranked(np.asarray(rows))
            self._columns = Marginals(values, common, blocks, shuffles)
            # A rare indicator then neither vanishes nor outweighs the other columns.
            spreads = np.sqrt(np.einsum("ij,ij->j", values, values) / len(values))
            self._factors = np.where(spreads > 0, spreads, 1) ** -0.5
            geometry = np.multiply(values, self._factors, order="C")
        self._mmd = Mmd(geometry, blocks, shuffles)
        self._graph, crowding = self._searched(rows, geometry, first[sample], search)
        traits = [_log_lengths(rows), _log_lengths(geometry), geometry.sum(axis=1), *crowding]
        ranks, common = _ranked_traits(np.column_stack(traits))
        self._traits = Marginals(ranks, common, blocks, shuffles)

        self._signs = np.zeros(both.n_rows, np.float32)
        in_X, used = np.arange(both.n_rows) < both.n_from_X, shuffles.block_of >= 0
        self._signs[used] = in_X[used] - in_X[used].mean()
        own = (in_X[sample] - in_X[sample].mean()).astype(np.float32)
        self._trait_ranks = np.zeros((both.n_rows, len(traits)), np.float32)
        self._trait_ranks[sample] = ranks
        self._witnesses = np.zeros((both.n_rows, 2))
        self._witnesses[sample] = np.column_stack([self._mmd.learn(own), self._graph.witness(own)])
        self._counts = self._stream(rows, search) if len(shuffles.others) else []
        if self._finder:
            self._counts += self._counted_events()
        self._counts = [counts for counts in self._counts if len(counts.columns)]

    def _note_events(self, rows: Array, numbers: Ints) -> None:
        assert self._finder is not None
        at, events = self._finder.events(rows)
        self._events.append((numbers[at].astype(np.int32), events.astype(np.int32)))

    def _searched(
        self, rows: Table, geometry: Matrix, first: Ints, search: Search
    ) -> tuple[Graph, list[Array]]:
        """Return the sample's graph, and two traits that say how crowded each row's place is."""
        setting = search.setting
        # Ties among neighbours go by position, so the nodes stay in the sample's random order.
        _, places, nodes = np.unique(first, return_index=True, return_inverse=True)
        distinct, nodes = np.unique(places[nodes], return_inverse=True)
        if len(distinct) == 1:
            return Graph(sparse.eye_array(1), nodes, self._shuffles), [0 * nodes, 0 * nodes]
        if setting.entry.metric is None or not isinstance(setting.bandwidth, str):
            searched = rows[distinct]  # A user's kernel or bandwidth is in the user's units.
        elif is_sparse(geometry):
            searched = geometry[distinct]
        else:  # A constant column keeps rows of few columns apart under the cosine kernel.
            searched = np.insert(geometry[distinct], geometry.shape[1], 1.5, axis=1)
        searcher = store(searched, setting, device=search.device, n_jobs=search.n_jobs).searcher
        found = all_polytopes(searcher, Queries(None, "X", progress=search.progress), setting)
        # Unlike the residual, these two hardly change if a row has a near copy in the other set.
        radii = farthest_candidates(found.distances, setting.n_neighbors)
        listings = np.bincount(found.indices.ravel(), minlength=len(distinct))
        return Graph(found.to_csr(), nodes, self._shuffles), [radii[nodes], listings[nodes]]

    def _stream(self, sample: Table, search: Search) -> list[Counts]:
        """Add the rows outside the sample. Their nearest landmarks stand in for neighbours."""
        shuffles, others = self._shuffles, self._shuffles.others
        table = None if is_sparse(sample) else RankTable(np.asarray(sample))
        traits, cells = np.empty((len(others), 5)), np.empty(len(others), np.int64)

        def summed(piece: slice) -> tuple[int, int, list[Matrix], Array]:
            numbers, common = others[piece], None
            rows, (start, blocks) = self._both.rows(numbers), shuffles.blocks_of(numbers)
            if table is None or self._finder is None:
                geometry = values = sparse.csr_array(rows * self._factors, dtype=np.float32)
            else:
                dense = np.asarray(rows)
                self._note_events(dense, numbers)
                values, common = table.ranks(dense), dense == self._finder.modes
                geometry = values * self._factors
            sums, self._witnesses[numbers, 0], cells[piece], far = self._mmd.summed(
                geometry, blocks
            )
            lengths = _log_lengths(rows), _log_lengths(geometry)
            traits[piece, :4] = np.column_stack([*lengths, geometry.sum(axis=1), far])
            return len(numbers), start, Marginals.summed(values, common, blocks), sums

        small = pieces(len(others), 8 * (row_bytes(sample, sample) + 1024))  # They fit the cache.
        with (
            ONE_BLAS_THREAD,
            ThreadPoolExecutor(thread_count(search.n_jobs)) as threads,
            tqdm(total=len(others), unit="row", disable=not search.progress) as bar,
        ):
            # The sums are added in order, so that the threads do not change their rounding.
            for count, start, by_column, by_landmark in threads.map(summed, small):
                self._columns.add(start, by_column)
                self._mmd.add(start, by_landmark)
                bar.update(count)
        sizes = np.bincount(cells)
        traits[:, 4] = sizes[cells]
        self._trait_ranks[others], common = _ranked_traits(traits)
        start, blocks = shuffles.blocks_of(others)
        self._traits.add(start, Marginals.summed(self._trait_ranks[others], common, blocks))
        in_cells = event_matrix(others, cells, (self._both.n_rows, len(sizes)))
        return [Counts(in_cells, np.full(len(sizes), -1), 0 * sizes, shuffles)]

    def _counted_events(self) -> list[Counts]:
        """Build the counts of rare events.

        Missing values are counted apart, as the commonest fault.
        """
        both = self._both
        rows, events = (np.concatenate(part) for part in zip(*self._events, strict=True))
        table = event_matrix(rows, events, (both.n_rows, 3 * len(both.sources)))
        columns, is_missing = np.repeat(both.sources, 3), np.repeat(both.is_missing, 3)
        is_stuck = np.arange(len(columns)) % 3 == 2
        families = np.where(np.repeat(both.is_category, 3), 2, is_stuck)
        chosen = np.flatnonzero(is_missing), np.flatnonzero(~is_missing)
        return [Counts(table[:, at], columns[at], families[at], self._shuffles) for at in chosen]

    def run(self, count: int, random: np.random.Generator) -> Outcome:
        lines, true = [], None
        bytes_each = self._columns.bytes_each + 8 * len(self._shuffles.sample)
        for choices in self._shuffles.choices(count, random, bytes_each):
            squares = self._columns.squares(choices)
            by_column, by_trait = map(Marginals.best, (squares, self._traits.squares(choices)))
            counted = [counts.squares(choices) for counts in self._counts]
            if true is None:
                true = by_column[0].copy(), by_trait[0], [(a[0], b[0]) for a, b in counted]
            largest = [
                statistic.max(axis=1) for statistic in (by_column, *(pair[1] for pair in counted))
            ]
            others = squares[:, 0].sum(axis=1), self._mmd(choices), self._graph(choices)
            lines.append([*largest, by_trait.max(axis=1), *others])
        assert true is not None
        statistics = np.hstack(lines, dtype=np.float64)
        return Outcome(
            *combine(statistics),
            *self._by_column(statistics, true[0], true[2]),
            self._excess(*true),
        )

    def _by_column(
        self, statistics: Floats, by_column: Array, counted: list[tuple[Array, Array]]
    ) -> tuple[Floats, Floats]:
        """Return the largest squared deviate of each user's column, and its adjusted p-value."""
        width = len(self._both.schema.names)
        families = [(0, self._both.sources, by_column, by_column)]
        for line, (counts, pair) in enumerate(zip(self._counts, counted, strict=True), 1):
            families += [(line, counts.columns, *pair)] if counts.columns[0] >= 0 else []
        squares, values = np.zeros(width), np.full((len(families), width), -np.inf)
        for at, (_, sources, plain, handicapped) in enumerate(families):
            np.maximum.at(squares, sources, plain)
            np.maximum.at(values[at], sources, handicapped)
        return squares, family_pvalues(statistics[[family[0] for family in families]], values)

    def _excess(
        self, by_column: Array, by_trait: Array, counted: list[tuple[Array, Array]]
    ) -> Floats:
        """Score how much each row looks like one of X's, by the best blend of the witnesses."""
        column, signs = self._both.column(int(by_column.argmax()))[:, None], self._signs
        trait = self._trait_ranks[:, [by_trait.argmax()]]
        events = zip(self._counts, counted, strict=True)
        witnesses = np.column_stack(
            [
                Marginals.witness(*ranked(column), signs),
                Marginals.witness(*ranked(trait), signs),
                self._witnesses,
                *(counts.witness(signs, int(pair[1].argmax())) for counts, pair in events),
            ]
        )
        witnesses -= witnesses.mean(axis=0)
        used = signs != 0
        return np.asarray(witnesses @ optimize.nnls(witnesses[used], signs[used])[0])
