#include "search/approximate/router.hpp"

#include <numeric>

namespace nnk {
namespace {

// Centres are measured a strip at a time, so smaller districts would save little.
constexpr size_t kCellsPerDistrict = 64;
// A route measures this many more centres for each cell that it gives.
constexpr size_t kMeasuredPerCell = 12;

}  // namespace

Router::Router(const Kernels& kernels, const CodeFormat& format, std::span<const float> centres,
               bool by_product, size_t threads, std::vector<uint32_t>& order)
    : kernels_(&kernels), layout_(format.centre_layout()) {
  const size_t padded = round_up(format.size(), kPadding), count = centres.size() / padded;
  const Buffer<int8_t> values(padded);
  const CodeTable table(count, format);
  for (size_t cell = 0; cell < count; ++cell) {
    table.write(cell, format.round_row(&centres[cell * padded], 0, values.data()));
  }
  Grouping districts = group_rows(kernels, table, kCellsPerDistrict, threads);
  order = std::move(districts.order);
  district_ends_ = std::move(districts.ends);

  const auto strips_of = [&](size_t size, auto centre_of) {
    StripArray strips(kernels, size, format.words() + kTermWords);
    mark_empty_slots(strips, size);
    for (size_t i = 0; i < size; ++i) {
      Code code = format.round_centre(centre_of(i), values.data());
      if (by_product) code.terms.squares = 0;
      code.store(strips, i);
    }
    return strips;
  };
  cell_centres_ = strips_of(count, [&](size_t i) { return &centres[order[i] * padded]; });
  district_centres_ =
      strips_of(district_ends_.size(), [&](size_t i) { return &districts.centres[i * padded]; });
}

Router::Router(const Kernels& kernels, const CodeFormat& format, Reader& reader)
    : kernels_(&kernels),
      layout_(format.centre_layout()),
      district_centres_(kernels, reader),
      cell_centres_(kernels, reader),
      district_ends_(reader.vector<uint32_t>()) {}

void Router::save(Writer& writer) const {
  district_centres_.save(writer);
  cell_centres_.save(writer);
  writer.array(district_ends_);
}

void Router::measure(const StripArray& centres, size_t first, size_t count, const QueryTerms& query,
                     Shortlist& list) const {
  const uint32_t only = 0;
  kernels_->dots.scan(centres.view(layout_, first, ceil_div(count, kernels_->strip_rows)),
                      {&query, &list, &only, 1});
}

uint32_t Router::district_of(const QueryTerms& query) const {
  ShortlistRoom room;
  Shortlist list = room.cleared(district_ends_.size());
  measure(district_centres_, 0, district_ends_.size(), query, list);
  return static_cast<uint32_t>(std::min_element(list.lower, list.lower + list.size) - list.lower);
}

void Router::Route::start(const Router& router, const QueryTerms& query, size_t fewest) {
  router_ = &router;
  fewest_ = fewest;
  query_ = query;
  given_ = 0;
  measured_ = measured_room_.cleared(router.cells());
  is_measured_.assign(ceil_div(router.cells(), kGroupRows), false);
  districts_ = district_room_.cleared(router.district_ends_.size());
  router.measure(router.district_centres_, 0, router.district_ends_.size(), query, districts_);
  closed_ = districts_.size;
}

// Returns about `count` of a list's smallest keys, and takes them off the list by making them
// infinite.
std::span<Router::Stop> Router::Route::take_nearest(Shortlist& list, size_t count) {
  Shortlist chosen = chosen_room_.cleared(router_->cells());
  router_->kernels_->choose_least(list, count, count / 4, chosen);
  stops_.resize(chosen.size);
  for (size_t i = 0; i < chosen.size; ++i) stops_[i] = {chosen.lower[i], chosen.slot[i]};
  return stops_;
}

// Measures the centres of a district. Adjacent districts share the group of centres in which one
// ends and the next begins, so districts need no padding.
void Router::Route::open(uint32_t district) {
  const std::vector<uint32_t>& ends = router_->district_ends_;
  for (size_t group = (district ? ends[district - 1] : 0) / kGroupRows;
       group * kGroupRows < ends[district]; ++group) {
    if (is_measured_[group]) continue;
    is_measured_[group] = true;
    router_->measure(router_->cell_centres_, group * kGroupRows, kGroupRows, query_, measured_);
  }
}

std::span<const Router::Stop> Router::Route::next(size_t count) {
  const size_t wanted = fewest_ + kMeasuredPerCell * (given_ + count);
  while (closed_ && measured_.size < wanted) {
    // A district is measured in whole groups, so with the groups at its ends it brings about twice
    // as many centres as it owns.
    const auto nearest =
        take_nearest(districts_, ceil_div(wanted - measured_.size, 2 * kCellsPerDistrict));
    closed_ -= nearest.size();
    for (const Stop& district : nearest) open(district.cell);
  }
  std::ranges::sort(take_nearest(measured_, count), {}, &Stop::key);
  given_ += stops_.size();
  return stops_;
}

}  // namespace nnk
