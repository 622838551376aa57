"""A store keeps the graph behind `recall=` in its segments' caches."""

import shutil
import threading

import numpy as np
import pytest

from nnklearn import Store

N = 20_000
rng = np.random.default_rng(0)
X, Q = np.split((rng.normal(size=(N + 900, 12)) @ rng.normal(size=(12, 72))).astype("f4"), [N])


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    with Store(folder := tmp_path_factory.mktemp("graph") / "store") as store:
        store.add(X, ids=range(N), metadata=[{"odd": i % 2} for i in range(N)])
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "store")


def graphs_in(store):
    return [one.built.has_graphs for one in store._runner.committed.snapshot().sealed.segments]


def graphs_on_opening(folder):
    with Store(folder, read_only=True) as store:
        return graphs_in(store)


def share_found(store, **options):
    found, exact = (store.search(Q, 30, recall=share, **options).distances for share in (0.9, 1))
    return np.mean(np.array(found) <= np.array(exact)[:, -1:])


def test_the_graph_outlasts_the_process_and_a_compaction(folder):
    with Store(folder) as store:
        store.optimize()
        (cache,) = folder.glob("*.cache")
        written = cache.stat().st_ino
        store.optimize()
        assert cache.stat().st_ino == written
    with Store(folder) as store:
        assert graphs_in(store) == [True]
        assert 0.89 <= share_found(store) < 1
        store.remove(range(1000))
        store.add(Q[:300] + 1, ids=range(N, N + 300))
        store.compact()
    assert len(list(folder.glob("*.cache"))) == 1
    with Store(folder) as store:
        assert graphs_in(store) == [True]
        assert 0.89 <= share_found(store, where={"odd": 1}) < 1


def test_a_graph_that_the_searches_made_due_is_kept(folder):
    with Store(folder) as store:
        for _ in range(6):
            store.search(Q, recall=0.9)
        for thread in threading.enumerate():
            if thread.name == "nnklearn build":
                thread.join()
    assert graphs_on_opening(folder) == [True]


def test_a_read_only_store_keeps_the_graph_in_memory(folder):
    with Store(folder, read_only=True) as store:
        store.optimize()
        assert graphs_in(store) == [True]
    assert graphs_on_opening(folder) == [False]


def test_optimize_is_refused_where_it_would_wait_for_ever(tmp_path):
    with Store(tmp_path) as store:
        store.optimize()
        with store.transaction(), pytest.raises(ValueError, match="optimize would wait"):
            store.optimize()
