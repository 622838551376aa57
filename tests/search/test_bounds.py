"""Every screen: lower bound ≤ exact ≤ upper bound, and it does prune.

A trace of a search with no k and no radius holds the bounds of every row. Its `key` is the limit
that the row's own exact distance would set, which is a little above the exact key.
"""

from typing import NamedTuple

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from nnklearn import _core
from nnklearn._search.metrics import checked_metric


class Screen(NamedTuple):
    """A metric and a shape of rows for which the index chooses this screen."""

    metric: str
    p: float
    n_rows: int
    width: int
    form: str = "dense"
    lists: bool = True  # Whether it uses shortlists, and so leaves bounds in a trace.


SCREENS = {
    "dots": Screen("euclidean", 2, 300, 37),
    "dots of unit rows": Screen("cosine", 2, 300, 70),
    "dots for the inner product": Screen("inner_product", 2, 300, 37),
    "cells and projections": Screen("euclidean", 2, 4200, 128, "low rank"),
    "cells for the inner product": Screen("inner_product", 2, 4200, 128, "low rank"),
    **{f"grid, p={p}": Screen("minkowski", p, 300, 21) for p in (1, 1.5, 3, 40, np.inf)},
    **{f"tree, p={p}": Screen("minkowski", p, 600, 3) for p in (1, 1.5, 2, 3, np.inf)},
    "tree of unit rows": Screen("cosine", 2, 600, 3),
    "sphere": Screen("haversine", 2, 600, 2),
    "bits, Hamming": Screen("hamming", 2, 300, 1100, "bits"),
    "bits, Jaccard": Screen("jaccard", 2, 300, 70, "bits"),
    **{f"postings, p={p}": Screen("minkowski", p, 300, 40, "sparse") for p in (1, 2, 3)},
    "postings of unit rows": Screen("cosine", 2, 300, 40, "sparse"),
    **{
        f"overlap, {metric}": Screen(metric, 2, 300, 40, "sparse", lists=False)
        for metric in ("inner_product", "hamming", "jaccard")
    },
}
every_screen = pytest.mark.parametrize("screen", SCREENS.values(), ids=SCREENS)


def plain_rows(screen, count, rng):
    X = rng.normal(size=(count, screen.width))
    if screen.form == "low rank":
        X = X[:, :6] @ rng.normal(size=(6, screen.width)) + X / 50
    if screen.form == "sparse":
        X *= rng.random(X.shape) < 0.3
    return (X > 0).astype(float) if screen.form == "bits" else X


def core_index(screen, X, simd=""):
    held = sparse.csr_array if screen.form == "sparse" else np.ascontiguousarray
    return _core.Index(checked_metric(screen.metric, screen.p).space(held(X), simd), 1), held


def check_bounds(bounds, exact):
    """`exact` is the oracle's matrix of distances."""
    assert (bounds["lower"] <= bounds["key"]).all()
    # A key is widened for rounding, and so is the offset that has been taken from it.
    widening = 1e-4 * (np.abs(bounds["key"]) + np.abs(bounds["offset"])) + 1e-30
    usable = np.isfinite(widening)
    assert (bounds["key"][usable] - widening[usable] <= bounds["upper"][usable]).all()
    # What a search relies on, with no tolerance: rows whose bounds do not meet are in that order.
    for number in np.unique(bounds["list"]):
        one = bounds[bounds["list"] == number]
        distances = exact[one["query"], one["row"]]
        order = np.argsort(-distances, kind="stable")
        no_nearer = np.searchsorted(-distances[order], -distances, "right") - 1
        assert (np.minimum.accumulate(one["upper"][order])[no_nearer] >= one["lower"]).all()


@every_screen
@settings(max_examples=settings().max_examples // 10)
@given(
    seed=st.integers(0, 2**16),
    scale=st.sampled_from([1, 1e-30, 1e30, 1e-140, 1e140]),
    query_scale=st.sampled_from([1, 1, 1e-6, 1e6]),
    offset=st.sampled_from([0, 3, 1e6]),
    spread=st.sampled_from([0, 2]),
    coarse=st.booleans(),
    level=st.sampled_from(_core.simd_levels()),
)
def test_bounds_hold(screen, seed, scale, query_scale, offset, spread, coarse, level):
    rng = np.random.default_rng(seed)
    X = plain_rows(screen, screen.n_rows + 3, rng)
    if screen.form != "bits":
        X = np.round(X * 2) / 2 if coarse else X  # Many ties.
        X = (X + offset * (X != 0)) * rng.lognormal(0, spread, (len(X), 1))
        X *= min(scale, 1e-7 if seed % 2 else 1) if screen.metric == "haversine" else scale / 1e9
        X[:2] *= query_scale
    Q, X = X[:4], X[3:]  # The last query is a stored row.
    index, held = core_index(screen, X, level)
    distances, rows = np.empty((4, len(X))), np.empty((4, len(X)), np.int64)
    space = checked_metric(screen.metric, screen.p).space(held(X), level)
    _core.Index(space, 1).rank(held(Q), np.tile(np.arange(len(X)), (4, 1)), distances, rows, 1)
    exact = np.take_along_axis(distances, np.argsort(rows, axis=1), axis=1)
    if scale == 1 and screen.metric != "haversine":
        assert_allclose(exact, oracle.distances(Q, X, screen.metric, screen.p), 1e-12)

    check_bounds(index.trace(held(Q))[0], exact)
    # Nodes, clusters and projections leave no bounds, but must let every neighbour through.
    for k in 1, 17:
        found = np.empty((4, k)), np.empty((4, k), np.int64)
        index.search(held(Q), *found, 1, None, None, None)
        assert_array_equal(found[1], rows[:, :k])
        radii = distances[:, k - 1].copy()
        assert_array_equal(
            index.search_within(held(Q), radii, 1, None)[2], (radii >= exact.T).sum(0)
        )


@every_screen
def test_it_prunes(screen, simd):
    X = plain_rows(screen, screen.n_rows + 20, np.random.default_rng(0))
    index, held = core_index(screen, X[20:], simd)
    bounds = index.trace(held(X[:1]))[0]
    assert len(bounds) >= 0.9 * screen.n_rows * screen.lists  # So the test above sees something.
    _, _, measured = index.trace(held(X[:20]), 5)
    assert 20 * 5 <= measured <= 20 * 40


def test_the_check_notices_a_wrong_bound():
    screen = SCREENS["dots"]
    X = plain_rows(screen, screen.n_rows, np.random.default_rng(0))
    bounds, exact = core_index(screen, X)[0].trace(X[:1])[0], oracle.distances(X[:1], X)
    for changed, source in ("lower", "upper"), ("upper", "lower"):
        wrong = bounds.copy()
        wrong[changed] = bounds[source]
        with pytest.raises(AssertionError):
            check_bounds(wrong, exact)
