#include "search/screens/inverted_lists.hpp"

#include <bit>
#include <numeric>

#include "common/parallel.hpp"

namespace nnk {

InvertedLists::InvertedLists(const Space& space, std::span<const Row> rows, double unit)
    : unit_(unit) {
  EntryReader reader(space);
  const auto columns_of = [&](Row row) {
    return space.rows.sparse() ? space.rows.entry_columns(row) : reader.of_row(row).columns;
  };
  size_t count = 0;
  for (size_t slot = 0; slot < rows.size() && 2 * count < space.rows.width(); ++slot) {
    count += columns_of(rows[slot]).size();
  }
  bucket_mask_ = std::bit_ceil(std::min(space.rows.width(), 2 * count + 1)) - 1;
  starts_.assign(bucket_mask_ + 3, 0);
  for (size_t slot = 0; slot < rows.size(); ++slot) {
    if (slot % 1024 == 0) checkpoint();
    for (const int32_t column : columns_of(rows[slot])) ++starts_[(column & bucket_mask_) + 2];
  }
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());

  entries_.reserve(starts_.back());
  for (uint32_t slot = 0; slot < rows.size(); ++slot) {
    if (slot % 1024 == 0) checkpoint();
    const Entries point = reader.of_row(rows[slot]);
    for (size_t i = 0; i < point.size(); ++i) {
      const double value = point.values[i] * unit_;
      entries_[starts_[(point.columns[i] & bucket_mask_) + 1]++] = {value, slot, point.columns[i]};
    }
  }
}

}  // namespace nnk
