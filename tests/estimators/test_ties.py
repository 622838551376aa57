"""Identical rows all count, whatever their order."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import nnklearn as nk

rng = np.random.default_rng(0)
X = rng.integers(1, 3, size=(900, 3)).astype(float)
y = (rng.random(900) < 0.8 * X[:, 0] - 0.7).astype(int)
X, y = X[np.argsort(y, kind="stable")], np.sort(y)
CELLS, CELL_OF = np.unique(X, axis=0, return_inverse=True)
WEIGHTS, SHUFFLE = rng.uniform(0.5, 2, 900), rng.permutation(900)
RATES = np.bincount(CELL_OF, y) / np.bincount(CELL_OF)


def gaussian(A, B):
    return oracle.kernel(A, B, "gaussian", 1)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("options", [{}, {"alpha": 1}, {"bandwidth": "global"}])
def test_a_row_is_predicted_by_all_its_copies(form, options, small_pieces):
    rows, cells = form(X), form(CELLS)
    assert_allclose(nk.NNKClassifier(**options).fit(rows, y).predict_proba(cells)[:, 1], RATES)
    found = nk.NNKRegressor(**options).fit(rows, np.c_[y, -y], WEIGHTS).predict(cells)
    weighted = np.bincount(CELL_OF, y * WEIGHTS) / np.bincount(CELL_OF, WEIGHTS)
    assert_allclose(found, np.c_[weighted, -weighted])


def test_so_it_is_under_a_kernel_of_ones_own():
    kept = np.arange(1, 900)
    rates = np.bincount(CELL_OF[kept], y[kept]) / np.bincount(CELL_OF[kept])
    model = nk.NNKRegressor(kernel=gaussian).fit(X, y).forget([0])
    assert_allclose(model.predict(CELLS), rates)
    model = nk.NNKRegressor(kernel="precomputed").fit(gaussian(X, X), y).forget([0])
    assert_allclose(model.predict(gaussian(CELLS, X)), rates)


def test_a_negative_zero_is_a_zero():
    rows = np.r_[np.zeros(60), -np.zeros(240)][:, None]
    assert_allclose(nk.NNKRegressor().fit(rows, np.arange(300) >= 60).predict([[0]]), 0.8)


def test_sets_that_tie_share_the_places():
    rows = np.repeat([[0.0], [2.0]], 100, axis=0)
    assert_allclose(nk.NNKRegressor().fit(rows, rows[:, 0]).predict([[1]]), 1)


@pytest.mark.parametrize("k", [5, 150])
@pytest.mark.parametrize("options", [{"alpha": 1}, {"class_weight": "balanced"}])
def test_the_order_of_the_rows_changes_nothing(k, options):
    queries = np.vstack([CELLS, CELLS + np.array([0.5, 0.5, 0]), CELLS + 0.3])
    first, second = (
        nk.NNKClassifier(k, **options).fit(X[order], y[order], WEIGHTS[order])
        for order in (slice(None), SHUFFLE)
    )
    assert_allclose(first.predict_proba(queries), second.predict_proba(queries))


def test_rows_that_are_added_and_forgotten_count_as_in_a_refit():
    model = nk.NNKClassifier().fit(X[-30:], y[-30:])
    model.partial_fit(X[:600], y[:600]).predict(CELLS)
    assert_allclose(model.partial_fit(X[600:-30], y[600:-30]).predict_proba(CELLS)[:, 1], RATES)
    model.forget(np.arange(30, 230))
    refit = nk.NNKClassifier().fit(X[200:], y[200:])
    assert_allclose(model.predict_proba(CELLS), refit.predict_proba(CELLS))


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize(
    "model", [nk.NNKClassifier(7, alpha=0.5, class_weight="balanced"), nk.NNKRegressor(7)]
)
def test_leaving_out_equals_the_refits(model, grouped, small_pieces):
    rows = np.vstack([X[::15], [[0, 0, 0], [0, 0, 0], [1.5, 1, 1]]])
    labels, weights = np.r_[y[::15], 0, 1, 1], WEIGHTS[:63]
    groups = np.arange(63) // (2 if grouped else 1)
    found = nk.leave_one_out(
        model, rows, labels, groups=groups if grouped else None, sample_weight=weights
    )
    classifies = found.classes is not None
    for group in np.unique(groups):
        rest = groups != group
        refit = clone(model).fit(rows[rest], labels[rest], weights[rest])
        expected = (refit.predict_proba if classifies else refit.predict)(rows[~rest])
        outputs = found.probabilities if classifies else found.predictions
        assert_allclose(outputs[~rest], expected, atol=1e-9)


def test_tuning_and_spreading_reach_what_there_is_to_be_had():
    best = RATES[CELL_OF] > 0.5
    tuned = nk.NNKClassifierCV(kernel="gaussian", alpha=0).fit(X, y)
    assert_array_equal(tuned.predict(X), best)
    assert tuned.best_score_ == pytest.approx(np.mean(best == y))
    spread = nk.NNKLabelSpreading().fit(X, np.where(np.arange(900) % 2, y, -1))
    assert_array_equal(spread.transduction_, best)
    assert_array_equal(spread.predict(X), best)
    assert nk.NNKLabelSpreading().fit([[1]] * 4, [0, 2, 2, -1]).transduction_.tolist() == [2] * 4


@pytest.mark.parametrize("asked", [None, np.vstack([CELLS, CELLS + 0.3, [[1.5, 1, 1]]])])
def test_an_explanation_lists_every_copy(asked, small_pieces):
    rows = np.vstack([X[::3], rng.normal(size=(9, 3)) + 9])
    values = rng.normal(size=len(rows))
    model = nk.NNKRegressor(6).fit(rows, values)
    why = model.explain(asked)
    assert_allclose(why.predictions, model.predict(asked))
    assert_allclose((why.weights * values[why.indices]).sum(axis=1), why.predictions)
    gaps = rows[why.indices] - (rows if asked is None else asked)[:, None]
    voting = why.weights > 0
    assert_allclose(why.distances[voting], np.linalg.norm(gaps, axis=2)[voting])
    assert_array_equal(why.size, voting.sum(axis=1))


def tied_but_distinct(kind):
    """Two cells of rows that are all as far from their cell's query, sorted by label."""
    cell = X[::2, 0].astype(int) - 1
    if kind == "multiples":
        return np.eye(2)[cell] * WEIGHTS[::2, None], np.eye(2), {"kernel": "cosine"}
    rows, queries = np.hstack([np.eye(2)[cell], np.eye(450)]), np.eye(2, 452)
    if kind == "precomputed":
        squares = 2 * (rows[:, :1] != rows[:, 0]) + 2 - 2 * np.eye(450)
        return np.exp(-squares), np.exp(-1 - 2 * (cell != [[0], [1]])), {"kernel": "precomputed"}
    return sparse.csr_array(rows) if kind == "sparse" else rows, queries, {}


