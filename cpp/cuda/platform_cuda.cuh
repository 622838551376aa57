// The platform of a real GPU: the only code of the back end that the host stand-in does not run.
#pragma once

#include <cuda_pipeline_primitives.h>
#include <cuda_runtime.h>

#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <string>

#include "common/memory.hpp"

#define NNK_KERNEL __device__ __forceinline__
#define NNK_UNROLL _Pragma("unroll")

namespace nnk::gpu {

NNK_KERNEL uint32_t atomic_add(uint32_t* at, uint32_t value) { return atomicAdd(at, value); }
NNK_KERNEL void atomic_add(unsigned long long* at, unsigned long long value) {
  atomicAdd(at, value);
}
NNK_KERNEL void atomic_min(unsigned long long* at, unsigned long long value) {
  atomicMin(at, value);
}
NNK_KERNEL unsigned count_bits(uint32_t bits) { return __popc(bits); }
NNK_KERNEL float float_of(int32_t bits) { return __int_as_float(bits); }

template <unsigned kThreads>
struct Block {
  NNK_KERNEL size_t index() const { return blockIdx.x; }
  NNK_KERNEL unsigned thread() const { return threadIdx.x; }
  NNK_KERNEL unsigned size() const { return kThreads; }
  NNK_KERNEL void sync() { __syncthreads(); }

  template <class T>
  NNK_KERNEL T* shared() const {
    extern __shared__ Chunk dynamic_memory[];
    return reinterpret_cast<T*>(dynamic_memory);
  }

  // Each collective ends in a barrier, after which CUB's storage may be used again.
  template <class T, class Combine>
  NNK_KERNEL T reduce(T value, Combine combine) {
    using Reduce = cub::BlockReduce<T, kThreads>;
    __shared__ typename Reduce::TempStorage storage;
    __shared__ T result;
    value = Reduce(storage).Reduce(value, combine);
    if (thread() == 0) result = value;
    sync();
    value = result;
    sync();
    return value;
  }

  NNK_KERNEL uint32_t exclusive_sum(uint32_t value, uint32_t& total) {
    using Scan = cub::BlockScan<uint32_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
    __shared__ typename Scan::TempStorage storage;
    Scan(storage).ExclusiveSum(value, value, total);
    sync();
    return value;
  }

  template <class T>
  NNK_KERNEL T sort(T value) {
    using Sort = cub::BlockMergeSort<T, kThreads, 1>;
    __shared__ typename Sort::TempStorage storage;
    T values[1] = {value};
    Sort(storage).Sort(values, [](const T& a, const T& b) { return a < b; });
    sync();
    return values[0];
  }

  NNK_KERNEL void copy_async(Chunk* to, const Chunk* from) {
    __pipeline_memcpy_async(to, from, sizeof(Chunk));
  }
  NNK_KERNEL void commit_copies() { __pipeline_commit(); }
  template <unsigned kPending>
  NNK_KERNEL void await_copies() {
    __pipeline_wait_prior(kPending);
  }

  // Both instructions want of lane (g, t) four codes of vector g a register, and give it the
  // products (g, 2t) and (g, 2t + 1); the larger takes left vector g + 8 in its odd registers.
  // Which four codes does not matter to a sum, as long as both sides give the same.
  NNK_KERNEL void multiply(Fragments& f) {
    NNK_UNROLL for (unsigned b = 0; b < Fragments::kRight; ++b) {
#if __CUDA_ARCH__ >= 800
      NNK_UNROLL for (unsigned w = 0; w < 4; w += 2) {
        NNK_UNROLL for (unsigned a = 0; a < Fragments::kLeft; a += 2) {
          asm volatile(
              "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
              "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
              : "+r"(f.dots[a][b][0]), "+r"(f.dots[a][b][1]), "+r"(f.dots[a + 1][b][0]),
                "+r"(f.dots[a + 1][b][1])
              : "r"(f.left[a].words[w]), "r"(f.left[a + 1].words[w]), "r"(f.left[a].words[w + 1]),
                "r"(f.left[a + 1].words[w + 1]), "r"(f.right[b].words[w]),
                "r"(f.right[b].words[w + 1]));
        }
      }
#else
      NNK_UNROLL for (unsigned w = 0; w < 4; ++w) {
        NNK_UNROLL for (unsigned a = 0; a < Fragments::kLeft; ++a) {
          asm volatile(
              "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
              : "+r"(f.dots[a][b][0]), "+r"(f.dots[a][b][1])
              : "r"(f.left[a].words[w]), "r"(f.right[b].words[w]));
        }
      }
#endif
    }
  }
};

template <class Kernel>
__global__ void __launch_bounds__(Kernel::kThreads, Kernel::kResident)
    run(const __grid_constant__ Kernel kernel) {
  Block<Kernel::kThreads> block;
  kernel(block);
}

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

// Static and dynamic together.
inline size_t shared_bytes_a_block() {
  int bytes;
  check(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, current_device()));
  return static_cast<size_t>(bytes);
}

