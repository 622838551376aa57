// The key of a row is Σv², Σ|v| or max|v| of its differences v from the query, in the metric's
// floor norm r, which is never above the metric's own norm p. So the key bounds the distance from
// below, and since ‖v‖ₚ ≤ width^(1/p − 1/r) ‖v‖ᵣ, `spread_` times the key bounds it from above.
//
// A node is skipped by its *gaps*: gaps[j] is a lower bound on how much the query differs in column
// j from any row below the node. It starts as the query's distance from the root's box in that
// column. The far child's rows all lie beyond its face (`left_high` or `right_low`), so they differ
// from the query by at least the distance to that face, and still by the old gap, and hence by the
// larger of the two. The key grows with each |v|, so the key of the gaps is at most that of any row
// below.
//
// The unit is a power of two, so scaling does not round the coordinates. A float64 key of at most
// eight terms is within a relative 2⁻⁴⁹ of the true one, and its float32 is within 2⁻²⁴. To cover
// that, lower bounds give up 2⁻²¹ and upper bounds 2⁻²⁰. A key that is too large for float32 counts
// as the largest float in a lower bound, and as infinity in an upper one. Underflow is covered by
// adding 2⁻¹²⁰ to the upper bounds and to the collector's limit.
#include "search/screens/tree.hpp"

#include <array>
#include <cmath>

#include "common/parallel.hpp"

namespace nnk {
namespace {

// A leaf is scanned a vector at a time, whereas a node costs a mispredicted branch. So leaves are
// large, and hold four of the widest vectors.
constexpr size_t kLeafRows = 64;
// Fewer rows than this are built faster than another thread wakes.
constexpr size_t kRowsPerTask = 8192;
// Splits are uneven, so each thread gets several subtrees.
constexpr size_t kSubtreesPerThread = 4;
// Each side of a split has at least one row in this many, so the depth is at most 11 · log₂ rows.
constexpr size_t kMostUneven = 16;
// A split needs to know the widest column only roughly, so it looks at a sample. The sample is
// larger near the root, where a poor choice costs more.
constexpr size_t kLargeNode = 1024, kSampleOfLargeNode = 128, kSampleOfSmallNode = 24;
// A query's locality is the node that it reaches at this depth. The 2¹² nodes there, of 32 bytes
// each, stay in the cache, and so do the rows below one of them.
constexpr int kLocalityLevels = 12;

// Returns the magnitude that keys are scaled by. A float32 key holds distances from 2⁻⁸⁰ to 2⁴⁴
// times that magnitude, so it must follow the spacing of ordinary rows, and not a fill value. A
// column's spacing is the difference an eighth of the way up among those in a sample, and the rows'
// spacing is the median of that over the columns.
double magnitude_of(const Space& space, std::span<const Row> rows, double peak) {
  const size_t width = space.rows.width();
  std::vector<std::vector<double>> gaps(width);
  std::vector<double> previous;
  Point point;
  for (const Row row : sample_of(rows, 64)) {
    space.load(row, point);
    for (size_t j = 0; j < previous.size(); ++j) {
      if (point.values[j] != previous[j])
        gaps[j].push_back(std::abs(point.values[j] - previous[j]));
    }
    previous.assign(point.values.data(), point.values.data() + width);
  }
  std::vector<double> typical;
  for (std::vector<double>& column : gaps) {
    std::ranges::sort(column);
    if (!column.empty()) typical.push_back(column[column.size() / 8]);
  }
  if (typical.empty()) return peak;
  std::ranges::sort(typical);
  // The lower end of the clamp keeps every coordinate finite.
  return std::clamp(typical[typical.size() / 2] * 0x1p16, peak * 0x1p-900, peak);
}

}  // namespace

template <size_t kWidth>
class Tree::Builder {
 public:
  static void build(Tree& tree, const Space& space, size_t threads) {
    if constexpr (kWidth < kLargestWidth) {
      if (tree.width_ > kWidth) return Builder<kWidth + 1>::build(tree, space, threads);
    }
    Builder(tree).run(space, threads);
  }

