import numpy as np
import oracle
import pytest
import samples
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import connected_components, shortest_path
from sklearn.cluster import SpectralClustering
from sklearn.manifold import SpectralEmbedding
from sklearn.metrics import adjusted_rand_score

from nnklearn import nnk_graph, nnk_neighbors

X = samples.rows("noise", 60, 4)


def test_each_way_of_symmetrising():
    found = nnk_neighbors(X)
    W = found.to_csr().toarray()
    expected = {
        None: W,
        "mean": (W + W.T) / 2,
        "max": np.maximum(W, W.T),
        "residual": np.where(found.residual[:, None] < found.residual, W, W.T),
    }
    for way, matrix in expected.items():
        graph = nnk_graph(X, symmetrize=way)
        assert_array_equal(graph.toarray(), matrix)
        assert (graph.nnz, graph.indices.dtype) == (np.count_nonzero(matrix), np.int32)


@pytest.mark.parametrize("copies", [2, 15, np.arange(60) % 3 + 1])
@pytest.mark.parametrize("kernel", ["gaussian", "cosine", "precomputed"])
def test_duplicates_do_not_split_the_graph(copies, kernel):
    rows = np.repeat(X, copies, axis=0)
    if kernel == "cosine":
        rows = rows * np.arange(1, len(rows) + 1)[:, None]
    if kernel == "precomputed":
        rows = oracle.kernel(rows, rows, "gaussian", 2)
    graph = nnk_graph(rows, n_neighbors=10, kernel=kernel, symmetrize=None)
    assert connected_components(graph, directed=False)[0] == 1
    assert_allclose(graph.sum(axis=1), 1)
    assert not graph.diagonal().any()


@pytest.mark.filterwarnings("ignore:Graph is not fully connected")
def test_it_feeds_scikit_learn_and_scipy():
    rows, y = samples.blobs(200, classes=2, apart=3)
    labels = SpectralClustering(2, affinity="precomputed", random_state=0).fit_predict(
        nnk_graph(rows, n_neighbors=10)
    )
    assert adjusted_rand_score(y, labels) == 1
    assert SpectralEmbedding(affinity="precomputed").fit_transform(nnk_graph(X)).shape == (60, 2)
    assert np.isfinite(shortest_path(nnk_graph(X))).all()
