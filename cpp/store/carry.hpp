// Moving a byte for each row from one catalog's places to another's.
#pragma once

#include "search/catalog/catalog.hpp"

namespace nnk {

// `values` has a byte for each place of `from`, and `carried` gets one for each place of `to`. Rows
// are matched by their numbers. Returns the places of the rows that `from` lacks, which get 0.
std::vector<int64_t> carry(const Catalog& from, const uint8_t* values, const Catalog& to,
                           uint8_t* carried);

}  // namespace nnk
