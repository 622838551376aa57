// A classifier keeps each row's odds or probabilities, and not its scores. A tree then multiplies
// those by the exponentials of its leaves, so that no row needs an exponential of its own.
//
// All the classes share a tree, whose leaves hold a value for each. With more than three classes,
// the splits are chosen on three random mixtures of the classes' slopes (Iosipoi and Vakhrushev,
// 2022).
#include "learn/boosting.hpp"

#include <Eigen/Core>
#include <cmath>
#include <cstring>

#include "common/parallel.hpp"
#include "common/rows.hpp"

namespace nnk {
namespace {

// The rows are cut into *shards*, whose sums are added in order whatever thread made them.
constexpr size_t kMostShards = 64, kFewestShardRows = 4096;
constexpr float kLeastChance = 1e-15f;  // This keeps products of two chances from being denormal.
constexpr float kLongestStep = 5;       // The most that a Newton step may move a logit.

// A loss keeps `width` values of *state* for each row. It gives:
//   start        the state for a row's first scores;
//   change       what a leaf's value means to the state, and `apply`, which makes that change;
//   steepness    about the length of the row's slopes;
//   add          the row's weighted slopes and curvatures, added to those of a leaf;
//   slopes       the same, as the grower takes them;
//   of           the row's loss;
//   draw         a new random choice of what `slopes` gives, for the next tree.
struct Squared {
  static constexpr size_t kSize = 2;
  static constexpr size_t width = 1;

  void start(const float* scores, float* state) const { *state = *scores; }
  float change(float value) const { return value; }
  void apply(const float* change, float* state) const { *state += *change; }
  float steepness(const float* state, float target) const { return std::abs(target - *state); }
  Sums<2> slopes(const float* state, float target, float weight) const {
    return {weight * (target - *state), weight};
  }
  void add(const float* state, float target, float weight, float* sums) const {
    sums[0] += weight * (target - *state), sums[1] += weight;
  }
  float of(const float* state, float target) const { return (target - *state) * (target - *state); }
  void draw(uint64_t) {}
};

struct Logistic {
  static constexpr size_t kSize = 2;
  static constexpr size_t width = 1;

  void start(const float* scores, float* odds) const {
    *odds = std::exp(std::clamp(*scores, -30.f, 30.f));
  }
  float change(float value) const { return std::exp(value); }
  void apply(const float* change, float* odds) const {
    *odds = std::min(std::max(*odds * *change, kLeastChance), 1 / kLeastChance);
  }
  float steepness(const float* odds, float target) const {
    return std::abs(slopes(odds, target, 1).values[0]);
  }
  Sums<2> slopes(const float* odds, float target, float weight) const {
    const float no = 1 / (1 + *odds), yes = *odds * no;
    return {weight * (target * no - (1 - target) * yes), weight * yes * no};
  }
  void add(const float* odds, float target, float weight, float* sums) const {
    const Sums<2> own = slopes(odds, target, weight);
    sums[0] += own.values[0], sums[1] += own.values[1];
  }
  float of(const float* odds, float target) const {
    return std::log(1 + (target > 0 ? 1 / *odds : *odds));
  }
  void draw(uint64_t) {}
};

class Softmax {
  static constexpr size_t kSlopes = 3;  // Seven mixtures were no better on four tables.
  using Given = Eigen::Map<const Eigen::ArrayXf>;

 public:
  static constexpr size_t kSize = kSlopes + 1;
  const size_t width;

  explicit Softmax(size_t classes) : width(classes), mixtures_(classes, Eigen::Array4f::Zero()) {}

