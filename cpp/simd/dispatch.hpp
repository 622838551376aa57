// Which tables of kernels this CPU can run.
#pragma once

#include <string_view>
#include <vector>

#include "simd/kernels.hpp"

namespace nnk {

// The fastest comes first.
const std::vector<const Kernels*>& supported_kernels();

// The table of that name, or the fastest for an empty name.
const Kernels& kernels_named(std::string_view name);

}  // namespace nnk
