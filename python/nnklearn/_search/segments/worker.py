"""The thread on which an index or a store does work behind its caller's back."""

import _thread
import os
import threading
from collections.abc import Callable
from contextlib import suppress

from nnklearn import _core
from nnklearn._util.interrupts import holding


class Worker:
    """Runs one job on a thread of its own. If no thread can start, the job waits for `finish`.

    The interpreter waits for the job before it exits, unless `daemon` is true.
    """

    def __init__(self, job: Callable[[], object], name: str, *, daemon: bool) -> None:
        self._jobs, self._turn, self._process = [job], _thread.RLock(), os.getpid()
        self._has_thread = False
        thread = threading.Thread(target=self._run, name=name, daemon=daemon)
        (launched := threading.Lock()).acquire()

        def launch() -> None:
            with suppress(RuntimeError):  # The interpreter is ending, or has no thread left.
                thread.start()
                self._has_thread = True
            launched.release()

        # Ctrl-C within Thread.start can leave a lock held for which the new thread then waits for
        # ever. Only the main thread is interrupted, so a bare thread makes that call.
        with suppress(RuntimeError):
            _thread.start_new_thread(launch, ())
            launched.acquire()

    def _run(self) -> None:
        _core.bypass_heap()
        self.finish()

    def finish(self) -> None:
        """Wait for the job, or do it on this thread if its own has not begun it."""

        def do_if_left() -> None:
            if self._jobs:
                try:
                    self._jobs[0]()
                finally:
                    self._jobs.clear()

        if self._process == os.getpid():
            holding(self._turn, do_if_left)

    def is_over(self) -> bool:
        """Whether no thread works on the job. A forked child inherits no thread."""
        return not (self._jobs and self._has_thread) or self._process != os.getpid()
