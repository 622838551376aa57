import inspect

import numpy as np
import oracle
import pytest
import samples
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors as theirs
from sklearn.cluster import DBSCAN
from sklearn.exceptions import EfficiencyWarning
from sklearn.manifold import TSNE, Isomap
from sklearn.metrics import DistanceMetric
from sklearn.pipeline import make_pipeline

import nnklearn as ours

X, y = samples.blobs(90, apart=0.7)
Q = samples.rows("noise", 20, 6, seed=1)
NAMES = [name for name in ours.__all__ if isinstance(getattr(theirs, name, None), type)]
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
        if not hasattr(reference, attribute):  # It depends on novelty.
            assert not hasattr(mine, attribute)
            continue
        value = getattr(reference, attribute)
        if inspect.ismethod(value):
            found = inspect.signature(getattr(mine, attribute)).parameters.values()
            expected = inspect.signature(value).parameters.values()
            shared = [
                (p.name, p.default) for p in found if p.name in inspect.signature(value).parameters
            ]
            assert shared == [(p.name, p.default) for p in expected]
            assert [p.name for p in found][len(shared) :] in ([], ["sample_weight"])
        elif attribute == "negative_outlier_factor_":
            assert_allclose(getattr(mine, attribute), value)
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


@pytest.mark.parametrize("name", ["NearestNeighbors", "KNeighborsRegressor"])
@pytest.mark.parametrize(
    "source",
    [
        theirs.KDTree(X, metric="minkowski", p=3),
        theirs.BallTree(X, metric="mahalanobis", V=np.cov(X.T)),
        theirs.BallTree(X, metric="canberra"),
        theirs.BallTree(X, metric=lambda a, b: np.abs(a - b).max()),
        theirs.NearestNeighbors(metric="manhattan").fit(X),
        theirs.NearestNeighbors(metric="manhattan", algorithm="brute").fit(X),
    ],
)
def test_a_tree_or_an_estimator_with_one_brings_its_metric(name, source):
    mine, reference = (model.fit(source, y) for model in both(name))
    assert_allclose(mine.kneighbors(Q), reference.kneighbors(Q))


@pytest.mark.parametrize(
    "options", [{"p": 1}, {"p": 1, "algorithm": "brute"}, {"metric": "cosine"}]
)
def test_our_fitted_estimator_brings_its_metric_where_theirs_would(options):
    mine, reference = (type(m)().fit(m.fit(X)) for m in both("NearestNeighbors", **options))
    assert_allclose(mine.kneighbors(Q), reference.kneighbors(Q))


@pytest.mark.parametrize("package", [ours, theirs])
def test_the_graph_functions_take_a_fitted_estimator_with_their_metric(package):
    model = package.NearestNeighbors(p=1).fit(X)
    for name in ("kneighbors_graph", "radius_neighbors_graph"):
        found = getattr(ours, name)(model, 5, p=1, mode="distance")
        wanted = getattr(theirs, name)(X, 5, p=1, mode="distance")
        assert_allclose(found.toarray(), wanted.toarray())
        with pytest.raises(ValueError, match="Got 2 for p"):
            getattr(ours, name)(model, 5)


def test_the_metric_p_ignores_the_parameter_p_and_says_so():
    mine, reference = both("NearestNeighbors", metric="p", p=3)
    with pytest.warns(UserWarning, match="ignores p=3"):
        mine.fit(X)
    assert_allclose(mine.kneighbors(Q), reference.fit(X).kneighbors(Q))


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "canberra"])
def test_each_query_may_have_its_own_radius(metric, small_pieces):
    distances = cdist(X, X, metric)
    radii = np.quantile(distances, np.linspace(0, 0.5, len(X))) + 1e-9
    graph = ours.NearestNeighbors(metric=metric).fit(X).radius_neighbors_graph(X, radii)
    assert_array_equal(graph.toarray(), distances <= radii[:, None])


