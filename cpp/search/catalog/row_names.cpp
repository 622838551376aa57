#include "search/catalog/row_names.hpp"

namespace nnk {
namespace {

constexpr uint64_t kEmptyEntry = UINT64_MAX;

}  // namespace

RowNames::RowNames(size_t count, int64_t first, const int64_t* numbers, std::optional<IdView> ids,
                   std::span<const uint64_t> hashes)
    : count(count), ids(ids), first_(first), numbers_(numbers) {
  if (!ids) return;
  table_.assign(count + count / 2 + 1, kEmptyEntry);
  for (size_t row = 0; row < count; ++row) {
    prefetch(hashes[std::min(row + kHashesAhead, count - 1)]);
    size_t slot = slot_of(hashes[row]);
    while (table_[slot] != kEmptyEntry) slot = slot_after(slot);
    table_[slot] = hashes[row] << 32 | row;
  }
}

Row RowNames::row_with_number(int64_t number) const {
  if (!count || number < number_of(0) || number > number_of(static_cast<Row>(count - 1)))
    return kNoRow;
  if (!numbers_) return static_cast<Row>(number - first_);
  const int64_t* found = std::lower_bound(numbers_, numbers_ + count - 1, number);
  return *found == number ? static_cast<Row>(found - numbers_) : kNoRow;
}

Row RowNames::row_with_id(const Id& id, uint64_t hash) const {
  if (!ids) return id.object ? kNoRow : row_with_number(id.value);
  for (size_t slot = slot_of(hash); table_[slot] != kEmptyEntry; slot = slot_after(slot)) {
    const auto row = static_cast<Row>(table_[slot]);
    if (table_[slot] >> 32 == static_cast<uint32_t>(hash) && ids->equals_at(row, id)) return row;
  }
  return kNoRow;
}

}  // namespace nnk
