"""Sample weights, forgetting rows, several labels, and state that is replaced whole."""

import pickle
import sys
import threading
import tracemalloc

import numpy as np
import oracle
import pytest
import samples
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.metrics import accuracy_score, balanced_accuracy_score, r2_score

from nnklearn import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    NNKClassifier,
    NNKClassifierCV,
    NNKRegressor,
    NNKRegressorCV,
    leave_one_out,
)

X, y = samples.blobs(48, apart=0.6)
y[[5, 30]] = 7  # A class that is easily lost.
Q = samples.rows("noise", 9, 6, seed=1)
WEIGHTS = np.random.default_rng(0).integers(4, size=48) * 0.5
WEIGHTS[[5, 30]] = 0
ESTIMATORS = [
    NNKClassifier(9, class_weight="balanced", bandwidth="global"),
    NNKClassifier(100, kernel="cosine", alpha=0.3, class_weight={1: 3}),
    NNKClassifier(9, kernel=lambda A, B: oracle.kernel(A, B, "laplacian", 3)),
    NNKRegressor(9, bandwidth=2.0),
    KNeighborsClassifier(4, weights="distance"),
    KNeighborsClassifier(4, metric="canberra"),
    KNeighborsRegressor(6, weights="kernel", bandwidth="global", p=1),
]
MATRICES = [
    (NNKRegressor(9, kernel="precomputed"), lambda A, B: oracle.kernel(A, B, "gaussian", 2)),
    (KNeighborsClassifier(metric="precomputed"), oracle.distances),
    (
        KNeighborsClassifier(metric="precomputed"),
        lambda A, B: sparse.csr_array(oracle.distances(A, B)),
    ),
]


def answer(model, queries=Q):
    return (model.predict_proba if is_classifier(model) else model.predict)(queries)


def test_a_sample_weight_multiplies_the_vote():
    kept = WEIGHTS > 0
    indices, weights = oracle.polytopes(X[kept], Q, 9)
    weights = weights * WEIGHTS[kept][indices]
    weights /= weights.sum(axis=1, keepdims=True)
    found = NNKRegressor(9).fit(X, X[:, 0], WEIGHTS).predict(Q)
    assert_allclose(found, (weights * X[kept, 0][indices]).sum(axis=1), atol=1e-9)
    votes = np.einsum("qk,qkc->qc", weights, np.eye(3)[y[kept][indices]])
    assert_allclose(NNKClassifier(9).fit(X, y, WEIGHTS).predict_proba(Q), votes, atol=1e-9)
    votes /= np.bincount(y, WEIGHTS)[:3]
    balanced = NNKClassifier(9, class_weight="balanced").fit(X, y, WEIGHTS)
    assert_allclose(balanced.predict_proba(Q), votes / votes.sum(axis=1)[:, None], atol=1e-9)


@pytest.mark.parametrize("scale", [1e-320, 3, 1e308])
def test_only_the_weights_ratios_matter(scale):
    found = NNKClassifier().fit(X, y, np.full(48, scale)).predict_proba(Q)
    assert_array_equal(found, NNKClassifier().fit(X, y).predict_proba(Q))


@pytest.mark.parametrize("estimator", [*ESTIMATORS, NNKClassifierCV(), NNKRegressorCV()])
def test_weight_zero_equals_leaving_the_row_out(estimator):
    kept = WEIGHTS > 0
    found = clone(estimator).fit(X, y, sample_weight=WEIGHTS)
    expected = clone(estimator).fit(X[kept], y[kept], sample_weight=WEIGHTS[kept])
    assert_array_equal(answer(found), answer(expected))
    assert_array_equal(answer(found, None), answer(expected, None))


