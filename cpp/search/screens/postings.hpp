// The screen for sparse rows under a norm. It is an inverted index from columns to the rows that
// use them.
#pragma once

#include "search/ranking/collector.hpp"
#include "search/screens/inverted_lists.hpp"

namespace nnk {

class Postings : public Screen {
 public:
  // Whether some dense rows are better searched here. That is so for wide one-hot rows, where most
  // pairs share no column and therefore tie.
  static bool suits(const Space& space, std::span<const Row> rows);

  Postings(const Space& space, std::vector<Row> rows, double peak);

  void search(Collector& collector, std::span<const uint32_t> queries, Slice slice) const override;

 private:
  // A row's true key differs from its computed key by at most `relative` times the computed key,
  // plus `absolute`.
  struct Error {
    double relative, absolute;
    double upper(double key) const { return key * (1 + relative) + absolute; }
    double cutoff(double limit) const { return (limit + absolute) / (1 - relative); }
  };

  double term(double value) const;
  void compute_keys(const Entries& point, double own, double* keys) const;
  double first_limit(Collector& collector, uint32_t query, const double* keys, Error error) const;

  // The key is Σ|x − q|^power_, unless `by_largest_` makes it a lower bound on the largest
  // difference.
  double power_;
  bool by_largest_;
  double unit_;
  double longest_ = 0;          // The most entries in a row.
  std::vector<double> totals_;  // Each row's key for a query at the origin.
  InvertedLists lists_;
};

}  // namespace nnk
