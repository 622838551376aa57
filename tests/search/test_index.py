import numpy as np
import oracle
import pytest
import samples
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_iris

from nnklearn import Index, _core

EDGES = [1, 2, 3, 15, 16, 17, 63, 64, 65, 127, 128, 129, 255, 257, 700, 1023, 1025, 2200]
WIDTHS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 130]
kinds, metrics = st.sampled_from(samples.KINDS), st.sampled_from(oracle.METRICS)
counts, widths, seeds = st.sampled_from(EDGES), st.sampled_from(WIDTHS), st.integers(0, 999)


def assert_exact(found, X, Q, metric="euclidean", p=2):
    k = found.indices.shape[1]
    distances, indices = oracle.neighbors(X, Q, k, metric, p)
    if metric != "minkowski":
        assert_array_equal(found.indices, indices)
        assert_array_equal(found.distances, distances)
        return
    # NumPy's powers round differently, so rows within rounding of each other may swap.
    assert_allclose(found.distances, distances, rtol=1e-13)
    matrix = oracle.distances(X if Q is None else Q, X, metric, p)
    assert_allclose(np.take_along_axis(matrix, found.indices, axis=1), distances, rtol=1e-13)
    assert np.all((np.diff(found.distances) > 0) | (np.diff(found.indices) > 0))


def assert_same(a, b):
    assert_array_equal(a.indices, b.indices)
    assert_array_equal(a.distances, b.distances)


@given(kinds, counts, widths, metrics, st.sampled_from(["f4", "f8", "u1"]), seeds, st.data())
def test_search_equals_the_oracle(simd, kind, count, width, metric, dtype, seed, data):
    X, Q = samples.split(kind, count, data.draw(st.integers(1, 14)), width, seed)
    X = (X % 256 if dtype == "u1" else X).astype(dtype)
    k = min(count, data.draw(st.sampled_from([1, 2, 5, 20, 50, 300, count])))
    assert_exact(Index(X, metric=metric[0], p=metric[1]).search(Q, k), X, Q, *metric)


@pytest.mark.parametrize("width", [64, 65, 127, 160, 513, 1100])
def test_whole_and_part_filled_tiles_of_queries_equal_the_oracle(simd, width):
    X, Q = np.split(np.random.default_rng(width).normal(size=(347, width)), [300])
    assert_exact(Index(X, n_jobs=1).search(Q, 3), X, Q)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product", "manhattan"])
def test_wide_rows_that_a_block_of_queries_shares_give_each_querys_own_answer(metric):
    X, Q = np.split(np.random.default_rng(0).normal(size=(1000, 400)), [900])
    X[:100], X[200], Q[3] = X[100:200], 0, 0
    index = Index(X, metric=metric, n_jobs=1)
    for among in (None, np.arange(900) % 9 > 0):
        found = index.search(Q, 120, among=among)
        alone = [index.search(query[None], 120, among=among) for query in Q]
        assert_array_equal(found.indices, np.vstack([one.indices for one in alone]))
        assert_array_equal(found.distances, np.vstack([one.distances for one in alone]))


@given(kinds, st.sampled_from([2, 17, 130, 300]), st.sampled_from([1, 3, 20]), metrics, seeds)
def test_self_search_leaves_each_row_out_by_its_number(kind, count, width, metric, seed):
    X = samples.rows(kind, count, width, seed)
    found = Index(X, metric=metric[0], p=metric[1]).search(None, min(7, count - 1))
    assert_exact(found, X, None, *metric)


@given(kinds, counts, widths, metrics, seeds)
def test_sparse_rows_give_the_dense_bits(kind, count, width, metric, seed):
    X, Q = samples.split(kind, count, 5, width, seed)
    X = X * (np.random.default_rng(seed).random(X.shape) < 0.4)
    dense, k = Index(X, metric=metric[0], p=metric[1]), min(count, 6)
    thin = Index(sparse.csr_matrix(X), metric=metric[0], p=metric[1])
    assert_same(thin.search(Q, k), dense.search(sparse.coo_array(Q), k))


@given(kinds, counts, widths, metrics, st.booleans(), seeds)
def test_radius_search_includes_the_boundary(kind, count, width, metric, thin, seed):
    X, Q = samples.split(kind, count, 4, width, seed)
    index = Index(sparse.csr_array(X) if thin else X, metric=metric[0], p=metric[1])
    every = index.search(Q, count)
    radius = every.distances[0, seed % count]
    found = index.radius_search(Q, radius)
    for i, inside in enumerate(every.distances <= radius):
        assert_array_equal(found.indices[i], every.indices[i, inside])
        assert_array_equal(found.distances[i], every.distances[i, inside])


