// The checksums that show a saved index to be undamaged. docs/saved-formats.md defines them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace nnk {

constexpr size_t kChecksumBlockBytes = size_t{1} << 16;

// `bits` is the bit pattern of the largest magnitude allowed, in floats of `size` bytes. A size of
// 0 allows any value.
struct FloatLimit {
  size_t size = 0;
  uint64_t bits = 0;
};

// Writes Σ wᵢ and Σ i · wᵢ over each block's 32-bit words w. While the values are at hand, it also
// checks them, and returns whether all are within the limit. A NaN is not.
bool block_sums(std::span<const std::byte> bytes, FloatLimit limit, uint64_t* sums, size_t threads);

}  // namespace nnk