@settings(max_examples=40)
@given(st.sampled_from(ESTIMATORS), st.permutations(range(48)), st.integers(0, 20), st.booleans())
def test_forgetting_equals_a_refit_and_renumbers_nothing(estimator, order, count, stored):
    kept = np.sort(order[2 * count :])
    model = clone(estimator).fit(X, y, 1 + WEIGHTS).forget(order[:count])
    if stored and not callable(model.kernel):
        model = pickle.loads(pickle.dumps(model))
    model.forget(np.isin(np.arange(48), order[count : 2 * count]))
    refit = clone(estimator).fit(X[kept], y[kept], 1 + WEIGHTS[kept])
    assert_array_equal(answer(model), answer(refit))
    if hasattr(model, "explain"):
        assert_array_equal(model.explain(Q).indices, kept[refit.explain(Q).indices])
    else:
        assert_array_equal(model.kneighbors(Q)[1], kept[refit.kneighbors(Q)[1]])
        assert_array_equal(
            model.kneighbors_graph(Q).toarray()[:, kept], refit.kneighbors_graph(Q).toarray()
        )


@pytest.mark.parametrize(("estimator", "between"), MATRICES)
def test_precomputed_values_keep_their_columns(estimator, between):
    kept = np.flatnonzero(WEIGHTS)[1:]
    model = clone(estimator).fit(between(X, X), y, WEIGHTS).forget(np.flatnonzero(WEIGHTS)[0])
    refit = clone(estimator).fit(between(X[kept], X[kept]), y[kept], WEIGHTS[kept])
    for one in (model, pickle.loads(pickle.dumps(model))):
        assert_array_equal(answer(one, between(Q, X)), answer(refit, between(Q, X[kept])))
        assert_array_equal(answer(one, None), answer(refit, None))


@pytest.mark.parametrize("estimator", ESTIMATORS[:4])
def test_streaming_with_weights_and_forgetting_equals_a_refit(estimator):
    model, weights = clone(estimator), np.where(np.arange(48) < 12, 1, WEIGHTS)
    model.partial_fit(X[:12], y[:12]).forget([0, 11])
    for row in range(12, 48, 2):
        model.partial_fit(X[row : row + 2], y[row : row + 2], sample_weight=weights[row : row + 2])
    weights[[0, 11]] = 0
    refit = clone(estimator).fit(X, y, weights)
    assert_array_equal(answer(model), answer(refit))
    assert_array_equal(model.explain(Q).indices, refit.explain(Q).indices)


def test_a_declared_class_outlasts_its_rows():
    model = NNKClassifier().partial_fit(X, y, classes=[7, 9])
    model = pickle.loads(pickle.dumps(model)).forget(np.flatnonzero((y == 7) | (y == 0)))
    assert model.classes_.tolist() == [1, 2, 7, 9]


@pytest.mark.parametrize("estimator", ESTIMATORS[:2])
def test_a_forgotten_row_is_not_saved(estimator):
    model = clone(estimator).fit(X, y)
    assert X[3].tobytes() in pickle.dumps(model)
    assert X[3].tobytes() not in pickle.dumps(model.forget(3))


@pytest.mark.parametrize("estimator", [ESTIMATORS[3], ESTIMATORS[5]])
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([1, 48], "48"),
        ([2], "2"),
        ([-1], "-1"),
        ([4, 4], "4"),
        ([0.5], "only integers"),
        ([True], "mask"),
        (np.arange(48) != 2, "every row"),
    ],
)
def test_forgetting_what_is_not_there_changes_nothing(estimator, rows, message):
    model = clone(estimator).fit(X, y).forget([2])
    before = answer(model)
    with pytest.raises(ValueError, match=message):
        model.forget(rows)
    assert_array_equal(answer(model), before)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1], "negative in row 1"),
        ([0, 0], "zero"),
        ([1], r"expected \(2,\)"),
        ([1, np.nan], "NaN"),
    ],
)
def test_bad_weights_are_named(weights, message):
    with pytest.raises(ValueError, match=message):
        NNKRegressor().fit([[0], [1]], [0, 1], weights)


