"""Near copies and outliers, from one search of the rows among themselves."""

from typing import NamedTuple

import numpy as np
from scipy import sparse, stats
from scipy.sparse.csgraph import connected_components

from nnklearn._analysis.votes import NeighborVotes, VoteBatch
from nnklearn._data.copies import Copies, beyond_chance, near_pvalues
from nnklearn._data.frames import Reading
from nnklearn._data.frames.scaling import spread_of
from nnklearn._data.rows import Table, as_floats
from nnklearn._estimators.unsupervised.outlier_explanation import explained
from nnklearn._estimators.unsupervised.rarity import Rarity
from nnklearn._estimators.unsupervised.strangeness import learn
from nnklearn._nnk.pipeline import store
from nnklearn._nnk.polytopes import assemble
from nnklearn._nnk.setting import Setting
from nnklearn._search.searcher import Queries
from nnklearn._util.types import Floats, Ints, Mask

_SETTING = Setting.checked(50, "gaussian", "global", 0.0)  # NNKOutlierDetector has these defaults.
_RING = 20  # A row's distance to so many rows says how near its nearest should be.
_NEAR = 0.2  # A near copy is within this share of that distance, and nearer than chance allows.
# If the rows within a distance grow in proportion to it, this is the mean log ratio of the ring's
# last distance to those from a quarter of the way on.
_MEAN_LOG_RATIO = 0.55
_LEAST_GAP = 2.0**-14  # Gaps are told apart down to this share of the usual distance to the ring.
# An outlier's strangeness is at least this, and past the end of the tail that the others begin.
# A column's tail ends where about one table in e to this power would have a value beyond it.
_LEAST_STRANGENESS, _TAIL_MARGIN = 1.3, 3.0
_FEWEST_IN_A_TAIL = 10  # A column with fewer values above its median shows no tail.
_A_POPULATION = 0.015  # A larger share of far values in one column is a kind of row, and no fault.
_IN_THE_TAIL = 4  # A value lies in its column's tail if it is so many standard deviations out.


class Overlap(NamedTuple):
    rows: Ints
    originals: Ints  # The training row that each is a copy of.
    distances: Floats


def _tail_end(values: Floats, deviate: float) -> float:
    """Return where a column's upper tail reaches a normal deviate, if the tail is lognormal."""
    middle = np.nanmedian(values)
    above = values[values > middle] - middle
    if len(above) < _FEWEST_IN_A_TAIL:
        return np.inf
    # In a normal distribution, these two lie at the deviates 0.82 and 1.64.
    near, far = np.quantile(above, [0.588, 0.9])
    growth = np.clip(np.log(max(far / near - 1, 1)) / 0.82 + 2 / np.sqrt(len(above)), 0, 3)
    return float(
        middle + (far + above.min()) * np.expm1(growth * deviate) / np.expm1(growth * 1.64)
    )


def _lowest_linked(n_rows: int, *links: tuple[Ints, Ints]) -> Ints:
    """Return the lowest row that each row is linked to, by any steps."""
    left, right = (np.concatenate(side) for side in zip(*links, strict=True))
    labels = connected_components(
        sparse.coo_array((np.ones(len(left)), (left, right)), (n_rows,) * 2), False
    )[1]
    return np.unique(labels, return_index=True)[1][labels]


