// Identical rows tie, so no bound can separate them. Only the first row of each identical set is
// screened, and the collector adds its copies.
#pragma once

#include <span>
#include <vector>

#include "common/archive.hpp"
#include "common/rows.hpp"

namespace nnk {

// Each set of identical rows is a linked list, in ascending order of row.
class Copies {
 public:
  explicit Copies(size_t count) : count_(count) {}
  Copies(size_t count, Reader& reader) : count_(count), next_(reader.vector<Row>()) {}
  void save(Writer& writer) const { writer.array(next_); }

  // If a sample shows that repeated rows are common, this links each repeat to its earlier copy and
  // removes it from `listed`.
  void collapse(const Rows& rows, std::vector<Row>& listed, size_t threads);

  void chain(std::span<const Row> identical);

  size_t size() const { return count_; }
  bool any() const { return !next_.empty(); }
  Row after(Row row) const { return any() ? next_[row] : kNoRow; }

 private:
  void link(Row row, Row next);

  size_t count_;
  std::vector<Row> next_;
};

// Writes, for each row, the first row that is identical to it.
void find_first_copies(const Rows& rows, int64_t* first, size_t threads);

}  // namespace nnk
