// The parts of the catalog's binding that `Index.answer` needs too.
#pragma once

#include "bindings/arrays.hpp"
#include "search/catalog/catalog.hpp"

namespace nnk::bindings {

// Each of these returns an array with the shape of `places`.
Array<int64_t> numbers_at(const Catalog& catalog, const Array<int64_t>& places);
py::array ids_at(const Catalog& catalog, const Array<int64_t>& places);

void bind_catalog(py::module_& module);

}  // namespace nnk::bindings
