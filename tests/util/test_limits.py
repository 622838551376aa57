"""Forks, exits, bound threads and containers: what surrounds the process."""

import importlib.util
import os
import platform
import sys

import numpy as np
import pytest
import samples
import threadpoolctl

from nnklearn import _core
from nnklearn._util import threads

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's fork, /proc or cgroups")
RESIDENT = 'int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()'


@linux
def test_a_child_that_is_first_to_import_can_search_after_its_parent_used_libgomp():
    assert (
        samples.run_python("""
        import ctypes, ctypes.util, os, signal
        if name := ctypes.util.find_library("gomp"):
            nothing = ctypes.cast(ctypes.CDLL(None).getpid, ctypes.c_void_p)
            ctypes.CDLL(name).GOMP_parallel(nothing, None, 2, 0)
        if not os.fork():
            signal.alarm(60)
            import numpy as np, nnklearn
            X = np.random.default_rng(0).random((3000, 20))
            for _ in range(3):
                found = nnklearn.Index(X).search(X, 1).indices[:, 0]
            if not os.fork():  # Its own helpers are gone in turn.
                found = nnklearn.Index(X).search(X, 1).indices[:, 0]
                os._exit(int((found != np.arange(3000)).any()))
            os._exit(os.wait()[1] != 0)
        print(os.wait()[1])
    """)
        == "0"
    )


@linux
def test_a_forked_child_can_use_other_searchers():
    faiss = importlib.util.find_spec("faiss") is not None
    assert (
        samples.run_python(f"""
        import os, signal, numpy as np, nnklearn, sklearn.neighbors
        X = np.random.default_rng(0).random((2000, 16), np.float32)
        sources = [sklearn.neighbors.NearestNeighbors(algorithm="brute").fit(X)]
        if {faiss}:
            import faiss
            sources += [faiss.IndexFlatL2(16)]
            sources[-1].add(X)
        def run():
            return [nnklearn.nnk_neighbors(X, X[:600], n_neighbors=5, candidates=one).indices
                    for one in sources]
        before = run()
        if not os.fork():
            signal.alarm(60)
            os._exit(not np.array_equal(run(), before))
        print(os.wait()[1])
    """)
        == "0"
    )


def test_daemon_threads_in_the_core_let_the_program_end():
    assert (
        samples.run_python("""
        import threading, numpy as np, nnklearn
        X, started = np.random.default_rng(0).random((2000, 32)), threading.Barrier(4)
        index = nnklearn.Index(X)
        def serve(call):
            started.wait()
            while True:
                call()
        for call in (
            lambda: index.search(X[:200]),
            lambda: nnklearn.Index(X),
            lambda: nnklearn.nnk_neighbors(index, X[:200]),
        ):
            threading.Thread(target=serve, args=[call], daemon=True).start()
        started.wait()
        print(index.search(X[:1], 1).indices.item())
    """)
        == "0"
    )


def test_threads_that_have_searched_can_end_and_leave_no_helpers():
    """Windows runs a thread's destructors under a lock that its helpers need in order to end."""
    count = samples.run_python("""
        import threading, time, numpy as np, psutil, nnklearn
        X = np.random.default_rng(0).random((2000, 32))
        index, process = nnklearn.Index(X, n_jobs=4), psutil.Process()
        index.search(X[:500])
        before = process.num_threads()
        for _ in range(20):
            (thread := threading.Thread(target=index.search, args=[X[:500]])).start()
            thread.join()
        deadline = time.monotonic() + 20
        while process.num_threads() > before and time.monotonic() < deadline:
            time.sleep(0.01)
        print(process.num_threads() - before)
    """)
    assert int(count) <= 0


