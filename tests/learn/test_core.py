"""The compiled curves and trees, against plain NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from nnklearn import _core
from nnklearn._learn.table.curves import BOUNDED, CATEGORY, NUMBER, Curves


@given(st.integers(0, 999), st.integers(2, 9))
def test_curves_interpolate_look_up_and_go_on_slowly(seed, count):
    rng = np.random.default_rng(seed)
    knots, x = np.sort(rng.normal(size=count)), np.append(2 * rng.normal(size=30), np.nan)
    codes, table = rng.integers(-1, count, 31), rng.normal(size=(3, count + 1)).astype(np.float32)
    curves = Curves.of([(0, BOUNDED, knots), (1, CATEGORY, np.arange(count)), (0, NUMBER, knots)])
    level = np.where(
        np.isnan(x), table[0, -1] + table[2, -1], np.interp(x, knots, (table[0] + table[2])[:-1])
    )
    for end, inner in ((0, 1), (count - 1, count - 2)):
        beyond = np.fmax((x - knots[end]) / (knots[end] - knots[inner]), 0)
        level += np.log1p(beyond) * (table[2, end] - table[2, inner])
    found = curves.sums(np.c_[x, codes], table.reshape(-1, 1))
    assert_allclose(found[:, 0], level + table[1, codes], atol=1e-5)


@given(st.integers(0, 999), st.integers(1, 3))
def test_trees_sum_their_leaves_and_credit_all_of_it_to_their_columns(seed, width):
    rng, categorical = np.random.default_rng(seed), np.array([False, True, False, False])
    bins = rng.integers(6, size=(4, 300)).astype(np.uint8)
    columns, tests = rng.integers(3, size=(5, 3)), rng.integers(7, size=(5, 3))
    trees = np.int32(columns), np.uint64(tests), np.float32(rng.normal(size=(5, 8, width)))
    values, limits = bins[columns].astype(int), tests[..., None]
    passed = np.where(categorical[columns, None], limits >> values & 1, values >= limits)
    expected = trees[2][np.arange(5)[:, None], np.array([4, 2, 1]) @ passed].sum(axis=0)
    assert_allclose(_core.tree_sums(trees, bins, categorical, 2), expected, atol=1e-5)
    credits = _core.tree_credits(trees, bins, bins, categorical)
    assert_allclose(credits.sum(axis=1), expected - expected.mean(axis=0), atol=1e-5)
    assert not credits[:, 3].any()


def test_a_tree_that_names_no_column_is_refused():
    trees = np.int32([[1]]), np.uint64([[0]]), np.zeros((1, 2, 1), np.float32)
    with pytest.raises(ValueError, match="wrong shape"):
        _core.tree_sums(trees, np.zeros((1, 5), np.uint8), np.array([False]), 1)
