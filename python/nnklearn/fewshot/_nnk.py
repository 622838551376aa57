"""The NNK few-shot methods."""

import numpy as np
from scipy import sparse
from scipy.special import softmax

from nnklearn import _core
from nnklearn._data.rows import Csr, as_rows
from nnklearn._nnk.pipeline import all_polytopes, store
from nnklearn._nnk.solve import naming_bad_problems
from nnklearn._search.searcher import Queries
from nnklearn._util.types import Floats
from nnklearn.fewshot._task import Task, dots, unit


def algorithm_1(task: Task) -> Floats:
    """Run the paper's method, by NNK or by kernel-weighted kNN as the task's setting says."""
    rows = as_rows(task.rows.reshape(-1, task.rows.shape[2]))
    metric, rule = task.setting.entry.metric, task.setting.rule()
    assert metric is not None
    with naming_bad_problems("An episode's row"):
        return _core.label_episodes(
            metric.space(rows), task.codes, task.n_classes, rule, task.threads
        )


def _graph(task: Task) -> Csr:
    """Return D^−½ W D^−½ for each episode's symmetric NNK graph, as the blocks of one matrix."""
    stores = (store(rows, task.setting, n_jobs=task.threads) for rows in task.rows)
    directed = sparse.block_diag(
        [all_polytopes(stored.searcher, Queries(), task.setting).to_csr() for stored in stores]
    )
    weights = sparse.csr_array(directed + directed.T)
    scale = 1 / np.sqrt(weights.sum(axis=1))
    return weights.multiply(scale).multiply(scale[:, None]).tocsr()


def adaptive(task: Task, *, nearness: float = 0.7, voting: float = 4.5) -> Floats:
    """Run Algorithm 1, and then a relaxation that lets the classes find their own sizes.

    Each step moves a query's probabilities half-way to the softmax of four terms: its mean cosine
    to each class's other members, in units of the episode's spread of cosines; its NNK neighbours'
    vote; Algorithm 1's answer; and a mild brake on the larger classes. Labelled rows count twice.
    The constants were chosen once, on DINOv2 features of CIFAR-10 and Omniglot.
    """
    first, rows, graph = algorithm_1(task), unit(task.rows), _graph(task)
    size, known = rows.shape[1], 2 * task.one_hot()
    cosines = dots(rows, rows)
    spread = cosines[:, ~np.eye(size, dtype=bool)].std(axis=1)[:, None, None]
    cosines[:, np.arange(size), np.arange(size)] = 0
    # The more rivals a class has, the larger the lead it needs to keep most of the probability.
    found, sharpness = first, max(1, np.log(task.n_classes) / np.log(5))
    for _ in range(12):
        members = np.hstack([known, found])
        closeness = (
            cosines[:, task.n_support :] @ members / (members.sum(axis=1, keepdims=True) - found)
        )
        votes = graph @ members.reshape(-1, task.n_classes)
        votes = votes.reshape(members.shape)[:, task.n_support :]
        brake = np.log1p(found.sum(axis=1, keepdims=True))
        scores = (
            nearness * closeness / np.maximum(spread, 1e-12)
            + voting * votes
            + 0.45 * first
            - 0.6 * brake
        )
        found = (found + softmax(sharpness * scores, axis=2)) / 2
    return found