@linux
def test_binding_openmp_threads_leaves_every_core_in_use():
    """scikit-learn's own OpenMP runtime is loaded first, and binds the main thread."""
    count, reached, limited = samples.run_python(
        """
        import os, numpy as np, sklearn.cluster, threadpoolctl
        import nnklearn
        from nnklearn._util.checks import thread_count
        before = set(os.listdir("/proc/self/task"))
        nnklearn.Index(np.random.default_rng(0).random((5000, 40))).search(None, 3)
        helpers = set(os.listdir("/proc/self/task")) - before
        cores = os.sched_getaffinity(0).union(*(os.sched_getaffinity(int(one)) for one in helpers))
        print(thread_count(None), len(cores))
        with threadpoolctl.threadpool_limits(1):
            print(thread_count(None))
        """,
        env={name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
        | {"OMP_PROC_BIND": "true"},
    ).split()
    assert int(reached) >= int(count) == threads.process_cores().usable
    assert limited == "1"


def test_threadpoolctl_can_limit_the_core_itself():
    """A build without OpenMP registers this controller."""
    controller = threads.PlainThreads(filepath=_core.__file__, prefix="_core.")
    assert os.path.basename(_core.__file__).startswith(controller.filename_prefixes)
    assert all(hasattr(controller.dynlib, name) for name in controller.check_symbols)
    before = controller.get_num_threads()
    controller.set_num_threads(7)
    assert _core.max_threads() == 7
    controller.set_num_threads(before)
    listed = {one["internal_api"] for one in threadpoolctl.threadpool_info()}
    assert ("nnklearn" in listed) != _core.HAS_OPENMP


V1, V2 = "cgroup cgroup rw,cpu,memory", "cgroup2 cgroup2 rw"


@linux
@pytest.mark.parametrize(
    ("groups", "root", "kind", "files", "expected"),
    [
        ("0::/a/b", "/", V2, {"a/b/memory.max": "max", "a/memory.max": "5000"}, 5000),
        ("0::/", "/", V2, {"memory.max": "7000"}, 7000),
        ("0::/a", "/", V2, {"a/memory.max": "max", "b/memory.max": "1"}, np.inf),
        ("5:pids:/z\n4:cpu,memory:/a:b", "/", V1, {"a:b/memory.limit_in_bytes": "3000"}, 3000),
        ("4:memory:/docker/a", "/docker/a", V1, {"memory.limit_in_bytes": "2000"}, 2000),
        ("4:memory:/docker/ab", "/docker/a", V1, {"memory.limit_in_bytes": "2000"}, np.inf),
        ("4:memory:/", "/", "cgroup cgroup rw,cpu", {"memory.limit_in_bytes": "1"}, np.inf),
    ],
)
def test_a_control_groups_limit_is_found(tmp_path, groups, root, kind, files, expected):
    mount = tmp_path / "with space"
    for name, text in files.items():
        (mount / name).parent.mkdir(parents=True, exist_ok=True)
        (mount / name).write_text(text + "\n")
    (tmp_path / "cgroup").write_text(groups + "\n")
    escaped = str(mount).replace(" ", "\\040")
    (tmp_path / "mountinfo").write_text(f"40 36 0:36 {root} {escaped} rw shared:9 - {kind}\n")
    assert _core.control_group_limit(str(tmp_path)) == expected


@linux
def test_only_a_radius_result_past_the_limit_is_refused():
    """The tree visits a clump first, whose rows have far more neighbours than the others."""
    assert samples.run_python("""
        import resource, numpy as np, nnklearn
        X = np.random.default_rng(0).random((300_000, 2)) * 1000
        X[:2000] = -1
        index = nnklearn.Index(X, n_jobs=1)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 30), resource.RLIM_INFINITY))
        print(sum(map(len, index.radius_search(None, 0).indices)))
        try:
            index.radius_search(None, 200)
        except MemoryError as error:
            print("may use" in str(error))
    """).split() == [str(2000 * 1999), "True"]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
@pytest.mark.parametrize("change", ["remove(ids)", "add(X[ids], ids=ids, replace=True)"])
def test_reclaiming_space_returns_the_heaps_free_pages(change):
    freed = samples.run_python(f"""
        import resource, threading, numpy as np, nnklearn
        X, ids = np.random.default_rng(0).random((40_000, 4)), range(10_000)
        index = nnklearn.Index(X)
        holes = [b"x" * size for size in [50_000] * 2000][::100]
        before = {RESIDENT}
        index.{change}
        for thread in set(threading.enumerate()) - {{threading.current_thread()}}:
            thread.join()
        print(before - {RESIDENT})
    """)
    assert int(freed) > 50e6


@linux
def test_a_thread_that_bypasses_the_heap_keeps_none_of_what_it_frees():
    kept = samples.run_python(f"""
        import resource, threading
        from nnklearn import _core
        def work():
            _core.bypass_heap()
            for size in (24, 20, 16):  # Once it has freed a block, glibc keeps smaller ones.
                _core.empty_bytes(size << 20).fill(1)
        before, thread = {RESIDENT}, threading.Thread(target=work)
        thread.start(), thread.join()
        _core.trim_heap()
        print({RESIDENT} - before)
        """)
    assert int(kept) < 4 << 20
