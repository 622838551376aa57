"""Each row's weights over the others, as they are given or in a metric learned without it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from nnklearn._analysis.permutations import Matrix
from nnklearn._data.folds import folds_of, units_of
from nnklearn._data.frames import Schema, read
from nnklearn._data.rows import Csr
from nnklearn._learn.metric import LearnedMetric
from nnklearn._nnk.pipeline import each_piece, store
from nnklearn._nnk.setting import Setting
from nnklearn._search.index import RowsLike
from nnklearn._search.searcher import Queries
from nnklearn._util.types import Array, Ints

_FOLDS = 3


class Search(NamedTuple):
    setting: Setting
    candidates: object
    recall: float
    device: str
    n_jobs: int | None
    progress: bool


class Votes(NamedTuple):
    """A candidate votes with the mean target of all its copies, less those in the query's group.

    Only k copies can be candidates, and in a sorted table those would all have one label.
    """

    weights: Csr  # Rows by rows.
    shares: Csr  # Rows by sums: the weights again, on the sums of targets that `members` takes.
    members: Csr

    def average(self, targets: Matrix) -> Matrix:
        """For each row, the weighted mean of the others' lines of `targets`."""
        return self.shares @ (self.members @ targets)


def indicators(codes: Ints) -> Csr:
    """A line for each code, with a 1 in that column."""
    return sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))


def _pooled(weights: Csr, cells: Ints, groups: Ints) -> Votes:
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
    return Votes(weights, sparse.hstack([whole, less], "csr"), members)


def votes_among(X: RowsLike, groups: Ints | None, search: Search) -> Votes:
    setting, candidates, recall, device, n_jobs, progress = search
    searcher = store(
        X, setting, candidates=candidates, recall=recall, device=device, n_jobs=n_jobs
    ).searcher
    cells = searcher.first_copies(fetch=False)
    order = numbers = np.arange(len(cells))
    repeats = np.any(cells != numbers)
    if repeats and candidates is None:
        # Rows that repeat are discrete, so distances tie too, and ties go to the earlier row.
        order = np.random.default_rng(0).permutation(len(cells))
        searcher = searcher.subset(order)
    own_rows = Queries(None, "X", None if groups is None else groups[order], progress=progress)
    weights = sparse.vstack(
        [one.to_csr() for one in each_piece(searcher, own_rows, setting)], "csr"
    )
    if not repeats:
        return Votes(weights, weights, indicators(numbers))
    back = np.argsort(order)
    return _pooled(weights[back][:, back], cells, numbers if groups is None else groups)


def _joined(parts: Sequence[Votes], folds: Ints) -> Votes:
    """Each row's line from the part of its own fold."""
    only = [sparse.diags_array(1.0 * (folds == fold)) for fold in range(len(parts))]
    weights = [rows @ part.weights for rows, part in zip(only, parts, strict=True)]
    return Votes(
        sum(weights[1:], weights[0]).tocsr(),
        sparse.hstack([rows @ part.shares for rows, part in zip(only, parts, strict=True)], "csr"),
        sparse.vstack([part.members for part in parts], "csr"),
    )


def learned_votes(
    X: RowsLike, targets: Array, task: str, groups: Ints | None, search: Search
) -> Votes:
    """Each row finds its neighbours in a metric that has not seen its target, right or wrong."""
    table = read(X)
    units = units_of(Schema.fitted(table).codes(table), targets, groups)
    folds, parts = folds_of(units, targets[:, 0], _FOLDS, np.random.default_rng(0)), []
    y = targets if targets.shape[1] > 1 else targets[:, 0]
    for fold in range(folds.max() + 1):
        metric = LearnedMetric(task=task, random_state=fold, n_jobs=search.n_jobs)
        metric.fit(X, y, sample_weight=1.0 * (folds != fold), groups=groups)
        parts.append(votes_among(metric.transform(X), groups, search))
    return _joined(parts, folds)
