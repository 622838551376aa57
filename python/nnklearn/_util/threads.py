"""How many threads a call may use, and what other libraries' threads need to be safe."""

import ctypes
import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import NamedTuple, TypeVar

import joblib
import threadpoolctl

from nnklearn import _core

_Result = TypeVar("_Result")

# Each of these makes an OpenMP runtime bind the thread that loads it to one core.
_BINDING_VARIABLES = {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"}


class PlainThreads(threadpoolctl.LibController):
    """Lets threadpoolctl limit a build without OpenMP as it would one with it."""

    user_api, internal_api = "openmp", "nnklearn"
    filename_prefixes, check_symbols = ("_core.",), ("nnklearn_core",)

    def get_num_threads(self) -> int:
        return _core.max_threads()

    def set_num_threads(self, num_threads: int) -> None:
        _core.set_max_threads(max(1, num_threads))

    def get_version(self) -> str:
        return version("nnklearn")


if not _core.HAS_OPENMP:
    threadpoolctl.register(PlainThreads)


class Cores(NamedTuple):
    usable: int
    limit: Callable[[], int]  # What OMP_NUM_THREADS and threadpoolctl allow now.


def _cores_in_places(runtime: ctypes.CDLL) -> set[int]:
    cores: set[int] = set()
    for place in range(
        runtime.omp_get_num_places() if hasattr(runtime, "omp_get_num_places") else 0
    ):
        numbers = (ctypes.c_int * runtime.omp_get_place_num_procs(place))()
        runtime.omp_get_place_proc_ids(place, numbers)
        cores.update(numbers)
    return cores


@functools.cache
def process_cores() -> Cores:
    """Find out how many cores the process may use.

    Once an OpenMP runtime has bound this thread, only that runtime's places tell which cores the
    process was given. Runtimes that were loaded later, ours perhaps among them, take the one core
    for all there is.
    """
    if hasattr(os, "sched_setaffinity") and _BINDING_VARIABLES & os.environ.keys():
        runtimes = threadpoolctl.ThreadpoolController().select(user_api="openmp").lib_controllers
        first = max(
            runtimes, key=lambda runtime: len(_cores_in_places(runtime.dynlib)), default=None
        )
        if first is not None and (cores := _cores_in_places(first.dynlib)):
            _core.run_on_cores(sorted(cores))
            return Cores(on_fresh_thread(lambda: _count_among(cores)), first.get_num_threads)
    return Cores(joblib.cpu_count(), _core.max_threads)


def _count_among(cores: set[int]) -> int:
    os.sched_setaffinity(0, cores)  # This sets the affinity of this thread alone.
    return int(joblib.cpu_count())


def on_fresh_thread(call: Callable[[], _Result]) -> _Result:
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call).result()


def safe_after_fork(call: Callable[[], _Result]) -> _Result:
    """Run another library's code, which may use libgomp.

    libgomp keeps a team for each calling thread. In a forked child that team is gone, and the
    thread would wait for it for ever; a fresh thread starts its own.
    """
    return on_fresh_thread(call) if _core.may_be_forked() else call()
