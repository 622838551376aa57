// A gatherer presents rows from any of the segments as rows of a single space.
#pragma once

#include "search/segments/segment.hpp"

namespace nnk {

class Gatherer {
 public:
  explicit Gatherer(const Segments& segments) : segments_(segments), copy_(segments.space(0)) {}

  // Returns a space that holds the rows at these places, and writes their positions in it to
  // `rows`. The space is their segment's if they all lie in one segment, and otherwise holds a copy
  // of them. It is valid until the next call.
  const Space& holder_of(std::span<const int64_t> places, Row* rows);

  // Finds which of some other places lie in the segment that `holder_of` last returned. It writes
  // their rows, and returns how many there are.
  size_t held_with_those(std::span<const int64_t> places, Row* rows) const;

 private:
  void copy_dense(std::span<const int64_t> places);
  void copy_sparse(std::span<const int64_t> places);

  const Segments& segments_;
  const Stretch* held_ = nullptr;  // This is null if the last space was a copy.
  Space copy_;
  Buffer<double> dense_;
  std::vector<double> entries_;
  std::vector<int32_t> columns_;
  std::vector<int64_t> offsets_;
};

}  // namespace nnk
