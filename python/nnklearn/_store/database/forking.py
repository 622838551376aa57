"""Keeping a fork apart from the threads that are within SQLite.

A child would inherit SQLite's mutexes as those threads held them, and wait for ever. So a fork
waits for the calls that are under way, while new ones go ahead. It then holds new calls back for a
moment, and gives way again if those that began meanwhile take longer. A thread that only waits,
for a lock or between the steps of a transaction or a scan, does not hold a fork up.

There is no lock here that an interrupt could leave held: each step is one operation on a dict.
"""

import os
import time
import weakref
from collections.abc import Callable
from threading import get_ident
from typing import Protocol, TypeVar

from nnklearn._util.interrupts import always

T = TypeVar("T")

_POLL_SECONDS, _HOLD_BACK_SECONDS = 0.001, 0.05
_FORK_SECONDS = 2.0  # Calls go on after this time even if the end of a fork was interrupted.


class Forkable(Protocol):
    def after_fork(self) -> None:
        """Drop, in the child, what belongs to the parent's threads."""


_calls: dict[int, object] = {}  # By thread: an object that stands for its call.
_held_back_until: dict[int, float] = {}  # By the thread that forks.
_forkables: weakref.WeakSet[Forkable] = weakref.WeakSet()

renew_after_fork = _forkables.add


def _enter(thread: int) -> None:
    while True:
        _calls[thread] = object()
        if not _held_back_until or not any(
            forker != thread and time.monotonic() < until
            for forker, until in list(_held_back_until.items())
        ):
            return
        del _calls[thread]
        time.sleep(_POLL_SECONDS)


def between_forks(work: Callable[[], T]) -> T:
    """Return the result of `work`, during which no other thread forks."""
    if (thread := get_ident()) in _calls:
        return work()

    def entered() -> T:
        _enter(thread)
        return work()

    return always(entered, lambda: _calls.pop(thread, None))


def letting_forks_pass(wait: Callable[[], T]) -> T:
    """Return the result of `wait`, which must not use SQLite. Other threads may fork meanwhile."""
    if (thread := get_ident()) not in _calls:
        return wait()

    def outside() -> T:
        del _calls[thread]
        return wait()

    return always(outside, lambda: _enter(thread))


def _before_fork() -> None:
    forker = get_ident()
    while True:
        for thread, call in list(_calls.items()):
            while thread != forker and _calls.get(thread) is call:
                time.sleep(_POLL_SECONDS)
        _held_back_until[forker] = time.monotonic() + _FORK_SECONDS
        deadline = time.monotonic() + _HOLD_BACK_SECONDS
        while time.monotonic() < deadline:
            if set(_calls) <= {forker}:
                return
            time.sleep(_POLL_SECONDS)
        del _held_back_until[forker]


def _in_parent() -> None:
    _held_back_until.pop(get_ident(), None)


def _in_child() -> None:
    _held_back_until.clear()
    _calls.clear()
    for forkable in list(_forkables):
        forkable.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
