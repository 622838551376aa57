// Elementary functions that give the same bits on every system and processor.
//
// Each C library rounds these in its own way, so no result that is promised to be exact may come
// from one. These use only the operations that IEEE 754 defines to the bit. Their error is below
// 0.55 of the last place, so they nearly always agree with a good C library.
#pragma once

#include <cmath>

#include "common/shared.hpp"

namespace nnk::elementary {

#ifdef __CUDA_ARCH__
// The GPU cannot read the tables. It measures no distance that needs a power.
NNK_SHARED inline double exp(double x) { return std::exp(x); }
NNK_SHARED inline double pow(double x, double y) { return std::pow(x, y); }
#else
double exp(double x);

// Neither argument is negative. The error grows by 0.01 of the last place for each 100 in `y`.
double pow(double x, double y);
#endif

// Next to a zero, the error may be up to 10⁻²⁷ instead. An angle of more than 10,000 turns is left
// to the C library.
double sin(double x);
double cos(double x);

// `x` is between 0 and 1.
double asin(double x);

}  // namespace nnk::elementary
