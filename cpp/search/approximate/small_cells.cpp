#include "search/approximate/small_cells.hpp"

#include <cmath>
#include <numeric>

#include "common/parallel.hpp"
#include "search/approximate/router.hpp"

namespace nnk {
namespace {

// With smaller cells fewer rows need to be scanned, but the centres take a byte a value where the
// rows may take a bit. At a recall of 0.95 to 0.99, cells of 192 rows were a fifth quicker than
// cells of 64 on sentences, and as quick as cells of 128 or 320 on word vectors. For 64 columns,
// cells of 128 rows beat cells of 64.
size_t cell_rows_for(size_t rows, size_t width) {
  constexpr size_t kFewestCells = 48;
  return std::clamp<size_t>(rows / kFewestCells, 2 * kNibbleRows, width < 192 ? 128 : 192);
}

// A row is compared with between this few and this many cells around its own. The wider the rows
// are, the more cells a cell borders on.
constexpr size_t kFewestAround = 48, kMostAround = 128;

// Returns, for each row, the nearest of the cells around its own.
std::vector<uint32_t> nearest_cells(const Kernels& kernels, const CodeTable& table,
                                    const Grouping& cells, size_t threads) {
  const CodeFormat& format = table.format;
  const CentreCodes centres(format, cells.centres);
  std::vector<uint32_t> order, nearest(table.count);
  const Router router(kernels, format, cells.centres, false, threads, order);
  const size_t wanted = std::clamp(format.size() / 2, kFewestAround, kMostAround);
  parallel_ranges(order.size(), 16, threads, [&](size_t first, size_t last, size_t) {
    Router::Route route;
    std::vector<uint32_t> around, labels;
    std::vector<QueryTerms> terms;
    for (const uint32_t cell : std::span(order).subspan(first, last - first)) {
      route.start(router, centres.terms[cell], 4 * kMostAround);
      around.assign(1, cell);
      for (const Router::Stop& stop : route.next(wanted).first(std::min(wanted, order.size()))) {
        around.push_back(order[stop.cell]);
      }
      terms.clear();
      for (const uint32_t other : around) terms.push_back(centres.terms[other]);
      const auto members = cells.members_of(cell);
      labels.resize(round_up(members.size(), kGroupRows));
      table.label(kernels, table.strips_of(kernels, members), members.size(), terms, labels.data());
      for (size_t i = 0; i < members.size(); ++i) nearest[members[i]] = around[labels[i]];
    }
  });
  return nearest;
}

}  // namespace

Grouping small_cells(const Kernels& kernels, const CodeTable& table, size_t threads) {
  Grouping cells =
      group_rows(kernels, table, cell_rows_for(table.count, table.format.size()), threads);
  const std::vector<uint32_t> nearest = nearest_cells(kernels, table, cells, threads);
  std::vector<uint32_t> starts(cells.ends.size() + 2);
  for (const uint32_t cell : nearest) ++starts[cell + 2];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (uint32_t row = 0; row < table.count; ++row) cells.order[starts[nearest[row] + 1]++] = row;
  // Cells that have lost all their rows are dropped.
  cells.ends.assign(starts.begin() + 1, std::unique(starts.begin(), starts.end()));

  const size_t padded = round_up(table.format.size(), kPadding);
  cells.centres.assign(cells.ends.size() * padded, 0);
  parallel_ranges(cells.ends.size(), 64, threads, [&](size_t first, size_t last, size_t) {
    for (size_t cell = first; cell < last; ++cell) {
      table.add_mean(kernels, cells.members_of(cell), &cells.centres[cell * padded]);
    }
  });
  return cells;
}

}  // namespace nnk