def test_radius_search_of_the_rows_themselves():
    found = Index([[0], [0], [1], [9]]).radius_search(None, 1)
    assert [row.tolist() for row in found.indices] == [[1, 2], [0, 2], [0, 1], []]


@given(
    kinds,
    st.lists(st.sampled_from([1, 2, 20, 300]), min_size=2, max_size=8),
    widths,
    metrics,
    st.booleans(),
)
def test_adding_equals_rebuilding(kind, sizes, width, metric, thin):
    X, Q = samples.split(kind, sum(sizes), 5, width)
    first, *others = np.split(X, np.cumsum(sizes)[:-1])
    index = Index(sparse.csr_array(first) if thin else first, metric=metric[0], p=metric[1])
    for more in others:
        index.add(more)
    whole, k = Index(X, metric=metric[0], p=metric[1]), min(len(X) - 1, 9)
    assert_same(index.search(Q, k), whole.search(Q, k))
    assert_same(index.search(None, k), whole.search(None, k))


def test_adding_widens_the_stored_type():
    index = Index(np.array([[1], [200]], np.uint8))
    index.add(np.array([[3]], np.uint8))
    index.add([[0.1]])
    assert index.search([[0]], 4).distances.tolist() == [[0.1, 1, 3, 200]]


@pytest.mark.parametrize(("metric", "width"), [("euclidean", 130), ("cosine", 300)])
def test_the_projection_bound_loses_nothing(simd, metric, width):
    X, Q = samples.split("low rank", 6000, 12, width)
    Q[0], Q[1], Q[2] = X[5], samples.rows("noise", 1, width), Q[2] * 1e4
    X[100:130] = X[5]
    assert_exact(Index(X, metric=metric).search(Q, 20), X, Q, metric)


def test_spiky_rows_lose_nothing(simd):
    X, Q = (np.exp(2 * part) for part in samples.split("noise", 900, 12, 500))
    assert_exact(Index(X).search(Q, 20), X, Q)


def test_neighbours_that_come_in_runs_are_not_guessed_away(simd):
    """Half of each query's neighbours are adjacent rows, which misleads an early threshold."""
    X = np.repeat(samples.rows("noise", 200, 24), 25, axis=0) + samples.rows("noise", 5000, 24) / 2
    assert_exact(Index(X).search(X[::50], 50), X, X[::50])


@pytest.mark.parametrize("kind", ["noise", "ties", "clusters", "duplicates", "sorted"])
@pytest.mark.parametrize("width", [2, 5])
def test_a_large_tree_loses_nothing(kind, width):
    X, Q = samples.split(kind, 30_000, 130, width)
    assert_exact(Index(X).search(Q, 10), X, Q)


@pytest.mark.parametrize(("metric", "p"), oracle.METRICS[:6])
def test_bits_do_not_depend_on_batch_threads_or_instruction_set(metric, p, monkeypatch):
    X, Q = samples.split("low rank", 9000, 5000 if p == 2 else 50, 140)
    batch = Index(X, metric=metric, p=p, n_jobs=2).search(Q, 8)
    for level in _core.simd_levels():
        monkeypatch.setenv("NNKLEARN_SIMD", level)
        for n_jobs in (1, 2):
            alone = Index(X, metric=metric, p=p, n_jobs=n_jobs).search(Q[41:42], 8)
            assert_array_equal(alone.indices[0], batch.indices[41])
            assert_array_equal(alone.distances[0], batch.distances[41])


def test_ties_are_ordered_by_row_number(simd, small_pieces):
    for X in (load_iris().data, samples.rows("noise", 300, 12) > 0):
        assert_exact(Index(X).search(None, 30), X, None)


def test_float32_rows_far_from_the_origin_get_the_float64_answer():
    X, Q = (part.astype(np.float32) + 1000 for part in samples.split("noise", 2000, 20, 32))
    assert_exact(Index(X).search(Q, 5), X, Q)
    assert Index(np.float32([[10000]])).search(np.float32([[10001]]), 1).distances == 1


@pytest.mark.parametrize(("metric", "p"), oracle.METRICS)
@pytest.mark.parametrize("width", [2, 20])
@pytest.mark.parametrize(
    ("exponent", "dtype"), [(-100, "f4"), (100, "f4"), (-499, "f8"), (499, "f8"), (-900, "f8")]
)
def test_tiny_and_huge_values_scale_the_answer(metric, p, width, exponent, dtype):
    X, Q = (part.astype(dtype) for part in samples.split("noise", 400, 6, width))
    plain = Index(X, metric=metric, p=p).search(Q, 5)
    for form in (np.asarray, sparse.csr_array):
        found = Index(form(np.ldexp(X, exponent)), metric=metric, p=p).search(
            np.ldexp(Q, exponent), 5
        )
        assert_array_equal(found.indices, plain.indices)
        assert_allclose(
            found.distances, np.ldexp(plain.distances, exponent * (metric != "cosine")), rtol=1e-13
        )


