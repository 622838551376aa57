import contextlib

import numpy as np
import oracle
import pytest
import samples
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from nnklearn import Index, nnk_neighbors, show_config, solve_nnk

kernels = st.sampled_from(["gaussian", "laplacian", "cosine"])
alphas = st.sampled_from([0, 0, 1e-8, 0.1, 10])
seeds = st.integers(0, 999)


@given(
    st.sampled_from(samples.KINDS),
    st.sampled_from([1, 2, 3, 9, 40]),
    st.integers(1, 70),
    kernels,
    alphas,
    seeds,
)
def test_theta_is_the_optimum(simd, kind, width, k, kernel, alpha, seed):
    X, Q = samples.split(kind, 150, 4, width, seed)
    found = nnk_neighbors(X, Q, n_neighbors=k, kernel=kernel, alpha=alpha)
    every = oracle.distances(Q, X, "cosine" if kernel == "cosine" else "euclidean")
    distances, indices = np.sort(every)[:, :k], found.indices
    # Which of several rows at one distance comes first is the subject of test_row_order.py.
    assert_array_equal(np.take_along_axis(every, indices, axis=1), distances)
    assert np.diff(np.sort(indices)).all()
    assert_allclose(found.weights.sum(axis=1), 1)
    for i in np.flatnonzero((distances[:, -1] > 0) | (kernel == "cosine")):
        gram, g = oracle.problem(X[indices[i]], Q[i], kernel, distances[i, -1])
        theta, support = found.theta[i], found.weights[i] > 0
        # Rows that differ but have a computed K of 1 must share, which costs up to √ε.
        near_copies = np.any(
            (gram > 1 - 1e-15) & (oracle.distances(X[indices[i]], X[indices[i]]) > 0)
        )
        assert oracle.kkt_violation(gram, g, theta, alpha) < (3e-8 if near_copies else 1e-9)
        assert found.residual[i] == pytest.approx(oracle.objective(gram, g, theta), abs=1e-12)
        assert found.size[i] == support.sum()
        assert found.diameter[i] ** 2 == pytest.approx(
            2 - 2 * gram[np.ix_(support, support)].min(), abs=1e-12
        )


@given(st.integers(1, 40), st.integers(1, 60), alphas, seeds)
def test_the_solver_agrees_with_scipy_at_any_rank(k, rank, alpha, seed):
    vectors = samples.rows("noise", k + 1, rank, seed) + seed % 2
    gram, g = vectors[1:] @ vectors[1:].T, vectors[1:] @ vectors[0]
    theta, expected = solve_nnk(gram, g, alpha=alpha), oracle.solve(gram, g, alpha)
    assert oracle.kkt_violation(gram, g, theta, alpha) < 1e-9
    assert (
        oracle.objective(gram, g, theta, alpha) <= oracle.objective(gram, g, expected, alpha) + 1e-9
    )
    if np.linalg.cond(gram + alpha * np.eye(k)) < 1e5:
        assert_allclose(theta, expected, atol=1e-8)


@pytest.mark.parametrize("width", [1, 2, 3])
@pytest.mark.parametrize("bandwidth", ["local", 30.0])
def test_nearly_singular_problems_reach_the_optimum(width, bandwidth):
    X, Q = samples.split("noise", 400, 150, width)
    found = nnk_neighbors(X, Q, bandwidth=bandwidth)
    for rows, query, sigma, theta in zip(
        found.indices, Q, found.bandwidth, found.theta, strict=True
    ):
        assert (
            oracle.kkt_violation(*oracle.problem(X[rows], query, "gaussian", sigma), theta) < 1e-12
        )


def surrounded_queries(k, rank, dtype):
    """Linear kernels in which positive weights can cancel, so that the optima have no end."""
    vectors = np.random.default_rng(0).normal(size=(1000, k + 1, rank)).astype(dtype)
    products = vectors @ vectors.transpose(0, 2, 1)
    return zip(products[:, 1:, 1:], products[:, 0, 1:], strict=True)


@pytest.mark.parametrize(("k", "rank"), [(10, 4), (40, 20)])
def test_rounding_does_not_carry_theta_away_along_a_flat_direction(k, rank):
    for gram, g in surrounded_queries(k, rank, np.float64):
        theta = solve_nnk(gram, g)
        assert oracle.kkt_violation(gram, g, theta) < 1e-11 * (1 + theta.sum())