@pytest.mark.parametrize("groups", [None, np.arange(48) % 5])
@pytest.mark.parametrize("estimator", [NNKClassifier(9, class_weight="balanced"), *ESTIMATORS[2:6]])
def test_weighted_leave_one_out_equals_real_refits(estimator, groups):
    found = leave_one_out(estimator, X, y, groups=groups, sample_weight=WEIGHTS)
    units = np.arange(48) if groups is None else groups
    for unit in set(units):
        out = units == unit
        refit = clone(estimator).fit(X[~out], y[~out], WEIGHTS[~out])
        mine = found.probabilities if is_classifier(estimator) else found.predictions
        assert_allclose(mine[out], answer(refit, X[out]), atol=1e-12)
    score = accuracy_score if is_classifier(estimator) else r2_score
    assert found.score == pytest.approx(score(y, found.predictions, sample_weight=WEIGHTS))
    assert found.risk == pytest.approx(np.average(found.losses, weights=WEIGHTS))
    assert found.interval[0] < found.risk < found.interval[1]


def test_tuning_scores_with_the_weights():
    model = NNKClassifierCV([3, 9], scoring="balanced_accuracy").fit(X, y, sample_weight=WEIGHTS)
    kept = WEIGHTS > 0
    predictions = NNKClassifier(**model.best_params_).fit(X, y, WEIGHTS).predict(None)
    expected = balanced_accuracy_score(y[kept], predictions, sample_weight=WEIGHTS[kept])
    assert model.best_score_ == pytest.approx(expected)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, sparse.csc_array])
@pytest.mark.parametrize("cls", [NNKClassifier, KNeighborsClassifier])
def test_each_of_several_labels_is_predicted_as_if_alone(cls, form):
    Y = (X[:, :3] > 0.3).astype(int)
    model = cls(9).fit(X, form(Y), WEIGHTS)
    for j, column in enumerate(Y.T):
        alone = cls(9).fit(X, column, WEIGHTS)
        assert_array_equal(model.predict_proba(Q)[j], alone.predict_proba(Q))
        assert_array_equal(model.predict(Q)[:, j], alone.predict(Q))


def test_several_labels_stream_explain_and_tune():
    Y, weights = np.column_stack([y, X[:, 0] > 0]), [{0: 2}, {1: 5}]
    model = NNKClassifier(9, class_weight=weights).fit(X[:4], Y[:4]).partial_fit(X[4:], Y[4:])
    why = model.explain(Q)
    assert_array_equal(why.labels, Y[why.indices])
    for j in range(2):
        alone = NNKClassifier(9, class_weight=weights[j]).fit(X, Y[:, j])
        assert_array_equal(why.probabilities[j], alone.predict_proba(Q))
    tuned = NNKClassifierCV().fit(X, Y)
    expected = leave_one_out(NNKClassifier(**tuned.best_params_), X, Y).score
    assert tuned.best_score_ == pytest.approx(expected)
    with pytest.raises(ValueError, match="1 outputs, but y had 2"):
        model.partial_fit(X[:2], y[:2])


def test_many_classes_need_no_table_until_it_is_read():
    rows, labels = samples.rows("noise", 3000, 4), np.arange(3000)
    model = NNKClassifier(5, class_weight="balanced").fit(rows, labels)
    tracemalloc.start()
    predictions, result = model.predict(rows), leave_one_out(model, rows, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * 3000 * 8 / 10
    assert_array_equal(predictions, labels)
    assert_array_equal(result.probabilities.argmax(axis=1), result.predictions)
    small = leave_one_out(model, rows[:20], labels[:20])
    assert_array_equal(pickle.loads(pickle.dumps(small)).probabilities, small.probabilities)


def test_predict_beside_partial_fit_sees_one_state():
    model, answers, done = NNKClassifier(5).fit(X, y + 1000), [], threading.Event()

    def ask():
        while not done.is_set():
            answers.append(model.predict(X).tolist())

    thread, interval = threading.Thread(target=ask), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    thread.start()
    try:
        for label in range(300, 0, -1):  # Each sorts before all the others.
            model.partial_fit(X[:1] + 50 + label, [label])
    finally:
        done.set()
        thread.join()
        sys.setswitchinterval(interval)
    assert set(map(tuple, answers)) == {tuple(y + 1000)}
