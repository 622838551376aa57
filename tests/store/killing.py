"""Killing a process at each step of a change to a store.

A step is a statement that changes the database, or a call that touches a file. Starting Python is
slow, so one child makes the change in several copies of the store. It halts each copy's threads one
step later than the last copy's, with all their files and locks, and is then killed.
"""

import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np

import nnklearn._store.writing
from nnklearn import Store

MOST_FRESH_ROWS = 8
X = np.random.default_rng(0).normal(size=(60, 4))
# Each copy keeps a dozen files open. macOS allows a process 256, and Linux 1,024.
_COPIES_A_CHILD = 16 if sys.platform == "darwin" else 64
_KILL = getattr(signal, "SIGKILL", signal.SIGTERM)  # On Windows, os.kill always ends a process.


def add(store, ids, first):
    rows = range(first, first + len(ids))
    metadata, texts = [{"row": i, "mark": 0} for i in rows], [f"text w{i}" for i in rows]
    store.add(X[rows], ids=ids, metadata=metadata, texts=texts, replace=True)


def _replace(store, _):
    with store.transaction():
        store.remove(where={"row": {"$gt": 37}})
        add(store, range(50, 59), 50)
        store.update([0], metadata=[{"mark": 100}])


_CHANGES = {
    "a small write": lambda store, _: add(store, [0, 40, 50], 50),
    "a merge": lambda store, _: add(store, range(30, 45), 45),
    "a removal": lambda store, _: store.remove(where={"row": {"$gt": 37}}),
    "an update": lambda store, _: store.update([0, 40], metadata=[{"mark": 100}] * 2),
    "a transaction": _replace,
    "compact": lambda store, _: store.compact(),
    "backup": lambda store, folder: store.backup(folder / "copy"),
    "opening": lambda store, _: len(store),
}


def _is_step(frame, function):
    statement = str(frame.f_locals.get("query", "")).lstrip()
    changes = function.__name__ == "execute"
    changes &= not statement.startswith(("SELECT", "PRAGMA synchronous"))
    changes &= frame.f_code.co_name not in ("numbers_from", "has_kind", "current", "end")
    touches = "executemany", "open", "flush", "fsync", "unlink", "step", "rename"
    return changes or function.__name__ in touches


def _halts(change, folder, step):
    """Make the change as far as that step. Return whether it has so many."""
    steps, halted, stopped, finished = itertools.count(), [], threading.Event(), []

    def watch(frame, event, function):
        if event != "c_return" or "importlib" in frame.f_code.co_filename:
            return  # A thread must not halt with a lock of Python's, which the next copy needs.
        is_due = _is_step(frame, function) and next(steps) >= step
        if is_due or (halted and function is time.sleep):
            halted.append(True)
            stopped.set()
            threading.Event().wait()

    def work():
        try:
            sys.setprofile(watch if change == "opening" else None)
            store = Store(folder / "store", n_jobs=1)
            sys.setprofile(watch)
            _CHANGES[change](store, folder)
            store.close()
            finished.append(True)
        finally:
            stopped.set()

    threading.setprofile(watch)
    threading.Thread(target=work, daemon=True).start()
    stopped.wait()
    if not (halted or finished):
        os._exit(1)
    return bool(halted)


def at_every_step(change, base, scratch):
    """Return a folder for each step, with the `store` that a kill left, and one with no kill."""
    for first in itertools.count(0, _COPIES_A_CHILD):
        command = [sys.executable, __file__, change, base, scratch, str(first)]
        child = subprocess.run(command, capture_output=True, text=True, timeout=240)
        assert abs(child.returncode) == _KILL, child.stderr
        if child.stdout:
            return [scratch / str(step) for step in range(int(child.stdout) + 1)]


if __name__ == "__main__":
    nnklearn._store.writing._MOST_FRESH_ROWS = MOST_FRESH_ROWS
    change, base, scratch, first = sys.argv[1:]
    for step in range(int(first), int(first) + _COPIES_A_CHILD):
        shutil.copytree(base, Path(scratch, str(step), "store"))
        if not _halts(change, Path(scratch, str(step)), step):
            print(step, flush=True)
            break
    os.kill(os.getpid(), _KILL)
