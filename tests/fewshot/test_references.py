"""The few-shot methods beside plain loops over one episode, written from their descriptions."""

import numpy as np
import oracle
import pytest
import samples
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.special import softmax
from sklearn.preprocessing import normalize

from nnklearn import fewshot

X, y = samples.blobs(400, 24, classes=8, apart=0.5)
EPISODES = [
    (
        X[found.support[0]],
        np.unique(found.support_labels, return_inverse=True)[1].ravel(),
        X[found.queries[0]],
    )
    for ways, shots in [(3, 1), (5, 4), (7, 2)]
    for found in [
        fewshot.sample_episodes(
            y, n_episodes=1, ways=ways, shots=shots, queries=5, random_state=ways
        )
    ]
]


def laplacianshot(support, codes, queries):
    support, queries, classes = normalize(support), normalize(queries), range(codes.max() + 1)
    queries = queries + support.mean(axis=0) - queries.mean(axis=0)
    means = [support[codes == c].mean(axis=0) for c in classes]
    members = [[] for _ in classes]
    for row in [*support, *queries]:
        cosines = 1 - cdist([row], means, "cosine")[0]
        members[cosines.argmax()].append(softmax(10 * cosines).max() * row)
    unary = cdist(queries, [np.mean(rows, axis=0) for rows in members], "sqeuclidean")
    graph = np.zeros((len(queries), len(queries)))
    for i, distances in enumerate(cdist(queries, queries)):
        graph[i, np.argsort(distances)[1:3]] = 1
    found = softmax(-unary, axis=1)
    for _ in range(20):
        pull = 0.7 if len(support) == len(classes) else 0.3
        found = softmax(pull * graph @ found - unary, axis=1)
    return found


def epnet(support, codes, queries):
    def propagator(rows, reach):
        squares = pdist(rows, "sqeuclidean")
        affinity = squareform(np.exp(-squares / squares.std()))
        scale = np.diag(affinity.sum(axis=1) ** -0.5)
        step = reach * scale @ affinity @ scale
        return sum(np.linalg.matrix_power(step, power) for power in range(60))

    rows = normalize(np.vstack([support, queries]))
    spreading = normalize(propagator(propagator(rows, 0.5) @ rows, 0.2), "l1")
    votes = [spreading[len(support) :, np.flatnonzero(codes == c)].sum(axis=1) for c in set(codes)]
    return normalize(np.transpose(votes), "l1")


def nnk_adaptive(support, codes, queries):
    # Algorithm 1 has a reference of its own.
    first = fewshot.classify(support, codes, queries, method="nnk", n_neighbors=6).probabilities
    rows, n_classes = np.vstack([support, queries]), codes.max() + 1
    graph = np.zeros((len(rows), len(rows)))
    np.put_along_axis(graph, *oracle.polytopes(rows, None, 6, "cosine"), axis=1)
    graph = graph + graph.T
    graph /= np.sqrt(np.outer(graph.sum(axis=1), graph.sum(axis=1)))
    cosines = 1 - pdist(rows, "cosine")
    spread, cosines, found = cosines.std(), squareform(cosines), first
    for _ in range(12):
        members, scores = np.vstack([2 * np.eye(n_classes)[codes], found]), np.zeros_like(found)
        for query, c in np.ndindex(found.shape):
            row = len(support) + query
            others = np.arange(len(rows)) != row
            closeness = np.average(cosines[row, others], weights=members[others, c]) / spread
            vote, brake = graph[row] @ members[:, c], np.log(1 + found[:, c].sum())
            scores[query, c] = 0.7 * closeness + 4.5 * vote + 0.45 * first[query, c] - 0.6 * brake
        found = (found + softmax(max(1, np.log(n_classes) / np.log(5)) * scores, axis=1)) / 2
    return found


@pytest.mark.parametrize("reference", [laplacianshot, epnet, nnk_adaptive])
@pytest.mark.parametrize("episode", EPISODES)
def test_the_method_equals_its_reference(reference, episode):
    found = fewshot.classify(*episode, method=reference.__name__, n_neighbors=6)
    assert_allclose(found.probabilities, reference(*episode), atol=1e-7)
