// A level's test is the one that most raises Σ G² / (H + ridge) over the leaves, where G and H are
// a leaf's sums of the loss's slope and curvature. Each column is first tried at a few thresholds,
// placed at random, and only the winner at all of them.
#include <cmath>
#include <numeric>

#include "common/parallel.hpp"
#include "common/rows.hpp"
#include "learn/trees.hpp"

namespace nnk {
namespace {

constexpr size_t kCoarseCells = 16;
// Each tree's tests are chosen on a random *bag* of this many tenths of the rows. All the rows
// fill its leaves.
constexpr size_t kTenthsInBag = 7;
constexpr float kRidge = 1;
// The best of all thresholds replaces the best random one if it gains this many times as much. On
// 24 tables, never replacing it cost the trees 1% in error, and up to 16% where the target jumps.
constexpr float kSharper = 1.25f;

struct Split {
  size_t column = 0;
  uint64_t test = 0;  // Every row passes the default test.
  float gain = 0;
};

// kWidth is the targets' width, or 0 if that is only known at run time.
template <size_t kWidth>
class Booster {
 public:
  explicit Booster(const Boosting& task)
      : task_(task),
        bins_(task.bins),
        state_(task.seed),
        scores_(task.start, task.start + bins_.rows * width()),
        slopes_(task.trained * step()),
        curvatures_(task.trained * width()),
        leaves_(bins_.rows),
        columns_(bins_.columns) {
    std::iota(columns_.begin(), columns_.end(), 0);
    for (size_t c = 0; c < bins_.columns; ++c)
      sizes_.push_back(1u + *std::max_element(bins_.column(c), bins_.column(c) + bins_.rows));
  }

  Grown run() {
    double least = differentiate();
    size_t best = 0;
    for (size_t count = 1; count <= task_.most_trees && count <= best + task_.patience; ++count) {
      checkpoint();
      grow();
      if (const double loss = differentiate(); loss < least) least = loss, best = count;
    }
    grown_.columns.resize(best * task_.depth);
    grown_.tests.resize(best * task_.depth);
    grown_.leaves.resize((best << task_.depth) * width());
    return std::move(grown_);
  }

 private:
  size_t width() const { return kWidth ? kWidth : task_.width; }
  // A row has `width` slopes, and then the mean of their curvatures.
  size_t step() const { return width() + 1; }
  size_t below(size_t count) { return scramble(state_ += 0x9e3779b97f4a7c15) % count; }

  // Sets the training rows' downhill slopes and curvatures, and returns the loss on the held-out
  // rows.
  double differentiate() {
    std::vector<float> means(width());
    double loss = 0;
    for (size_t i = 0; i < bins_.rows; ++i) {
      const float *scores = &scores_[i * width()], *targets = task_.targets + i * width();
      const float weight = task_.weights[i];
      if (!task_.classifies) {
        std::copy_n(scores, width(), means.data());
      } else if (width() == 1) {
        means[0] = 1 / (1 + std::exp(std::clamp(-scores[0], -30.f, 30.f)));
      } else {
        const float peak = *std::max_element(scores, scores + width());
        float total = 0;
        for (size_t j = 0; j < width(); ++j)
          total += means[j] = std::exp(std::max(scores[j] - peak, -30.f));
        for (float& mean : means) mean /= total;
      }
      if (i >= task_.trained) {
        loss += weight * loss_of(means.data(), targets);
        continue;
      }
      float total = 0;
      for (size_t j = 0; j < width(); ++j) {
        slopes_[i * step() + j] = weight * (targets[j] - means[j]);
        total += curvatures_[i * width() + j] =
            task_.classifies ? weight * means[j] * (1 - means[j]) : weight;
      }
      slopes_[i * step() + width()] = total / static_cast<float>(width());
    }
    return loss;
  }

  float loss_of(const float* means, const float* targets) const {
    float sum = 0;
    for (size_t j = 0; j < width(); ++j)
      sum += task_.classifies ? means[j] * targets[j] : std::pow(means[j] - targets[j], 2.f);
    if (!task_.classifies) return sum;
    return -std::log(1e-7f + (width() == 1 && targets[0] == 0 ? 1 - means[0] : sum));
  }

  void grow() {
    in_bag_.clear(), out_of_bag_.clear();
    for (uint32_t i = 0; i < task_.trained; ++i)
      (below(10) < kTenthsInBag ? in_bag_ : out_of_bag_).push_back(i);
    std::fill(leaves_.begin(), leaves_.end(), 0);
    const auto tried =
        static_cast<size_t>(std::ceil(task_.column_share * static_cast<float>(bins_.columns)));
    for (size_t level = 0; level < task_.depth; ++level) {
      n_leaves_ = size_t{1} << level;
      Split best;
      for (size_t i = 0; i < tried; ++i) {
        std::swap(columns_[i], columns_[i + below(columns_.size() - i)]);
        const size_t c = columns_[i];
        const Split split = bins_.categorical[c] ? best_set(c) : best_threshold(c, kCoarseCells);
        if (split.gain > best.gain) best = split;
      }
      if (!bins_.categorical[best.column] && sizes_[best.column] > kCoarseCells) {
        const Split sharp = best_threshold(best.column, 256);
        if (sharp.gain > kSharper * best.gain) best = sharp;
      }
      grown_.columns.push_back(static_cast<int32_t>(best.column));
      grown_.tests.push_back(best.test);
      apply_test(bins_.column(best.column), bins_.rows, bins_.categorical[best.column], best.test,
                 leaves_.data());
    }
    std::vector<float> sums(width() << task_.depth), curvatures(sums.size(), kRidge);
    for (size_t i = 0; i < task_.trained; ++i) {
      for (size_t j = 0; j < width(); ++j) {
        sums[leaves_[i] * width() + j] += slopes_[i * step() + j];
        curvatures[leaves_[i] * width() + j] += curvatures_[i * width() + j];
      }
    }
    for (size_t at = 0; at < sums.size(); ++at) sums[at] *= task_.rate / curvatures[at];
    for (size_t i = 0; i < bins_.rows; ++i)
      for (size_t j = 0; j < width(); ++j)
        scores_[i * width() + j] += sums[leaves_[i] * width() + j];
    grown_.leaves.insert(grown_.leaves.end(), sums.begin(), sums.end());
  }

