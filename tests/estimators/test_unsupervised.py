import numpy as np
import oracle
import pytest
import samples
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.cluster import KMeans

from nnklearn import (
    NNKLabelSpreading,
    NNKMeans,
    NNKTransformer,
    nnk_graph,
    nnk_neighbors,
)

X, y = samples.blobs(90)
Q = samples.rows("noise", 10, 6, seed=1)


@pytest.mark.parametrize(
    "kernel", ["gaussian", "cosine", lambda A, B: oracle.kernel(A, B, "gaussian", 3)]
)
@pytest.mark.parametrize("k", [7, 200])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_transformer_leaves_out_a_stored_row_and_nothing_else(kernel, k, form, small_pieces):
    rows = np.vstack([X, np.zeros(6)])
    rows = rows if callable(kernel) else form(rows)
    model = NNKTransformer(k, kernel=kernel).fit(rows)
    for asked, queries in ((rows, None), (Q, Q)):
        expected = nnk_neighbors(rows, queries, n_neighbors=k, kernel=kernel).to_csr()
        assert_array_equal(model.transform(asked).toarray(), expected.toarray())


def test_only_the_first_equal_row_is_left_out():
    model = NNKTransformer(kernel="cosine").fit([[2, 0], [1, 0], [1, 0], [0, 1]])
    assert model.transform([[1, 0]]).toarray().tolist() == [[0.5, 0, 0.5, 0]]


def test_distance_mode_stores_the_polytopes_distances():
    weights, distances = (
        NNKTransformer(mode=mode).fit(X).transform(Q).toarray() for mode in ("weight", "distance")
    )
    assert_array_equal(distances, oracle.distances(Q, X) * (weights > 0))


@pytest.mark.parametrize("count", [2, 9])
def test_a_fixed_number_of_edges_is_the_heaviest_and_then_the_nearest(count, small_pieces):
    rows = samples.rows("noise", 60, 3)
    weights = NNKTransformer(20).fit_transform(rows).toarray()
    graph = NNKTransformer(20, mode="distance", n_edges=count).fit_transform(rows)
    distances = oracle.distances(rows, rows) + np.diag(np.full(60, np.inf))
    wanted = np.lexsort((distances, -weights))[:, :count]
    assert type(graph) is sparse.csr_matrix
    found = graph.indices.reshape(60, count)
    assert_array_equal(np.sort(found), np.sort(wanted))
    nearest_first = np.sort(np.take_along_axis(distances, wanted, axis=1))
    assert_allclose(graph.data.reshape(60, count), nearest_first)


def test_with_a_fixed_number_of_edges_no_copy_is_its_own_edge():
    rows = samples.rows("duplicates", 60, 3)
    graph = NNKTransformer(mode="distance", n_edges=4).fit_transform(rows)
    assert (graph.indices.reshape(60, 4) != np.arange(60)[:, None]).all()
    with pytest.raises(ValueError, match="fewer candidates"):
        NNKTransformer(mode="distance", n_edges=4).fit_transform(rows[:4])
    with pytest.raises(ValueError, match="With n_edges, mode"):
        NNKTransformer(n_edges=4).fit(rows)


def test_nnk_means_with_one_neighbour_is_k_means():
    ours = NNKMeans(5, n_neighbors=1, init=X[:5], tol=0, max_iter=99).fit(X)
    theirs = KMeans(5, init=X[:5], n_init=1, tol=0).fit(X)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-8)
    assert_array_equal(ours.labels_, theirs.labels_)
    assert ours.inertia_ == pytest.approx(theirs.inertia_)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_round_of_nnk_means_is_a_least_squares_refit(form):
    codes = nnk_neighbors(X[:9], X, n_neighbors=3).to_csr().toarray()
    model = NNKMeans(9, n_neighbors=3, init=X[:9], max_iter=1).fit(form(X))
    assert_allclose(model.cluster_centers_, np.linalg.lstsq(codes, X, rcond=None)[0], atol=1e-7)
    assert model.inertia_ == pytest.approx(
        np.sum((model.transform(X) @ model.cluster_centers_ - X) ** 2)
    )


@pytest.mark.parametrize("share", [0.3, 1])
def test_locality_also_charges_for_the_distance_to_each_atom(share):
    codes = nnk_neighbors(X[:9], X, n_neighbors=3).to_csr().toarray()
    rows, atoms = np.nonzero(codes)
    pairs = np.sqrt(share * codes[rows, atoms])[:, None]
    system = np.vstack([np.sqrt(1 - share) * codes, pairs * np.eye(9)[atoms]])
    targets = np.vstack([np.sqrt(1 - share) * X, pairs * X[rows]])
    model = NNKMeans(9, n_neighbors=3, locality=share, init=X[:9], max_iter=1).fit(X)
    expected = np.linalg.lstsq(system, targets, rcond=None)[0]
    assert_allclose(model.cluster_centers_, expected, atol=1e-7)


def test_an_unused_atom_becomes_the_worst_coded_row():
    model = NNKMeans(2, n_neighbors=1, init=[[0], [1000]], max_iter=1).fit([[0], [1], [8]])
    assert_allclose(model.cluster_centers_, [[3], [8]])


@pytest.mark.parametrize("spread", [0.2, 0.99])
def test_label_spreading_solves_its_linear_system(spread):
    given = np.where(np.arange(90) < 9, y, -1)
    model = NNKLabelSpreading(spread=spread).fit(X, given)
    W = nnk_graph(X).toarray()
    step = W / np.sqrt(np.outer(W.sum(axis=1), W.sum(axis=1)))
    expected = np.linalg.solve(np.eye(90) - spread * step, 1.0 * (given[:, None] == np.arange(3)))
    assert_allclose(
        model.label_distributions_, expected / expected.sum(axis=1, keepdims=True), atol=1e-5
    )
    assert_allclose(
        model.predict_proba(Q), nnk_neighbors(X, Q).to_csr() @ model.label_distributions_
    )


def test_labels_travel_far_and_unreachable_rows_stay_undecided():
    rows = np.r_[np.arange(200), 1000 + np.arange(5)][:, None]
    given = np.array(["left"] + [-1] * 198 + ["right"] + [-1] * 5, object)
    model = NNKLabelSpreading(2).fit(rows, given)
    assert model.transduction_[:200].tolist() == ["left"] * 100 + ["right"] * 100
    assert_array_equal(model.label_distributions_[200:], 0.5)
    with pytest.raises(ValueError, match="no labelled row"):
        model.fit(X, [-1] * 90)
