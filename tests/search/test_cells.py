"""The bounds that make the search fast: 16-bit sums, lifted levels, and pairs screened once."""

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from nnklearn import Index, _core
from nnklearn._search.metrics import checked_metric

levels = st.sampled_from(_core.simd_levels())
seeds = st.integers(0, 2**16)
few_examples = settings(max_examples=settings().max_examples // 10)


def space_of(X, level, metric="euclidean"):
    return checked_metric(metric, 2).space(X, level)


def measure_all(index, n_rows, Q):
    """Every row in order, with no screen involved."""
    found = np.empty((len(Q), n_rows)), np.empty((len(Q), n_rows), np.int64)
    index.rank(Q, np.tile(np.arange(n_rows), (len(Q), 1)), *found, 1)
    return found


def search(index, Q, k, left_out=None):
    found = np.empty((len(Q), k)), np.empty((len(Q), k), np.int64)
    index.search(Q, *found, 2, left_out, None, None)
    return found


def structured(rng, count, width, rank, falloff=0.0):
    """The first rows are near pairs that share a long remainder, which makes the bound tight."""
    factors = rng.normal(size=(count, rank)) * np.arange(1.0, rank + 1) ** -falloff
    X = factors @ rng.normal(size=(rank, width)) + rng.normal(size=(count, width)) / 100
    X[:12] += rng.normal(size=(12, width))
    X[12:24] = X[:12] + rng.normal(size=(12, width)) * rng.choice([0, 1e-6, 0.1], (12, 1))
    return X


@given(seeds, st.integers(9, 700), st.sampled_from([1, 2, 4]), st.integers(1, 700))
def test_sums_of_byte_products_never_overflow(seed, width, period, used):
    """Values of one size, against their own copies and opposites, give the largest sums."""
    rng = np.random.default_rng(seed)
    columns = np.arange(width)
    X = rng.choice([-1.0, 1.0], (40, width)) * ((columns % period < 2) & (columns < used))
    X[:2] = np.abs(X[:2])
    X = np.vstack([X, -X])
    exact = oracle.distances(X[:7], X) ** 2
    for level in _core.simd_levels():
        bounds = _core.Index(space_of(X, level), 1).trace(X[:7])[0]
        assert (bounds["lower"] <= bounds["key"]).all()
        assert (bounds["key"] - 1e-4 * np.abs(bounds["offset"]) - 1e-9 <= bounds["upper"]).all()
        found = search(_core.Index(space_of(X, level), 1), X[:7], 3)[1]
        assert_array_equal(np.take_along_axis(exact, found, 1), np.sort(exact)[:, :3])


@settings(few_examples)
@given(
    seeds,
    st.sampled_from([(131, 11, 0), (260, 70, 0), (400, 100, 1)]),  # Short, long, and two levels.
    st.sampled_from([1, 1e-100, 1e100]),
    st.sampled_from(["euclidean", "cosine"]),
    levels,
)
def test_lifted_levels_let_every_neighbour_through(seed, shape, scale, metric, level):
    rng = np.random.default_rng(seed)
    X = structured(rng, 4300, *shape) * scale
    Q = np.vstack([X[:12], X[-20:] * 1.01, X[-2:] * 1e4, -X[:2]])
    index = _core.Index(space_of(X, level, metric), 2)
    distances, rows = measure_all(index, len(X), Q)
    assert index.can_pair()  # So few rows get cells only with a projection.
    for k in 2, 40:
        found = search(index, Q, k)
        assert_array_equal(found, (distances[:, :k], rows[:, :k]))
        # A limit that is exactly a row's distance leaves the bound no room.
        counts = index.search_within(Q, distances[:, k - 1].copy(), 2, None)[2]
        assert_array_equal(counts, (distances <= distances[:, k - 1 : k]).sum(axis=1))


@settings(few_examples)
@given(seeds, st.integers(1, 20), st.sampled_from(["euclidean", "cosine"]), st.booleans(), levels)
def test_screening_each_pair_once_gives_the_same_bits(seed, k, metric, coarse, level):
    rng = np.random.default_rng(seed)
    X = structured(rng, 4150, 128, 11) * rng.lognormal(0, seed % 2, (4150, 1))
    X = np.round(X * 8) + 0.5 if coarse else X  # Ties.
    index = _core.Index(space_of(X, level, metric), 2)
    paired = np.empty((len(X), k)), np.empty((len(X), k), np.int64)
    index.search_own_rows(*paired, 2, always_pair=True)
    assert_array_equal(paired, search(index, X, k, np.arange(len(X))))


@pytest.mark.parametrize(("count", "width"), [(4200, 128), (33_000, 20)])
def test_cells_give_the_oracles_neighbours(count, width, simd):
    X = structured(np.random.default_rng(0), count, width, 10).astype(np.float32)
    assert _core.Index(space_of(X, simd), 2).can_pair()
    assert_array_equal(tuple(Index(X).search(X[:13], 7)), oracle.neighbors(X, X[:13], 7))
