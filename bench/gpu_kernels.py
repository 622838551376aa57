"""Each CUDA kernel's registers and shared memory, from ptxas. Needs nvcc, and no GPU.

The exit status is 1 if a kernel spills. With --rows, it also counts the exact distances that a
search of that many Gaussian rows of 768 columns takes, on the host stand-in: two CPU minutes
for 32,768 rows.
"""

import argparse
import importlib
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from results import row, table

SOURCES = Path(__file__).resolve().parents[1] / "cpp"
K = 50

# ptxas knows static shared memory only. The kernels say what they ask for at launch.
LAUNCHES = """
#include "cuda/refine.hpp"
#include "cuda/weigh.hpp"
using namespace nnk::gpu;
template <class Kernel>
void show(const char* name) {
  Kernel kernel{};
  if constexpr (requires { kernel.nearest; }) kernel.nearest.k = K;
  if constexpr (requires { kernel.table.candidates; }) kernel.table.candidates.k = K;
  if constexpr (requires { kernel.setting; }) kernel.setting.out.k = K;
  std::printf("%s %u %zu\\n", name, Kernel::kThreads, kernel.shared_bytes());
}
"""


def output_of(*command, **options):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(command, text=True, check=False, **streams, **options)
    if done.returncode:
        sys.exit(done.stdout)
    return done.stdout


def compiled(architecture, folder):
    """By kernel: (registers, static shared bytes, spilled bytes)."""
    flags = ["-std=c++20", "--fmad=false", "--expt-relaxed-constexpr", "-Xptxas=-v", "-cubin"]
    log = output_of("nvcc", *flags, f"-arch={architecture}", f"-I{SOURCES}",
                    SOURCES / "cuda/index.cu", "-o", folder / "kernels")  # fmt: skip
    found = {}
    for entry in output_of("c++filt", input=log).split("Compiling entry function")[1:]:
        name = re.search(r"\(nnk::gpu::(\S+)\)", entry)[1]
        static = re.search(r"(\d+) bytes smem", entry)
        found[name] = (
            int(re.search(r"(\d+) registers", entry)[1]),
            int(static[1]) if static else 0,
            int(re.search(r"(\d+) bytes spill stores", entry)[1]),
        )
    return found


def launched(names, folder):
    """By kernel: (threads, dynamic shared bytes)."""
    calls = "".join(f'show<{name}>("{name}");' for name in names)
    output_of("c++", "-std=c++20", f"-DK={K}", f"-I{SOURCES}", "-xc++", "-", "-o", folder / "show",
              input=f"{LAUNCHES} int main() {{ {calls} }}")  # fmt: skip
    lines = map(str.split, output_of(folder / "show").splitlines())
    return {name: (int(threads), int(dynamic)) for name, threads, dynamic in lines}


def exact_distances(n_rows, n_queries=4):
    os.environ["NNKLEARN_STAND_IN_THREADS"] = "256"  # The frame and the samples depend on them.
    module = importlib.import_module("nnklearn._cuda_on_host")
    rows = np.random.default_rng(0).standard_normal((n_rows + n_queries, 768), np.float32)
    index = module.Index(rows[n_queries:], module.Distance.euclidean)
    out = np.empty((n_queries, K)), np.empty((n_queries, K), np.int64)
    return index.search(rows[:n_queries], *out)[1] / n_queries


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--architecture", default="sm_90")
    parser.add_argument("--rows", type=int)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        kernels = compiled(options.architecture, Path(folder))
        launches = launched(kernels, Path(folder))
    release = re.search(r"release (\S+),", output_of("nvcc", "--version"))[1]
    table(f"nvcc {release}, {options.architecture}, k = {K}",
          "kernel", "threads", "registers", "shared bytes", "spilled bytes")  # fmt: skip
    for name, (registers, static, spilled) in sorted(kernels.items()):
        threads, dynamic = launches[name]
        row(f"`{name}`", threads, registers, f"{static + dynamic:,}", spilled)
    if options.rows:
        print(f"\n{exact_distances(options.rows):,.0f} exact distances a query")
    sys.exit(any(spilled for *_, spilled in kernels.values()))


if __name__ == "__main__":
    main()
