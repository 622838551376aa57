"""How strange a query is beside some fitted rows, as `NNKOutlierDetector` defines it.

The detector and the audit's report both rest on this file. `learn` measures what is `Usual` among
the rows, and a `Judge` scores queries against that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from nnklearn._data.rows import Table
from nnklearn._estimators.unsupervised.distinct_rows import DistinctRows, without_near_copies
from nnklearn._estimators.unsupervised.embeddings import length_scale, log_lengths
from nnklearn._estimators.unsupervised.rarity import Rarity, log_scale
from nnklearn._nnk.pipeline import farthest_candidates
from nnklearn._nnk.polytopes import Polytopes, assemble
from nnklearn._nnk.setting import Setting
from nnklearn._nnk.solve import naming_bad_problems
from nnklearn._nnk.stored import Stored
from nnklearn._nnk.ties import each_candidates
from nnklearn._search.searcher import Queries, Searcher
from nnklearn._search.selection import Nearest
from nnklearn._util.types import Array, Floats

# This is a share of the usual radius. A cluster that is tighter still makes the queries beside it
# no stranger.
_LEAST_RADIUS = 0.01
_COMMON_SHARE = 0.1  # A row that makes up this share of all is half as strange for it.
# This is a share of the usual distance to the nearest row. In more than a few dimensions, little
# but a copy with some noise is so close. In fewer, other candidates take the place of one that is.
_NEAR_COPY = 0.25


def _mean_of_real(values: Floats, distances: Floats) -> Floats:
    return values.mean(axis=1, where=np.isfinite(distances))


def _median_of_positive(radii: Floats) -> float:
    return float(np.median(radii[radii > 0])) if radii.any() else 1.0


def _whole_rarities(by_code: Array) -> Floats:
    return 1 + by_code.sum(axis=1, dtype=np.float64)


def _among(distinct: DistinctRows, setting: Setting) -> Setting:
    """Take at most half of the rows as candidates, so that the other half may be any outliers."""
    return setting.capped(len(distinct.copies) // 2)


class Usual(NamedTuple):
    """What was measured on the fitted rows. A detector saves these fields under their names."""

    distinct: DistinctRows
    near: float  # A row within this distance of a query counts as its copy.
    radii: Floats  # For each distinct row, the mean distance to its candidates.
    usual_radius: float
    usual_copies: float
    # These three are None if the rows have no rarity.
    rarity: Rarity | None = None
    own_rarities: Array | None = None
    rarity_scale: tuple[float, float, float] | None = None
    # These two are None unless the rows were found to be embeddings.
    log_lengths: Floats | None = None
    length_scale: tuple[float, float] | None = None

    def rarities_by_code(self, codes: Table | None) -> Array:
        """Return how rare each value of each row is. None stands for the fitted rows."""
        assert self.rarity is not None
        assert self.own_rarities is not None
        return self.own_rarities if codes is None else self.rarity.by_code(codes)

    def scores(self, strangeness: Floats, queries: Queries, codes: Table | None) -> Floats:
        """Return the scores. A row's length or its scaled rarity may raise its strangeness."""
        if self.log_lengths is not None and self.length_scale is not None:
            logs = self.log_lengths if queries.table is None else log_lengths(queries.table)
            usual, far = self.length_scale
            strangeness = np.maximum(strangeness, np.abs(logs - usual) / far)
        if self.rarity is not None and self.rarity_scale is not None:
            start, slope, to = self.rarity_scale
            by_rarity = to + slope * (np.log(_whole_rarities(self.rarities_by_code(codes))) - start)
            strangeness = np.maximum(strangeness, np.exp(np.minimum(by_rarity, 30)))
        return 1 / (1 + strangeness) - 1


