#!/usr/bin/env bash
# Builds, tests, sanitizes and benchmarks the CUDA back end on a machine with a GPU, the CUDA toolkit
# and torch for CUDA. It goes on after a failed step, lists those at the end, and keeps all output in
# build/gpu/log.txt. Arguments go to bench/gpu.py.
#
# To build offline, set EIGEN to a folder that holds Eigen/, and have the build and test
# requirements installed already.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin

# The environment sees the packages of the Python that made it, also if that is a virtual one.
python3 -m venv --system-site-packages build/gpu
python=build/gpu/bin/python
packages="import sysconfig; print(sysconfig.get_path('purelib'))"
python3 -c "$packages" >"$($python -c "$packages")/outer.pth"
exec > >(tee build/gpu/log.txt) 2>&1

options=(-C cmake.define.NNKLEARN_CUDA=ON -C cmake.define.CMAKE_CUDA_ARCHITECTURES=native)
if [[ -n ${EIGEN:-} ]]; then
  $python -m pip install --no-build-isolation --no-deps . "${options[@]}" \
    -C "cmake.define.NNKLEARN_EIGEN_DIR=$(realpath "$EIGEN")"
else
  $python -m pip install . pytest hypothesis "${options[@]}"
fi

# The tests skip where there is no GPU, so make sure first that there is one.
$python -c "import nnklearn, torch; torch.ones(1).cuda(); nnklearn.Index([[0]], device='cuda')"

failed=()
step() {
  printf '\n== %s\n' "$1"
  "${@:2}" || failed+=("$1")
}

tests=("$python" -m pytest -q tests/search/test_cuda.py)
step "tests" "${tests[@]}"
step "benchmark" $python bench/gpu.py "$@"
step "registers and shared memory" $python bench/gpu_kernels.py --architecture native
# One test asks for more memory than there is, which is an API error. The one with two streams
# multiplies large matrices in torch, which these tools would take hours over.
for tool in memcheck racecheck synccheck initcheck; do
  step "$tool" compute-sanitizer --tool $tool --error-exitcode 1 --report-api-errors no \
    "${tests[@]}" -k "not another_stream"
done

printf '\nFailed: %s\n' "${failed[*]:-nothing}"
((${#failed[@]} == 0))
