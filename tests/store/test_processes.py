"""Real processes that are killed, that race, and that fork."""

import os
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import samples

from nnklearn import Store

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="the children are forked")

# Each child is killed one step later than the last: before or after a statement, or a call that
# touches a file. It is forked from one interpreter, which saves importing for each.
KILLING = """
import itertools, os, pathlib, shutil, signal, sqlite3, sys, threading
import numpy as np
import nnklearn._store.writing
from nnklearn import Store

nnklearn._store.writing._MOST_FRESH_ROWS = 8
X = np.random.default_rng(0).normal(size=(60, 4))
base, work = pathlib.Path("base"), pathlib.Path("work")

def add(store, ids, first):
    rows = range(first, first + len(ids))
    store.add(X[rows], ids=ids, metadata=[{"row": i} for i in rows], replace=True)

def contents(folder):
    with Store(folder, n_jobs=1) as store:
        found = store.search(X[:1], 99)
        rows = [record["row"] for record in found.metadata[0]]
        assert np.array_equal(store.get(found.ids[0]).rows, X[rows]) and len(store) == len(rows)
        assert store.search(X[:1], 99, where={"row": {"$gte": 0}}).ids == found.ids
        store.compact()
    assert len(list(folder.glob("*.rows"))) == len(list(folder.glob("*.cache"))) == 1
    return dict(zip(found.ids[0], rows))

def killed_at(step, change):
    shutil.rmtree(work, ignore_errors=True)
    shutil.copytree(base, work)
    if pid := os.fork():
        status = os.waitpid(pid, 0)[1]
        assert status in (0, signal.SIGKILL), status
        return bool(status)
    store, steps = Store(work, n_jobs=1), itertools.count()
    def count(frame, event, function):
        if event == "c_return" and function.__name__ in (
            "executemany", "open", "flush", "fsync", "unlink"
        ) or event == "c_return" and function.__name__ == "execute" and frame.f_code.co_name in (
            "writing", "delete_records", "seal", "insert", "write", "_merge", "empty_log"
        ):
            if next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
    threading.setprofile(count)
    sys.setprofile(count)
    change(store)
    store.close()
    os._exit(0)

with Store(base, n_jobs=1) as store:
    add(store, range(40), 0)
    add(store, [40, 41], 40)
    store.remove([1, 41])
before = {i: i for i in range(41) if i != 1}
"""


@pytest.mark.parametrize(
    ("change", "after", "fewest_steps"),
    [
        ("add(store, [0, 40, 50], 50)", "before | {0: 50, 40: 51, 50: 52}", 8),
        ("add(store, range(30, 45), 45)", "before | {i: i + 15 for i in range(30, 45)}", 25),
        ("store.remove(where={'row': {'$gt': 37}})", "{i: i for i in before if i < 38}", 5),
        ("store.compact()", "before", 25),
    ],
    ids=["a small write", "a large write and its merge", "a removal", "a compaction"],
)
def test_a_kill_at_any_step_leaves_the_store_before_or_after(change, after, fewest_steps, tmp_path):
    code = f"""
        step, happened = 0, False
        while killed_at(step, lambda store: {change}):
            found = contents(work)
            assert found == {after} or (found == before and not happened), step
            step, happened = step + 1, found != before
        assert contents(work) == {after}
        print(step)
    """
    assert int(samples.run_python(KILLING + textwrap.dedent(code), cwd=tmp_path)) >= fewest_steps


def test_processes_that_create_write_and_compact_at_once_lose_nothing(tmp_path):
    samples.run_python(
        """
        import atexit, multiprocessing, os, signal
        import nnklearn._store.writing
        from nnklearn import Store

        nnklearn._store.writing._MOST_FRESH_ROWS = 8

        def write(writer, store=None):
            store = Store("store", metric="euclidean") if store is None else store
            for turn in range(12):
                ids = [f"{writer}-{turn}-{i}" for i in range(3)]
                store.add([[writer, turn]] * 3, ids=ids, metadata=[{"by": writer}] * 3)
                store.add([[-1, writer]], ids=["shared"], replace=True)
                assert store.search([[writer, turn]], 3, where={"by": writer}).ids == [ids]
                assert len(store.search([[0, 0]], 999).ids[0]) % 3 == 1
                if turn == 2 * writer:
                    store.compact()
            os.kill(os.getpid(), signal.SIGKILL)  # What has returned needs no closing.

        def run(arguments, meanwhile=int):
            children = [
                multiprocessing.get_context("fork").Process(target=write, args=one)
                for one in arguments
            ]
            [child.start() for child in children]
            meanwhile()
            [child.join() for child in children]
            assert {child.exitcode for child in children} == {-signal.SIGKILL}

        run([(0,), (1,), (2,)])
        inherited = Store("store")
        run([(3, inherited), (4, inherited)], meanwhile=inherited.close)
        with Store("store") as store:
            assert len(store) == len(store.search([[0, 0]], 999).ids[0]) == 5 * 36 + 1
        atexit.register(Store("store").add, [[0, 0]] * 9, ids=list("abcdefghi"))
        """,
        cwd=tmp_path,
    )
    with Store(tmp_path / "store") as store:
        assert len(store) == 5 * 36 + 10


def test_threads_see_every_write_that_has_returned(store, small_segments, caplog):
    store.add([[0, 0]] * 2, ids=["a", "b"], metadata=[{"turn": 0}] * 2)
    returned = [0]

    def write():
        for turn in range(1, 60):
            store.add([[turn, 0]] * 2, ids=["a", "b"], metadata=[{"turn": turn}] * 2, replace=True)
            returned[0] = turn
            if turn % 20 == 0:
                store.compact()

    def read():
        while not writer.done():
            least = returned[0]
            found = store.search([[0, 0]], where={"turn": {"$gte": 0}})
            (turn,) = {record["turn"] for record in found.metadata[0]}
            assert turn >= least
            assert np.array_equal(found.distances[0], [turn, turn])

    with ThreadPoolExecutor(3) as pool:
        writer = pool.submit(write)
        for job in [pool.submit(read), pool.submit(read), writer]:
            job.result()
    assert not caplog.records


def test_a_write_is_synced_as_sqlites_durable_mode_syncs(tmp_path, monkeypatch):
    synced, sync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: (synced.append(os.fstat(file)), sync(file)))
    with Store(tmp_path) as store:
        store.add(np.eye(300), ids=range(300))
        with store._database.connection() as db:
            assert db.execute("PRAGMA synchronous").fetchone() == (2,)
    files = [tmp_path, *tmp_path.glob("*.rows")]
    assert {file.stat().st_ino for file in files} <= {one.st_ino for one in synced}
