"""One thread for NumPy's and SciPy's matrix products, while we run threads of our own."""

import functools
import threading
from contextlib import ExitStack

from threadpoolctl import ThreadpoolController


@functools.cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class _OneBlasThread:
    """A context in which the BLAS runs on one thread.

    Our matrices are too small to gain from its threads, whose number would change the result. The
    limit applies to the whole process, so it lasts from the first user's entry to the last's exit.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._limit = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit.enter_context(_libraries().limit(limits=1))
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.close()


ONE_BLAS_THREAD = _OneBlasThread()
