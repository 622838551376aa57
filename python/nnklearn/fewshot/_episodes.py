"""Sampling few-shot episodes, and measuring methods on them."""

from __future__ import annotations

from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from nnklearn._analysis.intervals import mean_interval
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
    """Few-shot problems that `sample_episodes` drew from a labelled data set.

    Attributes
    ----------
    support, support_labels : ndarray of shape (n_episodes, ways · shots)
        The positions of each episode's labelled rows in the data set, and their labels.
    queries, query_labels : ndarray of shape (n_episodes, ways · queries)
        The positions of each episode's queries, and their true labels.
    """

    support: Ints
    support_labels: Array
    queries: Ints
    query_labels: Array


@record
class Evaluation:
    """A method's accuracy over many episodes.

    Subtract two evaluations of the same episodes, as `a - b`, to get their paired difference.

    Attributes
    ----------
    mean : float
        The mean accuracy.
    interval : (low, high)
        Student's 95% confidence interval for the mean.
    accuracies : ndarray of shape (n_episodes,)
        The accuracy on each episode.
    """

    mean: float
    interval: tuple[float, float]
    accuracies: Floats

    def __sub__(self, other: Evaluation) -> Evaluation:
        if self.accuracies.shape != other.accuracies.shape:
            raise ValueError("A paired difference needs evaluations on the same episodes.")
        return _summary(self.accuracies - other.accuracies)


def _summary(accuracies: Floats) -> Evaluation:
    low, high = mean_interval(accuracies, None, np.ones(len(accuracies)), 0.95).tolist()
    return Evaluation(mean=float(accuracies.mean()), interval=(low, high), accuracies=accuracies)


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
    """Draw random few-shot problems, called episodes, from a labelled data set.

    Each episode has a few labelled rows (its support) and some queries, from a few of the classes.
    No row occurs twice in one episode.

    Parameters
    ----------
    y : array-like of shape (n_rows,)
        The label of each row of the data set.
    n_episodes : int, default=600
        How many episodes to draw.
    ways : int, default=5
        The number of classes in an episode. They are drawn from the classes that have at least
        `shots + queries` rows.
    shots : int, default=1
        The number of labelled rows of each class.
    queries : int, default=15
        The number of queries of each class.
    dirichlet : float, default=None
        If given, the classes get unequal numbers of queries. Their shares are drawn from a
        Dirichlet distribution with this concentration, for which Veilleux and others (2021) use 2.
        A class with too few rows for its share gives all that it has, and the other classes make up
        the rest. So if the classes are small, lower `queries` to leave room for the imbalance.
    random_state : int or RandomState, default=None
        The seed for the draws.

    Returns
    -------
    Episodes
        The positions and labels of each episode's rows.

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
            f"ways={ways}, but only {len(members)} classes have the {shots + queries} rows "
            "that shots and queries need."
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
    """Run `classify` on many episodes, and measure its accuracy.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_columns)
        The rows of the data set.
    episodes : Episodes
        The episodes, as `sample_episodes` drew them from that data set's labels.
    method : str, default="nnk_adaptive"
        The few-shot method. See `classify`.
    n_neighbors : int, default=50
        How many of the nearest rows NNK chooses among. These are called a query's candidates.
    center : array-like of shape (n_columns,), default=None
        A mean to subtract from every row. See `classify`.
    unlabeled : array-like, default=None
        Rows to learn from in place of the queries. See `classify`.
    kernel : {"cosine", "gaussian", "laplacian"}, default="cosine"
        The measure of similarity between two rows. See `nnk_neighbors`.
    bandwidth : "local" or float, default="local"
        The width σ of the kernel. See `nnk_neighbors`.
    n_jobs : int or None, default=None
        The number of threads. None uses every core.
    progress : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    Evaluation
        The mean accuracy with its interval, and each episode's accuracy.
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
