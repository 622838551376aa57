// A *curve* is a function of one column: piecewise linear for a number, and a lookup for a
// category. A model sums several curves.
#pragma once

#include <cstddef>
#include <cstdint>

namespace nnk {

// Row-major values, of which column `columns[c]` is read by curve c.
struct Values {
  const double* data;
  size_t count, width;
};

// A reading says what a curve does with a value.
enum class Reading : uint8_t {
  number,    // Past the outer knots, the curve goes on as the logarithm of the distance.
  bounded,   // Past the outer knots, the curve is level.
  category,  // The value is the position of its line among the curve's lines.
  listed,    // This is only for bins. The value is a category, and its knot is its bin.
};

// The curves' outputs are the *lines* of a table. Curve c has the lines from starts[c] up to
// starts[c + 1], and each line has a knot. A curve's knots ascend. Its last line is for a missing
// value or an unlisted category, and that line's knot is unused.
struct Curves {
  size_t count;
  const int64_t *columns, *starts;
  const Reading* readings;
  const double* knots;
};

// Writes, for each row, the sum of the curves at the row's values. `table` holds `width` outputs
// for each line. The order of the additions is fixed, so the bits do not depend on threads or
// batches.
void sum_curves(const Curves& curves, const Values& values, const float* table, size_t width,
                double* out, size_t threads);

// Writes a matrix of curves × rows, with the bin of each value. The bin is 0 for a missing value,
// or for a category that is not a knot. Otherwise it is the count of knots that the value reaches,
// plus one if the value is a number. A listed curve's last knot is the bin of any other category.
void bin_values(const Curves& curves, const Values& values, uint8_t* out, size_t threads);

}  // namespace nnk
