#include "store/word_sums.hpp"

#include <algorithm>
#include <bit>
#include <limits>

namespace nnk {
namespace {

// The rarer words' scores are added up for so many numbers at a time, which fit the first cache.
constexpr size_t kWindow = 2048;

// A bound is added up in another order than the sum that it bounds. This covers their rounding.
constexpr double kRoundingRoom = 1 + 0x1p-30;

bool is_better(const WordSum& a, const WordSum& b) {
  return a.sum > b.sum || (a.sum == b.sum && a.number < b.number);
}

// A position in a word's list, which only moves forward.
struct Cursor {
  bool is_done() const { return at == list.numbers.size(); }
  int64_t number() const { return list.numbers[at]; }
  double score() const { return list.weight * list.scores[at]; }

  // Moves to the first row with this number or a higher one, by steps that double.
  void advance_to(int64_t wanted) {
    const size_t size = list.numbers.size();
    size_t step = 1;
    for (; at + step < size && list.numbers[at + step] < wanted; step *= 2) at += step;
    const auto nearby = list.numbers.subspan(at, std::min(step, size - at));
    at += static_cast<size_t>(std::ranges::lower_bound(nearby, wanted) - nearby.begin());
  }

  WordList list;
  size_t at = 0;
};

// The best rows so far, in a heap with the worst on top. Rows are offered by ascending number.
class Best {
 public:
  explicit Best(size_t k) : k_(k) {}

  // Only a row with a larger sum than this can enter.
  double threshold() const { return rows_.size() < k_ ? 0 : rows_.front().sum; }

  void add(WordSum row) {
    rows_.push_back(row);
    std::ranges::push_heap(rows_, is_better);
    if (rows_.size() <= k_) return;
    std::ranges::pop_heap(rows_, is_better);
    rows_.pop_back();
  }

  std::vector<WordSum> sorted() && {
    std::ranges::sort_heap(rows_, is_better);
    return std::move(rows_);
  }

 private:
  size_t k_;
  std::vector<WordSum> rows_;
};

}  // namespace

std::vector<WordSum> largest_sums(std::vector<WordList> lists, size_t k,
                                  const std::function<bool(int64_t)>& passes) {
  if (k == 0) return {};
  // Every sum is taken in this order, so that its bits do not depend on k or on the filter.
  const auto bound = [](const WordList& list) { return list.weight * list.largest; };
  std::ranges::stable_sort(lists, std::greater{}, bound);
  std::vector<Cursor> cursors;
  for (const WordList& list : lists) cursors.push_back({list, 0});
  std::vector<double> most_from(lists.size() + 1);  // What the words from the i-th on can add.
  for (size_t i = lists.size(); i-- > 0;) most_from[i] = most_from[i + 1] + bound(lists[i]);

  Best best(k);
  const auto can_enter = [&](double sum, size_t next_word) {
    return (sum + most_from[next_word]) * kRoundingRoom > best.threshold();
  };
  std::vector<double> sums(kWindow);
  std::vector<uint64_t> is_used(kWindow / 64);
  for (size_t rare = lists.size();;) {
    while (rare > 0 && !can_enter(0, rare - 1)) --rare;
    constexpr int64_t kNone = std::numeric_limits<int64_t>::max();
    int64_t first = kNone;
    for (const Cursor& cursor : std::span(cursors).first(rare)) {
      if (!cursor.is_done()) first = std::min(first, cursor.number());
    }
    if (first == kNone) return std::move(best).sorted();

    for (Cursor& cursor : std::span(cursors).first(rare)) {
      for (; !cursor.is_done(); ++cursor.at) {
        const auto slot = static_cast<uint64_t>(cursor.number()) - static_cast<uint64_t>(first);
        if (slot >= kWindow) break;
        sums[slot] += cursor.score();
        is_used[slot / 64] |= uint64_t{1} << slot % 64;
      }
    }
    for (size_t block = 0; block < is_used.size(); ++block) {
      for (uint64_t& bits = is_used[block]; bits; bits &= bits - 1) {
        const size_t slot = 64 * block + static_cast<size_t>(std::countr_zero(bits));
        const int64_t number = first + static_cast<int64_t>(slot);
        double sum = sums[slot];
        sums[slot] = 0;
        for (size_t word = rare; word < cursors.size() && can_enter(sum, word); ++word) {
          Cursor& cursor = cursors[word];
          cursor.advance_to(number);
          if (!cursor.is_done() && cursor.number() == number) sum += cursor.score();
        }
        if (sum > best.threshold() && passes(number)) best.add({sum, number});
      }
    }
  }
}

}  // namespace nnk