  void start(const float* scores, float* chances) const {
    const float peak = given(scores).maxCoeff();
    for (size_t j = 0; j < width; ++j) chances[j] = std::exp(std::max(scores[j] - peak, -30.f));
    const float total = given(chances).sum();
    for (size_t j = 0; j < width; ++j) chances[j] /= total;
  }
  float change(float value) const { return std::exp(value); }
  void apply(const float* __restrict change, float* __restrict chances) const {
    const float factor = 1 / (given(chances) * given(change)).sum();
    for (size_t j = 0; j < width; ++j)
      chances[j] = std::max(chances[j] * change[j] * factor, kLeastChance);
  }
  float steepness(const float* chances, float target) const {
    return std::abs(1 - chances[static_cast<size_t>(target)]);
  }
  Sums<kSize> slopes(const float* chances, float target, float weight) const {
    Eigen::Array4f mixed = mixtures_[static_cast<size_t>(target)];
    for (size_t j = 0; j < width; ++j) mixed -= chances[j] * mixtures_[j];
    mixed[kSlopes] = (given(chances) * (1 - given(chances))).abs().sum() / 2;
    Sums<kSize> found;
    Eigen::Array4f::Map(found.values) = weight * mixed;
    return found;
  }
  void add(const float* __restrict chances, float target, float weight,
           float* __restrict sums) const {
    for (size_t j = 0; j < width; ++j) {
      const float weighted = weight * chances[j];
      sums[j] -= weighted, sums[width + j] += weighted * std::abs(1 - chances[j]);
    }
    sums[static_cast<size_t>(target)] += weight;
  }
  float of(const float* chances, float target) const {
    return -std::log(chances[static_cast<size_t>(target)]);
  }
  void draw(uint64_t seed) {
    for (size_t j = 0; j < width; ++j) {
      for (size_t k = 0; k < kSlopes; ++k) {
        const float sign = scramble(seed + j) >> k & 1 ? 1 : -1;
        mixtures_[j][static_cast<Eigen::Index>(k)] = width <= kSlopes ? j == k : sign;
      }
    }
  }

 private:
  Given given(const float* data) const { return {data, static_cast<Eigen::Index>(width)}; }

  std::vector<Eigen::Array4f> mixtures_;  // This holds each class's factor in each mixture.
};

template <class Loss>
class BoosterFor final : public Booster {
 public:
  BoosterFor(const Boosting& task, Loss loss)
      : task_(task),
        loss_(loss),
        grower_(task.bins, task.growth),
        shard_rows_(
            round_up(std::max(ceil_div(rows(), kMostShards), kFewestShardRows), kSplitRows)),
        shards_(ceil_div(rows(), shard_rows_)),
        states_(rows() * width()),
        leaves_(rows()),
        bag_(task.trained),
        slopes_(task.trained) {
    loss_.start(task.start, state(0));
    for (size_t i = 1; i < rows(); ++i) std::copy_n(state(0), width(), state(i));
    step(std::vector<float>(width()), 1);
  }

  double grow(size_t threads) override {
    const std::vector<Split> splits = grower_.grow(drawn(threads), slopes_.data(), seed(), threads);
    const size_t first = grown_.parents.size();
    grown_.sizes.push_back(static_cast<uint8_t>(splits.size()));
    for (const Split& split : splits) {
      grown_.parents.push_back(split.parent);
      grown_.columns.push_back(split.column);
      grown_.tests.push_back(split.test);
    }
    const std::vector<float> sums =
        leaf_sums({splits.size(), grown_.parents.data() + first, grown_.columns.data() + first,
                   grown_.tests.data() + first},
                  threads);
    std::vector<float> values(sums.size() / 2);
    const float longest = task_.classifies ? kLongestStep : INFINITY;
    for (size_t at = 0; at < values.size(); ++at) {
      const float* own = &sums[at + at / width() * width()];
      values[at] =
          task_.rate * std::clamp(own[0] / (own[width()] + task_.ridge), -longest, longest);
    }
    grown_.leaves.insert(grown_.leaves.end(), values.begin(), values.end());
    step(std::move(values), threads);
    return loss();
  }

  double loss() const override { return total(&Shard::loss); }
  const Grown& grown() const override { return grown_; }

 private:
  struct Shard {
    std::vector<float> sums;
    double loss, steepness;
    size_t drawn;
  };

  size_t rows() const { return task_.bins.rows; }
  size_t width() const { return loss_.width; }
  float* state(size_t row) const { return &states_[row * width()]; }
  uint64_t seed() const { return scramble(task_.seed * 0x9e3779b97f4a7c15 + grown_.sizes.size()); }

  double total(double Shard::* part) const {
    double sum = 0;
    for (const Shard& shard : shards_) sum += shard.*part;
    return sum;
  }

  // Calls body(shard, first, middle, last), where the shard's held-out rows start at `middle`.
  template <class Body>
  void for_shards(size_t threads, Body body) {
    parallel_ranges(rows(), shard_rows_, threads, [&](size_t first, size_t last, size_t) {
      body(shards_[first / shard_rows_], first, std::clamp(task_.trained, first, last), last);
    });
  }

