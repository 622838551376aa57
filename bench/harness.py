"""Timing, and a process for each tool with the best BLAS kernel for this CPU."""

import multiprocessing
import os
import platform
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import inputs
import numpy as np

THREADS = 2
PICTURES = Path(__file__).resolve().parents[1] / "docs" / "images"


def _cpu_field(name):
    info = Path("/proc/cpuinfo")
    found = re.search(rf"^{name}\s*: (.*)$", info.read_text(), re.M) if info.exists() else None
    return found[1] if found else ""


def describe_machine():
    name = _cpu_field("model name") or platform.processor()
    model = f"family {_cpu_field('cpu family')}, model {_cpu_field('model')}"
    return f"{name} ({model}, {next(iter(levels()))}), {THREADS} threads"


def levels(every=False):
    """What to measure on: all that this CPU has, then AVX2. {name: the level that it is held to}

    With `every`, also VNNI on a CPU that has AMX.
    """
    flags = [] if inputs.TOY else _cpu_field("flags").split()
    if "amx_int8" in flags:
        between = {"held to AVX-512 VNNI": "avx512"} if every else {}
        return {"AMX": "", **between, "held to AVX2": "avx2"}
    for flag, name in ("avx512_vnni", "AVX-512 VNNI"), ("avx_vnni", "AVX-VNNI"):
        if flag in flags:
            return {name: "", "held to AVX2": "avx2"}
    return {"AVX2" if "avx2" in flags else platform.machine(): ""}


def environment(held="", threads=THREADS):
    """Older OpenBLAS builds do not know newer CPUs and fall back to slow kernels, unless told."""
    flags, avx2 = _cpu_field("flags").split(), held == "avx2"
    settings = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    if "avx2" in flags:
        settings["OPENBLAS_CORETYPE"] = "SkylakeX" if "avx512f" in flags and not avx2 else "Haswell"
    if held:
        settings["NNKLEARN_SIMD"] = held
    if avx2:
        settings |= {"FAISS_SIMD_LEVEL": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
    return settings


class Process:
    """A fresh interpreter that runs functions on request. A toy run has a thread instead."""

    def __init__(self, **options):
        if inputs.TOY:
            self._pool = ThreadPoolExecutor(1)
            return
        saved = dict(os.environ)
        os.environ.pop("OPENBLAS_L2_SIZE", None)
        os.environ.update(environment(**options))
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self(int)
        os.environ.clear()
        os.environ.update(saved)

    def __call__(self, function, *args, **options):
        return self._pool.submit(function, *args, **options).result()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._pool.shutdown()


def alone(function, *args, **options):
    with Process() as process:
        return process(function, *args, **options)


def blas_kernels():
    from threadpoolctl import threadpool_info

    found = (lib for lib in threadpool_info() if lib["user_api"] == "blas")
    names = sorted({lib.get("architecture") or lib["internal_api"] for lib in found})
    if "faiss" in sys.modules:
        names.append(f"its own at {sys.modules['faiss'].SIMDConfig.get_level_name()}")
    return ", ".join(names)


def timed(function, budget=1.0, most=5):
    """The best time of up to `most` runs within `budget` seconds, and the last result."""
    times, most = [], 1 if inputs.TOY else most
    while len(times) < most and (not times or sum(times) < budget):
        result = None
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def memory(field):
    """A field of the process's status, such as VmHWM or RssAnon, in MB. Linux only.

    It is a NumPy number, because a small job may add nothing, and ratios divide by what it adds.
    """
    status = Path("/proc/self/status").read_text()
    return np.float64(re.search(rf"{field}:\s+(\d+)", status)[1]) * 1024e-6


def peak_memory(function):
    """How far resident memory rose during the call, in MB, and the result."""
    Path("/proc/self/clear_refs").write_text("5")
    before = memory("VmRSS")
    result = function()
    return memory("VmHWM") - before, result


def seconds(value):
    return (
        f"{value * 1e3:.3g} ms"
        if value < 0.9995
        else f"{value:.3g} s"
        if value < 999
        else f"{value:,.0f} s"
    )


def speed_up(theirs, ours):
    """A loss is in bold."""
    return f"{theirs / ours:.1f}×" if theirs >= ours else f"**{theirs / ours:.2f}×**"


def run_parts(description, *parts):
    """A command line that runs the chosen functions of the data folder, each in its own process."""
    named, parser = {part.__name__: part for part in parts}, inputs.arguments(description)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(named)}; default all")
    options = parser.parse_args()
    print(describe_machine(), flush=True)
    for name in options.parts or named:
        alone(named[name], options.data)
