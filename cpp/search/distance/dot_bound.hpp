// The bound on a dot product from 8-bit codes, which the CPU's screen and the GPU's both use.
//
// In a screen's frame a row x and a query q have the key ‖x‖² − 2 x·q = ‖x − q‖² − ‖q‖². With x̂ and
// q̂ their roundings,
//
//     |x·q − x̂·q̂| = |x·(q − q̂) + (x − x̂)·q̂| ≤ radius(x) · error(q) + error(x) · radius(q),
//
// where error bounds ‖v − v̂‖ and radius bounds ‖v‖ and ‖v̂‖. x̂·q̂ is an exact integer times two
// scales. Unlike the triangle inequality, this bound stays useful for queries far from all rows.
#pragma once

#include <cmath>

#include "common/shared.hpp"

namespace nnk {

// An error is widened by this share of its vector's length. That allows for 32 float32 roundings,
// where the frame and the key take about ten. The floor covers underflow.
constexpr float kErrorOfLength = 0x1p-19f, kErrorFloor = 0x1p-45f;

// An exact distance over 2²² columns is within a relative 10⁻⁹ of the true one, so this factor
// leaves room to spare.
constexpr double kRoundingRoom = 1 + 1e-7;

// Each of these returns the *reach* of a distance. If a row's true norm distance (between unit
// rows, for cosine) is beyond the reach, then its returned distance is greater than `distance`,
// whatever the rounding and underflow.
NNK_SHARED inline double norm_reach(double distance) { return (distance + 1e-305) * kRoundingRoom; }
NNK_SHARED inline double cosine_reach(double distance) {
  return (std::sqrt(2 * distance) + 1e-150) * kRoundingRoom;
}

// Returns a value far enough above a key that it is still at least the key after rounding to
// float32, and so can serve as a limit.
NNK_SHARED inline double rounded_up(double key) { return key + std::abs(key) * 0x1p-22 + 0x1p-120; }

}  // namespace nnk
