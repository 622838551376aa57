// With t(v) = |v|^p,  Σ t(x − q) = Σ t(x) + Σ t(q) − Σ (t(x) + t(q) − t(x − q)),  and the last sum
// has terms only in the columns that both use. Rounding is within a few ulps of Σ t(x) + Σ t(q) for
// each entry, times 2^p.
//
// Chebyshev distances and very high powers do not add up this way. They are at least the largest
// difference in a shared column, and the difference between the rows' largest magnitudes.
#include "search/postings.hpp"

#include <bit>
#include <cmath>
#include <numeric>

#include "common/parallel.hpp"

namespace nnk {

Postings::Postings(const Space& space, std::vector<Row> listed, double peak)
    : Screen(std::move(listed)),
      unit_(unit_for(peak)),
      power_(space.metric.p > 8 ? 1 : space.metric.p),
      by_largest_(space.metric.p > 8),
      totals_(rows.size()) {
  size_t count = 0;
  for (const Row row : rows) count += space.rows.entries(row).size();
  bucket_mask_ = std::bit_ceil(std::min(space.rows.width(), 2 * count + 1)) - 1;
  starts_.assign(bucket_mask_ + 3, 0);
  for (const Row row : rows) {
    for (const int32_t column : space.rows.entry_columns(row))
      ++starts_[(column & bucket_mask_) + 2];
  }
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());

  entries_.reserve(count);
  Point point;
  for (uint32_t slot = 0; slot < rows.size(); ++slot) {
    if (slot % 1024 == 0) checkpoint();
    space.load(rows[slot], point);
    longest_ = std::max(longest_, static_cast<double>(point.columns.size()));
    for (size_t i = 0; i < point.columns.size(); ++i) {
      const double value = point.values[i] * unit_;
      totals_[slot] =
          by_largest_ ? std::max(totals_[slot], term(value)) : totals_[slot] + term(value);
      entries_[starts_[(point.columns[i] & bucket_mask_) + 1]++] = {value, slot, point.columns[i]};
    }
  }
}

double Postings::term(double value) const {
  return power_ == 2   ? value * value
         : power_ == 1 ? std::abs(value)
                       : std::pow(std::abs(value), power_);
}

// Calls visit(slot, x, q) for each column that a row shares with the point.
template <class Visit>
void Postings::each_shared(const Point& point, Visit visit) const {
  for (size_t i = 0; i < point.columns.size(); ++i) {
    const int32_t column = point.columns[i];
    const double q = point.values[i] * unit_;
    const size_t bucket = column & bucket_mask_;
    for (const Entry& entry :
         std::span(entries_.data() + starts_[bucket], entries_.data() + starts_[bucket + 1])) {
      if (entry.column == column) visit(entry.slot, entry.value, q);
    }
  }
}

void Postings::search(Collector& collector, std::span<const uint32_t> queries, Slice slice) const {
  if (slice.index > 0) return;
  Shortlist& list = *collector.lists_for(*this, 1);
  const Buffer<double> buffer(rows.size());
  double* keys = buffer.data();
  for (const uint32_t query : queries) {
    checkpoint();
    const Point& point = collector.point(query);
    double own = 0;
    for (size_t i = 0; i < point.columns.size(); ++i) {
      const double added = term(point.values[i] * unit_);
      own = by_largest_ ? std::max(own, added) : own + added;
    }
    if (!(own < 1e30)) {
      collector.offer(query, rows);
      continue;
    }

    if (by_largest_) {
      std::ranges::transform(totals_, keys, [=](double total) { return std::abs(total - own); });
      each_shared(point, [=](uint32_t slot, double x, double q) {
        keys[slot] = std::max(keys[slot], std::abs(x - q));
      });
    } else {
      std::ranges::transform(totals_, keys, [=](double total) { return total + own; });
      if (power_ == 2) {
        each_shared(point, [=](uint32_t slot, double x, double q) { keys[slot] -= 2 * q * x; });
      } else {
        each_shared(point, [&](uint32_t slot, double x, double q) {
          keys[slot] -= term(x) + term(q) - term(x - q);
        });
      }
    }

    // ‖x‖ ≤ ‖x − q‖ + ‖q‖ turns the error above into a share of the key and a share of `own`.
    const double share_lost =
        (longest_ + static_cast<double>(point.columns.size()) + 16) * std::exp2(2 * power_ - 50);
    const double relative = share_lost + 0x1p-22, absolute = share_lost * own + 0x1p-120;
    const double no_upper = by_largest_ ? std::numeric_limits<double>::infinity() : 0;
    collector.open(0, query, {unit_, power_, 0});
    for (size_t first = 0; first < rows.size(); first += 256) {
      const double cutoff = (list.limit + absolute) / (1 - relative);
      for (size_t slot = first, last = std::min(first + 256, rows.size()); slot < last; ++slot) {
        if (keys[slot] > cutoff) continue;
        list.lower[list.size] = static_cast<float>(keys[slot] * (1 - relative) - absolute);
        list.upper[list.size] =
            static_cast<float>(keys[slot] * (1 + relative) + absolute + no_upper);
        list.slot[list.size++] = static_cast<uint32_t>(slot);
      }
      collector.tidy(0);
    }
    collector.close(0);
  }
}

}  // namespace nnk
