import inspect
import os
import pickle
import tracemalloc
from dataclasses import fields

import numpy as np
import psutil
import pytest
import samples
from numpy.testing import assert_array_equal

import nnklearn

da = pytest.importorskip("dask.array")
dask_distributed = pytest.importorskip("distributed")
sharded = nnklearn.distributed

X, Q = samples.split("ties", 300, 40, 5)  # Ties and copies across every shard.
X[::2] += samples.rows("noise", 150, 5)
y = np.arange(300) % 3
CHUNKS = ((3, 140, 0, 1, 156), (2, 3))  # Uneven, empty, and smaller than k.


def start_cluster():
    cluster = dask_distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    return cluster, dask_distributed.Client(cluster)


@pytest.fixture(scope="module", params=["local scheduler", "worker processes"])
def client(request):
    if request.param == "local scheduler":
        yield None
        return
    cluster, client = start_cluster()
    with cluster, client:
        yield client


def assert_same(found, expected):
    for field in fields(expected):
        np.testing.assert_equal(getattr(found, field.name), getattr(expected, field.name))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_search_has_the_single_machines_bits(client, metric):
    index = sharded.Index(da.from_array(X[:250], 70), metric=metric)
    single = nnklearn.Index(X, metric=metric)
    index.add(X[250:])
    for queries, lazy in ((Q, Q), (Q, da.from_array(Q, 7)), (None, None)):
        assert_array_equal(index.search(lazy, 90), single.search(queries, 90))
    for found, expected in zip(
        index.radius_search(None, 1), single.radius_search(None, 1), strict=True
    ):
        assert [row.tolist() for row in found] == [row.tolist() for row in expected]


def test_ties_go_by_value_across_shards():
    rows, queries = samples.split("ties", 200, 6, 3)
    order = np.random.default_rng(0).permutation(200)
    found = sharded.nnk_neighbors(da.from_array(rows[order], 70), queries + 0.5, n_neighbors=5)
    expected = nnklearn.nnk_neighbors(rows, queries + 0.5, n_neighbors=5)
    assert_array_equal(rows[order][found.indices], rows[expected.indices])
    assert_array_equal(found.weights, expected.weights)


@pytest.mark.parametrize(
    "metric", ["euclidean", "inner_product", "hamming", "jaccard", "haversine"]
)
def test_ids_filters_and_removal_are_the_single_machines(client, metric, tmp_path):
    rows, queries, ids = X[:, :2], Q[:9, :2], [f"r{i}" for i in range(300)]
    index = sharded.Index(da.from_array(rows, (CHUNKS[0], 2)), ids=ids, metric=metric)
    single = nnklearn.Index(rows, ids=ids, metric=metric)
    for removed in ids[:3], ids[200:280] * (metric == "euclidean"):  # In place, and reclaimed.
        for one in index, single:
            one.remove(removed)
            one.add(queries[:2], ids=ids[150:152], replace=True)
        for asked, among in (queries, None), (queries, ids[140:153]), (None, ids[140:153]):
            found, expected = (one.search(asked, 9, among=among) for one in (index, single))
            assert_array_equal(found, expected)
            assert_array_equal(found.ids, expected.ids)
    found, expected = (
        one.radius_search(queries, np.arange(9), among=ids[9:190]) for one in (index, single)
    )
    assert list(map(list, found.ids)) == list(map(list, expected.ids))
    assert_array_equal(index.get(ids[151:148:-1]), single.get(ids[151:148:-1]))
    index.save(tmp_path / "index")
    assert_array_equal(
        nnklearn.Index.load(tmp_path / "index").search(queries), single.search(queries)
    )
    with pytest.raises(ValueError, match=r"nnklearn\.distributed cannot load"):
        sharded.Index.load(tmp_path / "index")


@pytest.mark.parametrize("rows", [X, da.from_array(X, CHUNKS)], ids=["numpy", "dask"])
def test_polytopes_and_predictions_have_the_single_machines_bits(client, rows):
    lazy = da.from_array(Q, 9)
    proposals = np.random.default_rng(0).integers(-1, 300, (40, 30))
    for options in (
        {"bandwidth": "global"},
        {"kernel": "cosine", "alpha": 0.1},
        {"candidates": proposals},
    ):
        assert_same(
            sharded.nnk_neighbors(rows, lazy, **options), nnklearn.nnk_neighbors(X, Q, **options)
        )
    assert_same(sharded.dataset_distance(lazy, rows), nnklearn.dataset_distance(Q, X))
    found = sharded.NNKClassifier().fit(rows, da.from_array(y)).predict_proba(lazy)
    assert_array_equal(found, nnklearn.NNKClassifier().fit(X, y).predict_proba(Q))


