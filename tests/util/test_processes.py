"""Threads, forks, signals and memory: what real programs do around a search."""

import importlib.util
import os
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import oracle
import pytest
import samples
from threadpoolctl import threadpool_limits

from nnklearn import Index, NearestNeighbors, NNKClassifier, Store, nnk_neighbors, show_config


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_search():
    assert (
        samples.run_python("""
        import os, signal, numpy as np, nnklearn
        X = np.random.default_rng(0).random((3000, 20))
        index = nnklearn.Index(X)
        before = index.search(None, 3).indices
        if not os.fork():
            signal.alarm(60)
            os._exit(int((index.search(None, 3).indices != before).any()))
        print(os.wait()[1])
    """)
        == "0"
    )


def test_spawned_workers_get_an_index_an_estimator_and_a_store(tmp_path):
    X, y = samples.blobs()
    index, model = Index(X), NNKClassifier().fit(X, y)
    with Store(tmp_path) as store, ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(store.add, X, ids=range(len(X))).result()
        assert store.search(X[:3], 1).ids == [[0], [1], [2]]
        found = pool.submit(index.search, X[:9], 4).result()
        assert np.array_equal(found, oracle.neighbors(X, X[:9], 4))
        assert np.array_equal(pool.submit(model.predict_proba, X).result(), model.predict_proba(X))


@pytest.mark.parametrize("name", ["données 数据 🙂", "100% #1 & a=b;"])
def test_a_path_may_hold_any_letters(tmp_path, name):
    X, _ = samples.blobs(400)
    with Store(tmp_path / name / name) as store:
        store.add(X, ids=range(400))
        store.compact()
        store.backup(tmp_path / name / "copy")
    with Store(tmp_path / name / "copy", read_only=True) as store:
        assert store.search(X[7:8], 1).ids == [[7]]
    Index(X).save(path := tmp_path / name / f"{name}.index")
    (mapped := Index.load(path, mmap=True)).save(path)
    assert mapped.search(X[7:8], 1).indices.item() == 7
    assert os.listdir(tmp_path) == [name]


@pytest.mark.skipif(os.name != "nt", reason="only Windows has such paths")
def test_a_path_may_have_the_prefix_for_long_paths(tmp_path):
    with Store(f"\\\\?\\{tmp_path}") as store:
        store.add([[1, 2]], ids=["a"])
        store.compact()
    with Store(tmp_path) as store:
        assert store.get(["a"]).rows.tolist() == [[1, 2]]


def test_ctrl_c_stops_a_wait_for_another_threads_lock():
    """On Windows, no signal ends a wait within `acquire`."""
    code = """
        import signal, threading, time
        from nnklearn._util.interrupts import holding
        signal.signal(signal.SIGINT, signal.default_int_handler)
        lock, taken = threading.RLock(), threading.Event()
        def hold():
            lock.acquire(), taken.set(), time.sleep(0.3)
            signal.raise_signal(signal.SIGINT)
            time.sleep(100)
        threading.Thread(target=hold, daemon=True).start()
        taken.wait()
        try:
            holding(lock, int)
        except KeyboardInterrupt:
            print("stopped")
    """
    assert samples.run_python(code) == "stopped"


@pytest.mark.parametrize("ours_first", [True, False])
def test_other_openmp_libraries_can_be_imported_around_it(ours_first):
    others = [
        name for name in ("torch", "faiss", "sklearn.cluster") if importlib.util.find_spec(name)
    ]
    order = ["nnklearn", *others] if ours_first else [*others, "nnklearn"]
    assert (
        samples.run_python(f"""
        import numpy as np, {", ".join(order)}
        X = np.random.default_rng(0).random((2000, 20), np.float32)
        sklearn.cluster.KMeans(3).fit(X)
        if "torch" in dir(): torch.from_numpy(X).exp() @ torch.from_numpy(X).T
        if "faiss" in dir(): faiss.knn(X, X, 1)
        print((nnklearn.Index(X).search(X, 1).indices[:, 0] == np.arange(2000)).all())
    """)
        == "True"
    )


def test_searches_during_additions_see_some_whole_state():
    X, Q = samples.split("noise", 2000, 30, 12)
    sizes = range(200, 2001, 50)
    states = {oracle.neighbors(X[:size], Q, 5)[1].tobytes() for size in sizes}
    index, done, start = Index(X[:200]), threading.Event(), threading.Barrier(4)

    def search():
        start.wait()
        seen = {index.search(Q).indices.tobytes()}
        while not done.is_set():
            seen.add(index.search(Q).indices.tobytes())
        return seen

    with ThreadPoolExecutor(3) as pool:
        searches = [pool.submit(search) for _ in range(3)]
        start.wait()
        try:
            for size in sizes[1:]:
                index.add(X[size - 50 : size])
        finally:
            done.set()
    assert set().union(*(one.result() for one in searches)) <= states
    assert len(index) == 2000


@pytest.mark.parametrize(
    "call",
    ["index.search(None, 50)", "nnklearn.nnk_neighbors(X[:3000, :99], n_neighbors=1500, alpha=1)"],
)
def test_ctrl_c_stops_a_long_call_and_harms_nothing(call):
    assert (
        samples.run_python(f"""
        import signal, threading, time, numpy as np, nnklearn
        signal.signal(signal.SIGINT, signal.default_int_handler)
        X = np.random.default_rng(0).random((100_000, 128), np.float32)
        index = nnklearn.Index(X, metric="minkowski", p=2.5)
        sent = []
        def interrupt():
            sent.append(time.monotonic())
            signal.raise_signal(signal.SIGINT)
        threading.Timer(0.5, interrupt).start()
        try:
            {call}
        except KeyboardInterrupt:
            print(time.monotonic() - sent[0] < 1, index.search(X[7:8], 1).indices.item())
    """)
        == "True 7"
    )


def test_a_result_too_large_for_memory_is_refused():
    index = Index(samples.rows("noise", 1_000_000, 1))
    with pytest.raises(MemoryError, match="GB"):
        index.search(None, 900_000)
    with pytest.raises(MemoryError, match="GB"):
        index.radius_search(None, 100)
    with pytest.raises(MemoryError, match="GB"):
        nnk_neighbors(index, np.broadcast_to(0.0, (10**9, 1)))
    assert index.search([[0]], 3).indices.shape == (1, 3)


def test_threadpoolctl_limits_the_threads(capsys):
    with threadpool_limits(1):
        show_config()
    assert "threads          1 " in capsys.readouterr().out


def test_progress_shows_a_bar_only_when_asked(capsys):
    X, y = samples.blobs()
    for progress in (False, True):
        for call in (
            lambda on: Index(X).search(progress=on),
            lambda on: Index(X).radius_search(None, 1, progress=on),
            lambda on: nnk_neighbors(X, progress=on),
            lambda on: NNKClassifier(progress=on).fit(X, y).predict(X),
            lambda on: NearestNeighbors(metric="canberra", progress=on).fit(X).kneighbors(),
        ):
            call(progress)
            assert ("120/120" in capsys.readouterr().err) == progress
