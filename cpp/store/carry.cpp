#include "store/carry.hpp"

#include <algorithm>

namespace nnk {
namespace {

// Returns the stretch in which `from` holds the same segment, if it has all its rows that are
// present.
const Stretch* covering(const Catalog& from, const RowNames& names, const Stretch& wanted) {
  const std::vector<Stretch>& stretches = from.places().stretches;
  for (size_t segment = 0; segment < stretches.size(); ++segment) {
    if (&from.names(segment) != &names) continue;
    const auto& removed = stretches[segment].removed;
    const bool lacks_rows =
        removed && removed != wanted.removed && !removed->since(wanted.removed.get()).empty();
    return lacks_rows ? nullptr : &stretches[segment];
  }
  return nullptr;
}

// Copies the runs of values between the rows that have been removed since.
void copy_remaining(const Stretch& from, const uint8_t* values, const Stretch& to, uint8_t* out) {
  size_t next = from.first;
  if (to.removed && to.removed != from.removed) {
    for (const Row row : to.removed->since(from.removed.get())) {
      const size_t place = from.place_of(row);
      out = std::copy(values + next, values + place, out);
      next = place + 1;
    }
  }
  std::copy(values + next, values + from.first + from.size(), out);
}

}  // namespace

std::vector<int64_t> carry(const Catalog& from, const uint8_t* values, const Catalog& to,
                           uint8_t* carried) {
  std::vector<int64_t> unknown;
  for (size_t segment = 0; segment < to.places().stretches.size(); ++segment) {
    const Stretch& stretch = to.places().stretches[segment];
    const RowNames& names = to.names(segment);
    if (const Stretch* same = covering(from, names, stretch)) {
      copy_remaining(*same, values, stretch, carried + stretch.first);
      continue;
    }
    stretch.each_run([&](size_t row, size_t place, size_t count) {
      for (size_t i = 0; i < count; ++i) {
        const int64_t earlier = from.place_of_number(names.number_of(static_cast<Row>(row + i)));
        carried[place + i] = earlier < 0 ? uint8_t{0} : values[earlier];
        if (earlier < 0) unknown.push_back(static_cast<int64_t>(place + i));
      }
    });
  }
  return unknown;
}

}  // namespace nnk
