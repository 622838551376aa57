"""A fork waits for the calls on stores that are under way, and then closes every connection.

A child would inherit SQLite's record of its locks but not the locks, and so lose writes.
"""

import os
import threading
import weakref
from typing import Protocol


class HasConnections(Protocol):
    def close_idle(self) -> None: ...


class _ForkGate:
    def __init__(self) -> None:
        self.databases: weakref.WeakSet[HasConnections] = weakref.WeakSet()
        self._start()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._shut, after_in_parent=self._open, after_in_child=self._start
            )

    def _start(self) -> None:
        self._lock = threading.Lock()
        self._change = threading.Condition(self._lock)
        self._inside: dict[int, int] = {}  # How deep each thread is.
        self._forks = 0

    def __enter__(self) -> None:
        thread = threading.get_ident()
        with self._lock:
            while self._forks and thread not in self._inside:
                self._change.wait()
            self._inside[thread] = self._inside.get(thread, 0) + 1

    def __exit__(self, *_: object) -> None:
        thread = threading.get_ident()
        with self._lock:
            if depth := self._inside.pop(thread) - 1:
                self._inside[thread] = depth
            elif self._forks:
                self._change.notify_all()

    def _shut(self) -> None:
        with self._lock:
            self._forks += 1
            self._change.wait_for(lambda: self._inside.keys() <= {threading.get_ident()})
            for database in self.databases:
                database.close_idle()

    def _open(self) -> None:
        with self._lock:
            self._forks -= 1
            self._change.notify_all()


FORK_GATE = _ForkGate()
