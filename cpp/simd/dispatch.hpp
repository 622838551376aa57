// Which tables of kernels this CPU can run.
#pragma once

#include <string_view>
#include <vector>

#include "simd/kernels.hpp"

namespace nnk {

// Returns the tables that this CPU can run, the fastest first.
const std::vector<const Kernels*>& supported_kernels();

// Returns the table of this name, or the fastest table if the name is empty.
const Kernels& kernels_named(std::string_view name);

}  // namespace nnk
