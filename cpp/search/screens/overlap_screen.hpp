// The screen for sparse rows under the inner product, Hamming and Jaccard distances.
#pragma once

#include "search/ranking/collector.hpp"
#include "search/screens/inverted_lists.hpp"

namespace nnk {

class OverlapScreen : public Screen {
 public:
  OverlapScreen(const Space& space, std::vector<Row> rows);

  void search(Collector& collector, std::span<const uint32_t> queries, Slice slice) const override;

 private:
  struct Interval {
    double middle, error;
  };

  void bound(const Space& space, const Entries& point, std::span<Interval> out) const;

  InvertedLists lists_;
  std::vector<double> nonzeros_;  // For each slot, this counts the row's values that are not zero.
};

}  // namespace nnk
