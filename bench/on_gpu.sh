#!/usr/bin/env bash
# Builds, tests and benchmarks the CUDA back end on a machine with a GPU, nvcc and torch for CUDA.
# Arguments go to bench/gpu.py. To build offline, set EIGEN to a folder that holds Eigen/, and have
# the build and test requirements installed already.
set -euo pipefail
cd "$(dirname "$0")/.."

python3 -m venv --system-site-packages build/gpu
python=build/gpu/bin/python
options=(-C cmake.define.NNKLEARN_CUDA=ON -C cmake.define.CMAKE_CUDA_ARCHITECTURES=native)
if [[ -n ${EIGEN:-} ]]; then
  $python -m pip install --no-build-isolation --no-deps . "${options[@]}" \
    -C "cmake.define.NNKLEARN_EIGEN_DIR=$(realpath "$EIGEN")"
else
  $python -m pip install . pytest hypothesis "${options[@]}"
fi

# The tests skip where there is no GPU, so make sure first that there is one.
$python -c "import nnklearn; nnklearn.Index([[0]], device='cuda')"
$python -m pytest -q tests/test_cuda.py
$python bench/gpu.py "$@"
