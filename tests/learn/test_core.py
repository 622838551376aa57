"""The compiled curves, trees and boosting, against plain NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

from nnklearn import _core
from nnklearn._learn.table.boosting import Style
from nnklearn._learn.table.curves import BOUNDED, CATEGORY, LISTED, NUMBER, Curves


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


def test_a_listed_curve_looks_up_its_bins():
    curves = Curves.of([(0, LISTED, np.array([7, 0, 200, 3]))])
    bins = _core.value_bins(curves, np.array([[2, 0, 1, -1, 3, np.nan]]).T.copy(), 1)
    assert bins.tolist() == [[200, 7, 0, 3, 3, 3]]


CATEGORICAL = np.array([False, True, False, False])


def leaves_of(parents, columns, tests, bins):
    leaves = np.zeros(bins.shape[1], int)
    for split, (parent, column, test) in enumerate(zip(parents, columns, tests, strict=True)):
        own = bins[column].astype(np.uint64)
        passed = test >> own & np.uint64(1) == 1 if CATEGORICAL[column] else own >= test
        leaves[(leaves == parent) & passed] = split + 1
    return leaves


def each_tree(sizes, parents, columns, tests, leaves):
    for number, (size, end) in enumerate(zip(sizes, np.cumsum(sizes, dtype=int), strict=True)):
        own = slice(end - int(size), end)
        yield (
            (parents[own], columns[own], tests[own]),
            leaves[own.start + number : end + number + 1],
        )


@pytest.mark.parametrize("simd", _core.simd_levels())
@given(st.integers(0, 999), st.integers(1, 3), st.sampled_from([1, 5, 40, 300]))
def test_trees_sum_their_leaves_and_credit_all_of_it_to_their_columns(simd, seed, width, count):
    rng = np.random.default_rng(seed)
    bins = rng.integers([[256], [64], [6], [6]], size=(4, count)).astype(np.uint8)
    sizes = rng.choice([0, 1, 7, 255], 3).astype(np.uint8)
    parents = np.concatenate([rng.integers(1 + np.arange(size)) for size in sizes]).astype(np.uint8)
    columns = rng.integers(3, size=len(parents)).astype(np.uint16)
    tests = rng.integers(np.uint64([255, 2**64 - 1, 6])[columns], dtype=np.uint64, endpoint=True)
    trees = sizes, parents, columns, tests, np.float32(rng.normal(size=(len(tests) + 3, width)))
    expected = sum(values[leaves_of(*splits, bins)] for splits, values in each_tree(*trees))
    assert_allclose(_core.tree_sums(trees, bins, CATEGORICAL, simd, 2), expected, atol=1e-5)
    credits = _core.tree_credits(trees, bins, bins, CATEGORICAL, simd)
    assert_allclose(credits.sum(axis=1), expected - expected.mean(axis=0), atol=1e-5)
    assert not credits[:, 3].any()


def test_a_tree_that_names_no_column_is_refused():
    trees = np.uint8([1]), np.uint8([0]), np.uint16([1]), np.uint64([0]), np.zeros((2, 1), "f4")
    with pytest.raises(ValueError, match="wrong shape"):
        _core.tree_sums(trees, np.zeros((1, 5), np.uint8), np.array([False]), "", 1)


STYLE = Style(12, 32, 8, 1, 1, 1, split_ridge=3, ridge=2, least=0.01, rate=0.3, bag=0.6, favour=0.5)


def problem(n_classes, count):
    """The signal is a jump in column 0 that the categories in column 1 turn on and off."""
    rng = np.random.default_rng(n_classes)
    bins = rng.integers([[250], [20], [6], [1]], size=(4, count)).astype(np.uint8)
    signal = (bins[0] >= 101) * (bins[1] % 3 == 0)
    noise = rng.integers(n_classes, size=count) if n_classes else rng.normal(0, 0.1, count)
    targets = np.where(signal, n_classes - 1, noise) if n_classes else signal + noise
    start = rng.normal(0, 0.1, n_classes if n_classes > 2 else 1)
    return bins, *(np.float32(own) for own in (targets, rng.uniform(0.5, 2, count), start))


def grown(n_classes, count, n_trees, threads=1, simd="", style=STYLE):
    bins, *rest = problem(n_classes, count)
    booster = _core.Booster(bins, CATEGORICAL, count - 200, *rest, n_classes > 0, style, 0, simd)
    return booster.grow(n_trees, threads), booster.trees()


@pytest.mark.parametrize("n_classes", [0, 2, 3, 5, 12])
def test_every_leaf_is_a_newton_step_and_the_loss_is_that_of_the_held_out_rows(n_classes):
    (bins, targets, weights, start), (losses, trees) = (
        problem(n_classes, 1500),
        grown(n_classes, 1500, 8),
    )
    scores, trained = np.tile(start.astype(float), (1500, 1)), np.arange(1500) < 1300
    truth = np.eye(n_classes)[targets.astype(int)] if n_classes > 2 else targets[:, None]
    link = {0: np.copy, 2: expit}.get(n_classes, lambda own: softmax(own, axis=1))
    each = each_tree(*trees[:4], trees[4].reshape(-1, len(start)))
    for loss, (splits, values) in zip(losses, each, strict=True):
        leaves, means = leaves_of(*splits, bins), link(scores)
        members = (np.arange(len(values))[:, None] == leaves) * weights * trained
        curvatures = members @ (means * (1 - means) if n_classes else np.ones_like(means))
        steps = np.clip(members @ (truth - means) / (curvatures + STYLE.ridge), -5, 5)
        assert_allclose(values, STYLE.rate * steps, atol=1e-4)
        means = link(scores := scores + values[leaves])
        chances = (truth * means + (n_classes == 2) * (1 - truth) * (1 - means)).sum(axis=1)
        own = -np.log(chances) if n_classes else np.square(truth - means)[:, 0]
        assert loss == pytest.approx((weights * own)[~trained].sum(), rel=1e-4)
    assert losses[-1] < losses[0]


def test_two_splits_find_a_set_of_categories_and_the_very_bin_of_a_jump():
    _, trees = grown(0, 3000, 1, style=STYLE._replace(leaves=3))
    bins = problem(0, 3000)[0]
    leaves, signal = leaves_of(*trees[1:4], bins), (bins[0] >= 101) * (bins[1] % 3 == 0)
    assert np.array_equal(leaves == leaves[signal][0], signal)


@pytest.mark.parametrize("n_classes", [0, 12])
def test_the_trees_depend_on_neither_threads_nor_instruction_set(n_classes):
    (losses, trees), (others, again) = (
        grown(n_classes, 30_000, 3),
        grown(n_classes, 30_000, 3, 3, "portable"),
    )
    assert losses == others
    assert all(np.array_equal(*pair) for pair in zip(trees, again, strict=True))


def test_a_class_that_has_no_score_is_refused():
    bins, targets, weights, start = problem(5, 300)
    with pytest.raises(ValueError, match="targets out of range"):
        _core.Booster(bins, CATEGORICAL, 200, targets, weights, start[:4], True, STYLE, 0, "")
