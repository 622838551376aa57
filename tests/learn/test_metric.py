from contextlib import ExitStack

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_info, threadpool_limits

from nnklearn import LearnedMetric
from nnklearn._learn.table.additive import Sample, additive_fit, logistic_fit
from nnklearn._learn.table.descent import batch_gradient
from nnklearn._util.blas import ONE_BLAS_THREAD


def left_out_error(rows, targets, weights, groups, ridge):
    """By one kernel regression for each row, without its group."""
    distances = cdist(rows, rows)
    kernel, total = 0.3 + np.exp(-distances), 0
    for i, others in enumerate(groups[:, None] != groups):
        system = kernel[others][:, others] + ridge * np.eye(others.sum())
        predicted = kernel[i, others] @ np.linalg.solve(system, targets[others])
        total += weights[i] * np.square(targets[i] - predicted).sum()
    return total


@pytest.mark.parametrize("size", [1, 3])
def test_descent_follows_the_gradient_of_the_left_out_error(size):
    rng = np.random.default_rng(0)
    rows, targets, direction = rng.normal(size=(3, 15, 2))
    weights, groups = rng.uniform(0.5, 2, 15), np.arange(15) // size
    batch = Sample(rows, *map(np.float32, (targets, weights)), groups if size > 1 else None)
    error, by_rows, by_ridge = batch_gradient(np.float32(rows), batch, 0.4)

    def at(step=0.0, log_ridge=0.0):
        moved, ridge = rows + step * direction, 0.4 * np.exp(log_ridge)
        return left_out_error(moved, targets, weights, groups, ridge)

    assert error == pytest.approx(at(), rel=1e-3)
    assert (by_rows * direction).sum() == pytest.approx((at(1e-5) - at(-1e-5)) / 2e-5, rel=5e-3)
    assert by_ridge == pytest.approx((at(0, 1e-5) - at(0, -1e-5)) / 2e-5, rel=5e-3)


def test_the_additive_fit_shrinks_useless_columns_and_scores_itself_honestly():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 100))
    y = 3 * X[:, :1] + rng.normal(size=(200, 1))
    fit = additive_fit(Sample(X, y, np.ones(200), None), np.arange(100) // 5, np.zeros((100, 0)))
    assert fit.coefficients[0, 0] == pytest.approx(3, abs=0.3)
    assert np.square(fit.coefficients[5:]).sum() < 0.2  # Least squares would leave about 1.
    assert np.square(y - fit.left_out).mean() > np.square(y - X @ fit.coefficients).mean()


def test_the_logistic_fit_finds_the_true_logits():
    rng = np.random.default_rng(0)
    X, truth = rng.normal(size=(6000, 3)), np.array([[2.0, 0, -2], [0, 1, -1], [0, 0, 0]])
    y = (X @ truth + [1, 0, -1] + rng.gumbel(size=(6000, 3))).argmax(axis=1)
    targets = 2 * (np.eye(3)[y] - np.eye(3)[y].mean(axis=0))
    sample = Sample(np.float32(X), targets, np.ones(6000), None)
    fit = additive_fit(sample, np.arange(3), np.zeros((3, 0)))
    found = np.vstack(logistic_fit(sample, fit, y, 3))
    assert_allclose(found - found.mean(axis=1)[:, None], [*truth, [1, 0, -1]], atol=0.12)


def gain(X, y):
    """kNN's accuracy before and after, and the fitted metric."""
    metric = LearnedMetric(random_state=0).fit(X[::2], y[::2])
    scores = [
        KNeighborsClassifier().fit(rows[::2], y[::2]).score(rows[1::2], y[1::2])
        for rows in (X, metric.transform(X))
    ]
    return *scores, metric


def test_a_table_s_irrelevant_columns_are_dropped():
    X = np.random.default_rng(0).normal(size=(1000, 20))
    before, after, metric = gain(X, X[:, 3] * X[:, 7] > 0)
    assert (before < 0.7, after > 0.9, metric.kind_) == (True, True, "table")
    assert metric.feature_importances_[[3, 7]].sum() > 0.8


def test_an_embedding_s_nuisance_is_whitened_away():
    rng = np.random.default_rng(0)
    y = rng.integers(12, size=800)
    X = rng.normal(size=(12, 40))[y] + rng.normal(size=(800, 40))
    X += 3 * rng.normal(size=(800, 8)) @ rng.normal(size=(8, 40))
    before, after, metric = gain(X, y)
    assert (before < 0.6, after > 0.95, metric.kind_) == (True, True, "embedding")


def test_wide_sparse_rows():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=300)
    words = np.c_[rng.integers(5, size=(300, 2)) + 5 * y[:, None], rng.integers(60, size=(300, 6))]
    places = np.arange(300).repeat(8), 9973 * words.ravel().astype(np.int32)
    X = sparse.csr_array((np.ones(2400), np.int32(places)), (300, 2**20))
    before, after, metric = gain(X, y)
    assert after > max(before, 0.9)
    assert metric.feature_importances_.argmax() < 15 * 9973


def test_the_form_and_order_of_the_rows_change_nothing(few_steps):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 5, (80, 4))
    y, order = X[:, 0] % 2 * 3 + rng.random(80), rng.permutation(80)
    expected = LearnedMetric(random_state=0).fit(X, y).transform(X)
    for same in (np.float32(X[order]), X[order].tolist(), sparse.csc_array(X[order])):
        found = LearnedMetric(random_state=0).fit(same, y[order]).transform(same)
        assert_array_equal(found, expected[order])


@pytest.mark.parametrize("unit", [1e-90, 1e90])
def test_units_do_not_matter(unit):
    X = np.random.default_rng(0).normal(size=(300, 4))
    metric = LearnedMetric(random_state=0).fit(X * [unit, 1, 1, 1 / unit], np.abs(X[:, 0]) / unit)
    assert metric.feature_importances_[0] > 0.9


def test_fits_that_overlap_give_the_blas_its_threads_back():
    def blas_threads():
        return {one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        before, first, second = blas_threads(), ExitStack(), ExitStack()
        first.enter_context(ONE_BLAS_THREAD)
        second.enter_context(ONE_BLAS_THREAD)
        first.close()
        assert blas_threads() <= {1}
        second.close()
        assert blas_threads() == before
