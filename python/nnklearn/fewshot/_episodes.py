"""Sampling few-shot episodes, and measuring methods on them."""

from __future__ import annotations

from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.utils import check_random_state

from nnklearn._data.rows import TableLike, as_table, check_values
from nnklearn._data.targets import checked_labels, encode
from nnklearn._nnk.setting import Bandwidth
from nnklearn._util.checks import check_count, check_number
from nnklearn._util.pieces import pieces
from nnklearn._util.records import record
from nnklearn._util.types import Array, Floats, Ints, Seed
from nnklearn.fewshot._classify import classify


@record
class Episodes:
    """Row numbers, and those rows' labels.

    Attributes
    ----------
    support, support_labels : ndarray of shape (n_episodes, ways · shots)
    queries, query_labels : ndarray of shape (n_episodes, ways · queries)
    """

    support: Ints
    support_labels: Array
    queries: Ints
    query_labels: Array


@record
class Evaluation:
    """A method's accuracy over episodes. `a - b` is the paired difference on the same episodes.

    Attributes
    ----------
    mean : float
    interval : (low, high)
        Student's 95% interval for the mean.
    accuracies : ndarray of shape (n_episodes,)
    """

    mean: float
    interval: tuple[float, float]
    accuracies: Floats

    def __sub__(self, other: Evaluation) -> Evaluation:
        if self.accuracies.shape != other.accuracies.shape:
            raise ValueError("A paired difference needs evaluations on the same episodes.")
        return _summary(self.accuracies - other.accuracies)


def _summary(accuracies: Floats) -> Evaluation:
    mean, count = float(accuracies.mean()), len(accuracies)
    half = float(stats.t.ppf(0.975, count - 1) * stats.sem(accuracies)) if count > 1 else np.inf
    return Evaluation(mean=mean, interval=(mean - half, mean + half), accuracies=accuracies)


def sample_episodes(
    y: ArrayLike,
    *,
    n_episodes: int = 600,
    ways: int = 5,
    shots: int = 1,
    queries: int = 15,
    dirichlet: float | None = None,
    random_state: Seed = None,
) -> Episodes:
    """Draw episodes from the rows labelled `y`. No row occurs twice in an episode.

    Parameters
    ----------
    y : array-like of shape (n_rows,)
    n_episodes : int, default=600
    ways : int, default=5
        The classes in an episode, drawn from those with at least `shots + queries` rows.
    shots : int, default=1
    queries : int, default=15
        The support rows and the queries of each class.
    dirichlet : float, default=None
        Skew the queries: their class shares are drawn from a Dirichlet distribution of this
        concentration (2 in Veilleux et al., 2021). A class with too few rows for its share gives
        all that it has, and the others make up the rest. With small classes, lower `queries` to
        leave room for the skew.
    random_state : int or RandomState, default=None

    Returns
    -------
    Episodes

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from nnklearn import fewshot
    >>> X, y = load_digits(return_X_y=True)
    >>> episodes = fewshot.sample_episodes(y, n_episodes=50, random_state=0)
    >>> gain = fewshot.evaluate(X, episodes) - fewshot.evaluate(X, episodes, method="simpleshot")
    >>> gain.interval[0] > 0
    True
    """
    labels, random = checked_labels(y), check_random_state(random_state)
    ways, shots = check_count(ways, "ways"), check_count(shots, "shots")
    total = ways * check_count(queries, "queries")
    codes = encode(labels)[1]
    members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    members = [rows for rows in members if len(rows) >= shots + queries]
    if len(members) < ways:
        raise ValueError(
            f"ways={ways}, but only {len(members)} classes have {shots + queries} rows."
        )

    support, asked = [], []
    for _ in range(check_count(n_episodes, "n_episodes")):
        chosen = [members[i] for i in random.choice(len(members), ways, replace=False)]
        counts = np.full(ways, queries)
        if dirichlet is not None:
            shares = random.dirichlet(np.full(ways, check_number(dirichlet, "dirichlet", 0.01)))
            counts = _apportion(total, shares, np.array([len(rows) - shots for rows in chosen]))
        drawn = [
            random.choice(rows, shots + n, replace=False)
            for rows, n in zip(chosen, counts, strict=True)
        ]
        support.append(np.concatenate([rows[:shots] for rows in drawn]))
        asked.append(random.permutation(np.concatenate([rows[shots:] for rows in drawn])))
    return Episodes(
        support=np.array(support),
        support_labels=labels[np.array(support)],
        queries=np.array(asked),
        query_labels=labels[np.array(asked)],
    )


def _apportion(total: int, shares: Floats, limits: Ints) -> Ints:
    """Return counts in proportion to the shares, by Sainte-Laguë's rule, none beyond its limit."""
    seats = np.arange(total)
    claims = np.where(seats < limits[:, None], shares[:, None] / (seats + 0.5), -1)
    return np.bincount(
        np.argsort(-claims, axis=None, kind="stable")[:total] // total, minlength=len(shares)
    )


def evaluate(
    X: TableLike,
    episodes: Episodes,
    *,
    method: str = "nnk_adaptive",
    n_neighbors: int = 50,
    center: ArrayLike | None = None,
    unlabeled: ArrayLike | None = None,
    kernel: str = "cosine",
    bandwidth: Bandwidth = "local",
    n_jobs: int | None = None,
    progress: bool = False,
) -> Evaluation:
    """Run `classify` on episodes of the rows `X`.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_columns)
    episodes : Episodes
    method : str, default="nnk_adaptive"
    n_neighbors : int, default=50
    center : array-like of shape (n_columns,), default=None
    unlabeled : array-like, default=None
    kernel : {"cosine", "gaussian", "laplacian"}, default="cosine"
    bandwidth : "local" or float, default="local"
        These six are as in `classify`.
    n_jobs : int or None, default=None
        Threads. None uses every core.
    progress : bool, default=False
        Show a progress bar.

    Returns
    -------
    Evaluation
    """
    run = partial(
        classify,
        method=method,
        n_neighbors=n_neighbors,
        center=center,
        unlabeled=unlabeled,
        kernel=kernel,
        bandwidth=bandwidth,
        n_jobs=n_jobs,
    )
    table = as_table(X, "X")
    check_values(table, "X")
    if (last := max(episodes.support.max(), episodes.queries.max())) >= table.shape[0]:
        raise ValueError(f"The episodes use row {last}, but X has {table.shape[0]} rows.")
    size = episodes.support.shape[1] + episodes.queries.shape[1]
    accuracies = []
    for piece in pieces(len(episodes.support), 4 * size * table.shape[1], progress=progress):
        support = np.asarray(table[episodes.support[piece]])
        queries = np.asarray(table[episodes.queries[piece]])
        found = run(support, episodes.support_labels[piece], queries)
        accuracies.append((found.labels == episodes.query_labels[piece]).mean(axis=1))
    return _summary(np.concatenate(accuracies))
