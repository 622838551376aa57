#include "search/segments/segment.hpp"

#include <string_view>

namespace nnk {
namespace {

// Raise this version whenever what a screen saves, or its meaning, changes.
constexpr uint64_t kCacheVersion = 1;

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

bool Segment::save(Writer& writer, size_t threads) const {
  const Screens& screens = build(threads);
  screens.prepare_probes(space, 1, threads);
  writer.value(signature_of(space));
  return screens.save(writer);
}

}  // namespace nnk
