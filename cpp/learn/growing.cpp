// A split's gain is the rise in Σ G² / (H + ridge) over the leaves, where G and H are a leaf's sums
// of the slopes and the curvature. The tree grows in rounds, each of which splits the quarter of
// its leaves that gain most, so that a round has work for several threads.
//
// Each leaf keeps a histogram of those sums for each column. After a split, only the smaller child
// is tallied, and the larger is what remains of the parent (Ke and others, 2017).
#include "learn/growing.hpp"

#include <array>
#include <cmath>
#include <numeric>

#include "common/parallel.hpp"
#include "common/rows.hpp"

namespace nnk {
namespace {

// The cells of this many columns share a word, and are tallied together.
constexpr size_t kPacked = 4;
constexpr size_t kCellStride = kMostCategoryBins + 2;
constexpr size_t kRowsPerThread = 4096;  // Fewer rows than this do not pay for waking a thread.
// Categories are put in order by their mean slopes, shrunk by this many times the ridge.
constexpr float kOrderRidges = 3;

class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}
  size_t below(size_t count) { return next() % count; }
  bool with_chance(float chance) { return static_cast<float>(next() >> 40) < chance * 0x1p24f; }

 private:
  uint64_t next() { return scramble(state_ += 0x9e3779b97f4a7c15); }
  uint64_t state_;
};

// A column that a tree may use. Its bin b falls in the cell (b + offset) >> shift.
struct Column {
  uint16_t number;
  unsigned offset, shift;
  size_t cells;
  float chance;  // The chance that a leaf tries it.
};

struct Node {
  size_t first, last;  // Its rows are those between these two places of the order.
  size_t histograms;   // The number of its set of histograms.
  Split best;
};

}  // namespace

template <size_t kSize>
class Grower<kSize>::Work {
  using Sum = Sums<kSize>;

 public:
  Work(const Bins& bins, const Growth& growth)
      : bins_(bins), growth_(growth), shuffled_(bins.columns), earned_(bins.columns, 1) {
    std::iota(shuffled_.begin(), shuffled_.end(), 0);
    for (size_t c = 0; c < bins.columns; ++c)
      sizes_.push_back(1u + *std::max_element(bins.column(c), bins.column(c) + bins.rows));
  }

  std::vector<Split> grow(std::span<const uint32_t> rows, const Sum* slopes, uint64_t seed,
                          size_t threads) {
    rows_ = rows, slopes_ = slopes, seed_ = seed, threads_ = threads;
    choose_columns();
    pack_cells();
    std::vector<Split> splits;
    leaves_.assign(1, {0, rows.size(), 0, {}});
    examine({{0, 0}});
    while (leaves_.size() < growth_.leaves) {
      const std::vector<size_t> parents = best_leaves();
      if (parents.empty()) break;
      const size_t before = leaves_.size();
      leaves_.resize(before + parents.size());
      splits.resize(leaves_.size() - 1);
      std::vector<Children> children(parents.size());
      size_t moved = 0;
      for (const size_t parent : parents) moved += size_of(parent);
      parallel_for(parents.size(), threads_for(moved), [&](size_t i, size_t) {
        splits[before + i - 1] = sharpened(parents[i]);
        children[i] = divide(splits[before + i - 1], before + i);
      });
      if (leaves_.size() < growth_.leaves) examine(children);
    }
    for (const Split& split : splits)
      earned_[split.column] += std::max(0.f, split.gain / gain_by_chance() - 2);
    return splits;
  }

 private:
  // The two leaves that a split made. The root is given as both.
  struct Children {
    size_t smaller, larger;
  };

  size_t size_of(size_t leaf) const { return leaves_[leaf].last - leaves_[leaf].first; }
  size_t threads_for(size_t rows) const { return std::min(threads_, 1 + rows / kRowsPerThread); }
  float gain_by_chance() const { return (kSize + 2) * noise_ + 1e-20f; }
  size_t words() const { return ceil_div(columns_.size(), kPacked); }
  Sum* histogram(size_t leaf, size_t column) const {
    return &histograms_[(leaves_[leaf].histograms * words() * kPacked + column) * kCellStride];
  }

