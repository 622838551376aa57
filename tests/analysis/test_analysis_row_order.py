"""No order of the rows changes what the analyses make of NNK's weights."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from nnklearn import (
    NNKClassifier,
    NNKRegressor,
    audit,
    bounds,
    dataset_distance,
    fewshot,
    images,
    leave_one_out,
)

KERNELS = st.sampled_from(["gaussian", "cosine", "laplacian"])
SIZES = st.sampled_from([1, 3, 10, 25])
FEW = settings(max_examples=max(10, settings().max_examples // 3))


class Case:
    """Small whole numbers, from nearly all distinct to a few rows with many copies each."""

    def __init__(self, n_rows, width, levels, seed, grouped):
        rng = np.random.default_rng(seed)
        self.X = 1.0 + rng.integers(levels, size=(n_rows, width))
        self.Q = 1 + rng.integers(2 * levels, size=(8, width)) / 2
        self.values = self.X.sum(axis=1) + rng.normal(size=n_rows)
        self.labels = self.values.argsort().argsort() * 3 // n_rows
        self.groups = rng.permutation(n_rows) % 7 if grouped else None
        self.orders = rng.permutation(n_rows), np.argsort(self.values)

    def by_row(self, function, y):
        """What the function says of each row, under each of the two orders."""
        for order in self.orders:
            groups = None if self.groups is None else self.groups[order]
            yield np.asarray(function(self.X[order], y[order], groups))[np.argsort(order)]


CASES = st.builds(
    Case,
    st.integers(30, 90),
    st.integers(1, 4),
    st.integers(2, 8),
    st.integers(0, 999),
    st.booleans(),
)


@FEW
@given(CASES, SIZES, KERNELS, st.sampled_from([0, 1]))
def test_leave_one_out(case, k, kernel, alpha):
    options = {"kernel": kernel, "alpha": alpha}

    def values(X, y, groups):
        return leave_one_out(NNKRegressor(k, **options), X, y, groups=groups).predictions

    def labels(X, y, groups):
        found = leave_one_out(NNKClassifier(k, **options), X, y, groups=groups)
        return np.c_[found.probabilities, found.predictions]

    assert_allclose(*case.by_row(values, case.values), atol=1e-12)
    assert_allclose(*case.by_row(labels, case.labels), atol=1e-12)


@FEW
@given(CASES, SIZES, KERNELS, st.sampled_from(["nnk", "knn"]))
def test_dataset_distance(case, k, kernel, method):
    options = {"n_neighbors": k, "kernel": kernel, "method": method}
    found = (dataset_distance(case.Q, case.X[order], **options) for order in case.orders)
    assert_allclose(*(distance.residuals for distance in found), atol=1e-12)


@FEW
@given(CASES, SIZES, KERNELS, st.booleans())
def test_the_audits_votes(case, k, kernel, of_values):
    options = {"n_neighbors": k, "kernel": kernel, "learn_metric": False}

    def scores(X, y, groups):
        lent = audit.influence(X, y, groups=groups, **options)
        assert lent.total.sum() == pytest.approx(len(y))
        return np.c_[audit.label_scores(X, y, groups=groups, **options), lent.helpful, lent.harmful]

    assert_allclose(*case.by_row(scores, case.values if of_values else case.labels), atol=1e-9)


@pytest.mark.parametrize("as_table", [False, True])
def test_the_audits_suspects_also_in_a_learned_metric(as_table):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    y = (X[:, 0] > 0) ^ (rng.random(300) < 0.05)
    X = pd.DataFrame(X).assign(**{"kind": rng.choice(list("ab"), 300)} if as_table else {})
    orders = np.arange(300), np.argsort(y)
    first, second = (audit.suspects(X.iloc[order], y[order]) for order in orders)
    assert len(first.indices) > 5
    assert_array_equal(np.sort(first.indices), np.sort(orders[1][second.indices]))
    assert_allclose(np.sort(first.probabilities), np.sort(second.probabilities), atol=1e-4)


@FEW
@given(CASES, SIZES, KERNELS, st.sampled_from(["nnk", "knn", "nnk_adaptive"]), st.booleans())
def test_few_shot(case, k, kernel, method, inductive):
    options = {"n_neighbors": k, "kernel": kernel, "method": method}
    options["unlabeled"] = case.Q[:4] if inductive else None
    found = (fewshot.classify(case.X[at], case.labels[at], case.Q, **options) for at in case.orders)
    assert_array_equal(*(prediction.probabilities for prediction in found))


@FEW
@given(CASES, st.sampled_from([1, 3, 10]))
def test_images_under_nnk(case, k):
    options = {"weights": "nnk", "n_neighbors": k, "n_candidates": 90, "image_shape": (1, -1)}
    model = images.DeformationClassifier(**options)
    found = [model.fit(case.X[at], case.labels[at]).predict_proba(case.Q) for at in case.orders]
    assert_allclose(*found, atol=1e-6)


@FEW
@given(CASES)
def test_the_bounds(case):
    def measured(order):
        X, y = case.X[order], case.labels[order]
        found = bounds.generalization(NNKClassifier(5), X, y)
        return found.risk, found.gamma, found.size, bounds.asymptotic_excess(X, y > 0).regression

    assert_allclose(*map(measured, case.orders))