def test_radius_results_come_by_row_number_except_from_nearest_neighbors():
    reference = theirs.NearestNeighbors(radius=3, algorithm="brute").fit(X)
    for name, is_sorted in (("RadiusNeighborsRegressor", False), ("NearestNeighbors", True)):
        found = getattr(ours, name)(radius=3).fit(X, y).radius_neighbors(Q)
        wanted = reference.radius_neighbors(Q, sort_results=is_sorted)
        for one, other in zip(found, wanted, strict=True):
            assert_allclose(np.concatenate(one), np.concatenate(other))
    wanted = reference.radius_neighbors_graph().indices
    assert_array_equal(ours.radius_neighbors_graph(X, 3).indices, wanted)


def test_the_callers_graph_is_left_as_it_was_and_an_unsorted_one_is_warned_of():
    graph = theirs.kneighbors_graph(X, 6, mode="distance", include_self=True)
    before = graph.indices.copy()
    model = ours.NearestNeighbors(metric="precomputed").fit(graph)
    wanted = model.kneighbors(graph)
    assert_array_equal(graph.indices, before)
    with pytest.warns(EfficiencyWarning, match="not sorted"):
        assert_array_equal(model.kneighbors(graph.sorted_indices()), wanted)


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda d: 1 / (1 + d)])
@pytest.mark.parametrize("metric", ["euclidean", "canberra"])
def test_radius_predictors_take_sample_weights_and_forget(weights, metric, small_pieces):
    counts, asked = np.arange(len(X)) % 3, np.vstack([Q, X, X[:1] + 99])
    options = {"radius": 3, "weights": weights, "metric": metric, "outlier_label": "most_frequent"}
    mine, reference = both("RadiusNeighborsClassifier", **options)
    mine.fit(X, y, counts).forget([1, 2, 4])
    counts[[1, 2, 4]] = 0
    reference.fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(mine.predict_proba(asked), reference.predict_proba(asked))
    graph = mine.radius_neighbors_graph(Q).toarray()
    assert_array_equal(graph, (cdist(Q, X, metric) <= 3) & (counts > 0))


def test_a_query_with_no_neighbour_gets_nan_even_from_integer_targets():
    with pytest.warns(UserWarning, match="no neighbors"):
        assert np.isnan(ours.RadiusNeighborsRegressor().fit(X, y).predict(X[:1] + 99)).all()


def test_the_local_outlier_factor_warns_of_duplicates():
    with pytest.warns(UserWarning, match="Duplicate values"):
        ours.LocalOutlierFactor(3).fit([[0]] * 5 + [[1]])


@pytest.mark.filterwarnings("ignore:Data was converted to boolean")
@pytest.mark.parametrize("metric", ["hamming", "jaccard", "dice", "sokalmichener", "russellrao"])
@pytest.mark.parametrize("as_object", [False, True])
def test_distances_between_bits_match(metric, as_object):
    bits = samples.rows("noise", 60, 30) > 0
    given = DistanceMetric.get_metric(metric) if as_object else metric
    found = ours.NearestNeighbors(metric=given).fit(bits[:50]).kneighbors(bits[50:])[0]
    wanted = np.sort(DistanceMetric.get_metric(metric).pairwise(bits[50:], bits[:50]))
    assert_allclose(found, wanted[:, :5])


def test_a_metric_object_takes_sparse_rows():
    metric = DistanceMetric.get_metric("seuclidean", V=X.var(axis=0))
    model = ours.NearestNeighbors(metric=metric).fit(sparse.csr_array(X))
    assert_allclose(model.kneighbors(Q)[0], np.sort(metric.pairwise(Q, X))[:, :5])


@pytest.mark.parametrize(
    "options",
    [
        {"metric": "cosine", "algorithm": "kd_tree"},
        {"metric": "infinity", "algorithm": "brute"},
        {"metric_params": {"w": np.arange(6.0)}, "algorithm": "kd_tree"},
    ],
)
def test_what_only_the_algorithm_rules_out_is_answered(options):
    mine, reference = both("NearestNeighbors", **options)
    with pytest.raises(ValueError, match="not valid"):
        reference.fit(X)
    reference.set_params(algorithm="auto").fit(X)
    assert_allclose(mine.fit(X).kneighbors(Q), reference.kneighbors(Q))
