// The rows that are present in a list of segments: from their places to their names, and back.
#pragma once

#include "bindings/row_names.hpp"
#include "search/catalog/places.hpp"

namespace nnk::bindings {

struct Catalog {
  std::vector<std::shared_ptr<RowNames>> names;
  Places places;
  int64_t next_number;  // Above every row's number.
};

bool has_ids(const Catalog& catalog);
Array<int64_t> numbers_at(const Catalog& catalog, const Array<int64_t>& places);
py::array ids_at(const Catalog& catalog, const Array<int64_t>& places);

void bind_catalog(py::module_& module);

}  // namespace nnk::bindings
