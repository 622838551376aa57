import numpy as np
import oracle
import pandas as pd
import pytest
import samples
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_predict

from nnklearn import (
    Index,
    KNeighborsClassifier,
    KNeighborsRegressor,
    NNKClassifier,
    NNKRegressor,
    leave_one_out,
)

X, y = samples.blobs(apart=0.7)
Q = samples.rows("noise", 25, 6, seed=1)


def oracle_votes(**options):
    indices, weights = oracle.polytopes(X, Q, 15, **options)
    return np.einsum("qk,qkc->qc", weights, np.eye(3)[y[indices]])


def test_probabilities_are_the_classes_shares_of_the_weight(small_pieces):
    model = NNKClassifier(15, alpha=0.1).fit(X, y)
    assert_allclose(model.predict_proba(Q), oracle_votes(alpha=0.1), atol=1e-9)
    assert_array_equal(model.predict(Q), oracle_votes(alpha=0.1).argmax(axis=1))


def test_class_weights_multiply_the_votes():
    votes = oracle_votes() * [5, 1, 0.5]
    found = NNKClassifier(15, class_weight={0: 5, 2: 0.5}).fit(X, y).predict_proba(Q)
    assert_allclose(found, votes / votes.sum(axis=1, keepdims=True), atol=1e-9)
    balanced = NNKClassifier(class_weight="balanced").fit([[-1], [1], [9], [9.5]], [0, 1, 1, 1])
    assert_allclose(balanced.predict_proba([[0]]), [[0.75, 0.25]], atol=0.01)


@pytest.mark.parametrize(
    "names", [["a", "$b$", "é"], [-5, 2**40, 7], [2.0, 1.0, 0.0], [b"x", b"y", b"z"]]
)
@pytest.mark.parametrize("form", [list, np.array, pd.Series, pd.Categorical])
def test_labels_of_any_type(names, form):
    found = NNKClassifier().fit(X, form([names[i] for i in y])).predict(Q)
    assert found.tolist() == [names[i] for i in NNKClassifier().fit(X, y).predict(Q)]


def test_regression_with_several_outputs():
    targets = np.column_stack([X[:, 0] ** 2, y])
    indices, weights = oracle.polytopes(X, Q, 15)
    found = NNKRegressor(15).fit(X, targets).predict(Q)
    assert_allclose(found, np.einsum("qk,qko->qo", weights, targets[indices]), atol=1e-8)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bandwidth": "global"},
        {"class_weight": "balanced"},
        {"kernel": lambda A, B: oracle.kernel(A, B, "cosine")},
    ],
)
def test_partial_fit_with_new_labels_equals_a_refit(options):
    order = np.argsort(-y, kind="stable")
    rows, labels = X[order], np.array(["a", "bb", "c"])[y[order]]
    model = NNKClassifier(10, **options)
    for part in np.array_split(np.arange(len(X)), 7):
        model.partial_fit(rows[part], labels[part])
    refit = NNKClassifier(10, **options).fit(rows, labels)
    assert_array_equal(model.classes_, refit.classes_)
    assert_array_equal(model.predict_proba(Q), refit.predict_proba(Q))


def test_a_failed_partial_fit_changes_nothing():
    model = NNKClassifier().fit(X, y)
    before = model.predict_proba(Q)
    for rows, labels, message in [
        (Q[:1] * np.nan, [9], "NaN"),
        (Q[:1], ["a"], "Mix of label"),
        (Q[:2], [9], "inconsistent"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(rows, labels)
    assert_array_equal(model.predict_proba(Q), before)


def test_a_given_index_and_the_estimator_grow_apart():
    index = Index(X[:99])
    index.add(X[99:100])
    model = NNKRegressor().fit(index, y[:100]).partial_fit(X[100:], y[100:])
    index.add(Q)
    assert (len(index), len(model.index_)) == (125, 120)
    assert_array_equal(model.predict(Q), NNKRegressor().fit(X, y).predict(Q))


def test_a_precomputed_kernel_cross_validates():
    found = cross_val_predict(
        NNKClassifier(kernel="precomputed"), oracle.kernel(X, X, "gaussian", 2), y
    )
    assert_array_equal(found, cross_val_predict(NNKClassifier(bandwidth=2), X, y))


def test_explanations_reproduce_the_prediction():
    model = NNKClassifier().fit(X, np.array(list("abc"))[y])
    why = model.explain(Q)
    assert_array_equal(why.predictions, model.predict(Q))
    assert_allclose((why.weights * (why.labels == "b")).sum(axis=1), why.probabilities[:, 1])
    assert np.all(np.diff(why.weights) <= 0)
    assert_allclose(why.distances, np.linalg.norm(X[why.indices] - Q[:, None], axis=2))
    why = NNKRegressor().fit(X, X[:, 0]).explain(Q)
    assert_allclose((why.weights * why.labels).sum(axis=1), why.predictions)


@pytest.mark.parametrize("width", [1, 200])
@pytest.mark.parametrize("cls", [KNeighborsClassifier, KNeighborsRegressor])
def test_conflicting_copies_that_cannot_all_vote_get_a_warning(cls, width, recwarn):
    rows, labels = samples.rows("noise", 100, width), np.zeros(100, int)
    rows[3:12], labels[8] = rows[3], 1
    rows[9:12, 0] += 1  # These differ in one column only.
    cls(5).fit(rows, 0 * labels)
    cls(6).fit(rows, labels)
    assert not recwarn
    with pytest.warns(UserWarning, match="Row 3 occurs 6 times"):
        cls(5).fit(rows, labels)
    with pytest.warns(UserWarning, match="Row 3 occurs 6 times"):
        leave_one_out(cls(5), rows, labels)


@pytest.mark.parametrize(
    ("options", "labels", "message"),
    [
        ({"class_weight": {0: -1}}, [0, 1], "class_weight"),
        ({"class_weight": "even"}, [0, 1], "class_weight"),
        ({}, ["a", None], "missing label"),
        ({}, np.array(["a", 1], object), "mix types"),
        ({}, [0.5, 1.5], "Unknown label type"),
        ({}, [0, np.nan], "NaN"),
    ],
)
def test_bad_labels_and_weights_are_named(options, labels, message):
    with pytest.raises(ValueError, match=message):
        NNKClassifier(**options).fit([[0], [1]], labels)


def test_changing_the_kernel_needs_a_new_fit():
    with pytest.raises(ValueError, match="fit again"):
        NNKClassifier().fit(X, y).set_params(kernel="cosine").predict(Q)