class Survey:
    """The strangeness of a table's rows, and the candidates that were found on the way."""

    def __init__(self, reading: Reading, n_jobs: int | None) -> None:
        self._reading, self._rarity = reading, Rarity.fitted(reading.schema, reading.codes)
        stored = store(reading.rows, _SETTING, n_jobs=n_jobs)
        self._judge, _, scores, self._found = learn(
            stored, _SETTING, lambda rows: rows.searcher, self._rarity, reading.codes
        )
        self.strangeness: Floats = -scores / np.maximum(1 + scores, 1e-15)
        distinct = self._judge.usual.distinct
        self._own_searcher, self._numbers = distinct.store.searcher, np.unique(distinct.first)
        lengths = np.vstack([nearest.distances[:, :_RING] for _, nearest in self._found])
        self._lengths = self._own_searcher.backend.reported(lengths)
        # The rows within a distance grow as its power. A low estimate of that lists fewer rows.
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = self._lengths[:, -1:] / self._lengths[:, lengths.shape[1] // 4 : -1]
            powers = _MEAN_LOG_RATIO * ratios.shape[1] / np.log(ratios).sum(axis=1)
        self._power = max(np.quantile(np.nan_to_num(powers, nan=1, posinf=100), 0.25), 1)

    def _near_copies(self, rows: Table, lengths: Floats, nearest: Ints, *, are_own: bool) -> Ints:
        """Find the `rows` that are nearer to their `nearest` training row than chance allows.

        Chance has two accounts, and both must fail. The `lengths` to the next rows know how numbers
        vary together, and the model of copies knows how often discrete values agree. Rows that
        `are_own` are the distinct training rows.
        """
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = np.nan_to_num(lengths[:, 0] / lengths[:, -1], nan=1)
        chances = np.where(ratios > 0, lengths.shape[1] * ratios**self._power, 1)
        if not len(near := np.flatnonzero(beyond_chance(chances) & (ratios < _NEAR))):
            return near
        _, codes, scaling, table = self._reading
        asked, originals = self._numbers[near] if are_own else near, nearest[near]
        gaps = np.abs(as_floats(rows[asked]) - as_floats(table[originals])).max(axis=1)
        gaps = np.maximum(gaps, _LEAST_GAP * np.median(lengths[near, -1]))
        sources = np.arange(table.shape[0])
        if are_own:
            sources = _lowest_linked(len(sources), (asked, originals))
        numbers = np.asarray(table[sources])[:, : len(scaling.numbers)]
        missing = np.isnan(as_floats(codes[:, scaling.flagged]))
        categories = np.hstack([as_floats(codes[:, scaling.categories]), missing])[sources]
        by_columns = near_pvalues(numbers, categories, originals, gaps)
        chances[near] = np.maximum(chances[near], by_columns)
        return near[beyond_chance(np.where(ratios < _NEAR, chances, 1))[near]]

    def with_near_copies(self, originals: Ints) -> Ints:
        """Given the first of each row's copies, return the first of its copies and near copies."""
        rows = np.arange(len(originals))
        nearest = self._numbers[np.concatenate([found.indices[:, 0] for _, found in self._found])]
        near = self._near_copies(self._reading.rows, self._lengths, nearest, are_own=True)
        return _lowest_linked(len(rows), (rows, originals), (self._numbers[near], nearest[near]))

    def distances(self, rows: Ints, others: Ints) -> Floats:
        table = self._reading.rows
        return np.asarray(np.linalg.norm(as_floats(table[rows]) - as_floats(table[others]), axis=1))

    def copies_among(self, codes: Table) -> Overlap:
        """Find the rows among these codes that are copies or near copies of training rows."""
        n_rows = self._reading.codes.shape[0]
        first = Copies(self._reading.codes, codes).proven()[n_rows:]
        is_equal = first < n_rows
        table = self._reading.scaling.rows(codes)
        found = self._own_searcher.nearest(Queries(table, "test"), self._lengths.shape[1])
        nearest = self._numbers[found.indices[:, 0]]
        near = self._near_copies(table, found.distances, nearest, are_own=False)
        rows, originals = (
            np.union1d(np.flatnonzero(is_equal), near),
            np.where(is_equal, first, nearest),
        )
        return Overlap(rows, originals[rows], np.where(is_equal, 0, found.distances[:, 0])[rows])

    def outliers(self) -> Mask:
        """Find the rows that are stranger than the others' tail explains, or hold such a value."""
        low, high = np.quantile(np.log(self.strangeness + 1e-9), [0.75, 0.95])
        n_rows, schema = len(self.strangeness), self._reading.schema
        steps = np.log(0.05 * n_rows) + 1
        found = self.strangeness > max(
            _LEAST_STRANGENESS, np.exp(high + (high - low) / np.log(5) * steps)
        )
        if self._rarity is not None:
            codes = self._rarity.places[schema.sizes[self._rarity.places] == 0]
            deviate = stats.norm.isf(np.exp(-_TAIL_MARGIN) / (2 * n_rows * max(1, len(codes))))
            columns = as_floats(self._reading.codes[:, codes]).T
            # One value in a long tail makes a row strange, so its own column is the judge of that.
            deviations = (
                np.abs(values - np.nanmedian(values)) / spread_of(values[values == values])
                for values in columns
            )
            found &= sum(deviation > _IN_THE_TAIL for deviation in deviations) != 1
            for values in columns:
                is_far = (values > _tail_end(values, deviate)) | (
                    -values > _tail_end(-values, deviate)
                )
                if is_far.sum() <= max(_FEWEST_IN_A_TAIL, _A_POPULATION * n_rows):
                    found |= is_far & (self.strangeness > np.exp(high))
        return found

    def strangest_columns(self, rows: Ints) -> Floats:
        """Return each column's share in those rows' strangeness."""
        _, codes, scaling, table = self._reading
        queries = Queries(table[rows], "X")
        return explained(self._judge, queries, codes[rows], scaling.schema.names, scaling).by_column

    def votes(self, setting: Setting) -> NeighborVotes:
        """Weigh the candidates that the search found. This is for rows that are all distinct."""
        batches = []
        for piece, nearest in self._found:
            rule = setting.capped(nearest.indices.shape[1]).rule()
            distances, (weighed,) = self._own_searcher.weigh(nearest, [rule])
            found = assemble(distances, nearest.indices, weighed, len(self._numbers))
            batches.append(VoteBatch.of(self._numbers[piece], found))
        return NeighborVotes(batches)
