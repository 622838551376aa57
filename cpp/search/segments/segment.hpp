// Rows that never change, and what has been built and learned for them.
#pragma once

#include "search/approximate/recall_memory.hpp"
#include "search/catalog/places.hpp"
#include "search/segments/screens.hpp"

namespace nnk {

// It borrows its rows. Every state of an index that holds it shares whatever one of them builds.
class Segment {
 public:
  explicit Segment(const Space& space) : space(space) {}

  // With the screens in a cache, which it borrows too. It reads none of the rows.
  Segment(const Space& space, std::span<const std::byte> cache);

  // Throws BadRow for a value that is out of range.
  const Screens& build(size_t threads) const { return *screens_for(kQueriesWorthABuild, threads); }

  // Null while too few queries have come to pay for the screens, these included.
  const Screens* screens_for(size_t queries, size_t threads) const;

  // Builds everything, and writes it as a cache. False if its screens are of a kind that has none.
  bool save(Writer& writer, size_t threads) const;

  bool has_probes() const { return screens_.get() && screens_.get()->has_probes(); }

  const Space space;
  // For the searches in which this is the largest segment.
  const RecallMemories memories{};

 private:
  // Measuring every row for so many queries takes about as long as building the screens.
  static constexpr size_t kQueriesWorthABuild = 9;

  BuiltOnce<Screens> screens_;
};

// The rows of an index: its segments, oldest first, and which of their rows are present.
struct Segments {
  const Space& space(size_t segment) const { return list[segment]->space; }

  std::vector<std::shared_ptr<const Segment>> list;  // At least one.
  Places places;
};

}  // namespace nnk
