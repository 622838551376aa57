"""Each row's weights over the others, as they are given or in a metric learned without it."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from nnklearn._data.folds import folds_of
from nnklearn._data.rows import Csr
from nnklearn._learn.metric import LearnedMetric
from nnklearn._learn.workers import Workers
from nnklearn._nnk.pipeline import each_piece, store
from nnklearn._nnk.setting import Setting
from nnklearn._search.index import RowsLike
from nnklearn._search.searcher import Queries, Searcher
from nnklearn._util.checks import thread_count
from nnklearn._util.types import Array, Ints, Mask

Matrix: TypeAlias = Array | Csr

_FOLDS = 3
_MOST_LEARNED = 12_000  # Rows that a fold's metric learns from. All the rows vote.


class Search(NamedTuple):
    setting: Setting
    candidates: object
    recall: float
    device: str
    n_jobs: int | None
    progress: bool


class NeighborVotes(NamedTuple):
    """A candidate votes with the mean target of all its copies, less those in the query's group.

    Only k copies can be candidates, and in a sorted table those would all have one label.
    """

    weights: Csr  # Rows by rows.
    shares: Csr  # Rows by sums: the weights again, on the sums of targets that `members` takes.
    members: Csr

    def average(self, targets: Matrix) -> Matrix:
        """For each row, the weighted mean of the others' lines of `targets`."""
        return self.shares @ (self.members @ targets)


def indicators(codes: Ints, width: int | None = None) -> Csr:
    """A line for each code, with a 1 in that column."""
    return sparse.csr_array(
        (np.ones(len(codes)), (np.arange(len(codes)), codes)), width and (len(codes), width)
    )


def _pooled(weights: Csr, cells: Ints, groups: Ints) -> NeighborVotes:
    """Rows of one cell are identical."""
    n_rows, edges = len(cells), weights.tocoo()
    keys, pairs, sizes = np.unique(cells * n_rows + groups, return_inverse=True, return_counts=True)
    wanted = cells[edges.col] * n_rows + groups[edges.row]
    places = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    own = keys[places] == wanted
    each = edges.data / (np.bincount(cells)[cells[edges.col]] - own * sizes[places])
    whole = sparse.csr_array((each, (edges.row, cells[edges.col])), (n_rows, cells.max() + 1))
    less = sparse.csr_array((-each[own], (edges.row[own], places[own])), (n_rows, len(keys)))
    members = sparse.vstack([indicators(cells).T, indicators(pairs).T], "csr")
    return NeighborVotes(weights, sparse.hstack([whole, less], "csr"), members)


def _lines(searcher: Searcher, groups: Ints | None, asked: Mask | None, search: Search) -> Csr:
    """Rows by rows. The lines of those that are not `asked` for are empty."""
    queries = Queries(None, "X", groups, progress=search.progress)
    if asked is not None:
        rows = np.flatnonzero(asked)
        own: Any = {"left_out": rows} if groups is None else {"own_groups": groups[rows]}
        queries = queries._replace(table=searcher.rows[rows], **own)
    found = sparse.vstack(
        [one.to_csr() for one in each_piece(searcher, queries, search.setting)], "csr"
    )
    return found if asked is None else indicators(rows, len(asked)).T.tocsr() @ found


def votes_of(weights: Csr) -> NeighborVotes:
    """Where no row is repeated."""
    return NeighborVotes(weights, weights, indicators(np.arange(weights.shape[0])))


def votes_among(
    X: RowsLike, groups: Ints | None, search: Search, asked: Mask | None = None
) -> NeighborVotes:
    setting, candidates, recall, device, n_jobs, _ = search
    searcher = store(
        X, setting, candidates=candidates, recall=recall, device=device, n_jobs=n_jobs
    ).searcher
    cells = searcher.first_copies(fetch=False)
    order = numbers = np.arange(len(cells))
    if np.all(cells == numbers):
        return votes_of(_lines(searcher, groups, asked, search))
    if candidates is None:
        # Rows that repeat are discrete, so distances tie too, and ties go to the earlier row.
        order = np.random.default_rng(0).permutation(len(cells))
        searcher = searcher.subset(order)
    weights = _lines(
        searcher,
        None if groups is None else groups[order],
        None if asked is None else asked[order],
        search,
    )
    back = np.argsort(order)
    return _pooled(weights[back][:, back], cells, numbers if groups is None else groups)


def learned_votes(
    X: RowsLike, targets: Array, task: str, units: Ints, search: Search
) -> NeighborVotes:
    """Each row finds its neighbours in a metric that has not seen its target, right or wrong.

    The rows of a unit are left out together.
    """
    folds = folds_of(units, targets[:, 0], _FOLDS, np.random.default_rng(0))
    y, groups = targets if targets.shape[1] > 1 else targets[:, 0], as_groups(units)
    # Each row's place, when the units are taken in a random order.
    order = np.random.default_rng(0).permutation(units.max() + 1)
    sizes = np.bincount(order[units])
    places = (sizes.cumsum() - sizes)[order[units]]

    def learned(fold: int, share: Workers) -> LearnedMetric:
        metric = LearnedMetric(task=task, random_state=fold, n_jobs=share.threads)
        known = folds != fold if folds.any() else np.ones(len(folds), bool)
        known &= places <= np.sort(places[known])[:_MOST_LEARNED][-1]
        several = groups is not None and len(np.unique(groups[known])) > 1
        return metric.fit(X, y, sample_weight=1.0 * known, groups=groups if several else None)

    metrics = Workers(thread_count(search.n_jobs)).each(learned, range(folds.max() + 1))
    parts = [
        votes_among(metric.transform(X), groups, search, folds == fold)
        for fold, metric in enumerate(metrics)
    ]
    return NeighborVotes(
        sum((part.weights for part in parts[1:]), parts[0].weights).tocsr(),
        sparse.hstack([part.shares for part in parts], "csr"),
        sparse.vstack([part.members for part in parts], "csr"),
    )


def as_groups(units: Ints) -> Ints | None:
    """None if each row is a unit by itself, or if all are one."""
    return units if 0 < units.max() < len(units) - 1 else None