@pytest.mark.parametrize("kind", ["dense", "sparse", "precomputed", "multiples"])
def test_distinct_rows_that_tie_are_not_taken_from_the_top_of_the_table(kind):
    rows, queries, options = tied_but_distinct(kind)
    model = nk.NNKRegressor(**options).fit(rows, y[::2]).forget([3])
    assert_allclose(model.predict(queries), [0.1, 0.9], atol=0.12)
    assert np.mean(model.predict(None).round() == np.delete(y[::2], 3)) > 0.85


def test_nor_does_their_order_matter_with_groups_left_out():
    (rows, _, _), order = tied_but_distinct("dense"), SHUFFLE[SHUFFLE < 450]
    first, second = (
        nk.leave_one_out(nk.NNKRegressor(9), rows[at], WEIGHTS[at], groups=at % 3).predictions
        for at in (np.arange(450), order)
    )
    assert_allclose(first[order], second)
    refit = nk.NNKRegressor(9).fit(
        np.delete(rows, np.s_[::3], 0), np.delete(WEIGHTS[:450], np.s_[::3])
    )
    assert_allclose(first[::3], refit.predict(rows[::3]))


def test_under_the_cosine_multiples_of_a_row_pool_their_labels():
    rows, _, options = tied_but_distinct("multiples")
    spread = nk.NNKLabelSpreading(**options).fit(rows, np.where(np.arange(450) % 2, y[::2], -1))
    assert_array_equal(spread.transduction_, rows[:, 1] > 0)


@pytest.mark.parametrize("method", ["nnk", "knn"])
def test_a_large_sorted_support_gives_few_shot_methods_a_fair_sample(method):
    rows = np.eye(2)[X[:, 0].astype(int) - 1]
    assert nk.fewshot.classify(rows, y, np.eye(2), method=method).labels.tolist() == [0, 1]


@pytest.mark.parametrize("groups", [None, np.arange(300) // 2])
def test_copies_do_not_vouch_for_each_other_in_tuning(groups):
    noise = np.random.default_rng(1).normal(size=(150, 4))
    twice = np.tile(noise, (2, 1))
    assert nk.NNKRegressorCV(5).fit(twice[:, 1:], twice[:, 0], groups=groups).best_score_ < 0.1
    assert (
        nk.NNKClassifierCV(5).fit(twice[:, 1:], twice[:, 0] > 0, groups=groups).best_score_ < 0.65
    )
