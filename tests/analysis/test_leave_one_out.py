import numpy as np
import oracle
import pytest
import samples
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import binomtest
from sklearn import metrics, neighbors
from sklearn.base import clone, is_classifier
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

from nnklearn import (
    Index,
    KNeighborsClassifier,
    KNeighborsRegressor,
    NNKClassifier,
    NNKClassifierCV,
    NNKRegressor,
    NNKRegressorCV,
    compare_features,
    leave_one_out,
    nnk_neighbors,
)

X, y = samples.blobs(60, apart=0.6)
X[40:] = X[np.arange(20) % 7]  # Copies, with labels of their own.
GROUPS = np.arange(60) % 5 * (np.arange(60) > 25)
ESTIMATORS = [
    NNKClassifier(12),
    NNKClassifier(100, kernel="cosine", alpha=0.5, class_weight="balanced"),
    NNKClassifier(8, kernel=lambda A, B: oracle.kernel(A, B, "laplacian", 3)),
    NNKRegressor(10, bandwidth=2.0),
    KNeighborsClassifier(4),
    KNeighborsClassifier(4, weights="distance", metric="canberra"),
    KNeighborsRegressor(20, weights="kernel", p=1),
]


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("groups", [None, GROUPS])
def test_it_equals_real_refits(estimator, groups, small_pieces):
    found = leave_one_out(estimator, X, y, groups=groups)
    folds = {"cv": LeaveOneGroupOut(), "groups": np.arange(60) if groups is None else groups}
    expected = cross_val_predict(estimator, X, y, **folds)
    assert_allclose(found.predictions, expected, atol=1e-12)
    if is_classifier(estimator):
        assert_allclose(
            found.probabilities,
            cross_val_predict(estimator, X, y, method="predict_proba", **folds),
            atol=1e-12,
        )
    losses = expected != y if is_classifier(estimator) else (expected - y) ** 2
    assert_allclose(found.losses, losses, atol=1e-12)
    assert found.interval[0] < found.risk == pytest.approx(losses.mean())
    assert not hasattr(estimator, "n_features_in_")


@pytest.mark.parametrize("kind", ["noise", "duplicates", "clusters"])
@pytest.mark.parametrize("width", [2, 20])
def test_large_groups_are_left_out_before_candidates_are_chosen(kind, width):
    rows = samples.rows(kind, 700, width)
    groups, values = np.argsort(np.argsort(rows[:, 0])) // 200, np.arange(700.0)
    expected = values[oracle.neighbors(rows, None, 20, groups=groups)[1]].mean(axis=1)
    assert_allclose(
        leave_one_out(KNeighborsRegressor(20), rows, values, groups=groups).predictions, expected
    )


