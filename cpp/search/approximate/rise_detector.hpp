// Notices when a value that each query reports has risen, by Page's cumulative sums (CUSUM).
//
// One sum watches the value's mean. That misses a harder minority, because no single query may
// count for much, or else one odd query would raise the alarm. So further sums count the queries
// that lie in the upper *tails* of the values that the audits had.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

namespace nnk {

class RiseDetector {
 public:
  // `usual` holds the audits' values, of which there are a few hundred. `allowance` is the rise of
  // the mean that goes unnoticed, and `threshold` is the sum that raises the alarm. Both are in
  // standard deviations.
  RiseDetector(std::vector<double> usual, double allowance, double threshold);

  bool alarmed_by(double value);

  static constexpr size_t kTails = 3;

 private:
  void learn(double value);

  double allowance_, threshold_;
  double count_ = 0, sum_ = 0, squares_ = 0, mean_ = 0, deviation_ = 0, excess_ = 0;
  std::array<double, kTails> tail_starts_{}, tail_excesses_{};
};

}  // namespace nnk