  // Draws the bag, and sets its slopes. A row that is less likely to be drawn weighs more.
  std::span<const uint32_t> drawn(size_t threads) {
    const double mean = total(&Shard::steepness) / static_cast<double>(task_.trained) + 1e-30;
    const float base = task_.bag * (1 - task_.favour);
    const auto rise = static_cast<float>(task_.bag * task_.favour / mean);
    const uint64_t salt = scramble(seed());
    loss_.draw(~salt);
    for_shards(threads, [&](Shard& shard, size_t first, size_t middle, size_t) {
      const auto chance_of = [&](size_t i) {
        const float steepness = task_.weights[i] * loss_.steepness(state(i), task_.targets[i]);
        return std::min(base + rise * steepness, 1.f);
      };
      size_t end = first;
      for (size_t i = first; i < middle; ++i) {
        bag_[end] = static_cast<uint32_t>(i);
        end += static_cast<float>(static_cast<int32_t>(scramble(salt + i) >> 40)) <
               chance_of(i) * 0x1p24f;
      }
      for (size_t at = first; at < end; ++at) {
        const size_t i = bag_[at];
        slopes_[at] = loss_.slopes(state(i), task_.targets[i], task_.weights[i] / chance_of(i));
      }
      shard.drawn = end - first;
    });
    size_t count = shards_[0].drawn;
    for (size_t s = 1; s * shard_rows_ < task_.trained; count += shards_[s++].drawn) {
      std::memmove(&bag_[count], &bag_[s * shard_rows_], shards_[s].drawn * sizeof bag_[0]);
      std::memmove(&slopes_[count], &slopes_[s * shard_rows_],
                   shards_[s].drawn * sizeof slopes_[0]);
    }
    return {bag_.data(), count};
  }

  // Finds each row's leaf. Returns, for each leaf, its `width` slopes and then its curvatures.
  std::vector<float> leaf_sums(const Splits& tree, size_t threads) {
    std::vector<float> sums((tree.count + 1) * 2 * width());
    for_shards(threads, [&](Shard& shard, size_t first, size_t middle, size_t last) {
      find_leaves(task_.kernels, tree, task_.bins, first, last, &leaves_[first]);
      shard.sums.assign(sums.size(), 0);
      for (size_t i = first; i < middle; ++i)
        loss_.add(state(i), task_.targets[i], task_.weights[i],
                  &shard.sums[leaves_[i] * 2 * width()]);
    });
    for (const Shard& shard : shards_)
      for (size_t at = 0; at < sums.size(); ++at) sums[at] += shard.sums[at];
    return sums;
  }

  // Adds its leaf's values to each row's scores, and measures the result.
  void step(std::vector<float> values, size_t threads) {
    for (float& value : values) value = loss_.change(value);
    for_shards(threads, [&](Shard& shard, size_t first, size_t middle, size_t last) {
      for (size_t i = first; i < last; ++i) loss_.apply(&values[leaves_[i] * width()], state(i));
      float steepness = 0;
      for (size_t i = first; i < middle; ++i)
        steepness += task_.weights[i] * loss_.steepness(state(i), task_.targets[i]);
      double loss = 0;
      for (size_t i = middle; i < last; ++i)
        loss += task_.weights[i] * loss_.of(state(i), task_.targets[i]);
      shard.steepness = steepness, shard.loss = loss;
    });
  }

  const Boosting task_;
  Loss loss_;
  Grower<Loss::kSize> grower_;
  const size_t shard_rows_;
  std::vector<Shard> shards_;
  Buffer<float> states_;
  std::vector<uint8_t> leaves_;
  Buffer<uint32_t> bag_;
  Buffer<Sums<Loss::kSize>> slopes_;
  Grown grown_;
};

template <class Loss>
std::unique_ptr<Booster> booster_for(const Boosting& task, Loss loss) {
  return std::make_unique<BoosterFor<Loss>>(task, loss);
}

}  // namespace

std::unique_ptr<Booster> make_booster(const Boosting& task) {
  if (!task.classifies) return booster_for(task, Squared());
  if (task.width == 1) return booster_for(task, Logistic());
  return booster_for(task, Softmax(task.width));
}

}  // namespace nnk
