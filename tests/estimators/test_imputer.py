import pickle

import numpy as np
import oracle
import pandas as pd
import pytest
import samples
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_wine
from sklearn.impute import KNNImputer

from nnklearn import NNKImputer
from nnklearn._estimators.gaussian_model import GaussianModel


def with_gaps(rows, share=0.2, seed=0):
    return np.where(np.random.default_rng(seed).random(rows.shape) < share, np.nan, rows)


@given(
    kind=st.sampled_from(samples.KINDS),
    shape=st.tuples(st.integers(1, 30), st.integers(1, 6)),
    share=st.sampled_from([0, 0.2, 0.8]),
    dtype=st.sampled_from([np.float64, np.float32]),
    options=st.fixed_dictionaries(
        {
            "missing_values": st.sampled_from([np.nan, -7, pd.NA]),
            "add_indicator": st.booleans(),
            "keep_empty_features": st.booleans(),
            "n_neighbors": st.sampled_from([1, 5]),
        }
    ),
)
def test_all_but_the_filled_values_is_as_with_knn_imputer(kind, shape, share, dtype, options):
    X, Q = (with_gaps(samples.rows(kind, *shape, seed), share, seed) for seed in (0, 1))
    mark = options["missing_values"]
    stored, asked = (
        np.nan_to_num(a, nan=-7 if mark is not pd.NA and mark == -7 else np.nan).astype(dtype)
        for a in (X, Q)
    )
    before, mine = asked.copy(), NNKImputer(**options).fit(stored)
    reference = KNNImputer(**options | {"missing_values": np.nan}).fit(X.astype(dtype))
    found, wanted = mine.transform(asked), reference.transform(Q.astype(dtype))
    assert_array_equal(asked, before)
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    assert len(mine.get_feature_names_out()) == found.shape[1]
    if not options["keep_empty_features"]:  # KNNImputer does not name the empty ones.
        assert_array_equal(mine.get_feature_names_out(), reference.get_feature_names_out())
    has_values = ~np.isnan(X).all(axis=0)
    kept = np.flatnonzero(has_values | options["keep_empty_features"])
    filled = np.zeros(found.shape, bool)
    filled[:, : len(kept)] = (np.isnan(Q) & has_values)[:, kept]
    assert_array_equal(found[~filled], wanted[~filled])
    for row, place in np.argwhere(filled):
        values = X[:, kept[place]].astype(dtype)
        assert np.nanmin(values) <= found[row, place] <= np.nanmax(values)


def test_a_gap_gets_the_nnk_mean_of_the_rows_that_have_its_column():
    x = samples.rows("noise", 50, 1)
    y = np.sin(x) + x
    found = NNKImputer(n_neighbors=8, alpha=0.5).fit(np.hstack([x, y])).transform([[0.3, np.nan]])
    nearest = np.argsort(np.abs(x[:, 0] - 0.3))[:8]
    sigma = abs(x[nearest[-1], 0] - 0.3)
    gram = oracle.kernel(x[nearest], x[nearest], "gaussian", sigma)
    similarity = oracle.kernel(np.array([[0.3]]), x[nearest], "gaussian", sigma)[0]
    theta = oracle.solve(gram, similarity, 0.5)
    assert_allclose(found[0, 1], theta @ y[nearest, 0] / theta.sum())


def test_the_model_fills_gaps_with_conditional_means(small_pieces):
    rows = with_gaps(samples.rows("low rank", 200, 7), 0.3)
    model = GaussianModel.fitted(rows)
    covariance = np.linalg.inv(model.precision)
    for found, row in zip(model.scores(rows), (rows - model.means) / model.scales, strict=True):
        known = ~np.isnan(row)
        wanted = covariance[:, known] @ np.linalg.solve(
            covariance[np.ix_(known, known)], row[known]
        )
        assert_allclose(found, wanted, atol=1e-9)


@pytest.mark.parametrize("rows", [load_wine().data, samples.rows("low rank", 200, 150)])
def test_it_is_more_accurate_than_knn_imputer(rows):
    rows = rows / rows.std(axis=0)
    mine, theirs = (m.fit_transform(with_gaps(rows)) - rows for m in (NNKImputer(), KNNImputer()))
    assert np.linalg.norm(mine) < np.linalg.norm(theirs)


def test_units_batches_threads_and_saving_change_nothing():
    rows, units = with_gaps(samples.rows("low rank", 80, 5)), np.array([1e-200, 1, 7, 1e9, 1e200])
    model = NNKImputer().fit(rows)
    wanted = model.transform(rows)
    assert_allclose(NNKImputer(n_jobs=1).fit_transform(rows * units) / units, wanted)
    assert_allclose(np.vstack([model.transform([row]) for row in rows]), wanted)
    assert_array_equal(pickle.loads(pickle.dumps(model)).transform(rows), wanted)


def test_gaps_in_any_form_are_filled_alike_and_the_stored_rows_are_copied():
    rows = with_gaps(np.round(9 * samples.rows("low rank", 40, 3)))
    wanted = NNKImputer().fit_transform(rows)
    masked = np.ma.array(np.nan_to_num(rows).astype(int), mask=np.isnan(rows))
    for table in (masked, pd.DataFrame(rows).astype("Int64"), np.where(rows == rows, rows, None)):
        assert_array_equal(NNKImputer().fit_transform(table), wanted)
    own = rows.copy()
    model = NNKImputer(copy=False).fit(own)
    assert model.transform(own) is own
    assert_array_equal(own, wanted)
    own[:] = 0
    assert_array_equal(model.transform(rows), wanted)


def test_a_row_with_no_value_gets_the_means():
    rows = with_gaps(samples.rows("low rank", 40, 3))
    assert_allclose(NNKImputer().fit(rows).transform([[np.nan] * 3])[0], np.nanmean(rows, axis=0))


def test_frames_keep_their_names():
    frame = pd.DataFrame({"a": [1, 2, None], "b": [None] * 3, "c": [4, 5, 6]}, dtype=float)
    found = NNKImputer(add_indicator=True).set_output(transform="pandas").fit_transform(frame)
    assert list(found) == ["a", "c", "missingindicator_a", "missingindicator_b"]
