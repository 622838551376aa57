"""`recall=`: the share asked for is delivered, with exact distances, wherever it is accepted."""

import inspect
import pickle

import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone

import nnklearn
from nnklearn import Index, NNKClassifier, nnk_graph, nnk_neighbors

rng = np.random.default_rng(0)
BASIS = rng.normal(size=(14, 128))
X, Q = (
    (rng.normal(size=(count, 14)) @ BASIS + rng.normal(size=(count, 128)) / 4).astype(np.float32)
    for count in (8000, 2000)
)
y = (X[:, 0] > 0).astype(int)
INDEX = Index(X)


def share(found, exact):
    return np.mean(found <= exact[:, -1:])


@pytest.mark.parametrize("k", [1, 10, 60])
@pytest.mark.parametrize("recall", [0.5, 0.9, 0.99])
@pytest.mark.parametrize("queries", ["alike", "far", "noise", "sorted"])
def test_the_share_is_delivered_for_any_queries(k, recall, queries):
    noise = np.random.default_rng(1).normal(size=Q.shape) * 4
    asked = {"alike": Q, "far": 3 * Q + 2, "noise": noise, "sorted": np.vstack([X[:1000], noise])}
    exact = INDEX.search(asked[queries], k).distances
    found = share(INDEX.search(asked[queries], k, recall=recall).distances, exact)
    assert found >= recall - 0.01
    assert found < 1 or recall == 0.99  # It did stop early.


def test_what_is_found_is_exact_and_in_order(simd):
    distances, indices = Index(X).search(Q, 10, recall=0.7)
    for i in range(0, len(Q), 97):
        expected = oracle.neighbors(X[indices[i]], Q[i : i + 1], 10)
        assert_array_equal(distances[i], expected[0][0])
        assert_array_equal(expected[1][0], np.arange(10))
    assert (np.diff(np.sort(indices)) > 0).all()


def test_threads_change_nothing():
    one, two = (Index(X, n_jobs=n_jobs).search(Q, 10, recall=0.8) for n_jobs in (1, 2))
    assert_array_equal(one.indices, two.indices)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
def test_own_rows_are_left_out_and_the_share_is_delivered(metric):
    index = Index(X, metric=metric)
    distances, indices = index.search(None, 8, recall=0.9)
    assert (indices != np.arange(len(X))[:, None]).all()
    assert 0.89 <= share(distances, index.search(None, 8).distances) < 1


@pytest.mark.parametrize("kept", [0.9, 0.3, 0.002])
def test_it_works_among_some_rows_of_a_changed_index(kept):
    index = Index(X[:7000])
    index.add(X[7000:])
    index.remove(np.arange(0, 8000, 20))
    mask = X[:, 1] <= np.quantile(X[:, 1], kept)  # Far from most queries.
    distances, indices = index.search(Q, 10, among=mask, recall=0.9)
    assert (mask[indices] & (indices % 20 != 0)).all()
    assert share(distances, index.search(Q, 10, among=mask).distances) >= 0.89


def with_cells(rows, **options):
    """Small calls would otherwise be exact until another thread had built the cells."""
    (index := Index(rows, **options)).optimize()
    return index


def one_by_one(index, queries, k, **options):
    return np.vstack([index.search(query[None], k, **options).distances for query in queries])


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
@pytest.mark.parametrize("width", [40, 128, 250])  # Four bits a value, two and one.
def test_single_queries_are_exact_at_first_and_then_get_the_share(metric, width):
    rows, queries = (np.tile(one, 2)[:, :width] for one in (X, Q[:1200]))
    index = with_cells(rows, metric=metric)
    exact, found = index.search(queries, 10).distances, one_by_one(index, queries, 10, recall=0.8)
    assert_array_equal(found[:288], exact[:288])
    assert 0.785 <= share(found[300:], exact[300:]) < 0.93


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
def test_queries_of_one_kind_raise_no_alarm(metric):
    rows, queries = (np.tile(one, 2)[:, :250] for one in (X, Q))
    index = with_cells(rows, metric=metric)
    found, exact = one_by_one(index, queries, 10, recall=0.8), index.search(queries, 10).distances
    # After an alarm, a whole run of queries would be answered exactly.
    assert (found <= exact[:, -1:])[300:].reshape(17, -1).mean(axis=1).max() < 0.95


