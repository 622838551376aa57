#include "search/approximate/probe_screen.hpp"

#include <cmath>
#include <numeric>
#include <utility>

#include "common/parallel.hpp"
#include "search/approximate/small_cells.hpp"

namespace nnk {
namespace {

// An exact screen with fewer rows than this, or fewer bytes of codes, is scanned in about the time
// that a probe takes to start.
constexpr size_t kFewestRows = 512, kFewestBytes = 1 << 17;
// A query asks the router for cells in rounds. Each round after the first multiplies the count of
// cells so far by kRoundGrowth.
constexpr size_t kFirstRound = 6, kRoundGrowth = 3;
constexpr size_t kBlocksPerScan = Collector::kScanRows / kNibbleRows;
// A ratio of squared distances beyond this one, or below its inverse, says no more about a cell.
constexpr float kLargestRatio = 8;

}  // namespace

// A thread keeps this memory from one call to the next, since a whole probe takes no longer than a
// few allocations would.
struct ProbeScreen::Scratch {
  NibbleEncoder::Scratch rotation;
  const float* vector;
  KeyMap keys;
  Buffer<int8_t> codes;
  QueryTerms terms;

  NibbleEncoder::Query tables;
  Router::Walk walk;
  // For each cell that was visited, this holds the least budget that reaches it.
  Buffer<float> budgets;
};

bool ProbeScreen::suits(const Screen& exact) {
  return exact.frame() && exact.rows.size() >= kFewestRows &&
         exact.rows.size() * (exact.frame()->width + sizeof(RowTerms)) >= kFewestBytes;
}

ProbeScreen::ProbeScreen(const Space& space, const Screen& exact, std::vector<Row> rows)
    : Screen(std::move(rows)),
      exact_(exact),
      kernels_(space.kernels),
      encoder_(*exact.frame(), space.metric.geometry == Geometry::product),
      format_(kernels_, encoder_.width(), false) {}

ProbeScreen::ProbeScreen(const Space& space, const Screen& exact, Reader& reader)
    : ProbeScreen(space, exact, reader.vector<Row>()) {
  router_ = Router(kernels_, format_, reader);
  first_blocks_ = reader.vector<uint32_t>();
  blocks_ = reader.buffer<uint8_t>();
  spread_ = reader.value<float>();
}

void ProbeScreen::save(Writer& writer) const {
  Screen::save(writer);
  router_.save(writer);
  writer.array(first_blocks_);
  writer.array(blocks_);
  writer.value(spread_);
}

ProbeScreen::ProbeScreen(const Space& space, const Screen& exact, size_t threads)
    : ProbeScreen(space, exact, exact.rows) {
  // The rows are quickest to read in the order in which they are stored.
  std::ranges::sort(rows);
  const CodeTable table(rows.size(), format_);
  parallel_ranges(rows.size(), space.rows.grain(), threads, [&](size_t first, size_t last, size_t) {
    Point point;
    NibbleEncoder::Scratch scratch;
    const Buffer<int8_t> values(encoder_.width());
    for (size_t i = first; i < last; ++i) {
      space.load(rows[i], point);
      table.write(i, format_.round_row(encoder_.row_vector(point, scratch), 0, values.data()));
    }
  });
  const Grouping cells = small_cells(kernels_, table, threads);
  std::vector<uint32_t> order;
  router_ = Router(kernels_, format_, cells.centres, encoder_.by_product(), threads, order);
  write_cells(table, cells, order, threads);
}

void ProbeScreen::write_cells(const CodeTable& table, const Grouping& cells,
                              std::span<const uint32_t> order, size_t threads) {
  first_blocks_.assign(1, 0);
  for (const uint32_t cell : order) {
    const size_t blocks = ceil_div(cells.members_of(cell).size(), kNibbleRows);
    first_blocks_.push_back(static_cast<uint32_t>(first_blocks_.back() + blocks));
  }
  const std::vector<Row> listed =
      std::exchange(rows, std::vector<Row>(first_blocks_.back() * kNibbleRows, kNoRow));
  const size_t width = encoder_.width(), block_bytes = encoder_.block_bytes();
  blocks_.reserve(first_blocks_.back() * block_bytes);
  std::vector<double> squares(order.size());
  parallel_ranges(order.size(), 16, threads, [&](size_t first, size_t last, size_t) {
    NibbleEncoder::Scratch scratch;
    std::vector<float> centre(width), residual(width);
    std::vector<int8_t> code(width);
    for (size_t cell = first; cell < last; ++cell) {
      // The residuals are taken from the centre as the router has rounded it.
      const float scale =
          format_.round_centre(&cells.centres[order[cell] * width], code.data()).terms.scale;
      for (size_t j = 0; j < width; ++j) centre[j] = scale * code[j];
      const auto members = cells.members_of(order[cell]);
      for (const uint32_t member : members) table.prefetch(member);
      size_t slot = first_blocks_[cell] * kNibbleRows;
      for (const uint32_t member : members) {
        uint8_t* block = &blocks_[slot / kNibbleRows * block_bytes];
        if (slot % kNibbleRows == 0) encoder_.clear(block);
        std::ranges::transform(centre, residual.begin(), std::negate{});
        table.add_row(kernels_, member, 1, residual.data());
        squares[cell] +=
            encoder_.write(residual.data(), centre.data(), block, slot % kNibbleRows, scratch);
        rows[slot++] = listed[member];
      }
    }
  });
  spread_ = static_cast<float>(std::reduce(squares.begin(), squares.end()) /
                               static_cast<double>(listed.size()));
}

bool ProbeScreen::encode(const Point& point, Scratch& scratch) const {
  scratch.vector = encoder_.query_vector(point, scratch.rotation, scratch.keys);
  if (!scratch.vector) return false;
  int8_t* codes = scratch.codes.reserve(encoder_.width() + format_.query_bytes());
  scratch.terms =
      format_.as_query(format_.round_query(scratch.vector, 0, codes), 0, codes + encoder_.width());
  return true;
}

void ProbeScreen::locate(const Space& queries, size_t first, size_t last,
                         uint32_t* localities) const {
  Point point;
  Scratch scratch;
  for (size_t i = first; i < last; ++i) {
    queries.load(static_cast<Row>(i), point);
    *localities++ = encode(point, scratch) ? router_.district_of(scratch.terms) : 0;
  }
}

// Carries out one query's probe, using the collector's first shortlist.
class ProbeScreen::Visit {
 public:
  Visit(const ProbeScreen& screen, Collector& collector, uint32_t query, Scratch& scratch)
      : screen_(screen),
        collector_(collector),
        scratch_(scratch),
        list_(*collector.lists_for(screen, 1)),
        probing_(collector.probings ? &collector.probings[query] : nullptr),
        query_(query),
        squares_(scratch.terms.squares) {}

