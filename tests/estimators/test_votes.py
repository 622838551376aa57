"""Votes are added up in the order of the neighbours, whatever holds the targets."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from nnklearn._estimators.votes import tally_classes, weighted_sums

rng = np.random.default_rng(0)
INDICES, WEIGHTS = rng.integers(40, size=(9, 30)), rng.random((9, 30))


def by_loop(values):
    sums = np.zeros((len(INDICES), *values.shape[1:]))
    for query, neighbor in np.ndindex(INDICES.shape):
        sums[query] += WEIGHTS[query, neighbor] * values[INDICES[query, neighbor]]
    return sums


@pytest.mark.parametrize(
    ("shape", "form"),
    [(shape, np.asarray) for shape in [(), (1,), (2,), (4,), (5,)]]
    + [((7,), sparse.csr_array), ((3,), np.asfortranarray)],
)
def test_sums_equal_a_loops_and_have_the_same_bits_in_any_batch(shape, form):
    values = np.random.default_rng(1).normal(size=(40, *shape))
    found = weighted_sums(INDICES, WEIGHTS, form(values))
    assert_allclose(found, by_loop(values), atol=1e-13)
    assert_array_equal(weighted_sums(INDICES[3:4], WEIGHTS[3:4], form(values)), found[3:4])


def test_a_tally_gives_the_shares_of_the_summed_indicators():
    classes = np.arange(40) % 6
    sums = by_loop(np.eye(6)[classes])
    found = tally_classes(classes[INDICES], WEIGHTS, 6).table()
    assert_allclose(found, sums / sums.sum(axis=1, keepdims=True))
