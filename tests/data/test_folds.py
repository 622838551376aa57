import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal
from scipy import sparse

from nnklearn._data.equal_rows import row_keys
from nnklearn._data.folds import folds_of, units_of


@given(st.integers(0, 999), st.booleans())
def test_copies_and_groups_never_straddle_a_fold(seed, grouped):
    rng = np.random.default_rng(seed)
    X, drawn = rng.normal(size=(600, 3)), rng.integers(600, size=150)
    y, groups = rng.integers(3, size=150), np.arange(150) // 2 if grouped else None
    folds = folds_of(units_of(X[drawn], y, groups), y, 4, rng)
    assert set(folds) == {0, 1, 2, 3}
    for same in (drawn, groups) if grouped else (drawn,):
        assert len(set(zip(same, folds, strict=True))) == len(set(same))


def test_a_rare_class_is_spread_evenly_whatever_the_order():
    rng = np.random.default_rng(0)
    X, y, order = rng.normal(size=(500, 2)), np.arange(500) < 10, rng.permutation(500)
    one, other = (
        folds_of(units_of(X[rows], y[rows]), y[rows], 5, np.random.default_rng(1))
        for rows in (np.arange(500), order)
    )
    assert np.bincount(one[y]).tolist() == [2] * 5
    assert_array_equal(one[order], other)


@pytest.mark.parametrize("classifies", [False, True])
def test_rows_that_are_equal_by_chance_are_no_copies(classifies):
    rng = np.random.default_rng(0)
    X = rng.integers(3, size=(900, 2))
    y = rng.integers(2, size=900) if classifies else rng.normal(size=900)
    assert len(set(units_of(X, y))) == 900
    doubled = units_of(np.tile(X, (2, 1)), np.tile(y, 2))
    assert np.array_equal(doubled[:900], doubled[900:]) != classifies


@given(arrays(np.float32, (12, 3), elements=st.sampled_from([0.0, -0.0, 1.0, 2.0, np.nan])))
def test_rows_share_a_key_if_and_only_if_they_are_equal(X):
    keys, filled = row_keys(X), np.nan_to_num(X, nan=9)
    assert_array_equal(keys[:, None] == keys, (filled[:, None] == filled).all(axis=2))
    assert_array_equal(row_keys(sparse.csr_array(X.astype(float))), keys)


def test_an_oversampled_class_is_copies_and_one_common_row_is_not():
    rows = np.random.default_rng(0).normal(size=(1020, 8))
    drawn = np.r_[np.arange(1000), np.arange(1000, 1020).repeat(50), np.zeros(100, int)]
    units = units_of(rows[drawn], 1 * (drawn >= 1000))
    assert len(set(units[drawn >= 1000])) == 20
    assert len(set(units[drawn == 0])) == 101