@pytest.mark.parametrize("kind", ["noise", "far", "between"])
def test_the_share_returns_soon_after_the_queries_change(kind):
    index, noise = with_cells(X), np.random.default_rng(1).normal(size=(1200, 128)) * 4
    queries = {"noise": noise, "far": 3 * Q[:1200], "between": (Q[:1200] + Q[800:]) / 2}[kind]
    one_by_one(index, X[:400] + 0.01, 10, recall=0.9)
    found, exact = one_by_one(index, queries, 10, recall=0.9), index.search(queries, 10).distances
    assert 0.885 <= share(found[500:], exact[500:]) < 0.99


def clustered(rng, count, width=64):
    centres = rng.normal(size=(count // 200, width))
    groups = rng.integers(len(centres), size=count)
    return (centres[groups] + 0.3 * rng.normal(size=(count, width))).astype(np.float32), groups


@pytest.mark.parametrize(("before", "after"), [(0, 0.03), (0, 0.08), (0.02, 0.12), (0.08, 0.25)])
def test_a_harder_minority_is_noticed(before, after):
    rng = np.random.default_rng(2)
    rows, _ = clustered(rng, 12_000)
    queries = rows[:5000] + rng.normal(size=(5000, 64)) / 20
    hard = rng.random(5000) < np.repeat([before, after], [1500, 3500])
    queries[hard] = rng.normal(size=(hard.sum(), 64))
    index = with_cells(rows)
    found = one_by_one(index, queries, 10, recall=0.95)
    assert share(found[1500:], index.search(queries[1500:], 10).distances) >= 0.94


@pytest.mark.parametrize("moved", [1, 0.1])
def test_a_filter_that_moves_away_from_the_queries_is_noticed(moved):
    rng = np.random.default_rng(3)
    rows, groups = clustered(rng, 12_000)
    queries = rows[groups < 30][:3000] + rng.normal(size=(3000, 64)) / 20
    near, away = groups < 30, (groups >= 30 * moved) & (groups < 30 + 30 * moved)
    index = with_cells(rows)
    one_by_one(index, queries[:1000], 10, among=near, recall=0.95)
    found = one_by_one(index, queries[1000:], 10, among=away, recall=0.95)
    assert share(found, index.search(queries[1000:], 10, among=away).distances) >= 0.94


def test_single_queries_whose_neighbours_nearly_tie_are_not_left_to_the_exact_search():
    rows, noise = np.tile(X, 2), np.random.default_rng(1).normal(size=(1500, 256))
    index = with_cells(rows, metric="cosine")
    found, exact = one_by_one(index, noise, 10, recall=0.98), index.search(noise, 10).distances
    assert 0.97 <= share(found[600:], exact[600:]) < 1


def test_a_small_batch_of_another_kind_gets_the_share_at_once():
    index, far = Index(X), 2 * Q[:900]
    index.search(X[:2000] + 0.01, 1, recall=0.9)
    found = index.search(far, 1, recall=0.9).distances
    assert 0.89 <= share(found, index.search(far, 1).distances) < 1


def test_single_queries_get_the_share_under_a_filter_and_beside_a_writer():
    index, allowed, found, exact = with_cells(X[:6000]), X[:, 1] > 0, [], []
    for step, queries in enumerate(np.split(Q[:1500], 50)):
        index.add(X[6000 + 40 * step :][:40])
        index.remove(range(10 * step, 10 * step + 10))
        among = allowed[: 6040 + 40 * step]
        found.append(one_by_one(index, queries, 10, among=among, recall=0.9))
        exact.append(index.search(queries, 10, among=among).distances)
    assert 0.89 <= share(np.vstack(found), np.vstack(exact)) < 0.99


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
def test_queries_that_cannot_be_estimated_are_searched_exactly(metric):
    index = Index(X, metric=metric)
    index.search(Q, 5, recall=0.5)
    odd = np.vstack([np.zeros(128), Q[0].astype(float) * 1e150, Q[1].astype(float) * 1e-200])
    found, exact = index.search(odd, 5, recall=0.5), index.search(odd, 5)
    assert np.isfinite(found.distances).all()
    unusable = 1 if metric == "euclidean" else 0  # Too far out, or with no direction.
    assert_array_equal(found.indices[unusable], exact.indices[unusable])


def test_copies_count_as_found():
    rows = np.vstack([X, X[:4000]])
    exact = Index(rows).search(Q, 10).distances
    assert 0.89 <= share(Index(rows).search(Q, 10, recall=0.9).distances, exact) < 1


@pytest.mark.parametrize(
    ("rows", "queries", "metric"),
    [
        (X, Q[:300], "euclidean"),
        (X[:500], Q, "euclidean"),
        (X[:, :3], Q[:, :3], "euclidean"),
        (X[:, :12], Q[:, :12], "manhattan"),
        (sparse.csr_array(X[:300]), Q[:500], "cosine"),
    ],
)
def test_it_is_exact_where_nothing_would_be_gained(rows, queries, metric):
    index = Index(rows, metric=metric)
    assert_array_equal(index.search(queries, recall=0.5).indices, index.search(queries).indices)


@pytest.mark.parametrize("recall", [0, -1, 1.01, np.nan, "high", None])
def test_a_bad_recall_is_named(recall):
    for call in (
        lambda: INDEX.search(Q[:2], recall=recall),
        lambda: nnk_neighbors(X[:9], recall=recall),
        lambda: NNKClassifier(recall=recall).fit(X[:9], y[:9]),
        lambda: nnklearn.NearestNeighbors(recall=recall).fit(X[:9]),
    ):
        with pytest.raises((ValueError, TypeError), match="recall"):
            call()


def test_it_cannot_apply_to_given_candidates():
    with pytest.raises(ValueError, match="not for given candidates"):
        nnk_neighbors(X[:9], Q[:1], candidates=[[0]], recall=0.9)


def test_it_goes_wherever_candidates_do():
    for module in nnklearn, nnklearn.audit, nnklearn.plot:
        for name in set(module.__all__) - {"candidate_recall"}:
            if callable(value := getattr(module, name)):
                options = inspect.signature(value).parameters
                assert "recall" in options or "candidates" not in options, name


def test_functions_and_estimators_pass_it_on():
    expected = INDEX.search(Q, 9, recall=0.7).indices
    assert (expected != INDEX.search(Q, 9).indices).any()
    assert_array_equal(nnk_neighbors(INDEX, Q, n_neighbors=9, recall=0.7).indices, expected)
    model = pickle.loads(pickle.dumps(NNKClassifier(9, recall=0.7).fit(X, y)))
    one_more = INDEX.search(Q, 10, recall=0.7).indices  # It looks for a tie after the last.
    assert_array_equal(np.sort(model.explain(Q).indices), np.sort(one_more[:, :9]))
    exact = model.set_params(recall=1.0).explain(Q).indices
    assert_array_equal(np.sort(exact), np.sort(INDEX.search(Q, 9).indices))
    for name in (
        "NearestNeighbors",
        "KNeighborsClassifier",
        "KNeighborsRegressor",
        "KNeighborsTransformer",
    ):
        model = clone(getattr(nnklearn, name)(n_neighbors=9, recall=0.7)).fit(INDEX, y)
        assert_array_equal(model.kneighbors(Q)[1], expected)
    edges = nnk_graph(INDEX, n_neighbors=9, recall=0.7, symmetrize=None).tocoo()
    own = INDEX.search(None, 9, recall=0.7).indices
    assert (own[edges.row] == edges.col[:, None]).any(axis=1).all()


def test_nnk_takes_its_candidates_at_that_recall():
    found = nnk_neighbors(INDEX, Q, n_neighbors=9, recall=0.95).indices
    assert_array_equal(found, INDEX.search(Q, 9, recall=0.95).indices)


def test_dask_shards_deliver_it():
    da = pytest.importorskip("dask.array")
    index = nnklearn.distributed.Index(da.from_array(np.vstack([X, -X]), chunks=(8000, -1)))
    queries = np.vstack([Q, -Q])
    exact = index.search(queries, 9).distances
    assert 0.79 <= share(index.search(queries, 9, recall=0.8).distances, exact) < 1
    found = nnklearn.distributed.nnk_neighbors(index, queries, n_neighbors=9, recall=0.8)
    assert 0.79 <= share(found.distances, exact) < 1


def test_estimators_saved_without_it_open_clone_and_print():
    model = NNKClassifier().fit(X[:99], y[:99])
    state = model.__getstate__()
    del state["recall"]
    opened = NNKClassifier.__new__(NNKClassifier)
    opened.__setstate__(state)
    assert (clone(opened).recall, repr(opened)) == (1, "NNKClassifier()")
    assert_array_equal(opened.predict(Q[:9]), model.predict(Q[:9]))
