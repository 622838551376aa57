#include "nnk/votes.hpp"

#include <stdexcept>
#include <vector>

#include "common/parallel.hpp"

namespace nnk {
namespace {

// This many votes take about 0.1 ms, which is far above the cost of handing a task to a thread.
constexpr size_t kVotesATask = 1 << 15;
constexpr uint32_t kNoVotes = UINT32_MAX;

struct Total {
  double weight;
  int64_t number;
};

int64_t checked(int64_t value, size_t count) {
  if (static_cast<size_t>(value) >= count)
    throw std::invalid_argument("The number of a voting row or of its class is out of range.");
  return value;
}

}  // namespace

void tally(const Voters& voters, const Votes& out, size_t threads) {
  const size_t k = voters.k, width = std::min(k, voters.classes);
  std::vector<std::vector<uint32_t>> places_in_totals(threads);
  const auto count = [&](size_t first, size_t last, size_t thread) {
    std::vector<uint32_t>& place_of = places_in_totals[thread];
    place_of.resize(voters.classes, kNoVotes);
    std::vector<Total> totals;
    for (size_t query = first; query < last; ++query) {
      totals.clear();
      for (size_t i = query * k; i < (query + 1) * k; ++i) {
        const int64_t code = voters.codes[checked(voters.rows[i], voters.n_rows)];
        const int64_t number = voters.places[checked(code, voters.n_codes)];
        if (voters.weights[i] == 0 && i > query * k) continue;
        uint32_t& place = place_of[checked(number, voters.classes)];
        if (place == kNoVotes) {
          place = static_cast<uint32_t>(totals.size());
          totals.push_back({0, number});
        }
        totals[place].weight += voters.weights[i];
      }
      // Dividing by the totals' own sum makes a unanimous vote exactly 1.
      double sum = 0;
      for (const Total& total : totals) sum += total.weight;
      if (!(sum != 0 && sum - sum == 0))
        throw std::invalid_argument(
            "The weights of a query's votes must have a finite sum that is not 0.");
      for (Total& total : totals) {
        total.weight /= sum;
        place_of[total.number] = kNoVotes;
      }
      std::sort(totals.begin(), totals.end(), [](const Total& a, const Total& b) {
        return a.weight > b.weight || (a.weight == b.weight && a.number < b.number);
      });
      for (size_t i = 0; i < width; ++i) {
        const Total& total = totals[std::min(i, totals.size() - 1)];
        out.classes[query * width + i] = total.number;
        out.shares[query * width + i] = total.weight;
      }
    }
  };
  parallel_ranges(voters.queries, 1 + kVotesATask / k, threads, count);
}

}  // namespace nnk
