import numpy as np
import oracle
import pandas as pd
import pytest
import samples
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from nnklearn import (
    Index,
    dataset_distance,
    dataset_distance_matrix,
    fit_power_law,
)

A, B = samples.split("noise", 40, 25, 8)


@pytest.mark.parametrize("kernel", ["cosine", "gaussian"])
def test_both_methods_match_their_equations(kernel, small_pieces):
    sigma = oracle.neighbors(B, None, 6)[0][:, -1].mean()
    indices = oracle.neighbors(B, A, 6, "cosine" if kernel == "cosine" else "euclidean")[1]
    problems = [
        oracle.problem(B[rows], a, kernel, sigma) for rows, a in zip(indices, A, strict=True)
    ]
    for method, theta in (("nnk", oracle.solve), ("knn", lambda _, g: g / g.sum())):
        expected = np.array([oracle.objective(*one, theta(*one)) for one in problems])
        found = dataset_distance(A, B, n_neighbors=6, kernel=kernel, method=method)
        assert_allclose(found.residuals, expected, atol=1e-10)
        assert_allclose(
            [found.value, found.std, found.standard_error], [expected.mean(), expected.std(), 0]
        )


@given(
    st.sampled_from(samples.KINDS),
    st.sampled_from(["cosine", "gaussian", "laplacian"]),
    st.integers(1, 30),
    st.integers(0, 99),
)
def test_nnk_is_between_zero_and_knn(kind, kernel, k, seed):
    X, reference = samples.split(kind, 12, 30, 5, seed)
    nnk, knn = (
        dataset_distance(X, reference, n_neighbors=k, kernel=kernel, method=m).residuals
        for m in ("nnk", "knn")
    )
    assert np.all((nnk >= 0) & (nnk <= knn + 1e-12))


def test_it_is_zero_from_a_subset_only_and_so_asymmetric():
    assert dataset_distance(A[:5], A).value == 0 < dataset_distance(A, A[:5]).value
    assert dataset_distance(A * 3, A, kernel="cosine").value < 1e-15
    assert dataset_distance(A, A, method="knn").value > 0


@pytest.mark.parametrize("hold", [np.asarray, pd.DataFrame, sparse.csr_array, Index])
@pytest.mark.parametrize("width", [1, 4, 31])
def test_a_table_of_measurements_gets_farther_as_it_moves(hold, width):
    X, reference = np.random.default_rng(0).normal(5, 1, (2, 200, width))
    found = [dataset_distance(X + shift, hold(reference)).value for shift in (0, 2, 20)]
    assert found[0] < found[1] < found[2]
    assert found[2] > 0.99
    assert found[1] == dataset_distance(X + 2, hold(reference), kernel="gaussian").value
    assert found[1] == dataset_distance_matrix([X + 2, hold(reference)])[0, 1]


def test_embeddings_and_a_cosine_index_get_the_papers_kernel():
    X, reference = samples.split("noise", 40, 25, 32)
    expected = dataset_distance(X, reference, kernel="cosine").value
    assert dataset_distance(X, reference).value == expected
    expected = dataset_distance(A, B, kernel="cosine").value
    assert dataset_distance(A, Index(B, metric="cosine")).value == expected


def test_the_triangle_inequality_fails():
    sides = dataset_distance_matrix([[[np.cos(t), np.sin(t)]] for t in (0, 0.3, 0.6)])
    assert_allclose([sides[0, 2], sides[0, 1] + sides[1, 2]], [0.167, 0.088], atol=5e-4)


def test_the_matrix_holds_each_ordered_pair():
    sets = [A, Index(B), A[:9] + 1]
    expected = [[dataset_distance(a, b, kernel="gaussian").value for b in sets] for a in sets]
    assert_array_equal(dataset_distance_matrix(sets, kernel="gaussian"), expected)


def test_a_samples_standard_error_is_its_spread_over_seeds():
    X = samples.rows("noise", 300, 8, seed=3)
    runs = [dataset_distance(X, B, n_samples=150, random_state=seed) for seed in range(150)]
    assert_array_equal(runs[0].residuals, dataset_distance(X, B).residuals[runs[0].indices])
    assert np.std([run.value for run in runs]) == pytest.approx(runs[0].standard_error, rel=0.25)


def test_raw_frames_are_compared_on_scaled_columns():
    rng = np.random.default_rng(0)
    clean = pd.DataFrame(
        {"paid": rng.normal(5000, 500, 300).round(), "town": rng.choice(["a", "b"], 300)}
    )
    clean = clean.assign(rate=rng.normal(0, 1e-3, 300))
    clean.loc[[0, 1, 2, 3], ["paid", "town", "rate"]] = [
        [50_000, "a", 0],
        [5000, "c", 0],
        [5000, "a", 1],
        [5000, "a", np.nan],
    ]
    typed = clean.assign(paid=clean.paid.map("${:,.2f}".format))
    found = dataset_distance(typed[:100], clean[100:])
    assert_array_equal(found.residuals, dataset_distance(clean[:100], clean[100:]).residuals)
    assert sorted(found.residuals.argsort()[-3:]) == [0, 1, 2]
    assert dataset_distance_matrix([typed[:100], typed[100:]])[0, 1] == found.value


def test_errors_name_the_set():
    with pytest.raises(ValueError, match="reference contains infinity in row 0"):
        dataset_distance(A, B + np.inf)
    with pytest.raises(ValueError, match="X has 3 columns"):
        dataset_distance(A[:, :3], B)
    with pytest.raises(ValueError, match=r"datasets\[1\] contains infinity"):
        dataset_distance_matrix([A, B + np.inf])


def test_the_power_law_is_recovered():
    x = np.linspace(0.05, 0.3, 9)
    law = fit_power_law(x, 0.95 - 4 * x**1.7)
    assert_allclose([law.intercept, law.scale, law.exponent], [0.95, 4, 1.7], rtol=1e-4)
    assert_allclose(law.predict([0.12, 9]), [0.95 - 4 * 0.12**1.7, 0], atol=1e-6)
    with pytest.raises(ValueError, match="not percentages"):
        fit_power_law(x, 100 - x)