 private:
  struct Item {
    std::array<double, kWidth> x;
    Row row;
  };
  struct Range {
    size_t first, last;
  };
  struct Subtree {
    std::vector<Node> nodes;
    Box box;
  };

  explicit Builder(Tree& tree) : tree_(tree), items_(tree.rows.size()) {}

  void run(const Space& space, size_t threads) {
    const size_t count = tree_.rows.size();
    parallel_ranges(count, kRowsPerTask, threads, [&](size_t first, size_t last, size_t) {
      Point point;
      for (size_t i = first; i < last; ++i) {
        const Row row = items_[i].row = tree_.rows[i];
        if (space.metric.unit_rows) space.load(row, point);
        for (size_t j = 0; j < kWidth; ++j) {
          const double value = space.metric.unit_rows ? point.values[j] : space.rows.at(row, j);
          items_[i].x[j] = value * tree_.unit_;
        }
      }
    });

    // The top levels are split one level at a time, until there is a subtree for every thread.
    std::vector<Range> ranges{{0, count}};
    std::vector<std::vector<uint32_t>> columns;
    for (size_t size = count;
         threads > 1 && ranges.size() < kSubtreesPerThread * threads && size > kRowsPerTask;
         size /= 2) {
      std::vector<Range> halves(2 * ranges.size());
      columns.emplace_back(ranges.size());
      parallel_for(ranges.size(), threads, [&](size_t i, size_t) {
        const size_t middle = split(ranges[i], columns.back()[i]);
        halves[2 * i] = {ranges[i].first, middle};
        halves[2 * i + 1] = {middle, ranges[i].last};
      });
      ranges = std::move(halves);
    }
    std::vector<Subtree> subtrees(ranges.size());
    parallel_for(ranges.size(), threads, [&](size_t i, size_t) {
      std::vector<Node> nodes;
      subtrees[i].box = grow(ranges[i], nodes);
      subtrees[i].nodes = std::move(nodes);
    });
    for (; !columns.empty(); columns.pop_back()) {
      for (size_t i = 0; i < columns.back().size(); ++i) {
        Subtree joined{{Node{}}, subtrees[2 * i].box};
        const auto &left = subtrees[2 * i].nodes, &right = subtrees[2 * i + 1].nodes;
        joined.nodes[0] = join(joined.box, subtrees[2 * i + 1].box, columns.back()[i], left.size());
        joined.nodes.insert(joined.nodes.end(), left.begin(), left.end());
        joined.nodes.insert(joined.nodes.end(), right.begin(), right.end());
        subtrees[i] = std::move(joined);
      }
    }
    tree_.nodes_ = std::move(subtrees[0].nodes);
    tree_.box_ = subtrees[0].box;
  }

  // Returns the parent node of two boxes, and grows the left box to hold both.
  static Node join(Box& left, const Box& right, uint32_t column, size_t left_nodes) {
    const Node node{
        left.high[column], right.low[column], 0, 0, static_cast<uint32_t>(left_nodes + 1), column};
    for (size_t j = 0; j < kWidth; ++j) {
      left.low[j] = std::min(left.low[j], right.low[j]);
      left.high[j] = std::max(left.high[j], right.high[j]);
    }
    return node;
  }

  Box box_of(Range range, size_t step) const {
    Box box{};
    for (size_t j = 0; j < kWidth; ++j) box.low[j] = box.high[j] = items_[range.first].x[j];
    for (size_t i = range.first; i < range.last; i += step) {
      for (size_t j = 0; j < kWidth; ++j) {
        box.low[j] = std::min(box.low[j], items_[i].x[j]);
        box.high[j] = std::max(box.high[j], items_[i].x[j]);
      }
    }
    return box;
  }

