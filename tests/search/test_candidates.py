import numpy as np
import oracle
import pytest
import samples
from numpy.testing import assert_array_equal
from sklearn.neighbors import NearestNeighbors

from nnklearn import (
    NNKClassifier,
    candidate_recall,
    dataset_distance,
    leave_one_out,
    nnk_graph,
    nnk_neighbors,
)

X, Q = samples.split("low rank", 500, 30, 16)
y = (X[:, 0] > 0).astype(int)


def flat_faiss():
    index = pytest.importorskip("faiss").IndexFlatL2(16)
    index.add(X.astype(np.float32))
    return index


@pytest.mark.parametrize("make", [flat_faiss, lambda: NearestNeighbors().fit(X)])
def test_an_exact_searcher_gives_the_exact_polytopes(make, small_pieces):
    searcher = make()
    for queries in (Q, None):
        found, expected = (
            nnk_neighbors(X, queries, n_neighbors=9, bandwidth="global", candidates=c)
            for c in (searcher, None)
        )
        assert_array_equal(found.theta, expected.theta)
        assert_array_equal(found.distances, expected.distances)
    found, expected = (
        leave_one_out(NNKClassifier(9, candidates=c), X, y, groups=np.arange(500) // 4)
        for c in (searcher, None)
    )
    assert_array_equal(found.probabilities, expected.probabilities)
    assert candidate_recall(X, searcher, n_samples=50, random_state=0) == 1
    with pytest.raises(ValueError, match=r"shape \(500, 16\), but X has \(499, 16\)"):
        nnk_neighbors(X[1:], candidates=searcher)


def test_row_numbers_are_cleaned_reranked_and_padded():
    given = np.array([[4, -1, 2, 2, 0], [3, 3, -1, -1, -1]], np.int32)
    found = nnk_neighbors([[0], [1], [2], [3], [4]], [[1.9], [0]], n_neighbors=2, candidates=given)
    assert found.indices.tolist() == [[2, 0], [3, 3]]
    assert found.distances[1].tolist() == [3, np.inf]
    assert (found.weights[1].tolist(), found.bandwidth[1], found.to_csr().nnz) == ([1, 0], 3, 3)


def test_a_row_proposed_for_itself_is_left_out():
    found = nnk_neighbors(X, n_neighbors=5, candidates=oracle.neighbors(X, X, 6)[1])
    assert_array_equal(found.weights, nnk_neighbors(X, n_neighbors=5).weights)


def test_recall_counts_what_was_missed():
    nearest = oracle.neighbors(X, Q, 15)[1]
    assert candidate_recall(X, nearest[:, 3:], Q, n_neighbors=10) == pytest.approx(0.7)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([[0], [500]], "Candidate 500 of query 1 is out of range"),
        ([[-2], [0]], "out of range"),
        ([[0], [-1]], "Query 1 has no candidates"),
        ([[0]], "1 rows for 2 queries"),
        ([[0.0], [1.0]], "row numbers"),
        ("approximate", "set recall"),
    ],
)
def test_bad_candidates_are_named(given, message):
    with pytest.raises(ValueError, match=message):
        nnk_neighbors(X, Q[:2], candidates=given)


def test_only_nnk_neighbors_takes_row_numbers():
    for call in (
        lambda c: NNKClassifier(candidates=c).fit(X, y),
        lambda c: dataset_distance(Q, X, candidates=c),
        lambda c: nnk_graph(X, candidates=c),
    ):
        with pytest.raises(ValueError, match="searcher"):
            call(np.zeros((30, 1), int))
