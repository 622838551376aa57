"""Slow, obvious NumPy versions of everything. They share no code with the product."""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls

METRICS = [
    ("euclidean", 2),
    ("cosine", 2),
    ("manhattan", 1),
    ("chebyshev", np.inf),
    ("minkowski", 3),
    ("minkowski", 1.5),
    ("minkowski", 5),
    ("minkowski", 40),
]
OTHER_METRICS = [("inner_product", 2), ("hamming", 2), ("jaccard", 2), ("haversine", 2)]


def ordered_sum(terms):
    """Along the last axis, in the order that the documentation fixes."""
    s = [np.zeros(terms.shape[:-1]) for _ in range(8)]
    for j in range(terms.shape[-1]):
        s[j % 8] += terms[..., j]
    return ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]))


def distances(Q, X, metric="euclidean", p=2):
    Q, X = np.asarray(Q, np.float64), np.asarray(X, np.float64)
    if metric == "cosine":
        lq, lx = np.sqrt(ordered_sum(Q * Q)), np.sqrt(ordered_sum(X * X))
        gaps = (Q / np.where(lq, lq, 1)[:, None])[:, None] - X / np.where(lx, lx, 1)[:, None]
        return np.where((lq[:, None] == 0) | (lx == 0), 1, ordered_sum(gaps * gaps) / 2)
    if metric == "inner_product":
        return 0 - ordered_sum(Q[:, None] * X)
    if metric == "hamming":
        return (Q[:, None] != X).sum(axis=2) / X.shape[1]
    if metric == "jaccard":
        left, right = Q[:, None] != 0, X != 0
        return (left ^ right).sum(axis=2) / np.maximum((left | right).sum(axis=2), 1)
    gaps = np.abs(Q[:, None] - X)
    if metric == "haversine":
        north, east = np.sin(gaps[..., 0] / 2), np.sin(gaps[..., 1] / 2)
        half = north * north + np.cos(Q[:, :1]) * np.cos(X[:, 0]) * east * east
        return 2 * np.arcsin(np.sqrt(np.clip(half, 0, 1)))
    if metric == "chebyshev":
        return gaps.max(axis=2)
    if metric == "manhattan":
        return ordered_sum(gaps)
    if metric == "euclidean":
        return np.sqrt(ordered_sum(gaps * gaps))
    peak = gaps.max(axis=2)
    return peak * ordered_sum((gaps / np.where(peak, peak, 1)[..., None]) ** p) ** (1 / p)


def neighbors(X, Q, k, metric="euclidean", p=2, groups=None):
    matrix = distances(X if Q is None else Q, X, metric, p)
    if Q is None:
        groups = np.arange(len(X)) if groups is None else np.asarray(groups)
        matrix[groups[:, None] == groups] = np.inf
    indices = np.argsort(matrix, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(matrix, indices, axis=1), indices


def kernel(A, B, name, sigma=None):
    if name == "cosine":
        return 1 - distances(A, B, "cosine") / 2
    d = distances(A, B)
    return np.exp(-d / sigma) if name == "laplacian" else np.exp(-(d**2) / (2 * sigma**2))


def problem(rows, query, name, sigma):
    gram = kernel(rows, rows, name, sigma)
    np.fill_diagonal(gram, 1)
    return gram, kernel(query[None], rows, name, sigma)[0]


def solve(gram, similarity, alpha=0.0):
    """By SciPy's NNLS on a square root of the Gram matrix."""
    values, vectors = np.linalg.eigh(gram + alpha * np.eye(len(gram)))
    kept = values > 1e-13 * values.max()
    root = (vectors[:, kept] * np.sqrt(values[kept])).T
    target = vectors[:, kept].T @ similarity / np.sqrt(values[kept])
    return nnls(root, target, maxiter=100 * len(gram))[0]


def objective(gram, similarity, theta, alpha=0.0):
    return 1 - 2 * theta @ similarity + theta @ gram @ theta + alpha * theta @ theta


def kkt_violation(gram, similarity, theta, alpha=0.0):
    gradient = similarity - gram @ theta - alpha * theta
    return max(-theta.min(), np.where(theta > 0, np.abs(gradient), gradient).max())


def polytopes(X, Q, k, name="gaussian", sigma=None, alpha=0.0):
    """Candidates and weights, with a local bandwidth unless one is given."""
    found, indices = neighbors(X, Q, k, "cosine" if name == "cosine" else "euclidean")
    theta = np.array(
        [
            solve(*problem(X[rows], query, name, sigma or far), alpha)
            for rows, query, far in zip(indices, X if Q is None else Q, found[:, -1], strict=True)
        ]
    )
    return indices, theta / theta.sum(axis=1, keepdims=True)


def algorithm_1(support, codes, queries, k, method="nnk"):
    """The few-shot loop under the cosine kernel. Returns each query's class code."""
    rows = np.vstack([support, queries]).astype(np.float64)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    K = (1 + rows @ rows.T) / 2
    labels = np.concatenate([codes, np.full(len(queries), -1)])
    known, waiting = list(range(len(support))), list(range(len(support), len(rows)))
    while waiting:
        best, places = {}, np.array(known)
        for query in waiting:
            near = places[np.argsort(-K[query, places], kind="stable")[:k]]
            weights = K[query, near]
            if method == "nnk":
                lower = np.linalg.cholesky(K[np.ix_(near, near)] + 1e-13 * np.eye(len(near)))
                weights = nnls(lower.T, solve_triangular(lower, weights, lower=True))[0]
            votes = np.bincount(labels[near], weights)
            label, confidence = votes.argmax(), votes.max() / votes.sum()
            if label not in best or confidence > best[label][0]:
                best[label] = confidence, query
        for label, (_, query) in sorted(best.items()):
            labels[query] = label
            known.append(query)
            waiting.remove(query)
    return labels[len(support) :]
