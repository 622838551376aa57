import inspect

import numpy as np
import oracle
import pytest
import samples
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neighbors as theirs
from sklearn.cluster import DBSCAN
from sklearn.manifold import TSNE, Isomap
from sklearn.pipeline import make_pipeline

import nnklearn as ours

X, y = samples.blobs(90, apart=0.7)
Q = samples.rows("noise", 20, 6, seed=1)
NAMES = ["KNeighborsClassifier", "KNeighborsRegressor", "KNeighborsTransformer", "NearestNeighbors"]
METRICS = [
    {},
    {"p": 1},
    {"p": 3},
    {"p": np.inf},
    {"p": 0.5, "algorithm": "brute"},
    {"metric": "cosine"},
    {"metric": "l1", "algorithm": "kd_tree", "leaf_size": 3},
    {"metric": "sqeuclidean"},
    {"metric": "canberra"},
    {"metric": "correlation"},
    {"metric": "mahalanobis", "metric_params": {"VI": np.diag(np.arange(1.0, 7))}},
    {"metric_params": {"w": np.arange(1.0, 7)}},
    {"p": None, "metric_params": {"p": 4}},
    {"metric": lambda a, b: np.abs(a - b).sum()},
]


def both(name, **options):
    return getattr(ours, name)(**options), getattr(theirs, name)(**options)


@pytest.mark.parametrize("name", NAMES)
def test_signatures_and_attributes_match(name):
    mine, reference = (model.fit(X, y) for model in both(name))
    assert reference.get_params().items() <= mine.get_params().items()
    for attribute in (a for a in dir(reference) if not a.startswith("_")):
        value = getattr(reference, attribute)
        if inspect.ismethod(value):
            found = inspect.signature(getattr(mine, attribute)).parameters.values()
            expected = inspect.signature(value).parameters.values()
            shared = [
                (p.name, p.default) for p in found if p.name in inspect.signature(value).parameters
            ]
            assert shared == [(p.name, p.default) for p in expected]
            assert [p.name for p in found][len(shared) :] in ([], ["sample_weight"])
        elif not attribute.startswith("set_"):
            np.testing.assert_equal(getattr(mine, attribute), value)


@pytest.mark.filterwarnings("ignore:Mind that for 0 < p < 1")
@pytest.mark.parametrize("options", METRICS)
@pytest.mark.parametrize("queries", [Q, None])
def test_neighbours_and_graphs_match(options, queries, small_pieces):
    mine, reference = (model.fit(X) for model in both("NearestNeighbors", **options))
    assert mine.effective_metric_ == reference.effective_metric_
    distances, indices = reference.kneighbors(queries)
    assert_allclose(mine.kneighbors(queries)[0], distances)
    assert_array_equal(mine.kneighbors(queries, return_distance=False), indices)
    radius = distances.mean()
    expected = reference.radius_neighbors(queries, radius, sort_results=True)
    for found, wanted in zip(
        mine.radius_neighbors(queries, radius, sort_results=True), expected, strict=True
    ):
        assert_allclose(np.concatenate(found), np.concatenate(wanted))
    for mode in ("connectivity", "distance"):
        for method, size in (("kneighbors_graph", 3), ("radius_neighbors_graph", radius)):
            found, wanted = (
                getattr(model, method)(queries, size, mode) for model in (mine, reference)
            )
            assert type(found) is type(wanted)
            assert_allclose(found.toarray(), wanted.toarray())


@pytest.mark.parametrize("weights", ["uniform", "distance", None, lambda d: np.exp(-d / d.mean())])
@pytest.mark.parametrize("queries", [np.vstack([Q, X[:3]]), None])
@pytest.mark.parametrize("targets", [y, np.column_stack([y, X[:, 0] > 0])])
def test_predictions_match(weights, queries, targets, small_pieces):
    mine, reference = (
        m.fit(X, targets) for m in both("KNeighborsClassifier", n_neighbors=4, weights=weights)
    )
    assert_array_equal(mine.predict(queries), reference.predict(queries))
    assert_allclose(
        np.hstack(mine.predict_proba(queries)),
        np.hstack(reference.predict_proba(queries)),
        atol=1e-6,
    )
    mine, reference = (
        m.fit(X, targets * 1.5) for m in both("KNeighborsRegressor", weights=weights)
    )
    assert_allclose(mine.predict(queries), reference.predict(queries), atol=1e-6)