def test_a_float32_matrix_with_flat_directions_is_solved_or_refused():
    violations = []
    for gram, g in surrounded_queries(10, 4, np.float32):
        with contextlib.suppress(ValueError):
            violations.append(oracle.kkt_violation(gram, g, solve_nnk(gram, g)) / np.abs(g).max())
    assert len(violations) > 980
    assert max(violations) < 1e-3


def test_hand_solved_problems():
    gram = [[[1, 0], [0, 1]], [[1, 0.5], [0.5, 1]], [[1, 1], [1, 1]], [[1, 0], [0, 1]]]
    theta = solve_nnk(gram, [[0.6, -0.2], [0.75, 0.75], [0.8, 0.8], [0, 0]])
    assert_allclose(theta, [[0.6, 0], [0.5, 0.5], [0.4, 0.4], [0, 0]])


@pytest.mark.parametrize(
    ("gram", "g", "message"),
    [
        ([[1, np.nan], [np.nan, 1]], [1, 0], "Problem 0"),
        ([np.eye(2), np.eye(2)], [[1, 0], [np.inf, 0]], "Problem 1"),
        ([[1, 0.9], [0.1, 1]], [1, 0], "symmetric"),
        ([[1, -2], [-2, 1]], [1, 1], "semi-definite"),
        ([[1, -1], [-1, 1]], [1, 1], "no solution"),
        ([[0]], [1], "no solution"),
        (np.eye(3), [1, 1], "shape"),
    ],
)
def test_impossible_problems_are_refused(gram, g, message):
    with pytest.raises(ValueError, match=message):
        solve_nnk(gram, g)


@pytest.mark.parametrize("alpha", [0, 0.5])
@pytest.mark.parametrize("kernel", ["gaussian", "laplacian", "cosine"])
def test_identical_candidates_share_equally(kernel, alpha):
    X = [[1, 0.1], [0.1, 1], [1, 0.1], [1, 0.1]]
    found = nnk_neighbors(X, [[1, 0.8]], kernel=kernel, alpha=alpha)
    assert found.indices.tolist() == [[0, 2, 3, 1]]
    assert found.weights[0, 0] == found.weights[0, 1] == found.weights[0, 2] > 0


def test_copies_of_the_query_take_all_the_weight_unless_there_is_a_ridge():
    X = [[1, 1], [2, 1], [1, 1], [0, 1]]
    found = nnk_neighbors(X, [[1, 1]])
    assert found.weights.tolist() == [[0.5, 0.5, 0, 0]]
    assert (found.residual, found.size, found.diameter) == (0, 2, 0)
    assert nnk_neighbors(X, [[1, 1]], alpha=1).size == 4


def test_a_zero_bandwidth_or_similarity_picks_the_nearest_ties():
    found = nnk_neighbors([[1], [-1], [2]], [[0], [2]], bandwidth=0)
    assert found.weights.tolist() == [[0.5, 0.5, 0], [1, 0, 0]]
    assert found.residual.tolist() == [1, 0]
    opposite = nnk_neighbors([[1, 0], [2, 0]], [[-1, 0]], kernel="cosine")
    assert (opposite.weights.tolist(), opposite.residual) == ([[0.5, 0.5]], 1)
    assert nnk_neighbors([[3]] * 4).weights.tolist() == [[1 / 3] * 3] * 4


@pytest.mark.parametrize("bandwidth", [1.0, 1e-300])
def test_a_far_query_keeps_its_weights(bandwidth):
    found = nnk_neighbors([[0, 1], [0, -1], [-5, 0]], [[1e4, 0]], bandwidth=bandwidth)
    assert_allclose(found.weights, [[0.5, 0.5, 0]])
    assert found.residual == 1


@pytest.mark.parametrize("exponent", [-499, 499])
def test_scale_changes_no_weight(exponent):
    X = samples.rows("noise", 80, 5)
    assert_allclose(
        nnk_neighbors(np.ldexp(X, exponent)).weights, nnk_neighbors(X).weights, atol=1e-12
    )


def test_a_large_ridge_gives_nadaraya_watson_weights():
    X, Q = samples.split("noise", 60, 5, 4)
    found = nnk_neighbors(X, Q, n_neighbors=9, bandwidth=2, alpha=1e200)
    g = np.exp(-(found.distances**2) / 8)
    assert_allclose(found.weights, g / g.sum(axis=1, keepdims=True))


