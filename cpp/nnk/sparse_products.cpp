#include "nnk/sparse_products.hpp"

#include <bit>

#include "common/memory.hpp"
#include "common/parallel.hpp"

namespace nnk {

void SparseProducts::add(const Rows& rows, std::span<const Row> listed, const double* factors,
                         double* out, size_t stride) {
  size_t total = 0;
  for (const Row row : listed) total += rows.entries(row).size();
  if (total > UINT32_MAX)
    throw TooLarge(
        "A query's candidates have more than 2³² stored values in all. Lower n_neighbors.");
  table_.assign(std::bit_ceil(2 * std::min(total, rows.width()) + 2), {-1, 0, 0, 0, 0});
  const int shift = 64 - std::countr_zero(table_.size());
  const size_t mask = table_.size() - 1;

  Column** columns = columns_.reserve(total);
  size_t entry = 0;
  for (const Row row : listed) {
    for (const int32_t number : rows.entry_columns(row)) {
      size_t at =
          static_cast<uint64_t>(number) * 0x9e3779b97f4a7c15 >> shift;  // Fibonacci hashing.
      const auto is_other = [number](int32_t held) { return (held != number) & (held >= 0); };
      while (is_other(table_[at].number)) at = (at + 1) & mask;
      table_[at].number = number;
      ++table_[at].total;
      columns[entry++] = &table_[at];
    }
  }
  uint32_t first = 0;
  for (Column& column : table_) {
    column.first = first;
    first += column.total;
  }

  // Each entry is appended to its column, and multiplied by the entries that are already there.
  double* values = values_.reserve(total);
  uint32_t* owners = owners_.reserve(total);
  for (uint32_t i = 0; i < listed.size(); ++i) {
    if (i % 64 == 63) checkpoint();
    double* products = out + i * stride;
    double own = 0;
    for (const double given : rows.entries(listed[i])) {
      Column& column = **columns++;
      const size_t last = column.first + column.count++;
      if (i == 0 && column.total == listed.size()) column.origin = given * factors[i];
      const double value = values[last] = given * factors[i] - column.origin;
      owners[last] = i;
      own += value * value;
      for (size_t at = column.first; at < last; ++at) products[owners[at]] += value * values[at];
    }
    products[i] += own;
  }
}

}  // namespace nnk
