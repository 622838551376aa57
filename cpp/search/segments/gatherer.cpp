#include "search/segments/gatherer.hpp"

#include <numeric>

#include "common/memory.hpp"

namespace nnk {

const Space& Gatherer::holder_of(std::span<const int64_t> places, Row* rows) {
  const size_t segment = segments_.places.segment_at(places[0]);
  held_ = &segments_.places.stretches[segment];
  if (held_with_those(places, rows) == places.size()) return segments_.space(segment);
  held_ = nullptr;
  copy_.rows.sparse() ? copy_sparse(places) : copy_dense(places);
  std::iota(rows, rows + places.size(), 0);
  return copy_;
}

size_t Gatherer::held_with_those(std::span<const int64_t> places, Row* rows) const {
  size_t count = 0;
  for (const int64_t place : places) {
    if (held_ && held_->holds(place)) rows[count++] = held_->row_at(place);
  }
  return count;
}

// The copy has the segments' own type if they all have the same one, and is float64 otherwise.
void Gatherer::copy_dense(std::span<const int64_t> places) {
  Scalar scalar = segments_.space(0).rows.values.scalar;
  for (const auto& segment : segments_.list) {
    if (segment->space.rows.values.scalar != scalar) scalar = Scalar::f64;
  }
  const size_t width = copy_.rows.width();
  const size_t stride = round_up(ceil_div(width * size_of(scalar), sizeof(double)), kSumLanes);
  require_memory(static_cast<double>(sizeof(double) * stride * places.size()));
  double* to = dense_.reserve(stride * places.size());
  copy_.rows = {matrix_of(to, width, stride), places.size()};
  copy_.rows.values.scalar = scalar;
  for (const int64_t place : places) {
    const size_t segment = segments_.places.segment_at(place);
    const Rows& from = segments_.space(segment).rows;
    const Row row = segments_.places.stretches[segment].row_at(place);
    if (from.values.scalar == scalar) {
      std::memcpy(to, from.bytes(row).data(), from.bytes(row).size());
    } else {
      copy_.kernels.load(from.values, row, 0, width, 1, to);
    }
    to += stride;
  }
}

void Gatherer::copy_sparse(std::span<const int64_t> places) {
  entries_.clear();
  columns_.clear();
  offsets_.assign(1, 0);
  for (const int64_t place : places) {
    const size_t segment = segments_.places.segment_at(place);
    const Rows& from = segments_.space(segment).rows;
    const Row row = segments_.places.stretches[segment].row_at(place);
    std::ranges::copy(from.entries(row), std::back_inserter(entries_));
    std::ranges::copy(from.entry_columns(row), std::back_inserter(columns_));
    offsets_.push_back(std::ssize(entries_));
  }
  copy_.rows = {matrix_of(entries_.data(), copy_.rows.width(), 0), places.size(), offsets_.data(),
                columns_.data()};
}

}  // namespace nnk
