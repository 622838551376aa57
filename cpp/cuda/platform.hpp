// What the back end needs from its machine. `platform_cuda.cuh` is a GPU. `platform_host.hpp` is a
// stand-in that runs the very same kernels, so that tests need no GPU.
//
// A kernel is a function object that every thread of a block calls with its `Block`. It states
// `kThreads` a block, `kResident` blocks that should fit a multiprocessor's registers, and
// `shared_bytes()`. It must be right with fewer threads too, unless it has `kWholeWarps`.
//
//   Block::sync           the block's barrier. The next three are barriers too.
//   Block::reduce         every thread's value combined, for every thread
//   Block::exclusive_sum  the sum over the lower threads, and the total
//   Block::sort           thread i gets the i-th smallest value
//   Block::copy_async     a chunk to shared memory. `commit_copies` closes a group of them, and
//                         `await_copies<n>` waits for all of this thread's but the last n groups.
//   Block::multiply       a warp's 8-bit products on the tensor cores, laid out as in `Fragments`
//   Stream                kernels, copies and allocations, in order. Copies take pinned memory.
#pragma once

#include <cstddef>
#include <cstdint>

namespace nnk::gpu {

constexpr unsigned kWarpSize = 32;

// The widest load: 16 codes.
struct alignas(16) Chunk {
  uint32_t words[4];
};

// One lane's part of the product of 64 left vectors and 64 right ones, over 64 codes. With
// g = lane / 4 and t = lane % 4, left[a] is chunk t of left vector 8a + g, and right[b] likewise.
// dots[a][b][c] gains the whole product of left vector 8a + g and right vector 8b + 2t + c.
struct Fragments {
  static constexpr unsigned kLeft = 8, kRight = 8, kChunks = 4;

  Chunk left[kLeft], right[kRight];
  int32_t dots[kLeft][kRight][2];
};

}  // namespace nnk::gpu

#ifdef __CUDACC__
#include "cuda/platform_cuda.cuh"
#else
#include "cuda/platform_host.hpp"
#endif
