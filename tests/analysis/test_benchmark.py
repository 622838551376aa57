"""`benchmark` reports what scikit-learn's own tools would measure, and says what it did."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn import datasets, neighbors
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, cross_val_predict

import nnklearn
from nnklearn import benchmark
from nnklearn._analysis.comparison import benchmark as running
from nnklearn._analysis.comparison import peer, sample, scores, timing


@pytest.fixture(autouse=True)
def single_runs(monkeypatch):
    monkeypatch.setattr(timing, "_REPEATS", 0)


def text(result):
    return " ".join(repr(result).split())


def blobs(n_rows=200, width=4):
    return datasets.make_blobs(n_rows, width, cluster_std=5, random_state=0)


def test_scores_are_those_of_cross_validation_over_the_groups(monkeypatch):
    monkeypatch.setattr(timing, "_REPEATS", 1)
    X, y = datasets.make_friedman1(300, 5, random_state=0)
    groups = np.arange(300) // 60  # Five groups leave just one way to make five folds.
    result = benchmark(X, y, groups=groups, n_neighbors=3)
    models = [*[neighbors.KNeighborsRegressor(3)] * 2, nnklearn.NNKRegressor()]
    expected = [r2_score(y, cross_val_predict(model, X, y, cv=KFold(5))) for model in models]
    np.testing.assert_allclose(result.scores, expected)
    assert result.gain == pytest.approx(expected[2] - expected[0])
    assert (result.scoring, result.same_neighbors, result.n_held_out) == ("R²", 1, 300)
    assert "NNK is better than kNN" in text(result)
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)


def test_the_interval_of_an_accuracy_is_wilsons():
    result = benchmark(*blobs(), random_state=0)
    for score, interval in zip(result.scores, result.intervals, strict=True):
        expected = stats.binomtest(round(200 * score), 200).proportion_ci(method="wilson")
        np.testing.assert_allclose(interval, expected)


def test_the_interval_of_r2_covers_the_truth():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(300):
        signal, noise = rng.normal(size=(2, 400, 2))
        own = scores.row_scores(signal + noise, signal, "regression")
        assert own.mean() == pytest.approx(r2_score(signal + noise, signal))
        low, high = scores.interval(own, np.arange(400))
        covered += low < 0.5 < high
    assert 0.91 < covered / 300 < 0.99


def test_losses_are_printed_as_plainly_as_wins():
    rng = np.random.default_rng(0)
    result = benchmark(rng.normal(size=(600, 1)), rng.normal(size=600), random_state=0)
    assert "NNK is worse than kNN" in text(result)  # It interpolates the noise.
    times = replace(result, fit_seconds=np.ones(3), predict_seconds=np.array([3.0, 1, 11]))
    assert "2.0× faster" in repr(times).splitlines()[2]
    assert "3.0× slower" in repr(times).splitlines()[3]


@pytest.mark.parametrize("copied", [False, True])
def test_neither_a_group_nor_a_copy_predicts_itself(copied):
    rng, groups = np.random.default_rng(0), np.arange(600) // 4
    X = rng.normal(size=(150, 6))[groups] + (not copied) * rng.normal(0, 1e-3, (600, 6))
    y = rng.integers(2, size=150)[groups]
    result = benchmark(X, y, groups=None if copied else groups, random_state=0)
    assert result.scores.max() < 0.65
    assert np.ptp(result.intervals, axis=1).min() > 0.12  # There are 150 observations, not 600.


@pytest.mark.parametrize(
    "held", [np.uint8, np.float16, sparse.coo_matrix, pd.DataFrame, nnklearn.Index]
)
def test_any_way_to_hold_the_data_gives_the_same_scores(held):
    X, y = blobs()
    X = (4 * (X - X.min())).round()
    expected = benchmark(X, y, random_state=0)
    result = benchmark(held(X), pd.Series(list("abc"))[y], random_state=0)
    assert result.scores[1:].tolist() == expected.scores[1:].tolist()
    assert result.same_neighbors == 1


def test_a_raw_frame_is_encoded_and_none_of_its_cells_is_printed():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"town": rng.choice(["Ayr", "Bath"], 200), "rent": rng.normal(size=200)})
    table.loc[::50, "rent"] = np.nan
    result = benchmark(table, table.town, random_state=0)
    assert result.scores.min() > 0.97
    assert "encoded" in text(result)
    assert "Ayr" not in text(result)


def test_without_targets_the_searches_are_compared_and_ties_count_as_the_same():
    result = benchmark(np.random.default_rng(0).integers(3, size=(500, 3)), random_state=0)
    assert result.names == ("scikit-learn kNN", "nnklearn kNN")
    assert (result.scores, result.gain, result.same_neighbors) == (None, None, 1)
    assert "search" in repr(result).splitlines()[0]


def test_neighbours_that_scikit_learn_loses_to_rounding_are_counted(monkeypatch):
    monkeypatch.setattr(peer, "_TREES", ())
    result = benchmark(blobs(width=20)[0] + 1e10, random_state=0)
    assert result.same_neighbors < 0.5
    assert "scikit-learn's neighbours were farther than ours" in text(result)


def test_scikit_learn_gets_a_tree_where_that_is_far_faster():
    X = np.random.default_rng(0).normal(size=(40_000, 2))
    assert benchmark(X, random_state=0, n_jobs=1).algorithm in ("kd_tree", "ball_tree")


def test_a_slow_machine_gets_a_smaller_sample(monkeypatch):
    monkeypatch.setattr(sample, "_MOST_ROWS", 800)
    monkeypatch.setattr(sample, "_FIRST_CALL_SECONDS", 1e-9)
    assert benchmark(*blobs(2000), random_state=0).n_held_out == 100


def test_a_large_table_is_sampled_and_a_slow_estimator_is_cut_short(monkeypatch):
    monkeypatch.setattr(sample, "_MOST_ROWS", 500)
    monkeypatch.setattr(sample, "_LEAST_SHARE", 1)
    monkeypatch.setattr(peer, "_FULL_SPEED_QUERIES", 16)
    monkeypatch.setattr(running, "_PREDICTING_SECONDS", 0)
    result = benchmark(*blobs(2000), random_state=0)
    assert result.n_held_out == 500
    assert result.n_predicted.tolist() == [80, 80, 80]
    assert "a random sample of 500 rows" in text(result)
    assert "scikit-learn kNN had time for 80 of the 500" in text(result)
    assert "≈" in repr(result).splitlines()[1]


@pytest.mark.parametrize(
    ("y", "scoring"),
    [
        (np.zeros(40, int), "accuracy"),
        (pd.Categorical(np.arange(40)), "accuracy"),
        (np.arange(40) == 3, "accuracy"),
        (np.eye(40, 3, dtype=int), "accuracy"),
        (np.full(40, 0.5), "R²"),
        (np.linspace([0, 1], [1, 9], 40), "R²"),
    ],
)
def test_odd_targets_get_finite_scores(y, scoring):
    result = benchmark(blobs(40)[0], y, random_state=0)
    assert result.scoring == scoring
    assert np.all((result.intervals[:, 0] <= result.scores + 1e-12) & (result.scores <= 1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n_neighbors": 17}, "too few rows for n_neighbors=17"),
        ({"X": [[1.0]], "y": [0]}, "too few rows"),
        ({"y": [0, 1]}, "20 rows and 2 targets"),
        ({"groups": [0] * 20}, "one group"),
        ({"X": np.r_[np.ones((19, 1)), [[np.inf]]]}, "X contains infinity in row 19"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_input_is_named(change, message):
    X, y = blobs(20)
    with pytest.raises(ValueError, match=message):
        benchmark(**{"X": X, "y": y} | change)
