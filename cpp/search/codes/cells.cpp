#include "search/codes/cells.hpp"

#include <numeric>

namespace nnk {

Cells::Cells(const Kernels& kernels, const CodeFormat& format, const Grouping& grouping)
    : kernels_(&kernels),
      count_(grouping.ends.size()),
      layout_(format.centre_layout()),
      centres_(kernels, count_, format.words() + kTermWords),
      in_group_(ceil_div(grouping.order.size(), kGroupRows)) {
  mark_empty_slots(centres_, count_);
  const size_t padded = round_up(format.size(), kPadding);
  const Buffer<int8_t> values(padded);
  for (uint32_t cell = 0, slot = 0; cell < count_; slot = grouping.ends[cell++]) {
    format.round_centre(&grouping.centres[cell * padded], values.data()).store(centres_, cell);
    for (size_t group = slot / kGroupRows; group * kGroupRows < grouping.ends[cell]; ++group) {
      if (group * kGroupRows >= slot) in_group_[group].first = cell;
      in_group_[group].second = cell;
    }
  }
}

Cells::Cells(const Kernels& kernels, const CodeFormat& format, Reader& reader)
    : kernels_(&kernels),
      count_(reader.value<size_t>()),
      layout_(format.centre_layout()),
      centres_(kernels, reader),
      in_group_(reader.vector<CellRange>()) {}

void Cells::save(Writer& writer) const {
  writer.value(count_);
  centres_.save(writer);
  writer.array(in_group_);
}

void Cells::measure(std::span<const QueryTerms> queries,
                    const std::function<void(size_t, Shortlist&)>& take) const {
  constexpr size_t kAtOnce = 12;  // This many queries make whole tiles on every instruction set.
  const size_t room = round_up(count_, kGroupRows) + kPadding;
  const size_t most = std::min(kAtOnce, queries.size());
  const Buffer<float> keys(2 * most * room);
  const Buffer<uint32_t> cells(most * room);
  Shortlist lists[kAtOnce];
  uint32_t numbers[kAtOnce];
  std::iota(numbers, numbers + kAtOnce, 0);
  for (size_t first = 0; first < queries.size(); first += kAtOnce) {
    const size_t size = std::min(kAtOnce, queries.size() - first);
    for (size_t i = 0; i < size; ++i) {
      lists[i] = {&keys[2 * i * room], &keys[(2 * i + 1) * room], &cells[i * room], 0,
                  std::numeric_limits<float>::max()};
    }
    kernels_->dots.scan(centres_.view(layout_, 0, ceil_div(count_, kernels_->strip_rows)),
                        {&queries[first], lists, numbers, size});
    for (size_t i = 0; i < size; ++i) take(first + i, lists[i]);
  }
}

std::vector<Visitors> Cells::nearest(std::span<const QueryTerms> queries,
                                     std::span<const size_t> counts) const {
  std::vector<Visitors> visitors(counts.size(), Visitors(count_, queries.size()));
  if (counts.empty()) return visitors;
  measure(queries, [&](size_t query, Shortlist& list) {
    for (size_t round = counts.size(); round-- > 0;) {
      // Visiting a few cells too many costs less than the bisection that would leave them out.
      kernels_->tighten(list, counts[round], counts[round] / 12);
      for (size_t i = 0; i < list.size; ++i) visitors[round].add(list.slot[i], query);
    }
  });
  return visitors;
}

}  // namespace nnk