  void run() {
    const Effort effort = collector_.request.effort;
    const bool audits = effort.budget == kNoBudgetSuffices;
    size_t unseen = audits ? probing_->sought.size() : 0;
    float* budgets = scratch_.budgets.reserve(screen_.router_.cells());
    collector_.ranked.clear();
    collector_.open(0, query_, scratch_.keys);
    scratch_.tables.start(screen_.encoder_, scratch_.vector, effort.deviations);
    scratch_.walk.start(screen_.router_, scratch_.terms);
    std::span<const Router::Stop> stops = scratch_.walk.next(kFirstRound);
    const Router::Stop nearest = stops[0];
    prefetch(stops[0].cell);
    float spent = 0;
    for (size_t visited = 0, i = 0; !stops.empty();) {
      spent = std::max(spent, static_cast<float>(visited + 1) * weight_of(stops[i].key));
      if (spent > effort.budget || (audits && !unseen && spent > 0)) break;
      budgets[stops[i].cell] = spent;
      scan(stops[i], stops.subspan(i + 1));
      if (audits) unseen -= sought_in(stops[i].cell);
      ++visited;
      if (++i == stops.size()) {
        checkpoint();
        collector_.prune(0);
        stops = scratch_.walk.next((kRoundGrowth - 1) * visited);
        i = 0;
      }
    }
    collector_.close(0);
    if (probing_) report(nearest);
  }

 private:
  // Returns D² / d² (see probe_screen.hpp) for the cell with this key. For the inner product it
  // returns a stand-in, which has about the same value where the rows are of unit length.
  float ratio_of(float key) const {
    const float ratio =
        screen_.encoder_.by_product()
            ? std::exp((key - list_.limit) / std::sqrt(squares_ * screen_.spread_) - 0.75f)
            : (key + squares_) / std::max(list_.limit + squares_, 0.f);
    return ratio > 1 / kLargestRatio ? std::min(ratio, kLargestRatio) : 1 / kLargestRatio;
  }

  // Returns (D² / d²)⁵, by which a cell counts against the budget. Cells cost nothing until enough
  // rows have been seen to give a limit.
  float weight_of(float key) const {
    if (list_.limit == std::numeric_limits<float>::max()) return 0;
    const float ratio = ratio_of(key), square = ratio * ratio;
    return square * square * ratio;
  }