@pytest.mark.parametrize("model", [nnklearn.NNKRegressor(), nnklearn.KNeighborsClassifier(p=3)])
@pytest.mark.parametrize("weights", [None, np.arange(300) % 4])
def test_leave_one_out_with_groups(client, model, weights):
    options = {"n_neighbors": [3, 20], "groups": np.arange(300) // 145, "sample_weight": weights}
    assert_same(
        sharded.leave_one_out(model, da.from_array(X, CHUNKS), y, **options),
        nnklearn.leave_one_out(model, X, y, **options),
    )


def test_a_nan_is_named_by_its_global_row(client):
    bad = X.copy()
    bad[[200, 290], 1] = np.nan
    with pytest.raises(ValueError, match="X contains NaN in row 200"):
        sharded.Index(da.from_array(bad, CHUNKS))
    with pytest.raises(ValueError, match="Q contains NaN in row 200"):
        sharded.Index(X).search(da.from_array(bad, 50))


def test_shards_are_built_once(client, tmp_path):
    def logged(block):
        with (tmp_path / "reads").open("a") as log:
            log.write(".")
        return block

    index = sharded.Index(da.from_array(X, (100, -1)).map_blocks(logged, meta=X[:0]))
    for _ in range(3):
        nnklearn.nnk_neighbors(index, Q)
    assert (tmp_path / "reads").read_text() == "..."
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(index)


def test_a_memory_map_is_neither_copied_nor_counted_as_memory(client, tmp_path):
    rows = samples.rows("noise", 2000, 200)
    np.save(tmp_path / "rows.npy", rows)
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")[100:]
    tracemalloc.start()
    index = sharded.Index(mapped)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 2
    if client is not None:
        sizes = client.nbytes(summary=False)
        assert 0 < sum(sizes[key] for key in sizes if "Shard" in str(key)) < rows.nbytes / 4
    assert_array_equal(index.search(None, 3), nnklearn.Index(rows[100:]).search(None, 3))


replaces_a_mapped_file = pytest.mark.skipif(
    os.name == "nt", reason="Windows lets nobody replace a file that NumPy has mapped"
)


@replaces_a_mapped_file
def test_a_mapped_file_that_is_gone_is_sent_instead(client, tmp_path):
    np.save(tmp_path / "rows.npy", X)
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    np.save(tmp_path / "other.npy", X + (np.arange(len(X)) == 1)[:, None])  # One row differs.
    os.replace(tmp_path / "other.npy", tmp_path / "rows.npy")
    assert_array_equal(sharded.Index(mapped).search(X[:2]), nnklearn.Index(X).search(X[:2]))


@replaces_a_mapped_file
def test_an_index_keeps_its_rows_when_their_file_is_replaced(client, tmp_path):
    import dask

    path = tmp_path / "rows.npy"
    np.save(path, X[:200])
    index = sharded.Index(np.load(path, mmap_mode="r"))
    for batch in X[200:250], X[250:], X[:50] + 9:
        np.save(tmp_path / "new.npy", batch)
        os.replace(tmp_path / "new.npy", path)
        if len(index) < len(X):
            index.add(da.from_delayed(dask.delayed(np.load)(path), batch.shape, float))
    assert_array_equal(index.get(range(300)), X)
    assert_array_equal(index.search(None, 3), nnklearn.Index(X).search(None, 3))


def test_a_shard_that_is_built_again_from_other_rows_is_refused():
    from nnklearn._search.metrics import checked_metric
    from nnklearn._search.segments.segment import Recipe
    from nnklearn.distributed._shards import Shard, ShardState, fetch

    first, again, other = (
        Shard(rows, 0, "X", Recipe(checked_metric("euclidean")), True) for rows in (X, X, X + 1)
    )
    assert_array_equal(fetch(again, ShardState(first.checksum), np.array([7])), X[7:8])
    with pytest.raises(RuntimeError, match="source of its rows has changed"):
        fetch(other, ShardState(first.checksum), np.array([7]))


@pytest.mark.filterwarnings("error:Sending large graph")
def test_large_values_are_sent_without_a_warning_or_a_changed_setting(client):
    import dask

    name, rows = "distributed.admin.large-graph-warning-threshold", samples.rows("noise", 900, 80)
    seen = []

    class Watching(dask.callbacks.Callback):
        def _start(self, graph):
            seen.append(dask.config.get(name))

    with dask.config.set({name: "200 kB"}), Watching():
        found = sharded.nnk_neighbors(rows, rows[:500] + 0.1, n_neighbors=5)
    assert set(seen) == (set() if client else {"200 kB"})
    assert_same(found, nnklearn.nnk_neighbors(rows, rows[:500] + 0.1, n_neighbors=5))


def test_a_worker_killed_in_mid_run_changes_nothing(client, tmp_path):
    if client is None:
        pytest.skip("the local scheduler has no workers")

    def fatal_once(block):
        if not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            psutil.Process().kill()  # The worker that runs this task.
        return block

    index = sharded.Index(da.from_array(X, CHUNKS))
    assert all(client.has_what().values())  # Either worker takes shards with it.
    found = sharded.nnk_neighbors(
        index, da.from_array(Q, (20, -1)).map_blocks(fatal_once, meta=Q[:0])
    )
    assert (tmp_path / "killed").exists()
    assert_same(found, nnklearn.nnk_neighbors(X, Q))


@pytest.mark.parametrize("name", sharded.__all__)
def test_signatures_are_the_top_levels(name):
    def parameters(package):
        found = inspect.signature(getattr(package, name)).parameters.values()
        return [(one.name, one.kind, one.default) for one in found]

    assert parameters(sharded) == parameters(nnklearn)
