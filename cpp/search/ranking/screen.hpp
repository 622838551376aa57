// Some rows of an index, and a cheap way to rule most of them out.
#pragma once

#include <limits>
#include <span>
#include <vector>

#include "common/archive.hpp"
#include "search/distance/space.hpp"

namespace nnk {

class Collector;
struct Frame;

// Which of `count` equal slices of a screen's rows one thread takes.
struct Slice {
  size_t index = 0, count = 1;
};

// The base class rules nothing out, and has every row ranked exactly.
class Screen {
 public:
  explicit Screen(std::vector<Row> rows, size_t row_bytes = 0)
      : rows(std::move(rows)), row_bytes_(row_bytes) {}
  virtual ~Screen() = default;

  // Offers the collector every row that could be a neighbour of the listed queries.
  virtual void search(Collector& collector, std::span<const uint32_t> queries, Slice slice) const;

  // About how many bytes one query reads here; 0 if the screen cannot be shared among threads.
  virtual size_t scan_bytes() const { return rows.size() * row_bytes_; }

  // Queries with close values read much the same memory. 0 where that does not matter.
  virtual uint32_t locality(const Point&) const { return 0; }

  // The same for the queries [first, last), which a screen may find faster together.
  virtual void locate(const Space& queries, size_t first, size_t last, uint32_t* places) const;

  // Whether `locate` puts queries in the order of cells.
  virtual bool has_cells() const { return false; }

  // The frame that the rows are rounded in, if they are screened by dot products.
  virtual const Frame* frame() const { return nullptr; }

  // The kinds that can be saved have a constructor that reads it all back.
  virtual void save(Writer& writer) const { writer.array(rows); }

  std::vector<Row> rows;  // By slot.

 private:
  size_t row_bytes_;
};

}  // namespace nnk
