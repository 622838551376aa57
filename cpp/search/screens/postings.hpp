// The screen for sparse rows: an inverted index from columns to the rows that use them.
#pragma once

#include "search/ranking/collector.hpp"
#include "search/screens/inverted_lists.hpp"

namespace nnk {

class Postings : public Screen {
 public:
  // Whether dense rows are better searched here, as wide one-hot rows are: most pairs share no
  // column, and tie.
  static bool suits(const Space& space, std::span<const Row> rows);

  Postings(const Space& space, std::vector<Row> rows, double peak);

  void search(Collector& collector, std::span<const uint32_t> queries, Slice slice) const override;

 private:
  // A row's true key is within `relative` times its computed key, plus `absolute`, of that.
  struct Error {
    double relative, absolute;
    double upper(double key) const { return key * (1 + relative) + absolute; }
    double cutoff(double limit) const { return (limit + absolute) / (1 - relative); }
  };

  double term(double value) const;
  void compute_keys(const Entries& point, double own, double* keys) const;
  double first_limit(Collector& collector, uint32_t query, const double* keys, Error error) const;

  double power_;  // The key is Σ|x − q|^power_, or a bound on the largest difference.
  bool by_largest_;
  double unit_;
  double longest_ = 0;          // The most entries in a row.
  std::vector<double> totals_;  // Each row's key against the origin.
  InvertedLists lists_;
};

}  // namespace nnk
