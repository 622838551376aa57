"""Results have the same bits on every system. The digests were taken on Linux for x86-64.

The rows come from integer arithmetic, since NumPy's own random numbers and sums may differ.
"""

import hashlib

import numpy as np
import pytest
from scipy import sparse

import nnklearn


def rows(count, width, first=0):
    """Values between -1.5 and 1.5 that use all 53 bits, a third of which are zero."""
    numbers = np.arange(first, first + count * width, dtype=np.uint64)
    for _ in range(3):
        numbers = (numbers ^ numbers >> np.uint64(31)) * np.uint64(0x9E3779B97F4A7C15)
    values = (numbers >> np.uint64(11)).astype(np.float64) / 2.0**53 * 3 - 1.5
    return np.where(numbers % np.uint64(3) == 0, 0, values).reshape(count, width)


def digest(*arrays):
    data = (np.asarray(array, "<f8").tobytes() for array in arrays)
    return hashlib.sha256(b"".join(data)).hexdigest()[:16]


X, Q = rows(3000, 37), rows(60, 37, first=10**6)
SEARCHES = {
    ("euclidean", 2): "16f277fe21639bc4",
    ("manhattan", 2): "6726c098ef30e194",
    ("chebyshev", 2): "24e4ed5d1fa0e404",
    ("cosine", 2): "5ccd5c71370c45a7",
    ("inner_product", 2): "70a503277634e78c",
    ("hamming", 2): "a0e47d072ca1ab4a",
    ("jaccard", 2): "865c1499b3105b98",
    ("minkowski", 3): "1f012508093ea228",
    ("minkowski", 1.5): "53204ea9b3d294e8",
    ("minkowski", 40): "7abbf16f1af46b09",
}


@pytest.mark.parametrize(("metric", "p"), SEARCHES)
def test_a_search_gives_the_same_bits(metric, p, simd):
    for hold in np.asarray, sparse.csr_array:
        found = nnklearn.Index(hold(X), metric=metric, p=p).search(hold(Q), 20)
        assert digest(*found) == SEARCHES[metric, p]


@pytest.mark.parametrize(
    ("count", "expected"), [(20, "7c644cf269d92e98"), (3000, "c9971cd80810be3a")]
)
def test_near_and_far_places_have_the_same_distances(count, expected, simd):
    index = nnklearn.Index(X[:, :2] * [1, 2], metric="haversine")
    assert digest(*index.search(Q[:, :2] * [1, 2], count)) == expected


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [("f4", "908f35976fcd8329"), ("f2", "127077f72259cd26"), ("i1", "82bb9159dc60a9ff")],
)
def test_narrow_types_give_the_same_bits(dtype, expected, simd):
    index = nnklearn.Index((X * 50).astype(dtype))
    assert digest(*index.search(Q * 50, 20)) == expected


@pytest.mark.parametrize(
    ("kernel", "expected"), [("gaussian", "0b32a1621cbaff81"), ("laplacian", "6627f8d38cd25b05")]
)
def test_weights_have_the_same_bits_at_one_instruction_set(kernel, expected, monkeypatch):
    monkeypatch.setenv("NNKLEARN_SIMD", "portable")
    found = nnklearn.nnk_neighbors(X, Q, n_neighbors=20, kernel=kernel, bandwidth=4.0)
    assert digest(found.indices, found.weights) == expected
