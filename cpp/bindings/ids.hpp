// NumPy arrays of ids, as the core's catalog takes them.
#pragma once

#include "bindings/arrays.hpp"
#include "search/catalog/ids.hpp"

namespace nnk::bindings {

// Returns a view of a contiguous array of int64 or of objects, and refuses any other array. A view
// of objects may be read only while the GIL is held.
IdView view_of_ids(const py::array& ids);

// Returns the hash of each id. The caller holds the GIL.
std::vector<uint64_t> hashes_of(const IdView& ids);

py::object to_object(const Id& id);

}  // namespace nnk::bindings
