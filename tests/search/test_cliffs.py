"""Inputs that can defeat a screen: the answers stay exact, and few rows are measured for them."""

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from nnklearn import Index, _core, nnk_neighbors

FILL = 9.97e36
POWERS = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf, "cosine": 2, "haversine": 2}


def core_index(X, metric):
    name = metric if metric in ("cosine", "haversine") else "minkowski"
    return _core.Index(_core.Space(X, name, POWERS[metric], ""), 1)


def share_measured(X, Q, k, metric):
    return core_index(X, metric).trace(Q, k)[2] / (X.shape[0] * Q.shape[0])


def short_rows(count, width, length, seed=0):
    rng = np.random.default_rng(seed)
    X = np.zeros((count, width))
    X[np.arange(count)[:, None], rng.integers(width, size=(count, length))] = 1
    X *= rng.uniform(1, 9, width)
    return X / np.linalg.norm(X, axis=1, keepdims=True)


@settings(max_examples=40)
@given(
    st.sampled_from(["euclidean", "cosine", "manhattan"]),
    st.integers(1, 6),
    st.sampled_from([1, 20, 60]),
    st.booleans(),
    st.sampled_from([np.asarray, sparse.csr_array]),
    st.integers(0, 999),
)
def test_tied_sparse_rows_keep_the_exact_order(metric, length, k, binary, form, seed):
    X = short_rows(701, 600, length, seed)
    X = 1.0 * (X > 0) if binary else X
    X[5] = 0
    Q = np.vstack([X[:7], np.linspace(0, 1, 600)])
    found = Index(form(X), metric=metric).search(form(Q), k)
    assert_array_equal(found, oracle.neighbors(X, Q, k, metric))


def test_dense_one_hot_rows_are_not_each_measured():
    X = (short_rows(6000, 600, 2) > 0).astype(np.uint8)
    assert share_measured(X, X[:20], 80, "euclidean") < 0.2


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_rows_that_share_no_word_are_not_each_measured(metric):
    rng = np.random.default_rng(0)
    values = rng.random((20_000, 4))
    values /= np.linalg.norm(values, axis=1, keepdims=True)
    columns = rng.integers(25_000, size=values.shape) + np.arange(4) * 25_000
    X = sparse.csr_array((values.ravel(), columns.ravel(), np.arange(20_001) * 4))
    assert share_measured(X, X[:20], 50, metric) < 0.05


def filled(width, share, value):
    rng = np.random.default_rng(width)
    X = rng.random((5000, width))
    X[rng.random(X.shape) < share / width] = value
    X[0] = value
    return X, rng.random((10, width))


@pytest.mark.parametrize("value", [FILL, -9999, 1e150])
@pytest.mark.parametrize("share", [0, 0.3])
@pytest.mark.parametrize(
    ("width", "metric", "form"),
    [
        (3, "euclidean", np.asarray),
        (3, "chebyshev", np.asarray),
        (24, "euclidean", np.asarray),
        (24, "manhattan", np.asarray),
        (6, "euclidean", sparse.csr_array),
    ],
)
def test_a_fill_value_leaves_the_screens_exact_and_sharp(width, metric, form, share, value):
    X, Q = filled(width, share, value)
    asked = np.vstack([Q, X[:10]])
    found = Index(form(X), metric=metric).search(form(asked), 5)
    assert_array_equal(found, oracle.neighbors(X, asked, 5, metric))
    assert share_measured(form(X), form(Q), 5, metric) < 0.05


@pytest.mark.parametrize("width", [3, 24])
def test_rows_that_share_a_fill_value_are_told_apart(width):
    X = np.random.default_rng(0).random((5000, width))
    X[np.arange(5000) % 5 < 3, 1] = FILL
    assert_array_equal(Index(X).search(X[:10], 5), oracle.neighbors(X, X[:10], 5))
    assert share_measured(X, X[:10], 5, "euclidean") < 0.05


def test_a_fill_value_for_an_angle_spoils_only_its_own_row():
    X, Q = filled(2, 0, FILL)
    distances, indices = np.empty((10, 5000)), np.empty((10, 5000), np.int64)
    core_index(X, "haversine").search(Q, distances, indices, 1, None, None, None)
    assert_array_equal(np.sort(indices), np.tile(np.arange(5000), (10, 1)))
    assert share_measured(X, Q, 5, "haversine") < 0.01


@settings(max_examples=30)
@given(
    st.sampled_from([2, 3, 20]),
    st.sampled_from([0, 0.01, 1]),
    st.sampled_from([0, 0.01, 0.5]),
    st.integers(0, 999),
)
def test_groups_that_are_clusters_are_left_out_exactly(width, spread, strays, seed):
    rng = np.random.default_rng(seed)
    site = rng.integers(4, size=1500)
    X = rng.normal(size=(4, width))[site] * 10 + spread * rng.normal(size=(1500, width)).round()
    groups = np.where(rng.random(1500) < strays, rng.integers(4, size=1500), site)
    distances, indices = np.empty((40, 7)), np.empty((40, 7), np.int64)
    core_index(X, "euclidean").search(X[:40], distances, indices, 1, None, groups, groups[:40])
    matrix = np.where(groups[:40, None] == groups, np.inf, oracle.distances(X[:40], X))
    assert_array_equal(indices, np.argsort(matrix, axis=1, kind="stable")[:, :7])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("count", "width"), [(10, 3), (400, 3), (400, 40)])
def test_cosine_sees_the_direction_of_denormal_rows(form, count, width):
    whole = np.random.default_rng(0).integers(-9, 10, (count, width)).astype(float)
    X = whole * np.where(np.arange(count) % 2, 5e-324, 1)[:, None]
    found = Index(form(X), metric="cosine").search(form(X[:8]), 5)
    assert_array_equal(found, oracle.neighbors(whole, whole[:8], 5, "cosine"))
    assert_allclose(
        nnk_neighbors(form(X), form(X[:8] + X[2:10]), kernel="cosine").residual,
        nnk_neighbors(whole, whole[:8] + whole[2:10], kernel="cosine").residual,
        atol=1e-12,
    )
