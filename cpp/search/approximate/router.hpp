// Finds a query's nearest cells without measuring every centre. Cells are grouped into districts,
// and a query measures the centres in its nearest districts, more of them the more cells it asks
// for.
#pragma once

#include "search/codes/kmeans.hpp"

namespace nnk {

class Router {
 public:
  Router() = default;
  // `centres` are round_up(size, kPadding) values apart. A cell's key is ‖c‖² − 2 c·q, or if
  // `by_product` just −2 c·q. The cells are numbered anew: cell i is the given `order`[i].
  Router(const Kernels& kernels, const CodeFormat& format, std::span<const float> centres,
         bool by_product, size_t threads, std::vector<uint32_t>& order);

  Router(const Kernels& kernels, const CodeFormat& format, Reader& reader);
  void save(Writer& writer) const;

  size_t cells() const { return district_ends_.back(); }

  // The district whose centre is nearest.
  uint32_t district_of(const QueryTerms& query) const;

  struct Stop {
    float key;
    uint32_t cell;
    auto operator<=>(const Stop&) const = default;
  };

  // One query's way through the cells. Its memory serves the next query too.
  class Walk {
   public:
    void start(const Router& router, const QueryTerms& query);

    // About `count` more cells, nearest first. None once all have been given.
    std::span<const Stop> next(size_t count);

   private:
    // Room for a Shortlist of any length.
    struct List {
      Shortlist cleared(size_t count);
      Buffer<float> keys;
      Buffer<uint32_t> slots;
    };

    std::span<Stop> take_nearest(Shortlist& list, size_t count);
    void open(uint32_t district);

    const Router* router_ = nullptr;
    QueryTerms query_{};
    List district_room_, measured_room_, chosen_room_;
    Shortlist districts_{}, measured_{};
    size_t closed_ = 0, given_ = 0;  // Districts not yet opened, and cells already given.
    std::vector<Stop> stops_;
    std::vector<bool> is_measured_;  // For each group of centres.

    friend class Router;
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
