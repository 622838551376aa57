// Adds weighted neighbours up into each class's share, without making a table of queries by
// classes.
#pragma once

#include <cstddef>
#include <cstdint>

namespace nnk {

// Each query has k voters, which are rows. Row v votes for the class `places[codes[v]]`, which is
// below `classes`.
struct Voters {
  size_t queries, k;
  const int64_t* rows;
  const double* weights;
  const int64_t* codes;
  size_t n_rows;
  const int64_t* places;
  size_t n_codes, classes;
};

// Each query has min(k, classes) entries. They are the classes that got a vote, by descending share
// and then by number, and the last of those is repeated to fill the rest.
struct Votes {
  int64_t* classes;
  double* shares;
};

// Weights are added in the voters' order, so the bits do not depend on threads or batches.
void tally(const Voters& voters, const Votes& out, size_t threads);

}  // namespace nnk
