// A segment is a set of rows that never changes, with what has been built and learned for them.
#pragma once

#include "search/approximate/recall_memory.hpp"
#include "search/catalog/places.hpp"
#include "search/segments/screens.hpp"

namespace nnk {

// A segment borrows its rows. All the states of an index that hold the segment share whatever any
// of them builds.
class Segment {
 public:
  explicit Segment(const Space& space) : space(space) {}

  // Takes the screens from a cache that `save` wrote, and borrows the cache too. It reads none of
  // the rows.
  Segment(const Space& space, std::span<const std::byte> cache);

  // Builds the screens if they are not built yet. It throws BadRow for a value that is out of
  // range.
  const Screens& build(size_t threads) const { return *screens_for(kQueriesWorthABuild, threads); }

  // Returns the screens, or null while too few queries have come to pay for building them. The
  // given `queries` count towards that.
  const Screens* screens_for(size_t queries, size_t threads) const;

  // This is `screens_for` for approximate queries. A few of those do not wait for a build that
  // takes any time, and only count towards the probes.
  const Screens* screens_for_probes(size_t queries, size_t threads) const;

  // Builds the screens and the probes, and writes them as a cache, with the graphs if those are
  // built. Returns false if the screens are of a kind that cannot be saved.
  bool save(Writer& writer, size_t threads) const;

  bool has_probes() const { return screens_.get() && screens_.get()->has_probes(); }
  bool has_graphs() const { return screens_.get() && screens_.get()->graphs(); }

  // Each of these builds what comes before it too, and waits if another thread is building.
  void build_probes(size_t threads) const { build(threads).build_probes(space, threads); }
  void build_graphs(const Linking& linking) const;

  // No query builds a graph, and no small call builds probes. A call only says what it lacks, and
  // `share` is as in Demand. Whoever made the call then asks for the build that has come due, if
  // any, and sees to it on another thread.
  void miss_probes(double share) const;
  void miss_graphs(size_t queries) const;
  enum class Build { none, probes, graphs };
  Build claim_build() const;

  const Space space;
  // What has been learned about recall in the searches where this was the largest segment.
  const RecallMemories memories{};

 private:
  // Measuring every row for this many queries takes about as long as building the screens.
  static constexpr size_t kQueriesWorthABuild = 9;

  BuiltOnce<Screens> screens_;
  Demand probes_missed_, graphs_missed_;
  mutable std::atomic<double> graphs_done_ = 0;  // The share of their build that is done.
};

// The rows of an index: its segments, oldest first, and the places of their rows that are present.
struct Segments {
  const Space& space(size_t segment) const { return list[segment]->space; }

  // Returns the links of the largest graph, in the form of Linking::earlier, for a segment that
  // holds the rows present. The result is empty if there is no graph.
  std::vector<Row> links_by_place() const;

  std::vector<std::shared_ptr<const Segment>> list;  // There is at least one segment.
  Places places;
};

}  // namespace nnk
