// The catalog knows which rows are present in a list of segments. It turns their places into their
// numbers and ids, and those back into places.
#pragma once

#include "search/catalog/places.hpp"
#include "search/catalog/row_names.hpp"

namespace nnk {

// The tombstones of each segment, in order. They are null for a segment with no removed rows.
using TombstoneList = std::vector<std::shared_ptr<const Tombstones>>;

// A catalog never changes. A method that is given places throws std::out_of_range if one of them is
// not the place of a row, and other arguments that do not fit throw std::invalid_argument. An
// output array has room for one value for each value of the input, unless its comment says more.
class Catalog {
 public:
  // `names` and `tombstones` have an entry for each segment. `next_number` is above every row's
  // number.
  Catalog(std::vector<std::shared_ptr<const RowNames>> names, const TombstoneList& tombstones,
          int64_t next_number);

  const Places& places() const { return places_; }
  const RowNames& names(size_t segment) const { return *names_[segment]; }
  int64_t next_number() const { return next_number_; }

  // Returns how many rows are present, in all and in each segment.
  size_t size() const { return places_.count; }
  std::vector<size_t> sizes() const;

  // Whether any segment has ids, and whether any holds its ids as objects.
  bool has_ids() const { return has_ids_; }
  bool has_object_ids() const { return has_object_ids_; }

  // Whether every number so far belongs to a row that is present. Each row's number is then its
  // place, and a caller can skip `numbers_at` and `mask_by_place`.
  bool numbers_are_places() const { return static_cast<int64_t>(size()) == next_number_; }

  // Writes the segment of each place, and the row at which that segment stores it.
  void split(std::span<const int64_t> places, int64_t* segments, int64_t* rows) const;

  void numbers_at(std::span<const int64_t> places, int64_t* numbers) const;

  // Calls visit(i, id) with the id of the row at places[i].
  template <class Visit>
  void each_id(std::span<const int64_t> places, Visit visit) const {
    each_row(places,
             [&](size_t i, size_t segment, Row row) { visit(i, names_[segment]->id_of(row)); });
  }

  // Each of these writes the places of the wanted rows, and −1 where no such row is present.
  void find_numbers(const IdView& wanted, int64_t* places) const;
  void find_ids(const IdView& wanted, int64_t* places) const;
  int64_t place_of_number(int64_t number) const;

  // Turns a mask of next_number() values, one for each number, into a mask of size() values, one
  // for each place.
  void mask_by_place(const uint8_t* by_number, uint8_t* by_place) const;

  TombstoneList tombstones() const;

  // Returns the tombstones as they would be if the rows at these places were removed too.
  TombstoneList tombstones_with(std::span<const int64_t> places) const;

  // Returns the places of the rows that are present here, and that `later` tombstones of the same
  // segments have removed.
  std::vector<int64_t> removed_by(const TombstoneList& later) const;

 private:
  void require_in_range(std::span<const int64_t> places) const;

  // Calls visit(i, segment, row) with the segment and the stored row of places[i].
  template <class Visit>
  void each_row(std::span<const int64_t> places, Visit visit) const {
    require_in_range(places);
    for (size_t i = 0; i < places.size(); ++i) {
      const size_t segment = places_.segment_at(places[i]);
      visit(i, segment, places_.stretches[segment].row_at(places[i]));
    }
  }

  template <class RowIn>
  void find(size_t count, int64_t* places, RowIn row_in) const;

  std::vector<std::shared_ptr<const RowNames>> names_;
  Places places_;
  int64_t next_number_;
  bool has_ids_ = false, has_object_ids_ = false;
};

}  // namespace nnk
