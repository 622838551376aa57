import numpy as np
import oracle
import pandas as pd
import polars as pl
import pytest
import samples
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict

from nnklearn import Index, NNKClassifier, audit, leave_one_out
from nnklearn._data.targets import task_of

X, truth = samples.blobs(150, apart=4)
FLIPPED = [3, 40, 77]
y = np.where(np.isin(np.arange(150), FLIPPED), (truth + 1) % 3, truth)
INDICES, WEIGHTS = oracle.polytopes(X, None, 50, alpha=1)


def test_a_label_score_is_the_weight_that_agrees(small_pieces):
    assert_allclose(
        audit.label_scores(X, y), (WEIGHTS * (y[INDICES] == y[:, None])).sum(axis=1), atol=1e-9
    )


def test_flipped_labels_are_ranked_and_corrected():
    names = np.array(["a", "b", "c"])
    found = audit.suspects(X, names[y])
    assert sorted(found.indices) == FLIPPED
    assert_array_equal(found.suggested, names[truth[found.indices]])
    assert_array_equal(found.ranking[:3], found.indices)
    assert_array_equal(np.sort(found.ranking), np.arange(150))
    assert (np.flatnonzero(found.mask).tolist(), found.note) == (FLIPPED, "")
    assert sorted(audit.curriculum(X, y)[-3:]) == FLIPPED


def test_copies_of_a_wrong_row_cannot_vouch_for_it():
    twice = np.tile(np.arange(150), 2)
    assert sorted(audit.suspects(X[twice], y[twice]).indices % 150) == sorted(2 * FLIPPED)
    near = X[twice] + 1e-6 * np.arange(300)[:, None]
    assert audit.label_scores(near, y[twice], alpha=0)[FLIPPED].min() > 0.9
    assert audit.label_scores(near, y[twice], alpha=0, groups=twice)[FLIPPED].max() < 0.5


def test_influence_adds_up_the_weight_that_a_row_lends(small_pieces):
    found = audit.influence(X, y)
    assert_allclose(found.total, np.bincount(INDICES.ravel(), WEIGHTS.ravel(), 150), atol=1e-8)
    assert_allclose(
        found.harmful,
        np.bincount(INDICES.ravel(), (WEIGHTS * (y[INDICES] != y[:, None])).ravel(), 150),
        atol=1e-8,
    )


def flipped(labels, share, step=1):
    """The labels with a share moved to the next class, and the rows of those."""
    wrong = np.random.default_rng(1).random(len(labels)) < share
    return np.where(wrong, (labels + step) % (labels.max() + 1), labels), np.flatnonzero(wrong)


def f1(found, wrong):
    return 2 * len(np.intersect1d(found.indices, wrong)) / (len(found.indices) + len(wrong))


@pytest.mark.parametrize("classes", [2, 25])
@pytest.mark.parametrize("share", [0, 0.05, 0.2])
def test_the_wrong_labels_are_counted_and_listed(classes, share):
    rows, labels = samples.blobs(1000, 12, classes=classes, apart=3)
    spoiled, wrong = flipped(labels, share)
    found = audit.suspects(rows, spoiled)
    assert found.n_wrong == pytest.approx(len(wrong), rel=0.1, abs=1)
    assert f1(found, wrong) > 0.9 if share else not len(found.indices)
    assert np.all((found.probabilities > 0.5) & (found.confidence > found.scores))


def minority(apart):
    rng = np.random.default_rng(0)
    labels = 1 * (rng.random(2000) < 0.06)
    return rng.normal(size=(2000, 4)) + apart * labels[:, None], labels


def test_an_outvoted_minority_is_not_called_wrong():
    rows, labels = minority(0.6)
    assert np.mean(audit.label_scores(rows, labels)[labels == 1] < 0.5) > 0.85
    assert not len(audit.suspects(rows, labels).indices)


def given_the_rare_label(apart):
    rows, labels = minority(apart)
    wrong = np.random.default_rng(0).choice(np.flatnonzero(labels == 0), 40, replace=False)
    labels[wrong] = 1
    return rows, labels, wrong


def test_rows_that_were_given_a_rare_label_are_found():
    rows, labels, wrong = given_the_rare_label(2.5)
    found = audit.suspects(rows, labels)
    assert f1(found, wrong) > 0.9
    assert set(found.suggested[found.labels == 1]) == {0}


