#include "search/catalog/tombstones.hpp"

#include "common/buffer.hpp"

namespace nnk {

Tombstones::Tombstones(size_t rows, const Tombstones* earlier, std::span<const Row> removed)
    : rows_(rows),
      is_present_(earlier ? earlier->is_present_
                          : std::vector<uint64_t>(ceil_div(rows, 64), ~uint64_t{0})),
      before_(is_present_.size() + 1) {
  for (const Row row : removed) is_present_[row / 64] &= ~(uint64_t{1} << row % 64);
  for (size_t word = 0; word < is_present_.size(); ++word) {
    const auto gone =
        static_cast<size_t>(~is_present_[word] ? std::popcount(~is_present_[word]) : 0);
    before_[word + 1] =
        before_[word] + static_cast<Row>(std::min<size_t>(64, rows - 64 * word) - gone);
  }
}

Row Tombstones::select(Row rank) const {
  // A word holds at most 64 rows, so the row of this rank cannot lie before word rank / 64.
  const auto after = std::upper_bound(before_.begin() + rank / 64, before_.end(), rank);
  const auto word = static_cast<size_t>(after - before_.begin() - 1);
  uint64_t bits = is_present_[word];
  Row row = rank - before_[word];
  for (bits = ~bits; bits && static_cast<Row>(std::countr_zero(bits)) <= row; bits &= bits - 1)
    ++row;
  return static_cast<Row>(64 * word) + row;
}

std::vector<Row> Tombstones::since(const Tombstones* earlier) const {
  std::vector<Row> rows;
  for (size_t word = 0; word < is_present_.size(); ++word) {
    uint64_t bits = ~is_present_[word] & (earlier ? earlier->is_present_[word] : ~uint64_t{0});
    for (; bits; bits &= bits - 1)
      rows.push_back(static_cast<Row>(64 * word + std::countr_zero(bits)));
  }
  return rows;
}

}  // namespace nnk