  // Splits along a sample's widest column, at the middle of its range. If that leaves too few rows
  // on one side, it splits at the median instead.
  size_t split(Range range, uint32_t& column) {
    const size_t count = range.last - range.first;
    if (count > kRowsPerTask) checkpoint();
    const Box box =
        box_of(range, 1 + count / (count > kLargeNode ? kSampleOfLargeNode : kSampleOfSmallNode));
    size_t widest = 0;
    for (size_t j = 1; j < kWidth; ++j) {
      if (box.high[j] - box.low[j] > box.high[widest] - box.low[widest]) widest = j;
    }
    column = static_cast<uint32_t>(widest);
    const double cut = (box.low[widest] + box.high[widest]) / 2;
    Item* items = &items_[range.first];
    size_t below = 0;
    // This loop always swaps, so that there is no branch to mispredict.
    for (size_t i = 0; i < count; ++i) {
      const bool is_below = items[i].x[widest] < cut;
      std::swap(items[i], items[below]);
      below += is_below;
    }
    if (kMostUneven * std::min(below, count - below) >= count) return range.first + below;
    std::nth_element(items, items + count / 2, items + count,
                     [=](const Item& a, const Item& b) { return a.x[widest] < b.x[widest]; });
    return range.first + count / 2;
  }

  Box grow(Range range, std::vector<Node>& nodes) {
    const size_t count = range.last - range.first, at = nodes.size();
    nodes.push_back({0, 0, static_cast<uint32_t>(range.first), static_cast<uint32_t>(count), 0, 0});
    if (count <= kLeafRows) {
      double* leaf = &tree_.coordinates_[range.first * kWidth];
      for (size_t i = 0; i < count; ++i) {
        const Item& item = items_[range.first + i];
        tree_.rows[range.first + i] = item.row;
        for (size_t j = 0; j < kWidth; ++j) leaf[j * count + i] = item.x[j];
      }
      return count ? box_of(range, 1) : empty_box();
    }
    uint32_t column;
    const size_t middle = split(range, column);
    Box box = grow({range.first, middle}, nodes);
    const size_t left_nodes = nodes.size() - at - 1;
    const Box right = grow({middle, range.last}, nodes);
    nodes[at] = join(box, right, column, left_nodes);
    return box;
  }

  static Box empty_box() {
    Box box;
    std::ranges::fill(box.low, std::numeric_limits<double>::infinity());
    std::ranges::fill(box.high, -std::numeric_limits<double>::infinity());
    return box;
  }

  Tree& tree_;
  Buffer<Item> items_;
};

template <Norm kNorm>
struct Tree::Walk {
  static double term(double gap) { return kNorm == Norm::l2 ? gap * gap : gap; }

  // Every row below `node` differs from the point by at least gaps[j] in column j.
  void visit(const Node* node) {
    if (own.sole_groups && own.sole_groups[node - tree.nodes_.data()] == own.group) return;
    if (!node->right) {
      const Leaf leaf{&tree.coordinates_[node->first * tree.width_], tree.width_, node->count,
                      node->first};
      const size_t before = list.size;
      tree.kernels_.scan_leaf(leaf, point, kNorm, tree.spread_, list);
      // The key's error counts once for this row, and once for any row that it is compared with.
      for (size_t i = before; tree.key_error_ && i < list.size; ++i)
        list.upper[i] += static_cast<float>(2 * tree.key_error_);
      collector.prune_if_due(0);
      return;
    }
    const double past_left = point[node->column] - node->left_high;
    const double before_right = node->right_low - point[node->column];
    const bool left_first = past_left < before_right;
    visit(node + (left_first ? 1 : node->right));

    const double saved = gaps[node->column];
    gaps[node->column] = std::max(saved, term(std::max({past_left, before_right, 0.})));
    if (within_limit()) visit(node + (left_first ? node->right : 1));
    gaps[node->column] = saved;
  }

  bool within_limit() const {
    double key = 0;
    for (size_t j = 0; j < tree.width_; ++j) {
      key = kNorm == Norm::max ? std::max(key, gaps[j]) : key + gaps[j];
    }
    return std::min<double>(key, std::numeric_limits<float>::max()) * (1 - 0x1p-21) <= list.limit;
  }