def test_groups_undo_the_flattery_of_near_duplicates():
    rng = np.random.default_rng(0)
    base = rng.normal(size=(150, 3))
    rows = np.repeat(base, 3, axis=0) + 1e-3 * rng.normal(size=(450, 3))
    noise = np.repeat(rng.normal(size=150), 3)
    assert leave_one_out(NNKRegressor(), rows, noise).score > 0.99
    assert leave_one_out(NNKRegressor(), rows, noise, groups=np.arange(450) // 3).score < 0.1


@pytest.mark.parametrize(
    "estimator",
    [NNKClassifier(bandwidth="global"), KNeighborsRegressor(weights="kernel", bandwidth="global")],
)
def test_a_curve_equals_its_points(estimator):
    curve = leave_one_out(estimator, Index(X), y, n_neighbors=[9, 2, 30])
    for i, k in enumerate([9, 2, 30]):
        point = leave_one_out(clone(estimator).set_params(n_neighbors=k), X, y)
        assert (curve.risk[i], curve.mean_size[i]) == (point.risk, point.mean_size)
        assert_array_equal(curve.predictions[i], point.predictions)
        assert_array_equal(
            curve.predictions[i], clone(estimator).set_params(n_neighbors=k).fit(X, y).predict(None)
        )


def test_summaries_match_their_definitions():
    found = leave_one_out(NNKClassifier(alpha=1), X, y, scoring="roc_auc_ovr", confidence=0.9)
    assert found.score == metrics.roc_auc_score(y, found.probabilities, multi_class="ovr")
    assert found.mean_size == nnk_neighbors(X, alpha=1).size.mean()
    assert_allclose(
        found.interval, binomtest(int(found.losses.sum()), 60).proportion_ci(0.9, "wilson")
    )


def test_several_outputs():
    both = np.column_stack([y, y == 1])
    found = leave_one_out(KNeighborsClassifier(), X, both, n_neighbors=[1, 3])
    assert [one.shape for one in found.probabilities] == [(2, 60, 3), (2, 60, 2)]
    assert_allclose(found.risk, 1 - found.score)
    found = leave_one_out(NNKRegressor(), X, both)
    assert found.risk == pytest.approx(metrics.mean_squared_error(both, found.predictions))


def test_features_are_ranked_best_first():
    ranked = compare_features(
        NNKClassifier(), {"noise": X, "telling": np.eye(3)[y] + X[:, :3] / 9}, y
    )
    assert list(ranked) == ["telling", "noise"]


@pytest.mark.parametrize(
    ("tuned", "plain", "scoring"),
    [
        (NNKClassifierCV, NNKClassifier, None),
        (NNKClassifierCV, NNKClassifier, "neg_log_loss"),
        (NNKRegressorCV, NNKRegressor, "neg_mean_absolute_error"),
        (NNKRegressorCV, NNKRegressor, None),
    ],
)
def test_tuned_estimators_keep_the_best_leave_one_out_score(tuned, plain, scoring):
    model = tuned([3, 15], alpha=[0, 1], scoring=scoring).fit(X, y, groups=GROUPS)
    results = model.cv_results_
    assert len(results["score"]) == 8
    for k, kernel, alpha, score in zip(*results.values(), strict=True):
        expected = leave_one_out(
            plain(k, kernel=kernel, alpha=alpha), X, y, groups=GROUPS, scoring=scoring
        )
        assert score == pytest.approx(expected.score)
    assert model.best_score_ == max(results["score"])
    assert_array_equal(
        model.predict(X + 0.1), plain(**model.best_params_).fit(X, y).predict(X + 0.1)
    )


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        (Ridge(), {}, "must be nnklearn's"),
        (NNKClassifierCV(), {}, "must be nnklearn's"),
        (NNKClassifier(), {"groups": [0] * 60}, "one group only"),
        (NNKClassifier(), {"groups": [0, 1]}, "one label per row"),
        (NNKClassifier(), {"groups": [np.nan] + [0] * 59}, "missing"),
        (NNKClassifier(), {"n_neighbors": []}, "empty"),
        (NNKClassifier(), {"scoring": "best"}, "scoring"),
        (KNeighborsClassifier(60), {}, "n_neighbors = 60"),
        (KNeighborsClassifier(40), {"groups": GROUPS}, "leaving a group out"),
    ],
)
def test_bad_requests_are_named(estimator, options, message):
    with pytest.raises(ValueError, match=message):
        leave_one_out(estimator, X, y, **options)


@pytest.mark.parametrize(
    "estimator",
    [
        neighbors.KNeighborsClassifier(3),
        neighbors.KNeighborsClassifier(4, weights="distance", metric="cosine"),
        neighbors.KNeighborsRegressor(6, weights=lambda d: np.exp(-d), p=1, algorithm="ball_tree"),
        neighbors.KNeighborsRegressor(metric="seuclidean", metric_params={"V": np.arange(1, 7)}),
        make_pipeline(Normalizer(), neighbors.KNeighborsClassifier()),
    ],
)
def test_scikit_learns_own_estimators_give_what_their_refits_would(estimator):
    rows, labels, folds = X[:40], y[:40], {"cv": LeaveOneGroupOut(), "groups": np.arange(40)}
    found = leave_one_out(estimator, rows, labels)
    assert_allclose(found.predictions, cross_val_predict(estimator, rows, labels, **folds))
    if is_classifier(estimator):
        expected = cross_val_predict(estimator, rows, labels, method="predict_proba", **folds)
        assert_allclose(found.probabilities, expected)
    assert not hasattr(estimator, "n_features_in_")


def test_a_subclass_of_scikit_learns_is_not_taken_for_it():
    class Contrary(neighbors.KNeighborsRegressor):
        def predict(self, X):
            return -super().predict(X)

    with pytest.raises(ValueError, match="must be"):
        leave_one_out(Contrary(), X, y)
    with pytest.raises(ValueError, match=r"predict\(None\)"):
        leave_one_out(neighbors.RadiusNeighborsRegressor(), X, y)
