#include "search/segments/segment.hpp"

#include <string_view>

#include "search/approximate/graph_screen.hpp"
#include "search/approximate/walk.hpp"

namespace nnk {
namespace {

// Raise this version whenever what a screen saves, or its meaning, changes.
constexpr uint64_t kCacheVersion = 2;

// Screens for this many rows are built in about the time that it takes to start a thread.
constexpr size_t kRowsBuiltAtOnce = 512;

// A graph is built once there has been a query for every so many rows. By then the queries have
// taken a tenth to a half of the time that the build will take. Those of one call may be all that a
// job has, so they count for no more than kShareOfACall.
constexpr double kRowsPerQuery = 16, kShareOfACall = 1. / 4;
constexpr double kFewestQueries = 4096;

// Returns a hash of what a cache must have been built for: the version, the instruction set, the
// rows' shape and type, and the metric.
uint64_t signature_of(const Space& space) {
  uint64_t signature = kCacheVersion;
  const auto add = [&](auto value) {
    signature = scramble(signature + static_cast<uint64_t>(value));
  };
  for (const char letter : std::string_view(space.kernels.name)) add(letter);
  add(space.rows.count);
  add(space.rows.width());
  add(space.rows.values.scalar);
  add(space.metric.kind);
  add(std::bit_cast<uint64_t>(space.metric.p));
  return signature;
}

}  // namespace

Segment::Segment(const Space& space, std::span<const std::byte> cache) : space(space) {
  Reader reader(cache);
  Reader::require(reader.value<uint64_t>() == signature_of(space));
  screens_.build(true, [&] { return std::make_unique<Screens>(space, reader); });
  Reader::require(reader.is_done());
}

const Screens* Segment::screens_for(size_t queries, size_t threads) const {
  return screens_.build_when_due(static_cast<double>(queries) / kQueriesWorthABuild, [&] {
    return std::make_unique<Screens>(space, RowFilter{}.rows_of(space.rows.count), true, threads);
  });
}

const Screens* Segment::screens_for_probes(size_t queries, size_t threads) const {
  if (queries >= kQueriesWorthABuild || space.rows.count <= kRowsBuiltAtOnce)
    return screens_for(queries, threads);
  if (!screens_.get()) probes_missed_.add(static_cast<double>(queries) / kQueriesWorthABuild);
  return screens_.get();
}

bool Segment::save(Writer& writer, size_t threads) const {
  build_probes(threads);
  writer.value(signature_of(space));
  return screens_.get()->save(writer);
}

void Segment::build_graphs(const Linking& linking) const {
  linking.report(0);
  build_probes(linking.threads);
  Linking own = linking;
  own.report = [&](double done) { linking.report(graphs_done_ = done); };
  while (!screens_.get()->build_graphs(space, own)) {
    linking.report(graphs_done_);
    checkpoint();
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

void Segment::miss_probes(double share) const {
  if (screens_.get() && screens_.get()->can_probe()) probes_missed_.add(share);
}

void Segment::miss_graphs(size_t queries) const {
  if (!screens_.get()->can_link()) return;
  const double due =
      std::max(kFewestQueries, static_cast<double>(space.rows.count) / kRowsPerQuery);
  graphs_missed_.add(std::min(kShareOfACall, static_cast<double>(queries) / due));
}

Segment::Build Segment::claim_build() const {
  if (!has_probes()) return probes_missed_.claim() ? Build::probes : Build::none;
  return !has_graphs() && graphs_missed_.claim() ? Build::graphs : Build::none;
}

std::vector<Row> Segments::links_by_place() const {
  const auto linked = [&](size_t i) { return list[i]->has_graphs() * places.stretches[i].size(); };
  size_t largest = 0;
  for (size_t i = 1; i < list.size(); ++i) largest = linked(i) > linked(largest) ? i : largest;
  if (!linked(largest)) return {};
  const Stretch& stretch = places.stretches[largest];
  std::vector<Row> renumbered(stretch.rows), links(places.count * kLinks, kNoRow);
  for (Row row = 0; row < stretch.rows; ++row) {
    renumbered[row] = stretch.is_present(row) ? stretch.place_of(row) : kNoRow;
  }
  list[largest]->build(1).copy_links(renumbered, links.data());
  return links;
}

}  // namespace nnk
