// Functions of one column each, summed: a broken line for a number, a list for a category.
#pragma once

#include <cstddef>
#include <cstdint>

namespace nnk {

// Row-major values, of which column `columns[c]` is read by curve c.
struct Values {
  const double* data;
  size_t count, width;
};

// What a curve does with a value.
enum class Reading : uint8_t {
  number,    // Past the outer knots it goes on, as the logarithm of the distance.
  bounded,   // Past the outer knots it is level.
  category,  // The value is the place of its line.
};

// Curve c has the lines from starts[c] up to starts[c + 1], and each line has a knot. The knots
// ascend. The last line is for a missing number or an unlisted category, and its knot is unused.
struct Curves {
  size_t count;
  const int64_t *columns, *starts;
  const Reading* readings;
  const double* knots;
};

// For each row, the sum over the curves of `table` (lines by `width`) at the row's values. The
// order of the additions is fixed, so the bits do not depend on threads or batches.
void sum_curves(const Curves& curves, const Values& values, const float* table, size_t width,
                double* out, size_t threads);

// Curves by rows: 0 for a missing value or a category that is no knot, and otherwise how many of
// the knots the value reaches, plus one for a number.
void bin_values(const Curves& curves, const Values& values, uint8_t* out, size_t threads);

}  // namespace nnk
