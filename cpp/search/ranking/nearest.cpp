#include "search/ranking/nearest.hpp"

#include <algorithm>

namespace nnk {
namespace {

// Insertion sort is the quickest for up to this many neighbours. Up to half as many are sorted with
// no branch at all.
constexpr size_t kFew = 24;
// With this many buckets for each neighbour, most buckets hold one neighbour or none, so the final
// insertion sort moves little.
constexpr size_t kBucketsForEach = 3;

}  // namespace

std::span<const Neighbor> Sorter::sorted(std::span<const Neighbor> neighbors) {
  const size_t size = neighbors.size();
  Neighbor* out = out_.reserve(size);

  if (size <= kFew / 2) {
    // Each neighbour is written straight to its rank. That is quadratic, but has no branch to
    // mispredict.
    for (const Neighbor& a : neighbors) {
      size_t rank = 0;
      for (const Neighbor& b : neighbors) {
        rank += (b.distance < a.distance) | ((b.distance == a.distance) & (b.row < a.row));
      }
      out[rank] = a;
    }
    return {out, size};
  }

  // The neighbours are dealt into buckets by distance. Distances bunch towards the largest, so the
  // bucket grows with the square of the distance's position in the range.
  double low = neighbors[0].distance, high = low;
  for (const Neighbor& neighbor : neighbors) {
    low = std::min(low, neighbor.distance);
    high = std::max(high, neighbor.distance);
  }
  const double scale = high - low > 1e-300 ? 1 / (high - low) : 0;
  const size_t count = std::min<size_t>(kBucketsForEach * size, 1 << 30);
  const auto last = static_cast<double>(count - 1);
  uint32_t* bucket = buckets_.reserve(size);
  uint32_t* start = starts_.reserve(count);
  std::fill_n(start, count, 0);
  for (size_t i = 0; i < size; ++i) {
    const double place = (neighbors[i].distance - low) * scale;
    bucket[i] = static_cast<uint32_t>(place <= 1 ? place * place * last : last);
    ++start[bucket[i]];
  }
  uint32_t total = 0, fullest = 0;
  for (size_t b = 0; b < count; ++b) {
    const uint32_t held = start[b];
    start[b] = total;
    total += held;
    fullest = std::max(fullest, held);
  }
  for (size_t i = 0; i < size; ++i) out[start[bucket[i]]++] = neighbors[i];

  for (size_t b = 0, first = 0; fullest > kFew && b < count; first = start[b++]) {
    if (start[b] - first > kFew) std::sort(out + first, out + start[b]);
  }
  for (size_t i = 1; i < size; ++i) {
    if (out[i - 1].distance < out[i].distance) continue;
    const Neighbor moved = out[i];
    size_t j = i;
    for (; j > 0 && moved < out[j - 1]; --j) out[j] = out[j - 1];
    out[j] = moved;
  }
  return {out, size};
}

void Nearest::merge(std::span<const Neighbor> accepted, Sorter& sorter) {
  if (accepted.empty()) return;
  if (k_ == kEveryRow) {
    kept_.insert(kept_.end(), accepted.begin(), accepted.end());
    return;
  }
  const auto fresh = sorter.sorted(accepted).first(std::min(accepted.size(), k_));
  if (kept_.empty()) {
    kept_.assign(fresh.begin(), fresh.end());
  } else {
    // The two lists are merged from their far ends. The loop first passes over the neighbours that
    // no longer fit, and then moves the rest into place.
    size_t old = kept_.size(), left = fresh.size();
    kept_.resize(std::min(old + left, k_));
    while (left > 0) {
      const size_t to = old + left - 1;
      const Neighbor farther =
          old > 0 && fresh[left - 1] < kept_[old - 1] ? kept_[--old] : fresh[--left];
      if (to < k_) kept_[to] = farther;
    }
  }
  if (kept_.size() == k_) worst_ = kept_.back();
}

}  // namespace nnk
