#include "common/checksum.hpp"

#include <atomic>
#include <bit>
#include <cstring>

#include "common/parallel.hpp"

namespace nnk {
namespace {

static_assert(std::endian::native == std::endian::little, "index files are read in place");

typedef uint64_t Pair __attribute__((vector_size(16)));

// A task is two megabytes, so that each thread faults in the pages of its own page table.
constexpr size_t kBlocksPerTask = 32;

uint64_t in_every_value(uint64_t bits, size_t size) {
  for (; size && size < 8; size *= 2) bits |= bits << 8 * size;
  return bits;
}

// A step takes four words, each into a lane of its own, and adds the lanes' totals so far to
// `running`. So after T steps, the word of step t has been added there T − t times. The words are
// loaded in 64-bit pairs. The upper word of a pair is not masked off, but subtracted at the end,
// which is right because the sums wrap and their final values fit. Returns the sign bits that were
// set by adding `excess` to a value's magnitude, which show a value beyond the limit.
uint64_t sum_block(std::span<const std::byte> bytes, uint64_t magnitude, uint64_t excess,
                   uint64_t* out) {
  Pair total{}, upper{}, running{}, upper_running{}, beyond{};
  const auto step = [&](const void* from, size_t size) {
    Pair words{};
    std::memcpy(&words, from, size);
    running += total += words;
    upper_running += upper += words >> 32;
    beyond |= (words & magnitude) + excess;
  };
  const size_t whole = bytes.size() / 16 * 16, steps = ceil_div(bytes.size(), 16);
#pragma GCC unroll 4
  for (size_t at = 0; at < whole; at += 16) step(&bytes[at], 16);
  if (whole < bytes.size()) step(&bytes[whole], bytes.size() - whole);

  const Pair totals[] = {total - (upper << 32), upper};
  const Pair runs[] = {running - (upper_running << 32), upper_running};
  out[0] = out[1] = 0;
  for (size_t lane = 0; lane < 4; ++lane) {
    const uint64_t sum = totals[lane % 2][lane / 2];
    out[0] += sum;
    out[1] += 4 * (steps * sum - runs[lane % 2][lane / 2]) + (lane + 1) * sum;
  }
  return (beyond[0] | beyond[1]) & ~magnitude;
}

}  // namespace

bool block_sums(std::span<const std::byte> bytes, FloatLimit limit, uint64_t* sums,
                size_t threads) {
  const uint64_t largest = limit.size ? (uint64_t{1} << (8 * limit.size - 1)) - 1 : 0;
  const uint64_t magnitude = in_every_value(largest, limit.size);
  const uint64_t excess = in_every_value(largest - limit.bits, limit.size);
  std::atomic<bool> within = true;
  const size_t blocks = ceil_div(bytes.size(), kChecksumBlockBytes);
  parallel_ranges(blocks, kBlocksPerTask, threads, [&](size_t first, size_t last, size_t) {
    for (size_t block = first; block < last; ++block) {
      const auto rest = bytes.subspan(block * kChecksumBlockBytes);
      const auto mine = rest.first(std::min(rest.size(), kChecksumBlockBytes));
      if (sum_block(mine, magnitude, excess, sums + 2 * block)) within = false;
    }
  });
  return within;
}

}  // namespace nnk
