#include "search/distance/row_check.hpp"

#include "common/parallel.hpp"

namespace nnk {

namespace {

template <class RowAt>
RowSummary check(const Space& space, size_t count, RowAt row_at, size_t threads) {
  const Rows& rows = space.rows;
  const size_t grain = rows.grain();
  std::vector<RowSummary> pieces(ceil_div(count, grain));
  std::vector<Row> bad(pieces.size(), kNoRow);
  parallel_ranges(count, grain, threads, [&](size_t begin, size_t end, size_t) {
    RowSummary piece;
    for (size_t i = begin; i < end; ++i) {
      const size_t row = row_at(i);
      const double peak =
          rows.sparse() ? space.kernels.peak(
                              matrix_of(rows.entries(row).data(), rows.entries(row).size(), 0), 0)
                        : space.kernels.peak(rows.values, row);
      if (!(peak <= kLargestValue)) {
        bad[begin / grain] = static_cast<Row>(row);
        return;
      }
      piece.peak = std::max(piece.peak, peak);
      if (peak == 0 && space.metric.unit_rows) piece.zero_rows.push_back(static_cast<Row>(row));
    }
    pieces[begin / grain] = std::move(piece);
  });

  RowSummary whole;
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (bad[i] != kNoRow) throw BadRow{bad[i]};
    whole.peak = std::max(whole.peak, pieces[i].peak);
    whole.zero_rows.insert(whole.zero_rows.end(), pieces[i].zero_rows.begin(),
                           pieces[i].zero_rows.end());
  }
  return whole;
}

}  // namespace

RowSummary check_rows(const Space& space, size_t first, size_t last, size_t threads) {
  return check(space, last - first, [=](size_t i) { return first + i; }, threads);
}

RowSummary check_rows(const Space& space, std::span<const Row> listed, size_t threads) {
  return check(space, listed.size(), [=](size_t i) { return listed[i]; }, threads);
}

}  // namespace nnk