  void choose_columns() {
    Random random(seed_);
    const auto count = std::ceil(growth_.tree_columns * static_cast<float>(bins_.columns));
    columns_.resize(static_cast<size_t>(count));
    float usual = 0;
    for (const float earned : earned_)
      usual += std::sqrt(earned) / static_cast<float>(earned_.size());
    for (size_t i = 0; i < columns_.size(); ++i) {
      std::swap(shuffled_[i], shuffled_[i + random.below(shuffled_.size() - i)]);
      const uint16_t c = shuffled_[i];
      unsigned shift = 0;
      while (!bins_.categorical[c] && sizes_[c] > growth_.cells << shift) ++shift;
      const auto offset = static_cast<unsigned>(random.below(size_t{1} << shift));
      columns_[i] = {c, offset, shift, ((sizes_[c] - 1 + offset) >> shift) + 1,
                     growth_.split_columns * std::sqrt(earned_[c]) / usual};
    }
    histograms_.reserve(growth_.leaves * words() * kPacked * kCellStride);
  }

  // Copies the bag's cells together, and measures how much a useless split gains.
  void pack_cells() {
    const size_t count = rows_.size();
    cells_.reserve(words() * count), order_.reserve(count), passed_.reserve(count);
    std::iota(order_.data(), order_.data() + count, 0);
    parallel_ranges(count, kRowsPerThread, threads_, [&](size_t first, size_t last, size_t) {
      for (size_t word = 0; word < words(); ++word) {
        std::array<Column, kPacked> own;
        std::array<const uint8_t*, kPacked> from;
        for (size_t k = 0; k < kPacked; ++k) {
          own[k] = columns_[std::min(word * kPacked + k, columns_.size() - 1)];
          from[k] = bins_.column(own[k].number);
        }
        uint32_t* __restrict to = &cells_[word * count];
        for (size_t i = first; i < last; ++i) {
          uint32_t packed = 0;
          for (size_t k = 0; k < kPacked; ++k)
            packed |= (from[k][rows_[i]] + own[k].offset) >> own[k].shift << 8 * k;
          to[i] = packed;
        }
      }
    });
    double squares = 0, curvature = growth_.ridge;
    for (const Sum& own : std::span(slopes_, std::min(count, kRowsPerThread)))
      squares += own.squares(), curvature += own.curvature();
    noise_ = static_cast<float>(squares / curvature) / (kSize - 1);
  }

  // Returns the leaves that the next round splits.
  std::vector<size_t> best_leaves() const {
    std::vector<size_t> found;
    for (size_t leaf = 0; leaf < leaves_.size(); ++leaf)
      if (leaves_[leaf].best.gain > 0) found.push_back(leaf);
    const size_t count =
        std::min({found.size(), ceil_div(leaves_.size(), 4), growth_.leaves - leaves_.size()});
    std::ranges::partial_sort(
        found, found.begin() + static_cast<ptrdiff_t>(count), {},
        [&](size_t leaf) { return std::pair(-leaves_[leaf].best.gain, leaf); });
    found.resize(count);
    return found;
  }

  // Makes the histograms of new leaves, and finds the best split of each.
  void examine(const std::vector<Children>& children) {
    std::vector<std::array<Split, 2>> found(children.size() * words());
    size_t tallied = 0;
    for (const Children& own : children) tallied += (size_of(own.smaller) + 256) * words();
    parallel_for(found.size(), threads_for(tallied), [&](size_t task, size_t) {
      const Children own = children[task / words()];
      const size_t word = task % words();
      tally(own.smaller, word);
      for (size_t c = word * kPacked; c < std::min((word + 1) * kPacked, columns_.size()); ++c) {
        improve(found[task][0], own.smaller, c);
        if (own.larger == own.smaller) continue;
        Sum *rest = histogram(own.larger, c), *taken = histogram(own.smaller, c);
        for (size_t cell = 0; cell < columns_[c].cells; ++cell)
          rest[cell] = rest[cell] - taken[cell];
        improve(found[task][1], own.larger, c);
      }
    });
    for (size_t task = 0; task < found.size(); ++task) {
      for (const Split& split : found[task])
        if (Split& best = leaves_[split.parent].best; split.gain > best.gain) best = split;
    }
  }

