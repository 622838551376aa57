// The inner product is searched by way of the Euclidean distance: the rows with the largest x·q are
// those nearest to a point far out along q. So the rows' codes, cells and projections serve as they
// are.
//
// In a frame with centre c, let x' be a row, and let q' be the query, scaled to a length near 2⁵⁴
// and not centred. With d = −x·q, and u twice the product of the two scales, the screens' key is
//
//     ‖x'‖² − 2 x'·q' = ‖x'‖² + u · (d + c·q).
//
// The first term lies between 0 and the square of the greatest length that a row can have in the
// frame, which is some 2⁻²⁰ of what the second term can be. Rounding moves u · d and u · c·q by
// less than (width + 8) · 2⁻⁵¹ · ‖q'‖ times the length of the longest row before centring. A limit
// on d is widened by both these amounts. So are the upper bounds, which count the rounding twice.
#pragma once

#include "search/codes/codes.hpp"
#include "search/ranking/collector.hpp"

namespace nnk {

struct FarQuery {
  FarQuery(const Frame& frame, const Point& point);

  // Writes q', padded with zeros to round_up(width, kPadding) values.
  static void place(const Frame& frame, const Point& point, float* out);

  bool in_range;  // If this is false, the products leave float64's range, and no bound holds.
  KeyMap keys;
  float margin;
};

}  // namespace nnk
