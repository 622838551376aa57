"""Running a long job on a machine that is busy, or under a cap on the process's memory.

Under a cap, NumPy and the core raise MemoryError. But OpenBLAS retries for ever or ends the process
if it cannot get a buffer, and so does OpenMP if it cannot start a thread. So a job that may reach
the cap takes the BLAS's buffers before anything else, and starts no threads.
"""

import mmap
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from scipy.linalg import blas

from nnklearn import _core
from nnklearn._util.blas import ONE_BLAS_THREAD
from nnklearn._util.checks import thread_count

# A thread reserves up to this much for its stack, its heap and its buffers in two BLAS libraries.
_THREAD_BYTES, _BLAS_BYTES = 256 << 20, 96 << 20
_BUFFERED = 256  # A product of square matrices of this size is too large to go without a buffer.


def _is_capped() -> bool:
    if sys.platform == "win32":
        return False
    import resource

    caps = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return any(cap != resource.RLIM_INFINITY for cap in caps)


def _has_room(n_bytes: int) -> bool:
    try:
        # This touches no memory. A failed malloc would go on to reserve another heap.
        mmap.mmap(-1, n_bytes, access=mmap.ACCESS_COPY).close()
    except OSError:
        return False
    return True


@contextmanager
def within_limits(
    name: str, least_bytes: int, most_bytes: int, n_jobs: int | None
) -> Iterator[int | None]:
    """Yield the `n_jobs` that is safe for a job which needs between those amounts of memory.

    The BLAS keeps to one thread meanwhile. Its threads wait by spinning, so on a busy machine each
    of many small products would last until all of them had been given a core.
    """
    threads = thread_count(n_jobs)
    try:
        with ONE_BLAS_THREAD:
            _core.require_memory(least_bytes)
            if _is_capped() and not _has_room(most_bytes + threads * _THREAD_BYTES):
                if not _has_room(_BLAS_BYTES):
                    raise MemoryError
                square, n_jobs = np.ones((_BUFFERED, _BUFFERED)), 1
                blas.dgemm(1, square, square @ square)
            yield n_jobs
    except MemoryError as error:
        least, most = (-(-(size + _BLAS_BYTES) // 10**6) for size in (least_bytes, most_bytes))
        raise MemoryError(
            f"{name} ran out of the memory that this process may use. It needs about {least:,} to "
            f"{most:,} MB beside the data. Raise the limit, or pass a sample of the rows."
        ) from error
