"""Only a dense array that is fitted whole is borrowed, and nothing of the caller's is changed."""

import copy

import numpy as np
import oracle
import pandas as pd
import pytest
import samples
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

import nnklearn as nk

X, y = samples.blobs(40, apart=0.6)
STREAMING = [
    nk.NNKRegressor(9),
    nk.NNKRegressor(9, kernel=lambda A, B: oracle.kernel(A, B, "cosine")),
]


@pytest.mark.parametrize("estimator", STREAMING)
def test_a_streams_buffers_can_be_filled_again(estimator):
    model, rows, values, weights = clone(estimator), np.empty((20, 6)), np.empty(20), np.empty(20)
    for part in (slice(20), slice(20, 40)):
        rows[:], values[:], weights[:] = X[part], y[part], 1 + y[part]
        model.partial_fit(rows, values, weights)
    rows[:] = values[:] = weights[:] = 1
    assert_array_equal(model.predict(X + 0.1), clone(estimator).fit(X, y, 1 + y).predict(X + 0.1))


@pytest.mark.parametrize(
    "estimator",
    [
        nk.NNKRegressor(9),
        nk.KNeighborsRegressor(metric=lambda a, b: abs(a - b).sum()),
        nk.NNKRegressor(9, kernel=lambda A, B: np.exp(-oracle.distances(dense(A), dense(B)))),
    ],
)
@pytest.mark.parametrize("form", [sparse.csr_array, pd.DataFrame])
def test_sparse_rows_and_frames_are_copied(estimator, form):
    rows = form(X.copy())
    model = clone(estimator).fit(rows, y)
    before = model.predict(form(X[:4] + 0.1))
    (rows.data if sparse.issparse(rows) else rows.iloc)[:] = 1.0
    assert_array_equal(model.predict(form(X[:4] + 0.1)), before)


def dense(rows):
    return rows.toarray() if sparse.issparse(rows) else rows


@pytest.mark.parametrize(
    "call",
    [
        lambda A: nk.NearestNeighbors(metric="precomputed").fit(A).kneighbors(A),
        lambda A: nk.NearestNeighbors(metric="precomputed").fit(A).radius_neighbors(),
        lambda A: nk.NNKClassifier(kernel="cosine").partial_fit(A, y).partial_fit(A, y).predict(A),
        lambda A: nk.NNKMeans(3, kernel="cosine").fit_transform(A),
        lambda A: nk.dataset_distance(A, A),
    ],
)
def test_an_unsorted_sparse_matrix_is_left_as_it_was(call):
    graph = nk.KNeighborsTransformer(n_neighbors=8).fit_transform(X)
    before = graph.data.copy(), graph.indices.copy()
    call(graph)
    assert_array_equal((graph.data, graph.indices), before)


def answer(model, queries):
    for method in ("predict_proba", "score_samples", "transform", "predict", "kneighbors"):
        if hasattr(model, method):
            return dense(getattr(model, method)(queries))


GRAM, DISTANCES = oracle.kernel(X, X, "cosine"), oracle.distances(X, X)


@pytest.mark.parametrize(
    ("estimator", "rows"),
    [
        (nk.NNKClassifier(9, kernel="precomputed"), GRAM),
        (nk.NNKRegressor(9, kernel=lambda A, B: oracle.kernel(A, B, "cosine")), X),
        (nk.KNeighborsRegressor(metric="precomputed"), DISTANCES),
        (nk.KNeighborsClassifier(metric="canberra"), X),
        (nk.NearestNeighbors(metric="seuclidean", metric_params={"V": np.arange(1.0, 7)}), X),
        (nk.NearestNeighbors(metric="mahalanobis", metric_params={"VI": np.eye(6) + 0.5}), X),
        (nk.NearestNeighbors(p=3, metric_params={"w": np.arange(1.0, 7)}), X),
        (nk.NNKMeans(3, init=X[:3].copy()), X),
        (nk.NNKImputer(), np.where(X > 2, np.nan, X)),
    ],
)
def test_nothing_that_a_fit_was_given_is_read_later(estimator, rows):
    model, given = clone(estimator), [rows.copy(), y.copy(), 1.0 + y]
    given = given[: 2 + has_fit_parameter(model, "sample_weight")]
    before = answer(model.fit(*given), rows[:5])
    options = [getattr(model, "init", None), *(getattr(model, "metric_params", {}) or {}).values()]
    for array in given + [option for option in options if option is not None]:
        array[:] = 1
    assert_array_equal(answer(model, rows[:5]), before)
    assert_array_equal(answer(copy.deepcopy(model), rows[:5]), before)
