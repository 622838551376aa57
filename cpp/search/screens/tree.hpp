// A k-d tree for rows of a few columns. Like the other screens, it only fills a shortlist.
#pragma once

#include "search/ranking/collector.hpp"

namespace nnk {

class Tree : public Screen {
 public:
  static constexpr size_t kLargestWidth = 8;

  // Whether a tree beats the 8-bit screen on so many rows.
  static bool suits(size_t rows, size_t width);

  // Under the Euclidean norm, a squared distance in the tree may differ by `square_error` from the
  // one that truly orders the rows.
  Tree(const Space& space, std::vector<Row> rows, double peak, size_t threads,
       double square_error = 0);

  void search(Collector& collector, std::span<const uint32_t> queries, Slice slice) const override;
  uint32_t locality(const Point& point) const override;

 private:
  // Along `column`, the left child's rows are at most `left_high` and the right child's at least
  // `right_low`. The left child is the next node.
  struct Node {
    double left_high, right_low;
    uint32_t first, count;  // The range of slots that a leaf holds.
    uint32_t right;         // How many nodes further on the right child is, or 0 in a leaf.
    uint32_t column;
  };
  struct Box {
    double low[kLargestWidth], high[kLargestWidth];
  };
  // A query passes over the nodes that hold only rows of its own group.
  struct OwnGroup {
    // This has an element for each node, and is null in a search without groups.
    const int64_t* sole_groups;
    int64_t group;
  };
  template <size_t kWidth>
  class Builder;
  template <Norm kNorm>
  struct Walk;

  const int64_t* sole_groups(Collector& collector) const;

  const Kernels& kernels_;
  size_t width_;
  Norm norm_;     // The norm of Metric::floor.
  float spread_;  // The metric's key is at most this many times the floor norm's key.
  double unit_;
  double key_error_;
  Box box_;
  std::vector<Node> nodes_;
  Buffer<double> coordinates_;  // The rows' values times `unit_`, stored one Leaf after another.
};

}  // namespace nnk
