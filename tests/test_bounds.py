import numpy as np
import oracle
import pytest
import samples
from scipy.spatial import Delaunay

from nnklearn import KNeighborsClassifier, NNKClassifier, NNKRegressor, bounds, nnk_neighbors


def test_theorem_2_and_its_inverse():
    terms = {"n_rows": 10**9, "size": 4, "gamma": 3}
    assert bounds.deviation_probability(0.02, **terms) == pytest.approx(6 * np.exp(-8000 / 2160))
    assert bounds.deviation_probability(bounds.deviation(0.9, **terms), **terms) == pytest.approx(
        0.1
    )


def test_theorem_2_is_vacuous_at_ordinary_sizes_and_says_so():
    X, y = samples.blobs(200)
    gamma = np.bincount(oracle.neighbors(X, None, 1)[1][:, 0]).max()
    nnk, knn = (
        bounds.generalization(model, X, y) for model in (NNKClassifier(), KNeighborsClassifier(7))
    )
    assert (nnk.size, nnk.gamma, nnk.vacuous) == (nnk_neighbors(X).size.mean(), gamma, True)
    assert (knn.size, knn.gamma) == (7, gamma)
    assert nnk.interval[1] - nnk.interval[0] < 0.1 < 1 < nnk.epsilon
    assert bounds.generalization(NNKClassifier(), np.vstack([X, X]), np.tile(y, 2)).gamma == gamma


def test_theorem_1s_terms():
    rng = np.random.default_rng(0)
    X, y = rng.random((300, 2)), rng.integers(2, size=300)
    found = bounds.excess_risk(
        X, y, mean_smoothness=(2, 1), variance_smoothness=(3, 0.5), n_neighbors=12
    )
    polytopes = nnk_neighbors(X, n_neighbors=12, bandwidth="global")
    inside = np.array(
        [
            Delaunay(X[rows]).find_simplex(x) >= 0
            for x, rows in zip(X, polytopes.indices, strict=True)
        ]
    )
    size, delta = polytopes.size.mean(), polytopes.diameter[inside].max()
    assert found.extrapolation == pytest.approx(1 - inside.mean())
    assert found.bias == pytest.approx(4 * delta**2)
    assert found.variance == pytest.approx(6 * np.sqrt(delta) / (size + 1))
    assert found.noise == pytest.approx(2 * 0.25 / (size + 1), rel=0.2)
    assert found.vacuous
    assert not bounds.excess_risk(X, y, mean_smoothness=(0, 1), variance_smoothness=(0, 1)).vacuous


def test_the_corollaries_measure_the_noise():
    rng = np.random.default_rng(0)
    found = bounds.asymptotic_excess(rng.random((20_000, 2)), rng.random(20_000) < 0.05)
    assert found.regression == pytest.approx(0.05 * 0.95, rel=0.1)
    assert (found.classification, found.vacuous) == (2 * np.sqrt(found.regression), False)


@pytest.mark.parametrize("classes", [2, 10])
def test_cover_hart_inverts_its_inequality(classes):
    found = bounds.cover_hart(0.1 * (2 - 0.1 * classes / (classes - 1)), n_classes=classes)
    assert found.lower == pytest.approx(0.1)
    assert bounds.cover_hart(0.95, n_classes=classes).vacuous


def test_what_the_theory_does_not_cover_is_refused():
    X, y = samples.blobs()
    with pytest.raises(ValueError, match=r"within \[0, 1\]"):
        bounds.asymptotic_excess(X, y)
    with pytest.raises(ValueError, match="about classifiers"):
        bounds.generalization(NNKRegressor(), X, y)


def test_the_noise_is_not_hidden_by_copies():
    rng = np.random.default_rng(0)
    rows, coins = rng.normal(size=(400, 3)), rng.integers(2, size=400)
    once, twice = (bounds.asymptotic_excess(rows.repeat(n, 0), coins.repeat(n)) for n in (1, 2))
    assert twice.regression == once.regression == pytest.approx(0.25, abs=0.04)
