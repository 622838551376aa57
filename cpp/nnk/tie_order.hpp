// Orders the candidates that are equally far from a query by the hashes of their values, so that
// the order of the stored rows decides nothing.
//
// Identical rows take *turns*: the first copy of every tied row comes before any second copy. So a
// row with many copies cannot crowd out the others.
#pragma once

#include <cstddef>
#include <cstdint>

namespace nnk {

// For each query, this lists `width` rows in ascending order of distance. A query that has too few
// rows is padded with infinite distances.
struct ListedRows {
  size_t queries, width;
  const double* distances;
  const int64_t* rows;
};

// Each stored row has two keys. Rows are ordered by the first key, then by the second, and then by
// their numbers. Rows that agree in the key numbered `shared_by_copies` are copies of each other.
struct ValueKeys {
  const uint64_t* keys;
  size_t shared_by_copies;
};

// Writes each query's first k rows, once every tie that begins among them has been put in order.
// `repeated` says which of those rows have a copy in their tie. Padding repeats the first row.
void order_ties(const ListedRows& listed, const ValueKeys& keys, size_t k, int64_t* rows,
                bool* repeated, size_t threads);

}  // namespace nnk
