// The screen for a recall below 1. It holds the same rows as an exact screen, in small cells.
//
// A query *probes* its nearest cells: it estimates their rows' keys from a few bits a value.
// Nothing here is proven. A row is lost if its cell is not visited or if its estimate is far too
// high, and audits (recall.hpp) measure both losses.
//
// The n-th cell is visited while n · (D² / d²)⁵ is within the budget, where D is the distance to
// the cell's centre and d is the distance to the k-th neighbour so far. So a query with near
// neighbours stops early. For the same recall on sentences, word vectors and images, that rule
// scans 15% to 30% fewer rows than a fixed count of cells does. Powers from 4 to 8 do about equally
// well.
#pragma once

#include "search/approximate/nibble_encoder.hpp"
#include "search/approximate/router.hpp"

namespace nnk {

class ProbeScreen : public Screen {
 public:
  static bool suits(const Screen& exact);

  // The `exact` screen is borrowed. It answers the queries whose keys cannot be estimated.
  ProbeScreen(const Space& space, const Screen& exact, size_t threads);
  ProbeScreen(const Space& space, const Screen& exact, Reader& reader);
  void save(Writer& writer) const override;

  void search(Collector& collector, std::span<const uint32_t> queries, Slice slice) const override;
  void locate(const Space& queries, size_t first, size_t last, uint32_t* localities) const override;
  bool has_cells() const override { return true; }

  const NibbleEncoder& encoder() const { return encoder_; }
  // These are the rows' mean squared distances from their cells' centres, and from the frame's.
  float spread() const { return spread_; }
  float mean_squares() const { return mean_squares_; }

  class Probe;

  // Calls visit(query, probe) for each query whose keys can be estimated, and leaves the others to
  // the exact screen.
  void each_probe(Collector& collector, std::span<const uint32_t> queries, Slice slice,
                  const std::function<void(uint32_t, Probe&)>& visit) const;

 private:
  class Scan;

  ProbeScreen(const Space& space, const Screen& exact, std::vector<Row> rows);

  void write_cells(const CodeTable& table, const Grouping& cells, std::span<const uint32_t> order,
                   size_t threads);

  const Screen& exact_;
  const Kernels& kernels_;
  NibbleEncoder encoder_;
  CodeFormat format_;  // The format of the 8-bit codes of the cells' centres.
  Router router_;
  // This holds the first block of each cell, and then the end. A cell's last block is padded.
  std::vector<uint32_t> first_blocks_;
  Buffer<uint8_t> blocks_;
  float spread_ = 0, mean_squares_ = 0;
};

// A probe takes one query through the cells, nearest first. It keeps its memory for the next query,
// since a whole search takes no longer than a few allocations would.
class ProbeScreen::Probe {
 public:
  // Returns false if the query's keys cannot be estimated.
  bool encode(const ProbeScreen& screen, const Point& point);

  // This is the query in the frame, rotated, and `squares` is its squared length.
  const float* vector() const { return vector_; }
  float squares() const { return terms_.squares; }
  const KeyMap& keys() const { return keys_; }
  uint32_t district() const { return screen_->router_.district_of(terms_); }

  // Finds the first `count` cells or so, among at least `centres` that it measures.
  void start(size_t count, size_t centres);
  // The nearest cells that are not yet passed. This is empty only once all have been.
  std::span<const Router::Stop> stops() const { return stops_; }
  // Passes a cell, and returns whether the router had to be asked for more.
  bool pass();

  // Appends the rows of one of the `stops` that the list's limit does not rule out, and calls
  // `then` after each Collector::kScanRows of them. `deviations` is as in Effort.
  void scan(size_t stop, float deviations, Shortlist& list, const std::function<void()>& then);

  // Returns the size of a key that doubles a squared distance, for the row whose key is `limit`.
  // For the inner product it returns a stand-in, which is about the same where rows are of unit
  // length.
  float scale_at(float limit) const;
  // Returns D² / d² (see the top of this file) for the cell with this key.
  float ratio_of(float key, float limit) const;

  // Takes note of a shortlist's limit. The traits use the first limit, since every later one
  // depends on the budget, and an audit's would then differ from those of the queries that it
  // stands for.
  void note(float limit) {
    if (first_limit_ == std::numeric_limits<float>::max()) first_limit_ = limit;
  }
  // Adds what this probe has seen to a query's record.
  void report(Probing& probing, RowFilter filter) const;

 private:
  std::span<const uint8_t> bytes_of(uint32_t cell) const;
  float allowed_in(uint32_t cell, RowFilter filter) const;

  const ProbeScreen* screen_;
  NibbleEncoder::Scratch rotation_;
  const float* vector_;
  KeyMap keys_;
  Buffer<int8_t> codes_;
  QueryTerms terms_;

  NibbleEncoder::Query tables_;
  Router::Route route_;
  std::span<const Router::Stop> stops_;
  Router::Stop nearest_;
  float first_limit_ = 0;
  size_t passed_, scanned_bytes_;
};

// A visit answers one query from one approximate screen, using the collector's first shortlist.
// This base holds what the cells' visit and the graph's have in common.
class Visit {
 public:
  Visit(const Screen& screen, Collector& collector, uint32_t query, ProbeScreen::Probe& probe);

 protected:
  // In an audit, this takes note that the query has seen a row and its copies.
  void see(Row row);
  // Whether this is an audit that has seen all its true neighbours, and has a limit.
  bool has_seen_all(float spent) const { return audits_ && !unseen_ && spent > 0; }

  // Reports the neighbours that were ranked, with budget_of(slot), the least budget that finds
  // each.
  template <class BudgetOf>
  void report(BudgetOf budget_of) const {
    const double threshold = collector_.nearest(query_).threshold();
    for (const auto [distance, slot] : collector_.ranked) {
      if (distance <= threshold) probing_->found.push_back({distance, budget_of(slot)});
    }
    probe_.report(*probing_, collector_.filter);
  }

  Collector& collector_;
  ProbeScreen::Probe& probe_;
  Shortlist& list_;
  Probing* const probing_;  // This is null if nothing is to be reported.
  const uint32_t query_;
  const bool audits_;

 private:
  size_t unseen_;
};

}  // namespace nnk
