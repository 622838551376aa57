#include "search/router.hpp"

#include <numeric>

namespace nnk {
namespace {

// Centres are measured a strip at a time, so smaller districts would save little.
constexpr size_t kCellsPerDistrict = 64;
// A walk has measured at least so many centres, and so many more for each cell that it gives.
constexpr size_t kFewestMeasured = 384, kMeasuredPerCell = 12;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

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
  Walk::List room;
  Shortlist list = room.cleared(district_ends_.size());
  measure(district_centres_, 0, district_ends_.size(), query, list);
  return static_cast<uint32_t>(std::min_element(list.lower, list.lower + list.size) - list.lower);
}

Shortlist Router::Walk::List::cleared(size_t count) {
  const size_t room = round_up(count, kGroupRows) + kPadding;
  keys.reserve(2 * room);
  return {keys.data(), &keys[room], slots.reserve(room), 0, std::numeric_limits<float>::max()};
}

void Router::Walk::start(const Router& router, const QueryTerms& query) {
  router_ = &router;
  query_ = query;
  given_ = 0;
  measured_ = measured_room_.cleared(router.cells());
  is_measured_.assign(ceil_div(router.cells(), kGroupRows), false);
  Shortlist list = chosen_room_.cleared(router.cells());
  router.measure(router.district_centres_, 0, router.district_ends_.size(), query, list);
  districts_.resize(list.size);
  for (size_t i = 0; i < list.size; ++i) districts_[i] = {list.lower[i], list.slot[i]};
  std::ranges::make_heap(districts_, std::greater{}, &Stop::key);
}

// Districts share the groups of centres at their ends, so those need no padding.
void Router::Walk::open_district() {
  std::ranges::pop_heap(districts_, std::greater{}, &Stop::key);
  const uint32_t district = districts_.back().cell;
  districts_.pop_back();
  const std::vector<uint32_t>& ends = router_->district_ends_;
  for (size_t group = (district ? ends[district - 1] : 0) / kGroupRows;
       group * kGroupRows < ends[district]; ++group) {
    if (is_measured_[group]) continue;
    is_measured_[group] = true;
    router_->measure(router_->cell_centres_, group * kGroupRows, kGroupRows, query_, measured_);
  }
}

std::span<const Router::Stop> Router::Walk::next(size_t count) {
  while (!districts_.empty() &&
         measured_.size < kFewestMeasured + kMeasuredPerCell * (given_ + count)) {
    open_district();
  }
  // A cell that has been given has an infinite key, and so is never chosen again.
  Shortlist chosen = chosen_room_.cleared(router_->cells());
  chosen.size = measured_.size;
  std::copy_n(measured_.lower, chosen.size, chosen.lower);
  std::copy_n(measured_.lower, chosen.size, chosen.upper);
  std::iota(chosen.slot, chosen.slot + chosen.size, 0);
  router_->kernels_->tighten(chosen, count, count / 4);
  stops_.resize(chosen.size);
  for (size_t i = 0; i < chosen.size; ++i) {
    stops_[i] = {chosen.lower[i], measured_.slot[chosen.slot[i]]};
    measured_.lower[chosen.slot[i]] = kInfinity;
  }
  std::ranges::sort(stops_, {}, &Stop::key);
  given_ += stops_.size();
  return stops_;
}

}  // namespace nnk