@pytest.mark.parametrize("thin", [False, True])
def test_precomputed_distances_match(thin):
    stored, asked = oracle.distances(X, X), oracle.distances(Q, X)
    if thin:
        graph = theirs.KNeighborsTransformer(n_neighbors=9).fit(X)
        stored, asked = graph.transform(X), graph.transform(Q)
    mine, reference = (
        m.fit(stored) for m in both("NearestNeighbors", metric="precomputed", radius=2)
    )
    for queries in (asked, None):
        assert_array_equal(mine.kneighbors(queries), reference.kneighbors(queries))
        found, wanted = (
            m.radius_neighbors_graph(queries, mode="distance") for m in (mine, reference)
        )
        assert_array_equal(found.toarray(), wanted.toarray())
    with pytest.raises(ValueError, match="Negative values"):
        mine.kneighbors(-asked)


def test_a_sparse_graph_with_too_few_entries_is_refused():
    graph = sparse.csr_array(np.eye(4)[::-1])
    with pytest.raises(ValueError, match="2 neighbors per samples are required"):
        ours.NearestNeighbors(metric="precomputed").fit(graph).kneighbors(graph, 2)


def test_missing_values_pass_under_nan_euclidean():
    holed = np.where(samples.rows("noise", *X.shape) > 1.5, np.nan, X)
    mine, reference = (m.fit(holed) for m in both("NearestNeighbors", metric="nan_euclidean"))
    assert_allclose(mine.kneighbors(Q), reference.kneighbors(Q))


@pytest.mark.parametrize(
    ("options", "name", "sigma"),
    [
        ({"metric": "cosine"}, "cosine", None),
        ({"bandwidth": 0.7}, "gaussian", 0.7),
        (
            {"kernel": "laplacian", "bandwidth": "global"},
            "laplacian",
            oracle.neighbors(X, None, 5)[0][:, -1].mean(),
        ),
    ],
)
def test_kernel_weights_are_nadaraya_watson(options, name, sigma):
    indices = oracle.neighbors(X, Q, 5, options.get("metric", "euclidean"))[1]
    g = np.take_along_axis(oracle.kernel(Q, X, name, sigma), indices, axis=1)
    found = ours.KNeighborsRegressor(weights="kernel", **options).fit(X, y).predict(Q)
    assert_allclose(found, (g * y[indices]).sum(axis=1) / g.sum(axis=1))


@pytest.mark.parametrize(
    "consumer",
    [
        DBSCAN(eps=2, metric="precomputed"),
        Isomap(n_neighbors=10, metric="precomputed", eigen_solver="dense"),
        TSNE(metric="precomputed", init="random", perplexity=5, max_iter=250, random_state=0),
    ],
)
def test_the_transformer_feeds_scikit_learn(consumer):
    def run(transformer):
        pipeline = make_pipeline(transformer, consumer)
        return (
            pipeline.fit_predict(X) if isinstance(consumer, DBSCAN) else pipeline.fit_transform(X)
        )

    found, wanted = map(run, both("KNeighborsTransformer", n_neighbors=30))
    assert_allclose(np.abs(found), np.abs(wanted), atol=1e-5)


def test_too_many_neighbours_or_no_queries_are_refused():
    for model in both("KNeighborsClassifier", n_neighbors=91):
        with pytest.raises(ValueError, match="Expected n_neighbors <= n_samples_fit"):
            model.fit(X, y).predict(Q)
        with pytest.raises(ValueError, match=r"shape=\(0, 6\)"):
            model.predict(Q[:0])
