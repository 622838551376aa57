// A screen holds some rows of an index, with a cheap way to rule most of them out for a query.
#pragma once

#include <limits>
#include <span>
#include <vector>

#include "common/archive.hpp"
#include "search/distance/space.hpp"

namespace nnk {

class Collector;
struct Frame;

// Says which of `count` equal slices of a screen's rows one thread takes.
struct Slice {
  size_t index = 0, count = 1;
};

// The base class rules nothing out, so the collector measures every row exactly.
class Screen {
 public:
  explicit Screen(std::vector<Row> rows, size_t row_bytes = 0)
      : rows(std::move(rows)), row_bytes_(row_bytes) {}
  virtual ~Screen() = default;

  // Offers the collector every row that could be a neighbour of the listed queries.
  virtual void search(Collector& collector, std::span<const uint32_t> queries, Slice slice) const;

  // Returns about how many bytes one query reads here, or 0 if the screen's rows cannot be divided
  // among threads.
  virtual size_t scan_bytes() const { return rows.size() * row_bytes_; }

  // Returns a number by which to sort queries, such that queries with close numbers read much the
  // same memory. It is 0 in a screen where the order of queries does not matter.
  virtual uint32_t locality(const Point&) const { return 0; }

  // Writes the locality of each of the queries in [first, last), which a screen may find faster for
  // many queries together.
  virtual void locate(const Space& queries, size_t first, size_t last, uint32_t* localities) const;

  // Whether the localities from `locate` put queries in the order of the screen's cells.
  virtual bool has_cells() const { return false; }

  // Returns the frame that the rows are rounded in if they are screened by dot products, and
  // otherwise null.
  virtual const Frame* frame() const { return nullptr; }

  // Each kind of screen that can be saved has a constructor that reads back all that this writes.
  virtual void save(Writer& writer) const { writer.array(rows); }

  std::vector<Row> rows;  // The row in each *slot*, which is a position in the screen's own order.

 private:
  size_t row_bytes_;
};

}  // namespace nnk
