"""NNKMeans on sparse rows gives the dense result, without making the rows dense."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from nnklearn import NNKMeans


@pytest.mark.parametrize("offset", [0, 1e5])
@pytest.mark.parametrize(
    "options",
    [{}, {"kernel": "cosine"}, {"kernel": "laplacian", "bandwidth": "global", "locality": 0.3}],
)
def test_sparse_rows_give_the_dense_atoms(options, offset):
    rng = np.random.default_rng(0)
    X = rng.random((120, 60)) * (rng.random((120, 60)) < 0.3)
    X[:, 0] += offset * (options.get("kernel") != "cosine")
    X[3] = X[4]
    X[5] *= bool(offset)
    init = X[6:13] + 0.01 * rng.random((7, 60)) * (np.arange(7) > 0)[:, None]
    model = NNKMeans(7, init=init, max_iter=3, tol=0, **options)
    dense = {name: np.copy(value) for name, value in vars(model.fit(X)).items() if name[-1] == "_"}
    codes = model.transform(X).toarray()
    model.fit(sparse.csr_array(X))
    assert_allclose(model.cluster_centers_, dense["cluster_centers_"], atol=1e-7)
    assert model.inertia_ == pytest.approx(dense["inertia_"])
    assert_allclose(model.transform(sparse.csr_array(X)).toarray(), codes, atol=1e-7)
    assert_array_equal(model.labels_, model.transform(sparse.csr_array(X)).toarray().argmax(axis=1))


def test_a_wide_vocabulary_costs_only_the_atoms():
    X = sparse.random_array((400, 50_000), density=4e-4, random_state=0, format="csr")
    tracemalloc.start()
    NNKMeans(2, max_iter=1, random_state=0).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * 2 * 50_000 * 8


def test_more_atoms_than_memory_holds_are_refused_before_seeding():
    with pytest.raises(MemoryError, match="GB"):
        NNKMeans(2_000_000).fit(np.arange(2_000_000.0)[:, None])
