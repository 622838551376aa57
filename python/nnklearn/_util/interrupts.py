"""Cleaning up in a way that Ctrl-C cannot prevent.

Python raises KeyboardInterrupt between any two steps of the main thread, also in a `finally` block
or as an `__exit__` method starts. So no single piece of cleaning up is sure to run. It is sure to
run if it is tried twice, since one interrupt can stop only one of the attempts.
"""

import math
import time
from _thread import RLock
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_TURN_SECONDS = 0.25


def always(work: Callable[[], T], clean_up: Callable[[], object]) -> T:
    """Return the result of `work`, and clean up however it ends.

    `clean_up` must cope with any part of the work having been done, and with being called again.
    """
    try:
        try:
            return work()
        finally:
            clean_up()
    except BaseException:
        clean_up()
        raise


def release_if_held(lock: RLock) -> None:
    """An RLock knows its owner, so this is safe whether or not this thread has acquired it."""
    try:  # noqa: SIM105 (contextlib.suppress would add a microsecond to every call on a store.)
        lock.release()
    except RuntimeError:
        pass


def acquire_within(lock: RLock, seconds: float) -> bool:
    """Wait for a lock in short turns, since on Windows Ctrl-C is heard only between them."""
    deadline = time.monotonic() + seconds
    while not lock.acquire(timeout=min(seconds, _TURN_SECONDS)):
        if time.monotonic() > deadline:
            return False
    return True


def holding(lock: RLock, work: Callable[[], T]) -> T:
    """Return the result of `work`, which runs under a lock that this thread does not yet hold."""

    def locked() -> T:
        if not lock.acquire(False):
            acquire_within(lock, math.inf)
        return work()

    return always(locked, lambda: release_if_held(lock))