  // Sums the slopes and curvatures of the rows in the bag. `histogram_` receives
  // cells × leaves × `step` sums, and `totals_` receives leaves × `step`.
  void tally(size_t column, size_t cells, size_t offset, size_t shift) {
    const size_t line = n_leaves_ * step();
    histogram_.assign(cells * line, 0);
    const uint8_t *bins = bins_.column(column), *leaves = leaves_.data();
    float* __restrict histogram = histogram_.data();
    const float* __restrict slopes = slopes_.data();
    for (const size_t i : in_bag_) {
      float* sums = histogram + ((bins[i] + offset) >> shift) * line + leaves[i] * step();
      for (size_t j = 0; j < step(); ++j) sums[j] += slopes[i * step() + j];
    }
    totals_.assign(line, 0);
    for (size_t cell = 0; cell < cells; ++cell) add(cell, totals_);
    passed_.assign(line, 0);
    unsplit_ = 0;
    unsplit_ = gain_of(passed_.data());
  }

  void add(size_t cell, std::vector<float>& sums) const {
    for (size_t at = 0; at < sums.size(); ++at) sums[at] += histogram_[cell * sums.size() + at];
  }

  float gain_of(const float* passed) const {
    float gain = 0;
    for (size_t at = 0; at < totals_.size(); at += step()) {
      float passed_squares = 0, failed_squares = 0;
      for (size_t j = at; j < at + width(); ++j) {
        passed_squares += passed[j] * passed[j];
        failed_squares += (totals_[j] - passed[j]) * (totals_[j] - passed[j]);
      }
      const float here = passed[at + width()] + kRidge;
      const float there = std::abs(totals_[at + width()] - passed[at + width()]) + kRidge;
      gain += (passed_squares * there + failed_squares * here) / (here * there);
    }
    return gain - unsplit_;
  }

  Split best_threshold(size_t column, size_t most_cells) {
    size_t shift = 0;
    while (sizes_[column] > most_cells << shift) ++shift;
    const size_t offset = below(size_t{1} << shift);
    const size_t cells = ((sizes_[column] - 1 + offset) >> shift) + 1;
    tally(column, cells, offset, shift);
    Split best;
    for (size_t cell = cells - 1; cell > 0; --cell) {
      add(cell, passed_);
      if (const float gain = gain_of(passed_.data()); gain > best.gain)
        best = {column, (cell << shift) - offset, gain};
    }
    return best;
  }

  // Returns the best set of categories, which is either one category or the first few in the order
  // of their mean slopes within one leaf. That order comes from the rows outside the bag, or else a
  // column of many categories would always seem to gain.
  Split best_set(size_t column) {
    const size_t cells = sizes_[column];
    tally(column, cells, 0, 0);
    Split best;
    for (size_t cell = 0; cell < cells; ++cell) {
      if (const float gain = gain_of(&histogram_[cell * totals_.size()]); gain > best.gain)
        best = {column, uint64_t{1} << cell, gain};
    }
    if (cells < 5) return best;
    float slopes[kMostCategoryBins] = {}, curvatures[kMostCategoryBins] = {};
    const size_t leaf = leaves_[below(task_.trained)], target = below(width());
    for (const size_t i : out_of_bag_) {
      const float counted = leaves_[i] == leaf ? 1 : 0.1f;
      slopes[bins_.column(column)[i]] += counted * slopes_[i * step() + target];
      curvatures[bins_.column(column)[i]] += counted * slopes_[i * step() + width()];
    }
    std::vector<std::pair<float, size_t>> order;
    for (size_t cell = 0; cell < cells; ++cell)
      order.emplace_back(slopes[cell] / (curvatures[cell] + kRidge), cell);
    std::ranges::sort(order);
    uint64_t set = 0;
    for (const auto& [mean, cell] : order) {
      add(cell, passed_);
      set |= uint64_t{1} << cell;
      if (const float gain = gain_of(passed_.data()); gain > best.gain) best = {column, set, gain};
    }
    return best;
  }

  const Boosting& task_;
  const Bins& bins_;
  uint64_t state_;
  std::vector<float> scores_, slopes_, curvatures_, histogram_, totals_, passed_;
  std::vector<uint8_t> leaves_;
  std::vector<size_t> columns_, sizes_;
  std::vector<uint32_t> in_bag_, out_of_bag_;
  size_t n_leaves_ = 1;
  float unsplit_ = 0;
  Grown grown_;
};

}  // namespace

Grown boost(const Boosting& boosting) {
  return boosting.width == 1 ? Booster<1>(boosting).run() : Booster<0>(boosting).run();
}

}  // namespace nnk
