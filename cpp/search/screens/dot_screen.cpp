#include "search/screens/dot_screen.hpp"

#include "search/screens/cell_screen.hpp"

namespace nnk {
namespace {

// Without a projection, cells treble the time of the build (from 2.8 to 9 ms for 33,000 × 50
// values). They save an ordinary search little. They do let a self-search screen each pair once,
// which pays only for many rows.
constexpr size_t kFewestRowsForCells = 1 << 15, kFewestRowsOfNoise = 1 << 18, kWidestNoise = 64;

}  // namespace

std::unique_ptr<Screen> dot_screen_for(const Space& space, Cluster cluster, double peak,
                                       size_t threads) {
  DotEncoder encoder(space, cluster, peak, threads);
  std::vector<Row>& rows = cluster.rows;
  if (encoder.levels() > 1 || (encoder.has_structure() && rows.size() >= kFewestRowsForCells) ||
      (rows.size() >= kFewestRowsOfNoise && space.rows.width() <= kWidestNoise)) {
    return std::make_unique<CellScreen>(space, std::move(rows), std::move(encoder), threads);
  }
  return std::make_unique<DotScreen>(space, std::move(rows), std::move(encoder), threads);
}

DotScreen::DotScreen(const Space& space, std::vector<Row> listed, DotEncoder encoder,
                     size_t threads)
    : QuantizedScreen(space.kernels, std::move(listed), encoder.format(0).words() + kTermWords),
      encoder_(std::move(encoder)) {
  mark_empty_slots(strips_, rows.size());
  encoder_.encode_rows(space, rows, threads,
                       [&](size_t slot, size_t, const Code& code) { code.store(strips_, slot); });
}

void DotScreen::save(Writer& writer) const {
  Screen::save(writer);
  strips_.save(writer);
  encoder_.save(writer);
}

void DotScreen::search(Collector& collector, std::span<const uint32_t> queries, Slice slice) const {
  if (collector.wants_most_of(*this)) return Screen::search(collector, queries, slice);
  const std::vector<uint32_t> again = scan(collector, queries, slice, slice.count == 1);
  if (!again.empty()) scan(collector, again, slice, false);
}

std::vector<uint32_t> DotScreen::scan(Collector& collector, std::span<const uint32_t> queries,
                                      Slice slice, bool may_guess) const {
  const size_t count = queries.size();
  Shortlist* lists = collector.lists_for(*this, count, may_guess);
  const QueryCodes codes = encoder_.open(collector, queries);
  std::vector<uint32_t> everyone(count);
  std::iota(everyone.begin(), everyone.end(), 0);
  return sweep(collector, count, slice, encoder_.format(0).layout(), [&](const Strips& strips) {
    kernels_.dots.scan(strips, {codes.terms[0].data(), lists, everyone.data(), count});
  });
}

}  // namespace nnk
