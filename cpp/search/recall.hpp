// How little work a batch of queries may do and still find a given share of its neighbours. A
// sample of the batch is searched exactly, and shows what each of its neighbours would have taken.
#pragma once

#include <algorithm>
#include <span>

namespace nnk {

// The default is the exact search.
struct Effort {
  float cells = 1;    // The share of the cells that a query visits, the nearest first.
  float overlap = 1;  // The largest cosine that a lifted bound allows two remainders to have.
};

// The overlaps that are tried before 1.
constexpr float kOverlaps[] = {0.3f, 0.45f, 0.6f, 0.8f};

// Of a sampled query's k neighbours, this many are examined, at evenly spread ranks. More would
// hardly sharpen the estimate, which varies most from one query to the next.
constexpr size_t examined_of(size_t k) { return std::min<size_t>(k, 32); }
constexpr size_t examined_rank(size_t i, size_t k) {
  return (2 * i + 1) * k / (2 * examined_of(k));
}

// How many of a batch's queries to search exactly. 0 if the others would save too little.
size_t recall_sample_size(size_t queries, size_t rows, size_t width);

// The least effort that the sample vouches for. `needs` holds, for each of its queries, the least
// that finds each of `examined` neighbours.
Effort least_effort(std::span<const Effort> needs, size_t examined, double recall);

}  // namespace nnk
