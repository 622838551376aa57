// The router finds a query's nearest cells without measuring every centre. The cells are grouped
// into *districts*, which are a second level of k-means. A query measures the centres in its
// nearest districts, and opens more districts as it asks for more cells.
#pragma once

#include "search/codes/kmeans.hpp"

namespace nnk {

// Memory that can back a Shortlist of any length.
class ShortlistRoom {
 public:
  // Returns an empty list with no limit, and with room for `count` entries.
  Shortlist cleared(size_t count) {
    const size_t room = round_up(count, kGroupRows) + kPadding;
    keys_.reserve(2 * room);
    return {keys_.data(), &keys_[room], slots_.reserve(room), 0, std::numeric_limits<float>::max()};
  }

 private:
  Buffer<float> keys_;
  Buffer<uint32_t> slots_;
};

class Router {
 public:
  Router() = default;
  // The `centres` are round_up(size, kPadding) values apart. A cell's key is ‖c‖² − 2 c·q, or just
  // −2 c·q if `by_product` is set. The router renumbers the cells and fills `order`, such that its
  // cell i is the caller's cell `order`[i].
  Router(const Kernels& kernels, const CodeFormat& format, std::span<const float> centres,
         bool by_product, size_t threads, std::vector<uint32_t>& order);

  Router(const Kernels& kernels, const CodeFormat& format, Reader& reader);
  void save(Writer& writer) const;

  size_t cells() const { return district_ends_.back(); }

  // Returns the district whose centre is nearest to the query.
  uint32_t district_of(const QueryTerms& query) const;

  struct Stop {
    float key;
    uint32_t cell;
    auto operator<=>(const Stop&) const = default;
  };

  // A route hands one query its cells, nearest first. Its memory can be reused for the next query.
  class Route {
   public:
    // Before it gives any cell, the route measures at least `fewest` centres.
    void start(const Router& router, const QueryTerms& query, size_t fewest);

    // Returns about `count` more cells, nearest first. The result is empty once all the cells have
    // been given.
    std::span<const Stop> next(size_t count);

   private:
    std::span<Stop> take_nearest(Shortlist& list, size_t count);
    void open(uint32_t district);

    const Router* router_ = nullptr;
    QueryTerms query_{};
    ShortlistRoom district_room_, measured_room_, chosen_room_;
    Shortlist districts_{}, measured_{};
    // These count the districts that are not yet opened, and the cells that were already given.
    size_t closed_ = 0, given_ = 0, fewest_ = 0;
    std::vector<Stop> stops_;
    // For each group of centres, this says whether it has been measured.
    std::vector<bool> is_measured_;
  };

 private:
  void measure(const StripArray& centres, size_t first, size_t count, const QueryTerms& query,
               Shortlist& list) const;

  const Kernels* kernels_ = nullptr;
  Strips layout_{};
  StripArray district_centres_, cell_centres_;
  std::vector<uint32_t> district_ends_;
};

}  // namespace nnk
