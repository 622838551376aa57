#include "bindings/ids.hpp"

#include "bindings/gil.hpp"

namespace nnk::bindings {
namespace {

// Hashing objects needs the GIL. It is released after this many hashes, which take about a
// millisecond, so that other threads get their turn.
constexpr size_t kHashesPerTurn = 1 << 14;

py::handle handle_of(void* object) { return static_cast<PyObject*>(object); }

constexpr ObjectProtocol kPythonObjects{
    .to_id =
        [](void* object) {
          PyObject* held = handle_of(object).ptr();
          if (!PyLong_CheckExact(held)) return Id{0, object};
          int overflow;
          const int64_t value = PyLong_AsLongLongAndOverflow(held, &overflow);
          return overflow ? Id{0, object} : Id{value};
        },
    .hash = [](void* object) -> int64_t { return py::hash(handle_of(object)); },
    .equal = [](void* a, void* b) { return handle_of(a).equal(handle_of(b)); },
};

}  // namespace

IdView view_of_ids(const py::array& ids) {
  const py::dtype type = ids.dtype();
  const bool holds_objects = type.kind() == 'O';
  require(ids.ndim() == 1 && (ids.flags() & py::array::c_style) &&
              (holds_objects || type.equal(py::dtype::of<int64_t>())),
          "ids must be a contiguous array of int64 or of objects");
  const size_t count = extent(ids, 0);
  return holds_objects ? IdView({static_cast<void* const*>(ids.data()), count}, kPythonObjects)
                       : IdView({static_cast<const int64_t*>(ids.data()), count});
}

std::vector<uint64_t> hashes_of(const IdView& ids) {
  std::vector<uint64_t> hashes(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    hashes[i] = ids.hash_at(i);
    if ((i + 1) % kHashesPerTurn == 0) WithoutGil{};
  }
  return hashes;
}

py::object to_object(const Id& id) {
  if (id.object) return py::reinterpret_borrow<py::object>(handle_of(id.object));
  return py::int_(id.value);
}

}  // namespace nnk::bindings