inline bool is_on_current_device(const void* memory) {
  cudaPointerAttributes attributes;
  check(cudaPointerGetAttributes(&attributes, memory));
  return attributes.type != cudaMemoryTypeUnregistered && attributes.device == current_device();
}

inline void synchronize_device() { check(cudaDeviceSynchronize()); }

// 1 and 2 are CUDA's own handles for the legacy and the per-thread default stream.
inline void synchronize_stream(uintptr_t handle) {
  check(cudaStreamSynchronize(reinterpret_cast<cudaStream_t>(handle)));
}

// For an index's own arrays, which any thread may release at any time.
inline void* allocate_lasting(size_t bytes) {
  void* memory;
  check(cudaMalloc(&memory, bytes));
  return memory;
}
inline void release_lasting(void* memory) { cudaFree(memory); }

// Each holds 10,000 rows of 768 float32 values.
constexpr size_t kPinnedBytes = size_t{32} << 20;

// The most scratch memory that a batch plans for, and that a stream keeps between calls. It is
// what 3,500 queries take at k = 50, which fill the largest GPU several times over.
constexpr size_t kMostScratchBytes = size_t{512} << 20;

// A million Gaussian rows of 768 columns are a hard case. At k = 50 their lists still fit when the
// tiles grow twice as fast as they do.
constexpr size_t kLeastListEntries = 16384;

// A stream lasts as long as the process, since CUDA may be gone by the time that statics are.
class Stream {
 public:
  // The pool is the stream's own, so that keeping memory in it changes nothing for other libraries.
  Stream() {
    int has_pools = 0;
    check(cudaDeviceGetAttribute(&has_pools, cudaDevAttrMemoryPoolsSupported, current_device()));
    if (!has_pools) {
      throw std::runtime_error(device_name() +
                               " has no memory pools, which device='cuda' needs. Some virtual GPUs "
                               "lack them. Use device='cpu'.");
    }
    uint64_t retained = kMostScratchBytes;
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = current_device();
    check(cudaMemPoolCreate(&pool_, &properties));
    check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &retained));
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    check(cudaHostAlloc(&pinned_, kPinnedBytes, cudaHostAllocDefault));
  }
  Stream(const Stream&) = delete;

  uintptr_t handle() const { return reinterpret_cast<uintptr_t>(stream_); }
  char* pinned() const { return static_cast<char*>(pinned_); }

  void* allocate(size_t bytes) {
    void* memory;
    check(cudaMallocFromPoolAsync(&memory, bytes, pool_, stream_));
    return memory;
  }
  void release(void* memory) noexcept { cudaFreeAsync(memory, stream_); }

  void copy(void* to, const void* from, size_t bytes) {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_));
  }

  template <class Kernel>
  void launch(size_t blocks, const Kernel& kernel) {
    const size_t bytes = kernel.shared_bytes();
    // Without asking, a block gets 48 KB, static memory included.
    if (bytes > 32 << 10) {
      check(cudaFuncSetAttribute(run<Kernel>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 static_cast<int>(bytes)));
    }
    run<<<static_cast<unsigned>(blocks), Kernel::kThreads, bytes, stream_>>>(kernel);
    check(cudaGetLastError());
  }

  void synchronize() { check(cudaStreamSynchronize(stream_)); }

 private:
  cudaMemPool_t pool_;
  cudaStream_t stream_;
  void* pinned_;
};

}  // namespace nnk::gpu