class Judge(NamedTuple):
    """Measures the strangeness that queries have by their neighbours."""

    usual: Usual
    setting: Setting  # It holds the measured σ, if there is one.
    searcher_of: Callable[[Stored], Searcher]

    def polytopes(
        self, queries: Queries, found: Iterable[tuple[slice, Nearest]] = ()
    ) -> Iterator[Polytopes]:
        """Yield polytopes over the distinct rows. `found` has the candidates, if known."""
        distinct = self.usual.distinct
        searcher, setting = self.searcher_of(distinct.store), _among(distinct, self.setting)
        if setting.needs_global_bandwidth:  # "global" was set after a fit that measured no σ.
            setting = setting._replace(bandwidth=self.usual.usual_radius)
        asked = queries._replace(skip_equal=queries.table is not None)
        for piece, nearest in found or each_candidates(searcher, asked, setting.n_neighbors):
            apart = without_near_copies(searcher, nearest, self.usual.near)
            with naming_bad_problems("Query", piece.start):
                distances, (weighed,) = searcher.weigh(apart, [setting.rule()])
            yield assemble(distances, apart.indices, weighed, len(distinct.copies))

    def of_polytopes(self, found: Polytopes) -> Floats:
        """Return the strangeness of some queries, before `familiarity` divides it."""
        # This is the distance at which a single row would leave the same residual. The nearest
        # row's distance is used instead if it is smaller.
        with np.errstate(divide="ignore", invalid="ignore"):
            alone = self.setting.entry.distance(np.sqrt(1 - found.residual), found.bandwidth)
        left, usual_radius = np.fmin(alone, found.distances[:, 0]), self.usual.usual_radius
        radius = _mean_of_real(found.distances, found.distances)
        around = _mean_of_real(self.usual.radii[found.indices], found.distances) / usual_radius
        return (left + radius) / (2 * usual_radius * np.sqrt(around + _LEAST_RADIUS))

    def familiarity(self, queries: Queries) -> Floats | float:
        """Return the divisor of each query's strangeness, for its copies among the rows."""
        distinct = self.usual.distinct
        if distinct.repeated is None:
            return 1.0
        copies = distinct.copies_near(self.searcher_of(distinct.repeated), queries, self.usual.near)
        as_usual = (np.minimum(copies, self.usual.usual_copies) - 1) / self.setting.n_neighbors
        return 1 + (as_usual + (copies - 1) / (_COMMON_SHARE * len(distinct.first))) ** 2

    def strangeness(self, queries: Queries, found: Iterable[tuple[slice, Nearest]] = ()) -> Floats:
        parts = [self.of_polytopes(piece) for piece in self.polytopes(queries, found)]
        return self.usual.distinct.for_every_row(
            np.concatenate(parts) / self.familiarity(queries), queries
        )


class Learned(NamedTuple):
    judge: Judge
    bandwidth: float | None  # The global σ, if the setting asked for one.
    scores: Floats  # For each fitted row.
    found: list[tuple[slice, Nearest]]  # The candidates of the distinct rows, a piece at a time.


def learn(
    stored: Stored,
    setting: Setting,
    searcher_of: Callable[[Stored], Searcher],
    rarity: Rarity | None,
    codes: Table,
    *,
    own_log_lengths: Floats | None = None,
    merges_copies: bool = True,
    progress: bool = False,
) -> Learned:
    """Search the rows among themselves, and measure what is usual.

    `codes` are what the rows were made from, and `own_log_lengths` are given for embeddings.
    """
    own_rows = Queries(None, "X", progress=progress)
    setting.capped(stored.searcher.available(own_rows))  # This refuses too few rows.
    first = stored.searcher.first_copies(fetch=False)
    if not merges_copies or not first.any():
        first = np.arange(len(first))
    distinct = DistinctRows.of(stored, first)

    searcher, count = searcher_of(distinct.store), _among(distinct, setting).n_neighbors
    found = list(each_candidates(searcher, own_rows, count))
    distances = [searcher.backend.reported(nearest.distances) for _, nearest in found]
    near = _NEAR_COPY * _median_of_positive(np.concatenate([piece[:, 0] for piece in distances]))
    sigma = None
    if setting.needs_global_bandwidth:
        sigma = _median_of_positive(np.hstack([farthest_candidates(d, count) for d in distances]))
        setting = setting._replace(bandwidth=sigma)
    apart = (without_near_copies(searcher, nearest, near) for _, nearest in found)
    distances = [searcher.backend.reported(nearest.distances) for nearest in apart]
    radii = np.concatenate([_mean_of_real(piece, piece) for piece in distances])
    usual_copies = float(np.median(np.bincount(first)[first]))
    usual = Usual(distinct, near, radii, _median_of_positive(radii), usual_copies)
    strangeness = Judge(usual, setting, searcher_of).strangeness(own_rows, found)

    if own_log_lengths is not None:
        scale = length_scale(own_log_lengths)
        usual = usual._replace(log_lengths=own_log_lengths, length_scale=scale)
    if rarity is not None:
        by_code = rarity.by_code(codes)
        (to, spread), (start, own) = map(log_scale, (strangeness, _whole_rarities(by_code)))
        # The floor keeps a few discrete columns, whose rarities nearly tie, from deciding the
        # score.
        usual = usual._replace(
            rarity=rarity, own_rarities=by_code, rarity_scale=(start, spread / max(own, 0.1), to)
        )
    scores = usual.scores(strangeness, own_rows, None)
    return Learned(Judge(usual, setting, searcher_of), sigma, scores, found)