  std::span<const uint8_t> bytes_of(uint32_t cell) const {
    const size_t each = screen_.encoder_.block_bytes(), first = screen_.first_blocks_[cell];
    return {&screen_.blocks_[first * each], (screen_.first_blocks_[cell + 1] - first) * each};
  }

  void prefetch(uint32_t cell) const {
    const auto bytes = bytes_of(cell);
    for (size_t at = 0; at < bytes.size(); at += 64) __builtin_prefetch(&bytes[at], 0, 2);
  }

  void scan(const Router::Stop& stop, std::span<const Router::Stop> later) {
    const NibbleEncoder& encoder = screen_.encoder_;
    const NibbleQuery query = scratch_.tables.in_cell(
        stop.key, encoder.by_product() ? squares_ : std::max(stop.key + squares_, 0.f));
    auto ahead = later.empty() ? std::span<const uint8_t>{} : bytes_of(later[0].cell);
    const size_t last = screen_.first_blocks_[stop.cell + 1];
    for (size_t first = screen_.first_blocks_[stop.cell]; first < last; first += kBlocksPerScan) {
      screen_.kernels_.scan_nibbles(
          {&screen_.blocks_[first * encoder.block_bytes()], encoder.code_bytes(),
           std::min(kBlocksPerScan, last - first), static_cast<uint32_t>(first * kNibbleRows),
           ahead.data(), ahead.size()},
          query, list_);
      ahead = {};
      collector_.prune_if_due(0);
    }
    if (probing_) probing_->scanned_bytes += static_cast<double>(bytes_of(stop.cell).size());
  }

  size_t sought_in(uint32_t cell) const {
    size_t count = 0;
    for (size_t slot = screen_.first_blocks_[cell] * kNibbleRows;
         slot < screen_.first_blocks_[cell + 1] * kNibbleRows; ++slot) {
      for (Row row = screen_.rows[slot]; row != kNoRow; row = collector_.copies->after(row)) {
        count += std::ranges::binary_search(probing_->sought, row);
      }
    }
    return count;
  }

  // Returns the share of a cell's first rows that the mask allows.
  float allowed_in(uint32_t cell) const {
    const uint8_t* among = collector_.filter.among;
    if (!among) return 1;
    float allowed = 0, count = 0;
    for (const Row row :
         std::span(screen_.rows).subspan(screen_.first_blocks_[cell] * kNibbleRows, kNibbleRows)) {
      if (row != kNoRow) allowed += among[row], ++count;
    }
    return allowed / count;
  }

  void report(Router::Stop nearest) const {
    const float first_key = nearest.key;
    const double threshold = collector_.nearest(query_).threshold();
    for (const auto [distance, slot] : collector_.ranked) {
      if (distance > threshold) continue;
      const auto after = std::ranges::upper_bound(screen_.first_blocks_, slot / kNibbleRows);
      const auto cell = static_cast<size_t>(after - screen_.first_blocks_.begin() - 1);
      probing_->found.push_back({distance, scratch_.budgets[cell]});
    }
    if (std::exchange(probing_->has_traits, true)) return;
    // The traits say how far the nearest centre is: first in relation to the k-th neighbour, and
    // then in relation to a typical row's distance from its own centre. The last one shows a
    // filter that moves away from the queries, or towards them.
    const float spreads = screen_.encoder_.by_product()
                              ? first_key / std::sqrt(squares_ * screen_.spread_)
                              : std::log((first_key + squares_) / screen_.spread_);
    probing_->traits = {std::log(ratio_of(first_key)), std::abs(spreads) < 1e6f ? spreads : 0,
                        allowed_in(nearest.cell)};
  }

  const ProbeScreen& screen_;
  Collector& collector_;
  Scratch& scratch_;
  Shortlist& list_;
  Probing* const probing_;
  const uint32_t query_;
  const float squares_;
};

void ProbeScreen::search(Collector& collector, std::span<const uint32_t> queries,
                         Slice slice) const {
  if (collector.wants_most_of(exact_)) return exact_.search(collector, queries, slice);
  thread_local Scratch scratch;
  for (const uint32_t& query : queries) {
    if (encode(collector.point(query), scratch)) {
      Visit(*this, collector, query, scratch).run();
    } else {
      exact_.search(collector, {&query, 1}, slice);
    }
  }
}

}  // namespace nnk