@pytest.mark.parametrize(("metric", "p"), oracle.METRICS[:5])
@pytest.mark.parametrize("width", [2, 20])
@pytest.mark.parametrize("scale", [1e3, 1e9, 1e17, 1e60])
def test_queries_far_from_every_row(simd, metric, p, width, scale):
    X, Q = samples.split("noise", 1500, 4, width)
    assert_exact(Index(X, metric=metric, p=p).search(Q * scale, 5), X, Q * scale, metric, p)


def test_rows_too_wide_for_full_scale_codes(simd):
    X = np.sign(samples.rows("noise", 1, 140_000)) * np.sign(samples.rows("noise", 40, 1))
    X[:, :40] += np.eye(40)
    assert_array_equal(Index(X.astype("f4")).search(X[:6], 1).indices[:, 0], np.arange(6))


def test_identical_rows_find_each_other_and_never_themselves():
    assert Index([[1, 2], [1, 2], [5, 5]]).search(None, 1).indices.tolist() == [[1], [0], [0]]


def test_a_zero_row_is_at_cosine_distance_one_from_every_row():
    found = Index([[0, 0], [1, 0], [-1, 0], [0, 0]], metric="cosine").search([[0, 0], [2, 0]], 4)
    assert found.distances.tolist() == [[1, 1, 1, 1], [0, 1, 1, 2]]
    assert found.indices.tolist() == [[0, 1, 2, 3], [1, 0, 3, 2]]


def test_copy_detaches_the_index_from_the_array():
    X = samples.rows("noise", 50, 3)
    index, expected = Index(X, copy=True), oracle.neighbors(X, None, 2)[1]
    X[:] = 0
    assert_array_equal(index.search(None, 2).indices, expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda i: Index([[0, 1], [np.nan, 0], [np.inf, 0]]), "NaN in row 1"),
        (lambda i: Index(sparse.csr_array([[0, 1], [0, -np.inf]])), "infinity in row 1"),
        (lambda i: Index([[0], [1e200]]), "row 1 beyond the supported range"),
        (lambda i: Index(np.empty((2, 0))), "0 feature"),
        (lambda i: Index([1, 2, 3]), "2D array"),
        (lambda i: Index([["a"]]), "strings"),
        (lambda i: Index([[1j]]), "Complex"),
        (lambda i: Index(np.zeros((2, 2), "datetime64[s]")), "must hold numbers"),
        (lambda i: Index(np.broadcast_to(0.0, (2**31, 1))), "the limit is"),
        (lambda i: Index([[0]], metric="canberra"), "metric must be one of"),
        (lambda i: Index([[0]], metric="haversine"), "only valid in 2 dimensions"),
        (lambda i: Index([[0]], metric="minkowski", p=0.5), "p == 0.5, must be >= 1"),
        (lambda i: Index([[0]], p=3), "minkowski' only"),
        (lambda i: Index([[0]], n_jobs=0), "n_jobs"),
        (lambda i: Index([[0]], device="tpu"), "device"),
        (lambda i: i.search([[0, 0]] * 700 + [[0, np.nan]], 1), "Q contains NaN in row 700"),
        (lambda i: i.search([[0, 0, 0]], 1), "3 columns"),
        (lambda i: i.search([[0, 0]], 4), "n_neighbors = 4"),
        (lambda i: i.search(None, 3), "n_neighbors = 3"),
        (lambda i: i.search(None, 0), "n_neighbors == 0, must be >= 1"),
        (lambda i: i.search(None, 1.5), "integer"),
        (lambda i: i.radius_search(None, -1), "radius"),
        (lambda i: i.radius_search(None, np.nan), "radius"),
        (lambda i: i.add([[0, 0], [0, 0], [np.inf, 0]]), "infinity in row 2"),
        (lambda i: i.add([[0]]), "1 columns"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, message, small_pieces):
    index = Index([[0, 0], [1, 0], [3, 0]])
    with pytest.raises(ValueError, match=message):
        call(index)
    index.add([[4, 0]])
    assert index.search(None, 1).indices.tolist() == [[1], [0], [3], [2]]


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("NNKLEARN_SIMD", "mmx")
    with pytest.raises(ValueError, match=r"NNKLEARN_SIMD is 'mmx'.*portable"):
        Index([[0]])