  void tally(size_t leaf, size_t word) {
    Sum* __restrict sums = histogram(leaf, word * kPacked);
    for (size_t k = 0; k < kPacked; ++k) {
      const size_t cells = columns_[std::min(word * kPacked + k, columns_.size() - 1)].cells;
      std::fill_n(sums + k * kCellStride, cells, Sum{});
    }
    const uint32_t* __restrict cells = &cells_[word * rows_.size()];
    const Sum* __restrict slopes = slopes_;
    for (const uint32_t i : std::span(&order_[leaves_[leaf].first], size_of(leaf))) {
      const uint32_t packed = cells[i];
      const Sum own = slopes[i];
      for (size_t k = 0; k < kPacked; ++k) {
        Sum& sum = sums[k * kCellStride + (packed >> 8 * k & 255)];
        sum = sum + own;
      }
    }
  }

  // The gains of the ways to divide one leaf, whose histogram has `cells` sums.
  class Gains {
   public:
    Gains(const Sum* sums, size_t cells, const Growth& growth)
        : total_(std::accumulate(sums, sums + cells, Sum{})),
          ridge_(growth.ridge),
          least_(growth.least),
          undivided_(total_.squares() / (std::abs(total_.curvature()) + ridge_)) {}

    const Sum& total() const { return total_; }

    float of(const Sum& passed) const {
      const Sum failed = total_ - passed;
      if (std::min(passed.curvature(), failed.curvature()) < least_) return 0;
      const float here = passed.curvature() + ridge_, there = failed.curvature() + ridge_;
      return (passed.squares() * there + failed.squares() * here) / (here * there) - undivided_;
    }

   private:
    Sum total_;
    float ridge_, least_, undivided_;
  };

  // Returns the lowest passing cell of the best threshold, and its gain. Only every `step`-th
  // threshold is tried, starting from the `start`-th highest.
  std::pair<size_t, float> best_threshold(const Sum* sums, size_t cells, size_t step,
                                          size_t start) const {
    const Gains gains(sums, cells, growth_);
    std::pair<size_t, float> best{0, 0};
    Sum passed{};
    for (size_t cell = cells - 1, wait = start; cell > 0; --cell) {
      passed = passed + sums[cell];
      if (wait-- > 0) continue;
      wait = step - 1;
      if (const float gain = gains.of(passed); gain > best.second) best = {cell, gain};
    }
    return best;
  }

  // Returns the best set of categories, and its gain. The set is one category, or the first few in
  // the order of their mean slopes. That order is chosen on the same rows, so it gains by chance in
  // proportion to the number of categories, and so much is taken off.
  std::pair<uint64_t, float> best_set(const Sum* sums, size_t cells, Random& random) const {
    const Gains gains(sums, cells, growth_);
    std::pair<uint64_t, float> best{0, 0};
    std::array<std::pair<float, uint8_t>, kMostCategoryBins> order;
    const size_t target = random.below(kSize - 1);
    const float mean = gains.total().values[target] / (gains.total().curvature() + growth_.ridge);
    size_t count = 0;
    for (size_t cell = 0; cell < cells; ++cell) {
      const float curvature = sums[cell].curvature();
      if (!(curvature > 1e-4f * gains.total().curvature())) continue;
      if (const float gain = gains.of(sums[cell]); gain > best.second)
        best = {uint64_t{1} << cell, gain};
      const float excess = sums[cell].values[target] - mean * curvature;
      order[count++] = {excess / (curvature + kOrderRidges * growth_.ridge),
                        static_cast<uint8_t>(cell)};
    }
    if (count < 4) return best;
    std::sort(order.begin(), order.begin() + static_cast<ptrdiff_t>(count));
    // The categories that have no row here fail the test, so either end may be the one to pass.
    if (random.below(2)) std::reverse(order.begin(), order.begin() + static_cast<ptrdiff_t>(count));
    const float by_chance = noise_ * static_cast<float>(count - 3);
    Sum passed{};
    uint64_t set = 0;
    for (size_t i = 0; i + 1 < count; ++i) {
      passed = passed + sums[order[i].second];
      set |= uint64_t{1} << order[i].second;
      if (const float gain = gains.of(passed) - by_chance; gain > best.second) best = {set, gain};
    }
    return best;
  }

