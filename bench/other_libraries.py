"""scanpy and umap-learn on our graphs. They compile for a minute, so this is not in the tests."""

import numpy as np
import scanpy
import umap
from harness import run_parts
from inputs import sized
from results import row, table
from sklearn import neighbors
from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score

import nnklearn

# scikit-learn's brute-force search puts a row about 1e-6 from itself, and UMAP's weights take that
# for the distance to its nearest neighbour. Its tree gives 0, as we do.
OPTIONS = {"n_neighbors": 15, "algorithm": "ball_tree"}


def digits():
    """With a little noise, since the two packages break ties differently."""
    X, y = (part[: 2 * sized(len(part))] for part in load_digits(return_X_y=True))
    return X + np.random.default_rng(0).normal(scale=0.01, size=X.shape), y


def connectivities(X, transformer, method):
    cells = scanpy.AnnData(X)
    scanpy.pp.neighbors(cells, use_rep="X", transformer=transformer, method=method)
    return cells.obsp["connectivities"].tocoo()


def check_scanpy(X, y):
    table("scanpy.pp.neighbors on digits", "transformer", "method", "weight within a class")
    nnk = nnklearn.NNKTransformer(mode="distance", n_edges=14)
    for method in ("umap", "gauss"):
        ours, theirs = (
            connectivities(X, package.KNeighborsTransformer(**OPTIONS), method)
            for package in (nnklearn, neighbors)
        )
        np.testing.assert_allclose(ours.toarray(), theirs.toarray(), atol=1e-5)
        for name, graph in (("KNeighborsTransformer", ours), (nnk, connectivities(X, nnk, method))):
            share = graph.data[y[graph.row] == y[graph.col]].sum() / graph.data.sum()
            assert share > 0.5  # A graph at random has 0.1.
            row(name, method, f"{share:.1%}")
    repeated = connectivities(np.vstack([X[:300], X[:5]]), nnk, "umap").toarray()
    assert np.isfinite(repeated).all()
    assert not repeated.diagonal().any()


def check_umap(X, y):
    def embedded(graph):
        model = umap.UMAP(metric="precomputed", n_neighbors=14, n_epochs=100, random_state=0)
        return model.fit(graph.maximum(graph.T))

    def from_neighbors(package):
        distances, indices = package.NearestNeighbors(**OPTIONS).fit(X).kneighbors(X)
        return umap.UMAP(precomputed_knn=(indices, distances), n_epochs=100, random_state=0).fit(X)

    ours, theirs = from_neighbors(nnklearn), from_neighbors(neighbors)
    np.testing.assert_allclose(ours.graph_.toarray(), theirs.graph_.toarray(), atol=1e-4)
    edges = nnklearn.NNKTransformer(mode="distance", n_edges=14).fit_transform(X)
    table("UMAP of digits", "neighbours from", "kNN accuracy in the plane")
    for name, model in (
        ("NearestNeighbors", ours),
        ("kneighbors_graph", embedded(nnklearn.kneighbors_graph(X, 14, mode="distance"))),
        ("NNKTransformer", embedded(edges)),
    ):
        accuracy = cross_val_score(neighbors.KNeighborsClassifier(), model.embedding_, y).mean()
        assert accuracy > 0.9
        row(name, f"{accuracy:.1%}")


def graphs(_):
    check_scanpy(*digits())
    check_umap(*digits())


if __name__ == "__main__":
    run_parts(__doc__, graphs)