def test_the_global_bandwidth_is_the_mean_distance_to_the_last_candidate(small_pieces):
    X, Q = samples.split("noise", 90, 7, 4)
    sigma = oracle.neighbors(X, None, 10)[0][:, -1].mean()
    for queries in (Q, None):
        found = nnk_neighbors(X, queries, n_neighbors=10, bandwidth="global")
        assert_allclose(found.bandwidth, sigma)
        assert_allclose(found.weights, oracle.polytopes(X, queries, 10, sigma=sigma)[1], atol=1e-8)


def test_bits_do_not_depend_on_threads_or_batches():
    X, Q = samples.split("low rank", 600, 300, 30)
    batch = nnk_neighbors(X, Q, n_neighbors=21)
    alone = nnk_neighbors(X, Q[77:78], n_neighbors=21, n_jobs=1)
    for name in ("theta", "weights", "residual", "diameter"):
        assert_array_equal(getattr(alone, name)[0], getattr(batch, name)[77])


@pytest.mark.parametrize("own_rows", [False, True])
def test_a_kernel_of_ones_own_equals_the_built_in(own_rows, small_pieces):
    X, Q = samples.split("noise", 40, 9, 5)
    Q = None if own_rows else Q

    def kernel(A, B):
        return oracle.kernel(A, B, "gaussian", 1.5)

    expected = nnk_neighbors(X, Q, n_neighbors=12, bandwidth=1.5)
    for found in (
        nnk_neighbors(X, Q, n_neighbors=12, kernel=kernel),
        nnk_neighbors(
            kernel(X, X), None if own_rows else kernel(Q, X), n_neighbors=12, kernel="precomputed"
        ),
    ):
        assert_array_equal(found.indices, expected.indices)
        assert_allclose(found.weights, expected.weights, atol=1e-9)
        assert_allclose(found.residual, expected.residual, atol=1e-12)


@pytest.mark.parametrize("kernel", ["gaussian", "cosine"])
def test_sparse_rows_give_the_dense_weights(kernel):
    X = samples.rows("zeros", 70, 40)
    dense, thin = (
        nnk_neighbors(form, n_neighbors=8, kernel=kernel, alpha=0.01)
        for form in (X, sparse.csr_array(X))
    )
    assert_allclose(thin.weights, dense.weights, atol=1e-10)


def test_the_sparse_form_stores_only_positive_weights():
    found = nnk_neighbors(Index(samples.rows("noise", 40, 3)))
    matrix = found.to_csr()
    assert found.indices.shape == (40, 39)
    assert (matrix.shape, matrix.nnz, matrix.indices.dtype) == (
        (40, 40),
        found.size.sum(),
        np.int32,
    )
    assert_array_equal(np.take_along_axis(matrix.toarray(), found.indices, axis=1), found.weights)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.eye(3), {"alpha": np.inf}, "alpha"),
        (np.eye(3), {"alpha": -1}, "alpha"),
        (np.eye(3), {"bandwidth": "wide"}, "bandwidth"),
        (np.eye(3), {"bandwidth": np.nan}, "bandwidth"),
        (np.eye(3), {"kernel": "rbf"}, "kernel"),
        (np.eye(3), {"n_neighbors": 0}, "n_neighbors"),
        (np.zeros((6000, 1)), {"n_neighbors": 5001}, "limit of 5000"),
        ([[1]], {}, "only 1 sample"),
        (Index(np.eye(3)), {"kernel": "cosine"}, "'cosine'.*'euclidean'"),
        (np.ones((2, 3)), {"kernel": "precomputed"}, "square"),
        (np.eye(3) / 2, {"kernel": "precomputed"}, "unit diagonal"),
        (np.eye(3) / 2, {"kernel": lambda A, B: A @ B.T}, "unit diagonal"),
        (np.eye(3), {"kernel": lambda A, B: 1.0}, "must return shape"),
    ],
)
def test_bad_options_are_named(X, options, message):
    with pytest.raises(ValueError, match=message):
        nnk_neighbors(X, **options)


def test_show_config_names_the_level_in_use(simd, capsys):
    show_config()
    assert f"instruction set  {simd} " in capsys.readouterr().out
