// The screen for sparse rows: an inverted index from columns to the rows that use them.
#pragma once

#include "search/collector.hpp"

namespace nnk {

class Postings : public Screen {
 public:
  Postings(const Space& space, std::vector<Row> rows, double peak);

  void search(Collector& collector, std::span<const uint32_t> queries, Slice slice) const override;

 private:
  struct Entry {
    double value;  // Times unit_.
    uint32_t slot;
    int32_t column;
  };

  double term(double value) const;
  template <class Visit>
  void each_shared(const Point& point, Visit visit) const;

  double unit_;
  double power_;  // The key is Σ|x − q|^power_, or a bound on the largest difference.
  bool by_largest_;
  double longest_ = 0;          // The most entries in a row.
  std::vector<double> totals_;  // Each row's key against the origin.
  // Columns fold into a power of two of buckets, so that a huge width costs no memory.
  size_t bucket_mask_;
  std::vector<size_t> starts_;
  Buffer<Entry> entries_;
};

}  // namespace nnk
