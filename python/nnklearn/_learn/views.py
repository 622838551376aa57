"""A map with its index, and the evidence that its polytopes give about a query."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from nnklearn._data.rows import Csr, as_floats
from nnklearn._learn.maps import Map
from nnklearn._learn.pool import Pool
from nnklearn._nnk.pipeline import polytopes
from nnklearn._nnk.setting import Setting
from nnklearn._search.index import Index, searcher_of
from nnklearn._search.searcher import Queries
from nnklearn._util.pieces import pieces
from nnklearn._util.types import Array, Floats, Ints

# Arrays with a line for each query. "votes" and "shifts" have a second axis, for the ridges.
#   votes     The polytope's mean of the targets, or of the classes' indicators.
#   shifts    The query's trend less the polytope's mean trend: what the polytope misses of it.
#   trend     The linear fit, or the class-mean scores.
#   reach     The mean distance to the nearest points.
# For classes: each one's share of the "candidates", "cosines" to the means, and the "prior".
# For values: the spread about the trend of the "nearest" points, and of all the "candidates".
Evidence: TypeAlias = dict[str, Floats]

CANDIDATES = 64  # On 14 tables, 32 and 128 both gave a test error 0.3% to 0.8% higher.
_NEAREST = 12


class Neighborhoods(NamedTuple):
    """A row's weight in a vote is its point's entry in `shares` times its sample weight."""

    points: Ints
    distances: Floats
    shares: Floats  # (queries, ridges, candidates)
    residuals: Floats  # (queries, ridges)


def spread_over(values: Array, columns: Ints, width: int) -> Csr:
    """Line i holds values[i] in the columns `columns[i]`."""
    starts = np.arange(0, columns.size + 1, columns.shape[1])
    return sparse.csr_array((values.flatten(), columns.flatten(), starts), (len(columns), width))


@dataclass(frozen=True)
class View:
    """The i-th row present in the index is the pool's point i."""

    map: Map
    index: Index
    sums: Floats  # For each class, the weighted sum of the coordinates that carry the trend.

    @classmethod
    def built(cls, map: Map, rows: Array, pool: Pool, device: str, n_jobs: int | None) -> "View":
        return cls(map, Index(rows, device=device, n_jobs=n_jobs), np.zeros(0)).recounted(pool)

    def _tails(self, rows: Array) -> Array:
        return rows[:, rows.shape[1] - len(self.map.trend) :]

    def _stored_tails(self, points: Ints) -> Array:
        return self._tails(np.asarray(searcher_of(self.index).rows[points]))

    def counted(self, totals: Csr, points: Ints) -> "View":
        """With more weight of each class at those points."""
        sums = self.sums.copy()
        for piece in pieces(len(points), 12 * self.map.width):
            sums += totals[piece].T @ self._stored_tails(points[piece])
        return replace(self, sums=sums)

    def recounted(self, pool: Pool) -> "View":
        view = replace(self, sums=np.zeros((pool.n_classes.sum(), len(self.map.trend))))
        return view.counted(pool.totals, np.arange(len(pool.keys))) if pool.classifies else view

    def changed(self, added: Array | None = None, removed: Ints | None = None) -> "View":
        index = copy.copy(self.index)
        if added is not None and len(added):
            index.add(added)
        if removed is not None and len(removed):
            index.remove(index.ids[removed])
        return replace(self, index=index)

    def neighborhoods(
        self, rows: Array, pool: Pool, ridges: Floats, n_jobs: int | None
    ) -> Neighborhoods:
        settings = [Setting(CANDIDATES, self.map.kernel, self.map.bandwidth, r) for r in ridges]
        searcher = searcher_of(self.index)._replace(n_jobs=n_jobs)
        found = [one for _, one in polytopes(searcher, Queries(rows), settings)]
        points = np.concatenate([one[0].indices for one in found])
        distances = np.concatenate([one[0].distances for one in found])
        shares = np.concatenate([np.stack([p.weights for p in one], axis=1) for one in found])
        residuals = np.concatenate([np.stack([p.residual for p in one], axis=1) for one in found])
        # A point of c rows has a c-th of the noise, so its weight grows with c, but not for ever.
        shares /= 1 + pool.counts[points][:, None] / self.map.saturation
        shares /= (shares * pool.masses[points][:, None]).sum(axis=2, keepdims=True)
        return Neighborhoods(points, distances, shares, residuals)

    @cached_property
    def _trend_sums(self) -> Floats:
        return self.sums @ self.map.trend

    def evidence(self, rows: Array, pool: Pool, near: Neighborhoods) -> Evidence:
        n_queries, n_ridges, _ = near.shares.shape
        points, masses = near.points, pool.masses[near.points]

        def mean(shares: Floats, totals: Array) -> Floats:
            return as_floats(spread_over(shares, points, len(pool.keys)) @ totals)

        votes = np.stack([mean(near.shares[:, r], pool.totals) for r in range(n_ridges)], axis=1)
        found = {"votes": votes, "reach": near.distances[:, :_NEAREST].mean(axis=1)}
        tails = self._tails(rows).astype(np.float64)
        missed = np.empty((n_queries, n_ridges, tails.shape[1] if pool.classifies else 0))
        trend = tails @ self.map.trend if len(self.map.trend) else np.zeros_like(votes[:, 0])
        around = np.zeros((*points.shape, 0 if pool.classifies else trend.shape[1]))
        size = 4 * self.map.width * min(CANDIDATES, 1 + 4 * len(pool.keys) // n_queries)
        for piece in pieces(n_queries, size) if len(self.map.trend) else ():
            distinct, places = np.unique(points[piece], return_inverse=True)
            stored, places = self._stored_tails(distinct), places.reshape(-1, points.shape[1])
            if not pool.classifies:
                around[piece] = (stored @ self.map.trend)[places]
                continue
            for r in range(n_ridges):
                shares = (near.shares[piece, r] * masses[piece]).astype(np.float32)
                weights = spread_over(shares, places, len(distinct))
                weights.eliminate_zeros()
                missed[piece, r] = tails[piece] - weights @ stored

        if pool.classifies:
            evenly = 1 / (1 + pool.counts[points] / self.map.saturation)
            evenly /= (evenly * masses).sum(axis=1, keepdims=True)
            found["candidates"] = mean(evenly, pool.totals)
            return found | self._class_scores(tails, missed, pool)
        weights = near.shares * masses[:, None]
        found |= {"trend": trend, "shifts": trend[:, None] - weights @ around}
        sums, squares = (one[points] / masses[..., None] for one in (pool.totals, pool.squares))
        first, second = sums - around, squares - 2 * around * sums + around**2
        for name, count in (("nearest", _NEAREST), ("candidates", CANDIDATES)):
            # Enough points for that many rows.
            counts = pool.counts[points]
            even = np.clip(count - (counts.cumsum(axis=1) - counts), 0, counts)[:, None]
            even = even / even.sum(axis=2, keepdims=True)
            found[name] = np.sqrt(np.maximum(even @ second - (even @ first) ** 2, 0))[:, 0]
        return found

    def _class_scores(self, tails: Floats, missed: Floats, pool: Pool) -> Evidence:
        masses, trend = pool.class_masses, tails @ self.map.trend
        outputs = np.repeat(np.arange(len(pool.n_classes)), pool.n_classes)
        means = self._trend_sums / np.where(masses > 0, masses, np.inf)[:, None]
        means *= outputs[:, None] == self.map.trend_outputs
        products, squares = trend @ means.T, np.square(means).sum(axis=1)
        lengths = np.linalg.norm(trend, axis=1, keepdims=True) * np.sqrt(squares)
        prior = masses / masses[pool.outputs[0]].sum()
        lines = missed.reshape(missed.shape[0] * missed.shape[1], -1 if missed.size else 0)
        shifts = np.linalg.multi_dot([lines, self.map.trend, means.T])
        return {
            "trend": products - squares / 2,
            "cosines": products / np.maximum(lengths, 1e-300),
            "shifts": shifts.reshape(*missed.shape[:2], -1),
            "prior": np.broadcast_to(prior, products.shape),
        }


def averaged(parts: list[Evidence]) -> Evidence:
    """Over views of the same queries."""
    return {name: np.add.reduce([part[name] for part in parts]) / len(parts) for name in parts[0]}


def stacked(parts: list[Evidence]) -> Evidence:
    """Over different queries."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
