#include "search/approximate/rise_detector.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

namespace nnk {
namespace {

// No single query moves the watch on the mean by more standard deviations than this.
constexpr double kMostDeviations = 3;
constexpr double kLeastDeviation = 0.02;
// A detector refines its mean with this many queries and then keeps it fixed, so that a slow drift
// is noticed too.
constexpr double kMostLearned = 4096;

// A tail starts `margin` standard deviations above the value that `share` of the audits exceed. It
// may hold the share `allowed` of later queries, and the alarm is raised once it has held `excess`
// queries more than that.
struct Tail {
  double share, margin, allowed, excess;
};
// The first tail shows a kind of query that the audits never met. One such query in twelve is
// noticed after about 100 queries, and a kind that is too rare to notice costs little more than
// 0.01 of the recall. The other tails show a known minority that grows. What they allow is four
// standard errors above what 288 audits put there.
constexpr Tail kTailRules[RiseDetector::kTails] = {
    {0, 0.25, 0.012, 7}, {0.03, 0.01, 0.075, 14}, {0.12, 0.01, 0.2, 24}};

}  // namespace

RiseDetector::RiseDetector(std::vector<double> usual, double allowance, double threshold)
    : allowance_(allowance), threshold_(threshold) {
  for (const double value : usual) learn(value);
  std::ranges::sort(usual, std::greater{});
  for (size_t i = 0; i < kTails; ++i) {
    const auto rank = static_cast<size_t>(kTailRules[i].share * static_cast<double>(usual.size()));
    tail_starts_[i] = usual[rank] + kTailRules[i].margin * deviation_;
  }
}

void RiseDetector::learn(double value) {
  if (count_ >= kMostLearned) return;
  ++count_;
  sum_ += value;
  squares_ += value * value;
  mean_ = sum_ / count_;
  deviation_ =
      std::sqrt(std::max(squares_ / count_ - mean_ * mean_, kLeastDeviation * kLeastDeviation));
}

bool RiseDetector::alarmed_by(double value) {
  const double score = std::clamp((value - mean_) / deviation_, -kMostDeviations, kMostDeviations);
  excess_ = std::max(0., excess_ + score - allowance_);
  bool alarmed = excess_ > threshold_;
  for (size_t i = 0; i < kTails; ++i) {
    double& excess = tail_excesses_[i];
    excess = std::max(0., excess + (value > tail_starts_[i]) - kTailRules[i].allowed);
    alarmed |= excess > kTailRules[i].excess;
  }
  learn(value);
  return alarmed;
}

}  // namespace nnk
