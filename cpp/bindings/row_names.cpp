#include "bindings/row_names.hpp"

#include "bindings/gil.hpp"

namespace nnk::bindings {
namespace {

constexpr uint64_t kEmptyEntry = UINT64_MAX;
// Hashing objects takes Python's lock, so other threads get it back after about a millisecond.
constexpr size_t kHashesPerTurn = 1 << 14;

bool holds_objects(const py::array& ids) { return ids.dtype().kind() == 'O'; }

}  // namespace

void require_ids(const py::array& ids) {
  require(ids.ndim() == 1 && (ids.flags() & py::array::c_style) &&
              (holds_objects(ids) || ids.dtype().equal(py::dtype::of<int64_t>())),
          "ids must be a contiguous array of int64 or of objects");
}

Id Id::at(const py::array& ids, size_t i) {
  const auto* array = py::detail::array_proxy(ids.ptr());
  if (py::detail::array_descriptor_proxy(array->descr)->kind != 'O') {
    return {reinterpret_cast<const int64_t*>(array->data)[i]};
  }
  PyObject* object = reinterpret_cast<PyObject* const*>(array->data)[i];
  int overflow = 1;
  const int64_t value =
      PyLong_CheckExact(object) ? PyLong_AsLongLongAndOverflow(object, &overflow) : 0;
  return overflow ? Id{0, object} : Id{value};
}

uint64_t Id::hash() const {
  const int64_t key = object ? PyObject_Hash(object) : value;
  if (object && key == -1) throw py::error_already_set();
  return scramble(static_cast<uint64_t>(key));
}

bool Id::operator==(const Id& other) const {
  if (!object || !other.object) return object == other.object && value == other.value;
  return object == other.object || py::handle(object).equal(py::handle(other.object));
}

RowNames::RowNames(size_t count, int64_t first, const std::optional<Array<int64_t>>& numbers,
                   const std::optional<py::array>& ids)
    : count(count),
      ids(ids),
      first_(first),
      held_numbers_(numbers),
      numbers_(numbers ? numbers->data() : nullptr) {
  require(count <= INT32_MAX && first >= 0 && (!numbers || has_shape(*numbers, {count})) &&
              (!ids || has_shape(*ids, {count})),
          "the wrong count of numbers or ids");
  if (!ids) return;
  require_ids(*ids);
  std::vector<uint64_t> hashes(count);
  for (size_t row = 0; row < count; ++row) {
    hashes[row] = Id::at(*ids, row).hash();
    if ((row + 1) % kHashesPerTurn == 0) WithoutGil{};
  }
  const WithoutGil released;
  table_.assign(count + count / 2 + 1, kEmptyEntry);
  for (size_t row = 0; row < count; ++row) {
    prefetch(hashes[std::min(row + 16, count - 1)]);
    size_t slot = slot_of(hashes[row]);
    while (table_[slot] != kEmptyEntry) slot = slot + 1 < table_.size() ? slot + 1 : 0;
    table_[slot] = hashes[row] << 32 | row;
  }
}

Row RowNames::row_numbered(int64_t number) const {
  if (!count || number < number_of(0) || number > number_of(static_cast<Row>(count - 1)))
    return kNoRow;
  if (!numbers_) return static_cast<Row>(number - first_);
  const int64_t* found = std::lower_bound(numbers_, numbers_ + count - 1, number);
  return *found == number ? static_cast<Row>(found - numbers_) : kNoRow;
}

Row RowNames::row_of(const Id& id, uint64_t hash) const {
  if (!ids) return id.object ? kNoRow : row_numbered(id.value);
  for (size_t slot = slot_of(hash); table_[slot] != kEmptyEntry;
       slot = slot + 1 < table_.size() ? slot + 1 : 0) {
    const auto row = static_cast<Row>(table_[slot]);
    if (table_[slot] >> 32 == static_cast<uint32_t>(hash) && Id::at(*ids, row) == id) return row;
  }
  return kNoRow;
}

}  // namespace nnk::bindings
