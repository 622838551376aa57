// The inner product by way of Euclidean distance: the rows with the largest x·q are those nearest
// to a point far out along q. So the rows' codes, cells and projections serve as they are.
//
// In a frame with centre c, let x' be a row, and q' the query scaled to a length near 2⁵⁴ and not
// centred. With d = −x·q, and u twice the product of the two scales, the screens' key is
//
//     ‖x'‖² − 2 x'·q' = ‖x'‖² + u · (d + c·q).
//
// The first term lies between 0 and the square of the frame's reach, which is some 2⁻²⁰ of what the
// second can be. Rounding moves u · d and u · c·q by less than (width + 8) · 2⁻⁵¹ · ‖q'‖ times the
// longest row, uncentred. A limit on d gains both, and so do upper bounds, rounding twice over.
#pragma once

#include "search/codes/codes.hpp"
#include "search/ranking/collector.hpp"

namespace nnk {

struct FarQuery {
  FarQuery(const Frame& frame, const Point& point);

  // Fills round_up(width, kPadding) values.
  static void place(const Frame& frame, const Point& point, float* out);

  bool in_range;  // Otherwise the products leave float64's range, and no bound holds.
  KeyMap keys;
  float margin;
};

}  // namespace nnk
