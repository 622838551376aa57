// Identical rows tie, so no bound separates them. Only the first of each is screened.
#pragma once

#include <span>
#include <vector>

#include "common/rows.hpp"

namespace nnk {

// Chains of identical rows within [first, last), by ascending row.
class Copies {
 public:
  Copies(size_t first, size_t last) : first_(first), count_(last - first) {}

  // If a sample shows that repeats are common, chains them and removes them from `listed`.
  void collapse(const Rows& rows, std::vector<Row>& listed, size_t threads);

  void chain(std::span<const Row> identical);

  size_t first() const { return first_; }
  size_t size() const { return count_; }
  bool any() const { return !next_.empty(); }
  Row after(Row row) const { return any() ? next_[row - first_] : kNoRow; }

 private:
  void link(Row row, Row next);

  size_t first_, count_;
  std::vector<Row> next_;
};

// Writes, for each row, the first row that is identical to it.
void find_first_copies(const Rows& rows, int64_t* first, size_t threads);

}  // namespace nnk
