// The platform of a real GPU. Everything runs in order on the default stream.
#pragma once

#include <cublas_v2.h>
#include <cuda_runtime.h>

#include <memory>
#include <string>

#include "common/buffer.hpp"
#include "common/memory.hpp"

#define NNK_KERNEL __device__

namespace nnk::gpu {

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Clears it, if it can be cleared.
  const std::string reason = cudaGetErrorString(status);
  if (status == cudaErrorMemoryAllocation) throw TooLarge("The GPU has too little free memory.");
  if (status == cudaErrorInsufficientDriver || status == cudaErrorNoDevice) {
    throw std::runtime_error("device='cuda' needs an NVIDIA GPU and its driver: " + reason);
  }
  throw std::runtime_error("CUDA failed: " + reason);
}

inline void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_ALLOC_FAILED) check(cudaErrorMemoryAllocation);
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw std::runtime_error(std::string("cuBLAS failed: ") + cublasGetStatusString(status));
}

inline int current_device() {
  int device;
  check(cudaGetDevice(&device));
  return device;
}

inline std::string device_name() {
  cudaDeviceProp properties;
  check(cudaGetDeviceProperties(&properties, current_device()));
  return properties.name;
}

inline size_t free_bytes() {
  size_t free, total;
  check(cudaMemGetInfo(&free, &total));
  return free;
}

inline void* allocate(size_t bytes) {
  void* memory;
  check(cudaMalloc(&memory, bytes));
  return memory;
}

inline void release(void* memory) { cudaFree(memory); }

// In either direction.
inline void copy(void* to, const void* from, size_t bytes) {
  check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
}

// Makes sure that memory is on the current GPU, and that whoever is writing it has finished.
inline void await(const void* memory) {
  cudaPointerAttributes attributes;
  check(cudaPointerGetAttributes(&attributes, memory));
  if (attributes.type == cudaMemoryTypeUnregistered || attributes.device != current_device()) {
    throw std::invalid_argument("The array or index is not on the current GPU.");
  }
  check(cudaDeviceSynchronize());
}

struct Team {
  __device__ size_t lane() const { return threadIdx.x; }
  __device__ size_t lanes() const { return blockDim.x; }
  __device__ void sync() const { __syncthreads(); }
  __device__ uint32_t increment(uint32_t* counter) const { return atomicAdd(counter, 1u); }
};

template <class Kernel>
__global__ void run_items(Kernel kernel, size_t count) {
  const size_t item = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (item < count) kernel(item);
}

constexpr unsigned kTeamLanes = 256;

template <class Kernel>
__global__ void __launch_bounds__(kTeamLanes) run_teams(Kernel kernel) {
  kernel(blockIdx.x, Team{});
}

// Small blocks, since a tile of queries must spread over all the multiprocessors.
template <class Kernel>
void for_each(size_t count, const Kernel& kernel) {
  run_items<<<static_cast<unsigned>(ceil_div(count, 32)), 32>>>(kernel, count);
  check(cudaGetLastError());
}

template <class Kernel>
void for_each_team(size_t count, const Kernel& kernel) {
  run_teams<<<static_cast<unsigned>(count), kTeamLanes>>>(kernel);
  check(cudaGetLastError());
}

class CodeMultiplier {
 public:
  CodeMultiplier() { check(cublasCreate(&handle_)); }
  CodeMultiplier(const CodeMultiplier&) = delete;
  ~CodeMultiplier() { cublasDestroy(handle_); }

  // dots[query · n_rows + row], exactly. `n_rows` and `width` are multiples of 16, as tensor cores
  // want. cuBLAS is column-major, so it sees each row of codes as a column.
  void operator()(const int8_t* rows, size_t n_rows, const int8_t* queries, size_t n_queries,
                  size_t width, int32_t* dots) const {
    const int32_t one = 1, zero = 0;
    const auto m = static_cast<int>(n_rows), n = static_cast<int>(n_queries),
               k = static_cast<int>(width);
    check(cublasGemmEx(handle_, CUBLAS_OP_T, CUBLAS_OP_N, m, n, k, &one, rows, CUDA_R_8I, k,
                       queries, CUDA_R_8I, k, &zero, dots, CUDA_R_32I, m, CUBLAS_COMPUTE_32I,
                       CUBLAS_GEMM_DEFAULT));
  }

 private:
  cublasHandle_t handle_;
};

}  // namespace nnk::gpu