  static void run(const Tree& tree, Collector& collector, Shortlist& list, OwnGroup own,
                  const double* values) {
    Walk walk{tree, collector, list, own, {}, {}};
    for (size_t j = 0; j < tree.width_; ++j) {
      const double x = walk.point[j] = values[j] * tree.unit_;
      walk.gaps[j] = term(std::max({tree.box_.low[j] - x, x - tree.box_.high[j], 0.}));
    }
    if (walk.within_limit()) walk.visit(tree.nodes_.data());
  }

  const Tree& tree;
  Collector& collector;
  Shortlist& list;
  OwnGroup own;
  double point[kLargestWidth], gaps[kLargestWidth];
};

// A walk visits about 2^width leaves, and a row costs far more in a leaf than in a scan of codes.
// So the number of rows at which a tree pays grows fourfold with each column. With fewer than two
// leaves there is nothing to skip.
bool Tree::suits(size_t rows, size_t width) {
  return width <= kLargestWidth && rows >= (width <= 3 ? 2 * kLeafRows : size_t{4} << (2 * width));
}

Tree::Tree(const Space& space, std::vector<Row> listed, double peak, size_t threads,
           double square_error)
    : Screen(std::move(listed)),
      kernels_(space.kernels),
      width_(space.rows.width()),
      norm_(space.metric.floor().norm),
      unit_(unit_for(square_error > 0 ? peak : magnitude_of(space, rows, peak)) * 0x1p20),
      key_error_(square_error * unit_ * unit_),
      coordinates_(rows.size() * width_ + kPadding) {
  const double ratio = std::pow(width_, 1 / space.metric.p - 1 / space.metric.floor().p);
  spread_ = static_cast<float>((norm_ == Norm::l2 ? ratio * ratio : ratio) * (1 + 0x1p-20));
  std::fill_n(&coordinates_[rows.size() * width_], kPadding, 0);
  Builder<1>::build(*this, space, threads);
}

// Returns, for each node, the group that all the rows below it share, or OwnGroups::kMixed.
const int64_t* Tree::sole_groups(Collector& collector) const {
  std::vector<int64_t>& groups = collector.own_groups.notes_for(this);
  if (!groups.empty()) return groups.data();
  groups.resize(nodes_.size());
  // Children come after their parent, so going backwards meets them first.
  for (size_t i = nodes_.size(); i-- > 0;) {
    const Node& node = nodes_[i];
    if (node.right) {
      groups[i] = groups[i + 1] == groups[i + node.right] ? groups[i + 1] : OwnGroups::kMixed;
    } else {
      groups[i] = collector.own_groups.sole_group(std::span(rows).subspan(node.first, node.count),
                                                  *collector.copies);
    }
  }
  return groups.data();
}

void Tree::search(Collector& collector, std::span<const uint32_t> queries, Slice slice) const {
  if (slice.index > 0) return;
  const auto walk = norm_ == Norm::l2   ? Walk<Norm::l2>::run
                    : norm_ == Norm::l1 ? Walk<Norm::l1>::run
                                        : Walk<Norm::max>::run;
  Shortlist& list = *collector.lists_for(*this, 1);
  const int64_t* groups = collector.request.row_groups ? sole_groups(collector) : nullptr;
  for (const uint32_t query : queries) {
    collector.open(0, query, {unit_, norm_ == Norm::l2 ? 2. : 1., -key_error_});
    walk(*this, collector, list, {groups, groups ? collector.group_of(query) : 0},
         collector.point(query).values.data());
    collector.close(0);
  }
}

uint32_t Tree::locality(const Point& point) const {
  const Node* node = nodes_.data();
  for (int level = 0; level < kLocalityLevels && node->right; ++level) {
    node += point.values[node->column] * unit_ <= node->left_high ? 1 : node->right;
  }
  return static_cast<uint32_t>(node - nodes_.data());
}

}  // namespace nnk
