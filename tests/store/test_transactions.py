"""Transactions beside other threads and tasks, and Ctrl-C at any line of a write."""

import asyncio
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest

from nnklearn import Store
from nnklearn._store.database import forking


def in_thread(job):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(job).result(20)


def test_others_see_a_transaction_only_once_it_has_ended(store, tmp_path):
    store.add([[0, 0]], ids=["old"], texts=["tea"])
    with Store(tmp_path / "store") as other:
        with store.transaction():
            store.remove(["old"])
            store.add([[0, 0]], ids=["new"], texts=["tea"])
            scan = store.scan()
            store.add([[1, 0]], ids=["later"])
            assert store.search(text="tea").ids == [["new"]]
            assert in_thread(lambda: store.search(text="tea").ids) == [["old"]]
            assert other.search(text="tea").ids == [["old"]]
            for call in store.compact, lambda: other.remove(["old"]), other.transaction().__enter__:
                with pytest.raises(ValueError, match="would wait for ever"):
                    call()
            with pytest.raises(ValueError, match="cannot be closed within"):
                store.close()
        assert other.search(text="tea").ids == [["new"]]
    assert [batch.ids for batch in scan] == [["new"]]


def test_a_transaction_that_fails_leaves_no_file_and_decides_nothing(store, tmp_path):
    def fail():
        with store.transaction():
            store.add(np.eye(300), ids=range(300))
            assert store.search(np.eye(1, 300), 1).ids == [[0]]
            raise InterruptedError

    with pytest.raises(InterruptedError):
        fail()
    assert not list(tmp_path.glob("*/segment*"))
    store.add([[1, 2]], ids=["another width, and another kind of id"])


def test_a_transaction_belongs_to_its_task(store):
    async def main():
        async def other():
            assert len(store) == 0
            with pytest.raises(ValueError, match="would wait for ever"):
                store.add([[1]], ids=["other"])

        task = asyncio.create_task(other())
        with store.transaction():
            await asyncio.to_thread(store.add, [[0]], ids=["own"])
            await task

    asyncio.run(main())
    assert store.search([[0]]).ids == [["own"]]


def replace_in_a_transaction(store):
    with store.transaction():
        store.remove(where={"n": 1})
        store.add([[1, 1]], ids=["b"], metadata=[{"n": 1}], replace=True)


WRITES = {
    "add": lambda store: store.add([[1, 1]], ids=["a"], texts=["tea"], replace=True),
    "load": lambda store: store.add(np.ones((6, 2)), ids=list("abcdef"), replace=True),
    "update": lambda store: store.update(["a"], metadata=[{"n": 2}]),
    "transaction": replace_in_a_transaction,
    "compact": Store.compact,
}


@pytest.mark.filterwarnings(
    "ignore::pytest.PytestUnraisableExceptionWarning", "ignore::ResourceWarning"
)
@pytest.mark.parametrize("name", WRITES)
def test_ctrl_c_at_any_line_leaves_nothing_held(store, small_segments, name, monkeypatch):
    """The errors are kept, with their frames, as a notebook keeps the last one."""
    monkeypatch.setattr("nnklearn._store.merging._REST_SECONDS", 0)
    store.add(np.zeros((6, 2)), ids=list("abcdef"), metadata=[{"n": 0}, {"n": 1}, *[{}] * 4])
    ours, errors, visited = os.path.dirname(sys.modules["nnklearn"].__file__), [], set()

    def interrupt_at_a_new_line(frame, event, _):
        caller = frame.f_back
        place = frame.f_code, frame.f_lineno, event, caller.f_code, caller.f_lineno
        if not frame.f_code.co_filename.startswith(ours):
            return None
        if event != "exception" and place not in visited:
            visited.add(place)
            raise KeyboardInterrupt
        return interrupt_at_a_new_line

    def check():
        assert threading.main_thread().ident not in forking._calls
        store.add([[0, 0]], ids=["b"], metadata=[{"n": 1}], replace=True)
        assert len(store.search([[0, 0]], 9).ids[0]) == 6

    with ThreadPoolExecutor(1) as pool:
        for _ in count():
            n_visited = len(visited)
            sys.settrace(interrupt_at_a_new_line)
            try:
                WRITES[name](store)
            except KeyboardInterrupt as error:
                errors.append(error)
            finally:
                sys.settrace(None)
            if len(visited) == n_visited:
                break
            assert store._runner.transaction() is None
            pool.submit(check).result(20)
        pool.submit(store.compact).result(20)
    assert len(errors) > 150
