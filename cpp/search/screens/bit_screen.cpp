// A value's bit says that the value is not zero. Let |x| count the bits that are set in x. Then the
// number of bits that differ is |x| + |q| − 2|x ∧ q|, and the number that are set in either is
// |x| + |q| − |x ∧ q|. These are whole numbers of at most 2²³, and so are exact in float32.
//
// Hamming's key is the first number. It is the distance times the width as long as every value is 0
// or 1, and otherwise the rows are measured without screening. Jaccard's key is the quotient of the
// two numbers, rounded once. Rounding never reverses an order, so a row with a larger key is
// farther, and the key serves as both bounds. (The upper bound is a little wider, so that a guessed
// limit also holds a neighbour that ties with it.)
#include "search/screens/bit_screen.hpp"

#include <atomic>
#include <bit>
#include <cmath>

namespace nnk {
namespace {

struct Packed {
  float ones;
  bool only_bits;
};

// Sets a bit in `words` for each value that is not zero. The words must be zero on entry.
Packed pack(const double* values, size_t width, uint32_t* words) {
  uint32_t ones = 0, others = 0;
  for (size_t j = 0; j < width; ++j) {
    const uint32_t bit = values[j] != 0;
    words[j / 32] |= bit << j % 32;
    ones += bit;
    others |= bit & (values[j] != 1);
  }
  return {static_cast<float>(ones), !others};
}

// Packs a row of bytes likewise, eight at a time. The result is valid only if the row turns out to
// hold nothing but 0 and 1.
Packed pack(std::span<const std::byte> values, uint32_t* words) {
  constexpr uint64_t kLowBits = 0x0101010101010101, kGather = 0x0102040810204080;
  uint64_t seen = 0, ones = 0;
  for (size_t j = 0; j < values.size(); j += 8) {
    uint64_t eight = 0;
    if (j + 8 <= values.size()) {
      std::memcpy(&eight, &values[j], 8);
    } else {
      std::memcpy(&eight, &values[j], values.size() - j);
    }
    words[j / 32] |= static_cast<uint32_t>(eight * kGather >> 56) << j % 32;
    ones += eight * kLowBits >> 56;
    seen |= eight;
  }
  return {static_cast<float>(ones), !(seen & ~kLowBits)};
}

}  // namespace

BitScreen::BitScreen(const Space& space, std::vector<Row> listed, size_t threads)
    : QuantizedScreen(space.kernels, std::move(listed), ceil_div(space.rows.width(), 32) + 1),
      width_(space.rows.width()),
      words_(ceil_div(width_, 32)),
      over_union_(space.metric.geometry == Geometry::sets) {
  const float never = std::nanf("");
  for (size_t slot = rows.size(); slot % kernels_.strip_rows; ++slot) {
    strips_.write(slot, words_, 1, &never);
  }
  std::atomic<bool> only_bits = true;
  const size_t grain = round_up(space.rows.grain(), kernels_.strip_rows);
  parallel_ranges(rows.size(), grain, threads, [&](size_t first, size_t last, size_t) {
    Point point;
    std::vector<uint32_t> words(words_ + 1);
    for (size_t slot = first; slot < last; ++slot) {
      std::ranges::fill(words, 0);
      const auto bytes = space.rows.bytes(rows[slot]);
      Packed packed = bytes.size() == width_ ? pack(bytes, words.data()) : Packed{0, false};
      if (!packed.only_bits) {
        std::ranges::fill(words, 0);
        space.load(rows[slot], point);
        packed = pack(point.values.data(), width_, words.data());
        if (!packed.only_bits) only_bits.store(false, std::memory_order_relaxed);
      }
      words[words_] = std::bit_cast<uint32_t>(packed.ones);
      strips_.write(slot, 0, words_ + 1, words.data());
    }
  });
  only_bits_ = only_bits;
}

void BitScreen::search(Collector& collector, std::span<const uint32_t> queries, Slice slice) const {
  if (collector.wants_most_of(*this) || !(over_union_ || only_bits_)) {
    return Screen::search(collector, queries, slice);
  }
  const std::vector<uint32_t> again = scan(collector, queries, slice, slice.count == 1);
  if (!again.empty()) scan(collector, again, slice, false);
}

std::vector<uint32_t> BitScreen::scan(Collector& collector, std::span<const uint32_t> queries,
                                      Slice slice, bool may_guess) const {
  Shortlist* lists = collector.lists_for(*this, queries.size(), may_guess);
  std::vector<uint32_t> halves(queries.size() * 2 * words_), words(words_);
  std::vector<BitQuery> encoded;
  for (const uint32_t query : queries) {
    std::ranges::fill(words, 0);
    const Packed packed = pack(collector.point(query).values.data(), width_, words.data());
    if (!over_union_ && !packed.only_bits) {
      Screen::search(collector, {&query, 1}, slice);
      continue;
    }
    uint32_t* to = &halves[encoded.size() * 2 * words_];
    collector.open(encoded.size(), query, {.unit = over_union_ ? 1. : static_cast<double>(width_)});
    encoded.push_back({to, packed.ones});
    for (const uint32_t word : words) {
      *to++ = word & 0x0f0f0f0f;
      *to++ = word >> 4 & 0x0f0f0f0f;
    }
  }
  return sweep(collector, encoded.size(), slice, {nullptr, words_, 0, 0},
               [&](const Strips& strips) {
                 kernels_.scan_bits(strips, encoded.data(), lists, encoded.size(), over_union_);
               });
}

}  // namespace nnk