  // Replaces `best` if a split of the leaf by that column of the tree gains more.
  void improve(Split& best, size_t leaf, size_t c) const {
    const Column& column = columns_[c];
    Random random(scramble(seed_ + ((leaves_.size() * kMostLeaves + leaf) << 16) + c));
    const bool is_sure = c == (leaf + leaves_.size()) % columns_.size();  // No leaf goes untried.
    if (column.cells < 2 || !(random.with_chance(column.chance) || is_sure)) return;
    Split found{static_cast<uint8_t>(leaf), column.number};
    if (bins_.categorical[column.number]) {
      std::tie(found.test, found.gain) = best_set(histogram(leaf, c), column.cells, random);
    } else {
      const size_t step = std::max<size_t>(1, column.cells / growth_.thresholds);
      const auto [cell, gain] =
          best_threshold(histogram(leaf, c), column.cells, step, random.below(step));
      found.test = (cell << column.shift) - column.offset, found.gain = gain;
    }
    if (found.gain > best.gain) best = found;
  }

  // Returns a leaf's best split, moved to the best of all the column's bins if that gains much
  // more.
  Split sharpened(size_t leaf) const {
    Split split = leaves_[leaf].best;
    const size_t size = sizes_[split.column];
    const bool were_all_tried = size <= std::min(growth_.cells, 2 * growth_.thresholds - 1);
    // Most splits gain little more than noise would, and the best of many bins would only fit that.
    const bool is_clear = split.gain > 3 * gain_by_chance();
    if (bins_.categorical[split.column] || were_all_tried || !is_clear) return split;
    std::array<Sum, 256> sums;
    std::fill_n(sums.begin(), size, Sum{});
    const uint8_t* bins = bins_.column(split.column);
    for (const uint32_t i : std::span(&order_[leaves_[leaf].first], size_of(leaf))) {
      Sum& sum = sums[bins[rows_[i]]];
      sum = sum + slopes_[i];
    }
    if (const auto [bin, gain] = best_threshold(sums.data(), size, 1, 0);
        gain > growth_.sharper * split.gain)
      split.test = bin;
    return split;
  }

  // Moves the rows that pass a split to the end of their leaf's places, as the leaf `child`.
  Children divide(const Split& split, size_t child) {
    Node& parent = leaves_[split.parent];
    const uint8_t* __restrict bins = bins_.column(split.column);
    const uint32_t* __restrict rows = rows_.data();
    uint32_t *failed = &order_[parent.first], *const start = &passed_[parent.first],
             *passed = start;
    const auto move = [&, test = split.test](bool categorical) {
      for (const uint32_t i : std::span(&order_[parent.first], size_of(split.parent))) {
        const bool moves = passes(bins[rows[i]], categorical, test);
        *failed = *passed = i;
        passed += moves, failed += !moves;
      }
    };
    bins_.categorical[split.column] ? move(true) : move(false);
    std::copy(start, passed, failed);
    const auto middle = static_cast<size_t>(failed - order_.data());
    leaves_[child] = {middle, parent.last, child, {}};
    parent.last = middle, parent.best = {};
    if (size_of(child) <= size_of(split.parent)) return {child, split.parent};
    std::swap(parent.histograms, leaves_[child].histograms);
    return {split.parent, child};
  }

  const Bins bins_;
  const Growth growth_;
  std::vector<uint16_t> shuffled_;
  // A column *earns* what its splits gain beyond chance, and is tried the more often for it. On 32
  // tables that lowered the trees' error by 0.8%, and by more where most columns are useless.
  std::vector<float> earned_;
  std::vector<size_t> sizes_;  // The number of bins of each column.

  // The rest belongs to the tree that is being grown.
  std::span<const uint32_t> rows_;
  const Sum* slopes_ = nullptr;
  uint64_t seed_ = 0;
  size_t threads_ = 1;
  float noise_ = 0;  // About what a given split gains in one slope by chance.
  std::vector<Column> columns_;
  std::vector<Node> leaves_;
  Buffer<uint32_t> cells_;           // This holds words × the bag's rows.
  Buffer<uint32_t> order_, passed_;  // These hold places in the bag.
  Buffer<Sum> histograms_;
};

template <size_t kSize>
Grower<kSize>::Grower(const Bins& bins, const Growth& growth)
    : work_(std::make_unique<Work>(bins, growth)) {}

template <size_t kSize>
Grower<kSize>::~Grower() = default;

template <size_t kSize>
std::vector<Split> Grower<kSize>::grow(std::span<const uint32_t> rows, const Sums<kSize>* slopes,
                                       uint64_t seed, size_t threads) {
  return rows.empty() ? std::vector<Split>() : work_->grow(rows, slopes, seed, threads);
}

template class Grower<2>;
template class Grower<4>;

}  // namespace nnk
