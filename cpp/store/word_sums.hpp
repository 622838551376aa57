// The rows with the largest sums of scores over a query's words.
//
// BM25 is a sum of one score for each word that a row shares with the query, and SQLite gives those
// scores. Common words have long lists and small scores. Once the k-th best sum so far is more than
// all of the commonest words can add up to, a row that has only those cannot enter, and so their
// lists are looked into for the other words' rows alone. This is Turtle and Flood's MaxScore, and
// it is exact.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace nnk {

// The rows that have a word.
struct WordList {
  std::span<const int64_t> numbers;  // They ascend.
  const double* scores;              // They are positive.
  double largest;                    // No score is above this.
  double weight;                     // How often the query has the word.
};

struct WordSum {
  double sum;
  int64_t number;
};

// Returns up to k of the rows that `passes` accepts, the largest sum first. Of equal sums, the
// lower number comes first.
std::vector<WordSum> largest_sums(std::vector<WordList> lists, size_t k,
                                  const std::function<bool(int64_t number)>& passes);

}  // namespace nnk
