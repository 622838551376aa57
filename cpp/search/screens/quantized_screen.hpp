// The base of the screens that scan all their strips of codes for every query.
#pragma once

#include <numeric>

#include "common/parallel.hpp"
#include "search/codes/codes.hpp"
#include "search/ranking/collector.hpp"

namespace nnk {

class QuantizedScreen : public Screen {
 public:
  size_t scan_bytes() const override { return rows.size() * strips_.words() * 4; }

 protected:
  // Makes room for `words` words a row.
  QuantizedScreen(const Kernels& kernels, std::vector<Row> listed, size_t words)
      : Screen(std::move(listed)), kernels_(kernels), strips_(kernels, rows.size(), words) {}

  QuantizedScreen(const Kernels& kernels, Reader& reader)
      : Screen(reader.vector<Row>()), kernels_(kernels), strips_(kernels, reader) {}

  // Calls scan(strips) for this slice's rows, a cache-sized block at a time, and then closes the
  // shortlists. The blocks come in a scattered order and the first scans are short, so that the
  // limits tighten early however the rows are sorted. Returns the queries that must be searched
  // again (see `Collector::close`).
  template <class Scan>
  std::vector<uint32_t> sweep(Collector& collector, size_t lists, Slice slice, const Strips& layout,
                              Scan scan) const {
    constexpr size_t kBlockBytes = 1 << 18;  // This is half of the smallest L2 cache in common use.
    const size_t across = kernels_.strip_rows, strips = ceil_div(rows.size(), across);
    const size_t block =
        std::clamp<size_t>(kBlockBytes / (4 * layout.words), kGroupRows, Collector::kScanRows) /
        across;
    const size_t blocks = ceil_div(strips, block);
    // A stride in the golden ratio spreads the blocks evenly, however few have been scanned.
    size_t stride = 1 + blocks * 618 / 1000;
    while (std::gcd(stride, blocks) != 1) ++stride;
    size_t step = ceil_div(std::min(collector.keep(), Collector::kScanRows) * 2, across), seen = 0;
    for (size_t turn = slice.index; turn < blocks; turn += slice.count) {
      checkpoint();
      size_t first = turn * stride % blocks * block;
      for (const size_t last = std::min(first + block, strips); first < last;) {
        const size_t count = std::min(step, last - first);
        scan(strips_.view(layout, first * across, count));
        seen += count;
        collector.has_seen(static_cast<double>(seen) / static_cast<double>(strips));
        for (size_t list = 0; list < lists; ++list) collector.prune_if_due(list);
        first += count;
        step = std::min(2 * step, block);
      }
    }
    return collector.close_all(lists);
  }

  const Kernels& kernels_;
  const StripArray strips_;
};

}  // namespace nnk
