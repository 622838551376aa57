"""Metrics that are a linear map away from the index's, against SciPy's brute force."""

import pickle

import numpy as np
import pytest
import samples
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from nnklearn import KNeighborsRegressor, NearestNeighbors
from nnklearn._search.backends.mapped import MappedRows

# Small integers, so that on integer rows every sum is exact and ties are true ties.
MATRIX = np.array([[3.0, 1, 0], [1, 2, -1], [0, -1, 5]])
METRICS = [
    ("sqeuclidean", {}),
    ("seuclidean", {"V": [2.0, 0.5, 8]}),
    ("minkowski", {"p": 1, "w": [3.0, 0, 7]}),
    ("minkowski", {"p": 2, "w": [3.0, 5, 7]}),
    ("minkowski", {"p": 3, "w": [3.0, 5, 7]}),
    ("mahalanobis", {"VI": MATRIX}),
    ("mahalanobis", {"VI": np.triu(MATRIX)}),
]
SINGULAR = ("mahalanobis", {"VI": np.outer([1.0, 2, -1], [1.0, 2, -1])})


def fitted(metric, options, X, kind=NearestNeighbors):
    return kind(metric=metric, p=None, metric_params=options).fit(X, X[:, 0])


@given(st.sampled_from(METRICS), st.sampled_from(samples.KINDS), st.integers(1, 60), st.booleans())
def test_the_nearest_distances_are_scipys(metric, kind, k, own_rows):
    X, Q = samples.split(kind, 61, 9, 3)
    model, wanted = fitted(*metric, X), cdist(X if own_rows else Q, X, metric[0], **metric[1])
    if own_rows:
        np.fill_diagonal(wanted, np.inf)
    distances, indices = model.kneighbors(None if own_rows else Q, k)
    assert isinstance(model._fitted.store.searcher.backend, MappedRows)
    assert_allclose(distances, np.sort(wanted)[:, :k], rtol=1e-12)
    assert_allclose(distances, np.take_along_axis(wanted, indices, axis=1), rtol=1e-12)


@pytest.mark.parametrize("metric", [*METRICS, SINGULAR])
@pytest.mark.parametrize("offset", [0, 2**40])
def test_ties_go_to_the_lower_row_and_the_boundary_is_included(metric, offset, small_pieces):
    X, Q = samples.split("ties", 300, 30, 3)
    X[0] += offset  # Mapping then rounds away most of what tells the others apart.
    model, wanted = fitted(*metric, X), cdist(Q, X, metric[0], **metric[1])
    order = np.argsort(wanted, kind="stable")
    distances, indices = model.kneighbors(Q, 15)
    assert_array_equal(indices, order[:, :15])
    within = model.radius_neighbors(Q, distances[:, -1], return_distance=False)
    for found, ranked, row in zip(within, order, wanted, strict=True):
        assert_array_equal(found, ranked[row[ranked] <= row[ranked[14]]])


@pytest.mark.parametrize("metric", METRICS[1::2])
def test_forgetting_and_saving_equal_a_refit(metric):
    X, Q = samples.split("noise", 50, 9, 3)
    model = fitted(*metric, X, KNeighborsRegressor).forget(range(10))
    distances, indices = fitted(*metric, X[10:]).kneighbors(Q)
    for one in (model, pickle.loads(pickle.dumps(model))):
        assert_allclose(one.kneighbors(Q), (distances, indices + 10))


@pytest.mark.parametrize(
    ("metric", "options"),
    [("mahalanobis", {"VI": np.diag([1.0, 1, -1e-4])}), ("minkowski", {"p": 1, "w": [1e200] * 3})],
)
def test_what_no_map_can_serve_is_measured_row_by_row(metric, options):
    X, Q = samples.split("noise", 30, 5, 3)
    wanted = np.sort(cdist(Q, X, metric, **options))[:, :5]
    assert_allclose(fitted(metric, options, X).kneighbors(Q)[0], wanted)


@pytest.mark.parametrize(
    ("metric", "options", "message"),
    [
        ("mahalanobis", None, "needs 'V' or 'VI'"),
        ("mahalanobis", {"V": np.eye(2)}, r"must have shape \(3, 3\)"),
        ("mahalanobis", {"V": np.zeros((3, 3))}, "Singular"),
        ("seuclidean", None, "needs 'V'"),
        ("minkowski", {"p": 2, "w": [1, -1, 1]}, "negative"),
    ],
)
def test_bad_parameters_are_named(metric, options, message):
    with pytest.raises(ValueError, match=message):
        fitted(metric, options, np.eye(3))


def test_a_bad_query_is_named(small_pieces):
    X = samples.rows("noise", 90, 3)
    with pytest.raises(ValueError, match="X contains NaN in row 70"):
        fitted(*METRICS[-1], X).kneighbors(np.where(np.arange(90)[:, None] == 70, np.nan, X))
