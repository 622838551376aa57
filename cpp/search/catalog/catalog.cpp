#include "search/catalog/catalog.hpp"

#include <stdexcept>
#include <string>

namespace nnk {
namespace {

void require(bool condition, const char* fault) {
  if (!condition) throw std::invalid_argument("An index cannot have " + std::string(fault) + ".");
}

// Returns the places of the segments' rows, after checking that the tombstones are theirs.
Places places_of(const std::vector<std::shared_ptr<const RowNames>>& names,
                 const TombstoneList& tombstones) {
  require(names.size() == tombstones.size(), "tombstones for other segments");
  Places places;
  for (size_t i = 0; i < names.size(); ++i) {
    require(names[i] && (!tombstones[i] || tombstones[i]->rows() == names[i]->count),
            "tombstones for other rows");
    places.append(names[i]->count, tombstones[i]);
  }
  require(places.count <= INT32_MAX, "more than 2,147,483,647 rows");
  return places;
}

}  // namespace

Catalog::Catalog(std::vector<std::shared_ptr<const RowNames>> names,
                 const TombstoneList& tombstones, int64_t next_number)
    : names_(std::move(names)), places_(places_of(names_, tombstones)), next_number_(next_number) {
  for (const auto& segment : names_) {
    has_ids_ |= segment->ids.has_value();
    has_object_ids_ |= segment->ids && segment->ids->holds_objects();
  }
}

std::vector<size_t> Catalog::sizes() const {
  std::vector<size_t> sizes;
  for (const Stretch& stretch : places_.stretches) sizes.push_back(stretch.size());
  return sizes;
}

void Catalog::require_in_range(std::span<const int64_t> places) const {
  const auto is_out = [count = size()](int64_t place) {
    return static_cast<uint64_t>(place) >= count;
  };
  if (std::ranges::any_of(places, is_out)) throw std::out_of_range("A row is out of range.");
}

void Catalog::split(std::span<const int64_t> places, int64_t* segments, int64_t* rows) const {
  each_row(places, [&](size_t i, size_t segment, Row row) {
    segments[i] = static_cast<int64_t>(segment);
    rows[i] = row;
  });
}

void Catalog::numbers_at(std::span<const int64_t> places, int64_t* numbers) const {
  each_row(places, [&](size_t i, size_t segment, Row row) {
    numbers[i] = names_[segment]->number_of(row);
  });
}

// row_in(names, i) returns the row that a segment stores for the i-th wanted name, or kNoRow. An id
// that was removed and added again is in several segments, so a removed row does not end the
// search.
template <class RowIn>
void Catalog::find(size_t count, int64_t* places, RowIn row_in) const {
  std::fill_n(places, count, -1);
  for (size_t segment = 0; segment < names_.size(); ++segment) {
    const RowNames& names = *names_[segment];
    const Stretch& stretch = places_.stretches[segment];
    for (size_t i = 0; i < count; ++i) {
      if (places[i] >= 0) continue;
      const Row row = row_in(names, i);
      if (row != kNoRow && stretch.is_present(row)) places[i] = stretch.place_of(row);
    }
  }
}

void Catalog::find_numbers(const IdView& wanted, int64_t* places) const {
  find(wanted.size(), places, [&](const RowNames& names, size_t i) {
    const Id id = wanted.at(i);
    return id.object ? kNoRow : names.row_with_number(id.value);
  });
}

void Catalog::find_ids(const IdView& wanted, int64_t* places) const {
  if (!has_ids_) return find_numbers(wanted, places);
  std::vector<uint64_t> hashes(wanted.size() + RowNames::kHashesAhead);
  for (size_t i = 0; i < wanted.size(); ++i) hashes[i] = wanted.hash_at(i);
  find(wanted.size(), places, [&](const RowNames& names, size_t i) {
    names.prefetch(hashes[i + RowNames::kHashesAhead]);
    return names.row_with_id(wanted.at(i), hashes[i]);
  });
}

int64_t Catalog::place_of_number(int64_t number) const {
  int64_t place;
  find(1, &place,
       [number](const RowNames& names, size_t) { return names.row_with_number(number); });
  return place;
}

void Catalog::mask_by_place(const uint8_t* by_number, uint8_t* by_place) const {
  const auto numbers = static_cast<size_t>(next_number_);
  for (size_t segment = 0; segment < names_.size(); ++segment) {
    const RowNames& names = *names_[segment];
    places_.stretches[segment].each_run([&](size_t row, size_t place, size_t count) {
      // Where the numbers are consecutive, a whole run of rows is copied in one step.
      const size_t step = names.has_consecutive_numbers() ? count : 1;
      for (size_t i = 0; i < count; i += step) {
        const auto number = static_cast<size_t>(names.number_of(static_cast<Row>(row + i)));
        require(number < numbers && number + step <= numbers, "a row number that is out of range");
        if (step == 1) {
          by_place[place + i] = by_number[number];
        } else {
          std::copy_n(by_number + number, step, by_place + place);
        }
      }
    });
  }
}

TombstoneList Catalog::tombstones() const {
  TombstoneList all;
  for (const Stretch& stretch : places_.stretches) all.push_back(stretch.removed);
  return all;
}

TombstoneList Catalog::tombstones_with(std::span<const int64_t> places) const {
  std::vector<std::vector<Row>> rows(names_.size());
  each_row(places, [&](size_t, size_t segment, Row row) { rows[segment].push_back(row); });
  TombstoneList all = tombstones();
  for (size_t i = 0; i < all.size(); ++i) {
    if (!rows[i].empty())
      all[i] = std::make_shared<Tombstones>(names_[i]->count, all[i].get(), rows[i]);
  }
  return all;
}

std::vector<int64_t> Catalog::removed_by(const TombstoneList& later) const {
  places_of(names_, later);  // This throws unless the tombstones fit these segments.
  std::vector<int64_t> places;
  for (size_t i = 0; i < later.size(); ++i) {
    const Stretch& stretch = places_.stretches[i];
    if (!later[i]) continue;
    for (const Row row : later[i]->since(stretch.removed.get()))
      places.push_back(stretch.place_of(row));
  }
  return places;
}

}  // namespace nnk
