// What the two 8-bit screens share: a frame for the codes, their layout, and the order of the scan.
#pragma once

#include <cstring>
#include <numeric>

#include "common/parallel.hpp"
#include "search/collector.hpp"
#include "search/partition.hpp"

namespace nnk {

class QuantizedScreen : public Screen {
 public:
  size_t scan_bytes() const override { return rows.size() * strip_words_ * 4; }

 protected:
  // `peak` is the largest magnitude in any row. It lands near 2²⁰, which leaves float32 room for
  // the squares of far larger queries and of far smaller differences.
  QuantizedScreen(const Space& space, Cluster cluster, double peak)
      : Screen(std::move(cluster.rows)),
        kernels_(space.kernels),
        width_(space.rows.width()),
        padded_(round_up(width_, 64)),
        centre_(std::move(cluster.centre)),
        unit_(unit_for(peak) * 0x1p20) {}

  // (point − centre) · unit in float32. Fills round_up(width, kPadding) values.
  void to_frame(const Point& point, float* out) const {
    kernels_.centre(point.values.data(), centre_.data(), unit_, width_, out);
  }

  // Makes room for `words` words a row. The slots past the last row are zero.
  void allocate_strips(size_t words) {
    strip_words_ = words;
    const size_t size = words * kernels_.strip_rows;
    const size_t count = ceil_div(rows.size(), kernels_.strip_rows);
    std::fill_n(strips_.reserve(count * size) + (count - 1) * size, size, 0);
  }

  // Writes words [first, first + count) of a slot, each XOR `flip`.
  void write_words(size_t slot, size_t first, size_t count, const void* words, uint32_t flip) {
    const size_t across = kernels_.strip_rows;
    uint32_t* to = &strips_[(slot / across * strip_words_ + first) * across + slot % across];
    for (size_t i = 0; i < count; ++i) {
      uint32_t word;
      std::memcpy(&word, static_cast<const char*>(words) + 4 * i, 4);
      to[i * across] = word ^ flip;
    }
  }
  static constexpr uint32_t kPlus128 = 0x80808080;

  // Calls scan(strips) for this slice's rows, a cache-sized block at a time, then closes the lists.
  // Blocks come in a scattered order and start small, so that thresholds tighten early however the
  // rows are sorted. Returns the queries that `Collector::close` sent back.
  template <class Scan>
  std::vector<uint32_t> sweep(Collector& collector, size_t lists, Slice slice, size_t row_bytes,
                              size_t code_words, Scan scan) const {
    const size_t across = kernels_.strip_rows, strips = ceil_div(rows.size(), across);
    const size_t block =
        std::clamp<size_t>((size_t{1} << 18) / row_bytes, 64, Collector::kScanRows) / across;
    const size_t blocks = ceil_div(strips, block);
    size_t stride = 1 + blocks * 618 / 1000;
    while (std::gcd(stride, blocks) != 1) ++stride;
    size_t step = ceil_div(std::min(collector.keep(), Collector::kScanRows) * 2, across), seen = 0;
    for (size_t turn = slice.index; turn < blocks; turn += slice.count) {
      checkpoint();
      size_t first = turn * stride % blocks * block;
      for (const size_t last = std::min(first + block, strips); first < last;) {
        const size_t count = std::min(step, last - first);
        scan(Strips{reinterpret_cast<const uint8_t*>(&strips_[first * across * strip_words_]),
                    code_words, count, static_cast<uint32_t>(first * across), 0});
        seen += count;
        collector.has_seen(static_cast<double>(seen) / static_cast<double>(strips));
        for (size_t list = 0; list < lists; ++list) collector.tidy(list);
        first += count;
        step = std::min(2 * step, block);
      }
    }
    std::vector<uint32_t> again;
    for (size_t list = 0; list < lists; ++list) {
      if (const auto query = collector.close(list)) again.push_back(*query);
    }
    return again;
  }

  // With so many neighbours wanted, a screen has too few rows to rule out.
  bool wants_most_rows(const Collector& collector) const {
    return collector.request.k != kEveryRow && 10 * collector.keep() >= 9 * rows.size();
  }

  const Kernels& kernels_;
  const size_t width_, padded_;
  const std::vector<double> centre_;
  const double unit_;

 private:
  size_t strip_words_ = 0;
  Buffer<uint32_t> strips_;
};

}  // namespace nnk
