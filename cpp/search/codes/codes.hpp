// The 8-bit screens share two things: the frame that rows are rounded in, and the layout of their
// codes.
#pragma once

#include <algorithm>
#include <cstring>
#include <vector>

#include "common/archive.hpp"
#include "search/distance/space.hpp"

namespace nnk {

// A *frame* is a centre and a scale, in which rows become float32 offsets from that centre.
struct Frame {
  // `peak` is the largest magnitude in any row. The scale brings it near 2²⁰, which leaves float32
  // room for the squares of far larger queries and of far smaller differences.
  Frame(const Space& space, std::vector<double> centre, double peak)
      : kernels(space.kernels),
        width(space.rows.width()),
        padded(round_up(width, 64)),
        centre(std::move(centre)),
        unit(unit_for(peak) * 0x1p20) {}

  Frame(const Space& space, Reader& reader) : Frame(space, reader.vector<double>(), 1) {
    unit = reader.value<double>();
  }
  void save(Writer& writer) const {
    writer.array(centre);
    writer.value(unit);
  }

  // Writes (point − centre) · unit, padded with zeros to round_up(width, kPadding) values.
  void place(const Point& point, float* out) const {
    kernels.centre(point.values.data(), centre.data(), unit, width, out);
  }

  const Kernels& kernels;
  size_t width, padded;
  std::vector<double> centre;
  double unit;
};

// An XOR with this adds 128 to each of the four values in a word of codes.
constexpr uint32_t kPlus128 = 0x80808080;

// Copies `count` words, each XORed with `flip`, to every `stride`-th word of `to`.
inline void copy_words(const void* from, size_t count, uint32_t flip, uint32_t* to, size_t stride) {
  for (size_t i = 0; i < count; ++i) {
    uint32_t word;
    std::memcpy(&word, static_cast<const char*>(from) + 4 * i, 4);
    to[i * stride] = word ^ flip;
  }
}

// Stores rows of `words` words each, in strips (see Strips in simd/kernels.hpp). Its size is
// rounded up to a whole group of kGroupRows rows.
class StripArray {
 public:
  StripArray() = default;
  // The slots past the last row are zero.
  StripArray(const Kernels& kernels, size_t rows, size_t words)
      : across_(kernels.strip_rows), words_(words), data_(round_up(rows, kGroupRows) * words) {
    std::fill(at(rows / kGroupRows * kGroupRows), at(round_up(rows, kGroupRows)), 0);
  }

  StripArray(const Kernels& kernels, Reader& reader)
      : across_(kernels.strip_rows),
        words_(reader.value<size_t>()),
        data_(reader.buffer<uint32_t>()) {}
  void save(Writer& writer) const {
    writer.value(words_);
    writer.array(data_);
  }

  size_t words() const { return words_; }

  // Returns the strip that begins with this slot.
  uint32_t* at(size_t slot) const { return data_.data() + slot * words_; }

  // Writes words [first, first + count) of a slot, each XORed with `flip`.
  void write(size_t slot, size_t first, size_t count, const void* words, uint32_t flip = 0) const {
    const size_t lane = slot % across_;
    copy_words(words, count, flip, at(slot - lane) + first * across_ + lane, across_);
  }

  // Returns a view of `count` strips, from the one that begins with `slot`. Its other fields are
  // those of `layout`.
  Strips view(Strips layout, size_t slot, size_t count) const {
    layout.data = reinterpret_cast<const uint8_t*>(at(slot));
    layout.first_slot = static_cast<uint32_t>(slot);
    layout.count = count;
    return layout;
  }

 private:
  size_t across_ = 0, words_ = 0;
  Buffer<uint32_t> data_;
};

}  // namespace nnk
