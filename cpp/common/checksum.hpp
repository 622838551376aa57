// The sums by which a saved index is known to be whole. docs/index-format.md defines them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace nnk {

constexpr size_t kChecksumBlockBytes = size_t{1} << 16;

// The bits of the largest magnitude allowed, in values of `size` bytes; size 0 allows any.
struct FloatLimit {
  size_t size = 0;
  uint64_t bits = 0;
};

// Writes Σ wᵢ and Σ i · wᵢ of each block's 32-bit words. While the values are at hand, it also
// finds out whether all are within the limit, which NaN is not.
bool block_sums(std::span<const std::byte> bytes, FloatLimit limit, uint64_t* sums, size_t threads);

}  // namespace nnk
