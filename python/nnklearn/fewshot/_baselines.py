"""The methods that the paper's Table 2 compares with, at their published settings.

Each returns the queries' class probabilities. All but PT+MAP start from rows of unit length. The
keyword arguments are what bench/few_shot.py tunes.
"""

import numpy as np
from scipy.special import log_softmax, softmax

from nnklearn._util.types import Floats
from nnklearn.fewshot._task import Task, class_means, dots, squared_distances, unit


def simpleshot(task: Task) -> Floats:
    """Wang et al. (2019): the nearest class mean."""
    support, queries = task.split(unit(task.rows))
    return softmax(-10 * squared_distances(queries, class_means(support, task.one_hot())), axis=2)


def laplacianshot(task: Task, *, laplacian: float = 1, neighbors: int = 2) -> Floats:
    """Ziko et al. (2020): rectified prototypes, and a Laplacian term over the two nearest."""
    support, queries = task.split(unit(task.rows))
    queries = queries + (support.mean(axis=1) - queries.mean(axis=1))[:, None]
    rows = np.hstack([support, queries])
    cosines = dots(unit(rows), unit(class_means(support, task.one_hot())))
    members = softmax(10 * cosines, axis=2) * (cosines == cosines.max(axis=2, keepdims=True))
    prototypes = members.swapaxes(1, 2) @ rows / np.maximum((members > 0).sum(axis=1), 1)[..., None]
    unary, n_queries = squared_distances(queries, prototypes), queries.shape[1]

    among = squared_distances(queries, queries) + np.diag(np.full(n_queries, np.inf))
    nearest = np.argsort(among, axis=2, kind="stable")[:, :, : min(neighbors, n_queries - 1)]
    episode = np.arange(len(rows))[:, None, None]
    strength = laplacian * (0.7 if task.n_support == task.n_classes else 0.3)
    found = softmax(-unary, axis=2)
    for _ in range(20):
        found = softmax(strength * found[episode, nearest].sum(axis=2) - unary, axis=2)
    return found


def _propagator(rows: Floats, alpha: float) -> Floats:
    squares = squared_distances(rows, rows)
    off_diagonal = ~np.eye(rows.shape[1], dtype=bool)
    scale = squares[:, off_diagonal].std(axis=1)[:, None, None]
    affinity = np.exp(-squares / np.where(scale > 0, scale, 1)) * off_diagonal
    root = np.sqrt(np.maximum(affinity.sum(axis=2, keepdims=True), 1e-300))
    return np.linalg.inv(np.eye(rows.shape[1]) - alpha * (affinity / root / root.swapaxes(1, 2)))


def epnet(task: Task, *, feature_alpha: float = 0.5, label_alpha: float = 0.2) -> Floats:
    """Rodríguez et al. (2020), the inference step: propagate the features, then the labels."""
    rows = unit(task.rows)
    spreading = _propagator(_propagator(rows, feature_alpha) @ rows, label_alpha)
    votes = np.maximum(spreading[:, task.n_support :, : task.n_support] @ task.one_hot(), 1e-300)
    return votes / votes.sum(axis=2, keepdims=True)


def pt_map(task: Task, *, sharpness: float = 10, rate: float = 0.2) -> Floats:
    """Hu et al. (2021): a power transform, then optimal transport into equal classes.

    The published transform needs non-negative features. Negative ones keep their sign.
    """
    rows = np.asarray(task.rows, np.float64)
    parts = task.split(unit(np.copysign(np.sqrt(np.abs(rows) + 1e-6), rows)))
    support, queries = (unit(part - part.mean(axis=1, keepdims=True)) for part in parts)
    rows, known = np.hstack([support, queries]), task.one_hot()
    centres, each = class_means(support, known), queries.shape[1] / task.n_classes

    def transport() -> Floats:
        plan = np.exp(-sharpness * squared_distances(queries, centres))
        plan /= plan.sum(axis=2, keepdims=True)
        for _ in range(1000):
            excess = plan.sum(axis=1, keepdims=True) / each
            if np.abs(excess - 1).max() < 1e-6:
                break
            plan /= excess
            plan /= plan.sum(axis=2, keepdims=True)
        return plan

    for _ in range(20):
        centres += rate * (class_means(rows, np.hstack([known, transport()])) - centres)
    return transport()


def finetune(task: Task, *, rate: float = 5e-5) -> Floats:
    """Dhillon et al. (2020), approximated: only the linear head is trained, not the network."""
    support, queries = task.split(unit(task.rows))
    known = task.one_hot()
    head = np.dstack([unit(class_means(support, known)), np.zeros((len(known), task.n_classes))])
    support, queries = (np.dstack([part, np.ones(part.shape[:2])]) for part in (support, queries))
    mean, square = np.zeros_like(head), np.zeros_like(head)
    # Adam, in turn on the support's cross-entropy and the queries' entropy.
    for step in range(1, 51):
        rows = support if step % 2 else queries
        logs = log_softmax(dots(rows, head), axis=2)
        chances = np.exp(logs)
        slope = (
            chances - known
            if step % 2
            else chances * ((chances * logs).sum(axis=2, keepdims=True) - logs)
        )
        gradient = slope.swapaxes(1, 2) @ rows / rows.shape[1]
        mean += 0.1 * (gradient - mean)
        square += 0.001 * (gradient**2 - square)
        head -= rate * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    return softmax(dots(queries, head), axis=2)
