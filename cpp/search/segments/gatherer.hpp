// Rows from any segments, as rows of one space.
#pragma once

#include "search/segments/segment.hpp"

namespace nnk {

class Gatherer {
 public:
  explicit Gatherer(const Segments& segments) : segments_(segments), copy_(segments.space(0)) {}

  // A space that holds the rows at these places until the next call: their segment's, or else a
  // copy of them. Writes where they stand in it.
  const Space& holder_of(std::span<const int64_t> places, Row* rows);

  // Writes those of some other rows that the last holder has too, and returns their count.
  size_t held_with_those(std::span<const int64_t> places, Row* rows) const;

 private:
  void copy_dense(std::span<const int64_t> places);
  void copy_sparse(std::span<const int64_t> places);

  const Segments& segments_;
  const Stretch* held_ = nullptr;  // Null after a copy.
  Space copy_;
  Buffer<double> dense_;
  std::vector<double> entries_;
  std::vector<int32_t> columns_;
  std::vector<int64_t> offsets_;
};

}  // namespace nnk
