"""Each way of taking the candidates' products gives the polytope of the plain Gram matrix."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from nnklearn import nnk_neighbors


def assert_optimal(X, Q, found, kernel, alpha=0.0):
    for i, query in enumerate(Q):
        gram, g = oracle.problem(X[found.indices[i]], query, kernel, found.distances[i, -1])
        assert oracle.kkt_violation(gram, g, found.theta[i], alpha) < 1e-12
        assert found.residual[i] == pytest.approx(
            oracle.objective(gram, g, found.theta[i]), abs=1e-12
        )


def byte_rows(width):
    """With the extremes that would saturate a sum, a copy and a zero row."""
    X = np.random.default_rng(width).choice([0, 1, 127, 128, 254, 255], (26, width)).astype(float)
    X[3], X[4], X[5], X[6] = 255, 0, X[7], 255 - (np.arange(width) == 0)
    return X[3:], X[:3] + 0.25


@pytest.mark.parametrize("kernel", ["gaussian", "cosine"])
@pytest.mark.parametrize("width", [32, 64, 97, 2100])
def test_bytes_give_the_optimum_with_the_same_bits_in_any_type(simd, kernel, width):
    X, Q = byte_rows(width)
    found = nnk_neighbors(X, Q, kernel=kernel)
    assert_optimal(X, Q, found, kernel)
    for dtype in (np.uint8, np.float32):
        assert_array_equal(nnk_neighbors(X.astype(dtype), Q, kernel=kernel).theta, found.theta)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("value", [-1, 256, 0.5, 1e-3, 200.001, 2.0**23, -(2.0**24)])
@pytest.mark.parametrize("column", [0, 1500, 2099])
def test_one_value_that_is_no_byte_is_not_rounded_to_one(simd, dtype, value, column):
    X, Q = byte_rows(2100)
    X = X.astype(dtype)
    X[9, column] = value
    found = nnk_neighbors(X, Q[:1], kernel="laplacian", alpha=100)
    assert_optimal(X.astype(float), Q[:1], found, "laplacian", 100)


@pytest.mark.parametrize("kernel", ["gaussian", "laplacian", "cosine"])
@pytest.mark.parametrize("offset", [0, 1e6])
def test_sparse_rows_give_the_optimum(kernel, offset):
    X = sparse.random_array((43, 300), density=0.1, random_state=0).toarray()
    X[:, 17] += offset  # The products then cancel.
    X[5], X[6], X[7] = X[8], 0, X[9] * (1 + 1e-4)
    X, Q = X[3:], X[:3]
    found = nnk_neighbors(sparse.csr_array(X), sparse.csr_array(Q), kernel=kernel, alpha=0.01)
    assert_optimal(X, Q, found, kernel, 0.01)


@pytest.mark.parametrize("alpha", [0.01, 1, 100])
@pytest.mark.parametrize("k", [7, 64, 130])
def test_a_ridge_reaches_the_optimum_with_many_active_candidates(simd, k, alpha):
    X = np.random.default_rng(k).normal(size=(203, 12))
    X[100:110] = X[:10]
    X, Q = X[3:], X[:3] + 0.1
    assert_optimal(X, Q, nnk_neighbors(X, Q, n_neighbors=k, alpha=alpha), "gaussian", alpha)