def test_where_chance_could_explain_them_they_are_ranked_as_the_true_model_would():
    rows, labels, wrong = given_the_rare_label(0.6)
    found, is_wrong = audit.suspects(rows, labels), np.isin(np.arange(2000), wrong)
    assert (len(found.indices), found.n_wrong) == (0, 0)
    assert "cannot tell" in found.note
    chances = cross_val_predict(LogisticRegression(), rows, labels, method="predict_proba")
    best = average_precision_score(is_wrong, -chances[np.arange(2000), labels])
    assert average_precision_score(is_wrong, -np.argsort(found.ranking)) > best - 0.05


@pytest.mark.parametrize(("slope", "offset"), [(0.7, -2), (0.7, 0), (2, 0), (4, -3)])
def test_outcomes_that_are_partly_chance_are_not_called_wrong(slope, offset):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1000, 4))
    labels = slope * rows[:, 0] + offset + rng.logistic(size=1000) > 0
    assert not len(audit.suspects(rows, labels).indices)


def test_a_floor_of_flips_is_found_where_the_classes_touch():
    rows = np.random.default_rng(0).normal(size=(1000, 4))
    spoiled, wrong = flipped(1 * (rows[:, 0] + rows[:, 1] > 0), 0.05)
    assert f1(audit.suspects(rows, spoiled), wrong) > 0.8


@pytest.mark.parametrize("noise", ["lognormal", "heavy", "zeros", "counts"])
def test_true_values_in_a_long_tail_or_a_heap_are_not_called_wrong(noise):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1500, 2))
    mean = np.exp(rows[:, 0])
    values = {
        "lognormal": mean * rng.lognormal(0, 0.7, 1500),
        "heavy": 3 * rows[:, 0] + rng.standard_t(2.5, 1500),
        "zeros": mean * rng.lognormal(0, 0.1, 1500) * (rng.random(1500) < 0.8),
        "counts": rng.poisson(2 * mean),
    }[noise]
    assert len(audit.suspects(rows, values, task="regression", learn_metric=False).indices) <= 1


def test_slipped_decimal_points_are_found_in_wide_noise():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1000, 2))
    prices = np.exp(10 + 0.4 * rows[:, 0] + rng.normal(0, 0.25, 1000))
    prices[:16] *= np.resize([10, 0.1], 16)
    assert f1(audit.suspects(rows, prices, learn_metric=False), np.arange(16)) > 0.9


def test_a_class_that_gathers_nowhere_is_not_judged():
    with pytest.warns(UserWarning, match="too scattered"):
        found = audit.suspects(*minority(0))
    assert 1 in found.unjudged
    assert not len(found.indices)


def test_small_clean_classes_are_left_alone_and_the_smallest_named():
    labels = np.repeat(np.arange(7), [200, 200, 12, 7, 5, 3, 1])
    rows = samples.rows("noise", len(labels), 7) + 8 * np.eye(7)[labels]
    labels[0] = 1
    with pytest.warns(UserWarning, match=r"\[5, 6\] are too small"):
        found = audit.suspects(rows, labels)
    assert (found.indices.tolist(), found.unjudged.tolist()) == ([0], [5, 6])


@pytest.mark.parametrize("grouped", [False, True])
def test_repeated_rows_vote_together_however_they_are_sorted(grouped):
    rng = np.random.default_rng(0)
    cells = rng.integers(4, size=600)
    labels = 1 * (rng.random(600) < np.array([0.8, 0.8, 0.3, 0.3])[cells])
    cells, labels = cells[np.argsort(labels)], np.sort(labels)
    units = np.arange(600) % (7 if grouped else 600)
    voters = (cells[:, None] == cells) & (units[:, None] != units)
    expected = np.mean(labels[:, None] == labels, axis=1, where=voters)
    found = audit.label_scores(np.eye(4)[cells], labels, groups=units if grouped else None)
    assert_allclose(found, expected)


def test_a_few_copies_vote_as_any_rows_do():
    rows, labels = X[np.r_[:40, :5]], y[:45]
    indices, weights = oracle.polytopes(rows, None, 44, alpha=1)
    expected = (weights * (labels[indices] == labels[:, None])).sum(axis=1)
    assert_allclose(audit.label_scores(rows, labels)[5:40], expected[5:40], atol=1e-9)


