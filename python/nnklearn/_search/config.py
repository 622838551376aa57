"""What this installation runs on."""

import platform
from importlib.metadata import version

from nnklearn import _core
from nnklearn._search.backends.cuda import describe_gpu
from nnklearn._search.metrics import simd_setting
from nnklearn._util.checks import thread_count


def show_config() -> None:
    """Print the instruction set, the number of threads, CUDA support and the versions in use."""
    threading = "OpenMP" if _core.HAS_OPENMP else "plain threads"
    levels = ", ".join(_core.simd_levels())
    lines = {
        "nnklearn": version("nnklearn"),
        "instruction set": f"{_core.simd_level(simd_setting())} (of {levels})",
        "threads": f"{thread_count(None)} ({threading})",
        "CUDA": describe_gpu(),
        "compiler": _core.COMPILER,
        "Eigen": _core.EIGEN_VERSION,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{package: version(package) for package in ("numpy", "scipy", "scikit-learn")},
    }
    for name, value in lines.items():
        print(f"{name:<16} {value}")