def test_a_lone_label_among_identical_rows_is_a_suspect():
    rows, labels = np.eye(3).repeat(200, axis=0), np.repeat(["a", "b", "a"], 200)
    labels[[7, 250]] = "b", "c"
    with pytest.warns(UserWarning, match="too small"):
        found = audit.suspects(rows, labels)
    assert sorted(zip(found.indices, found.suggested, strict=True)) == [(7, "a"), (250, "b")]


def test_a_lone_label_is_chance_where_other_identical_rows_disagree_too():
    labels = np.arange(200) < np.array([[1], [20], [60], [150]])
    assert not len(audit.suspects(np.eye(4).repeat(200, axis=0), labels.ravel()).indices)


@pytest.mark.parametrize("class_weight", ["balanced", {0: 3, 1: 0, 2: 1}])
@pytest.mark.parametrize("groups", [None, np.arange(150) // 4])
def test_class_weights_are_the_classifiers(class_weight, groups):
    model = NNKClassifier(alpha=1, class_weight=class_weight)
    expected = leave_one_out(model, X, y, groups=groups).probabilities[np.arange(150), y]
    assert_allclose(audit.label_scores(X, y, class_weight=class_weight, groups=groups), expected)


@pytest.mark.parametrize("form", [np.ndarray.tolist, pd.DataFrame, sparse.csr_array, Index])
def test_every_form_gives_the_arrays_scores(form):
    assert_allclose(audit.label_scores(form(X), y), audit.label_scores(X, y))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_raw_frame_is_judged_in_a_learned_metric(frame):
    rng = np.random.default_rng(0)
    kind, size, noise = rng.choice(list("abcd"), 500), rng.normal(size=500), rng.normal(size=500)
    spoiled, wrong = flipped(1 * ((size > 0) ^ (kind == "a")), 0.06)
    table = frame({"kind": kind, "size": size, "noise": np.where(noise > 1, np.nan, 1e6 * noise)})
    assert f1(audit.suspects(table, spoiled), wrong) > 0.75


def test_the_learned_metric_does_not_learn_the_labels_that_it_judges():
    rows, labels = samples.rows("noise", 120, 100), np.arange(120) % 2
    assert audit.label_scores(rows, labels, learn_metric=True).mean() < 0.55


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_each_of_several_labels_is_judged(form):
    right = np.column_stack([truth == 0, truth < 2]).astype(int)
    spoiled = right.copy()
    spoiled[FLIPPED, [0, 1, 1]] ^= 1
    found = audit.suspects(X, form(spoiled))
    assert sorted(found.indices) == FLIPPED
    assert_array_equal(found.suggested, right[found.indices])
    each = [audit.label_scores(X, column) for column in spoiled.T]
    assert_allclose(audit.label_scores(X, form(spoiled)), np.minimum(*each))
    harm = [audit.influence(X, column).harmful for column in spoiled.T]
    assert_allclose(audit.influence(X, spoiled).harmful, np.mean(harm, axis=0))


@pytest.mark.parametrize("learn_metric", [None, False])
def test_wrong_values_are_found_beside_a_huge_one_and_in_noise_that_varies(learn_metric):
    rng = np.random.default_rng(0)
    rows = rng.uniform(-1, 1, (500, 2))
    right = 10 * rows[:, 0] + rng.normal(size=500) * np.where(rows[:, 1] > 0, 1, 0.1)
    assert len(audit.suspects(rows, right, learn_metric=learn_metric).indices) <= 1
    wrong, values = np.flatnonzero(np.abs(right) > 5)[:15], right.copy()
    values[wrong] *= np.r_[1e12, [-1] * 14]
    found = audit.suspects(rows, values, learn_metric=learn_metric)
    assert f1(found, wrong) > 0.9
    assert found.indices[0] == wrong[0]
    assert np.abs(found.suggested - right[found.indices]).max() < 3


def test_values_that_nothing_predicts_are_not_called_wrong():
    rng = np.random.default_rng(0)
    values = np.r_[1e3, rng.normal(size=149)]
    assert audit.suspects(X, values, learn_metric=False).indices.tolist() == [0]
    rows = rng.normal(size=(1000, 3))
    skewed = rows[:, 0] / 2 + rng.lognormal(size=1000)
    assert len(audit.suspects(rows, skewed, learn_metric=False).indices) <= 1


def test_whole_numbers_are_values_if_they_seldom_repeat():
    prices, options = (1000 * X[:, 0]).astype(int), {"learn_metric": False}
    expected = audit.label_scores(X, prices, task="regression", **options)
    assert_array_equal(audit.label_scores(X, prices, **options), expected)
    assert np.mean(audit.label_scores(X, prices, task="classification") == 0) > 0.9
    assert_array_equal(audit.label_scores(X, 1000.0 * y), audit.label_scores(X, y))


def test_one_rule_tells_classes_from_values():
    rng, ids = np.random.default_rng(0), np.arange(600) % 40
    sizes = (500 / np.arange(1, 41)).astype(int)
    classes = [list("ab"), [0.0, 1.0], ids, 1.0 * ids, rng.permutation(1000)[ids], np.eye(3) > 0]
    classes += [np.arange(40).repeat(sizes), pd.Series(np.arange(99), dtype="category")]
    values = [[0.5, 1.0], np.arange(200), 18 + ids, 5 * ids, rng.lognormal(4.5, 0.5, 3000).round()]
    values += [rng.poisson(12, 5000), rng.geometric(0.1, 2000)]
    assert [task_of(one) for one in classes] == ["classification"] * len(classes)
    assert [task_of(one) for one in values] == ["regression"] * len(values)


@pytest.mark.parametrize("form", [int, "${:,.2f}".format])
def test_tenfold_typos_in_whole_prices_are_found(form):
    rng = np.random.default_rng(0)
    size = rng.normal(size=(800, 1))
    prices = np.exp(4 + 0.4 * size[:, 0] + rng.normal(0, 0.1, 800)).round()
    prices[:10] *= 10
    found = audit.suspects(size, list(map(form, prices)), learn_metric=False)
    assert (found.task, f1(found, np.arange(10)) > 0.9) == ("regression", True)


@pytest.mark.filterwarnings("ignore:The classes")
@given(st.sampled_from(samples.KINDS), st.integers(2, 40), st.integers(1, 30), st.booleans())
def test_any_rows_and_targets_get_a_verdict(kind, count, levels, as_values):
    rows = samples.rows(kind, count, 3, seed=count)
    targets = np.random.default_rng(count).integers(levels, size=count)
    options = {"task": "regression" if as_values else "classification", "learn_metric": False}
    found, scores = (one(rows, targets, **options) for one in (audit.suspects, audit.label_scores))
    assert np.all((scores >= 0) & (scores <= 1))
    assert_array_equal(found.scores, scores[found.indices])
    assert len(found.indices) <= found.n_wrong <= count
    assert np.all(found.suggested != found.labels)


def test_bad_options_are_named():
    for options in ({"task": "ranking"}, {"learn_metric": "yes"}, {"class_weight": "even"}):
        with pytest.raises(ValueError, match=next(iter(options))):
            audit.suspects(X, y, **options)
    with pytest.raises(ValueError, match="class_weight applies to classes"):
        audit.suspects(X, X[:, 0], class_weight="balanced")
    with pytest.raises(ValueError, match="inconsistent numbers"):
        audit.suspects(X, y[1:])


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("of_values", [False, True])
def test_repeated_rows_share_their_influence(grouped, of_values):
    rng = np.random.default_rng(0)
    cells, units = rng.integers(4, size=600), np.arange(600) % (7 if grouped else 600)
    targets = rng.normal(size=600) if of_values else rng.integers(3, size=600)
    voters = (cells[:, None] == cells) & (units[:, None] != units)
    weights = voters / voters.sum(axis=1, keepdims=True)
    slack = np.ptp(np.quantile(targets, [0.25, 0.75])) if of_values else 0
    agrees = np.abs(targets[:, None] - targets) <= slack
    options = {"groups": units if grouped else None, "learn_metric": False}
    found = audit.influence(np.eye(4)[cells], targets, **options)
    assert_allclose(found.helpful, (weights * agrees).sum(axis=0), atol=1e-12)
    assert_allclose(found.harmful, (weights * ~agrees).sum(axis=0), atol=1e-12)
