// The table of hot loops. Each instruction set fills one copy of it from the loops in generic/.
//
// Files that are built with wider instruction-set flags include this header, so it holds plain data
// only. The linker keeps one copy of any inline function, whichever flags that copy was built with.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace nnk {

enum class Scalar { u8, i8, f16, f32, f64 };

// A number in IEEE's binary16 format. Its conversion is always inlined, so the linker has no copy
// to choose.
struct Float16 {
  uint16_t bits;

  __attribute__((always_inline)) explicit operator double() const {
    const uint64_t exponent = bits >> 10 & 31, fraction = bits & 1023;
    const uint64_t wide = (exponent == 31 ? 2047 : exponent + 1008) << 52 | fraction << 42;
    const double size =
        exponent ? __builtin_bit_cast(double, wide) : static_cast<double>(fraction) * 0x1p-24;
    return bits >> 15 ? -size : size;
  }
};

// A row-major matrix whose rows are `stride` bytes apart.
struct Matrix {
  const char* data;
  Scalar scalar;
  size_t width;
  ptrdiff_t stride;
};

// A norm says how differences v are combined: as Σ|v|, Σv² or max|v|, or as Σ|v|^p for a whole p or
// for any other.
enum class Norm { l1, l2, max, whole, real };

// A pairing says what a row's value x and a point's value q add to a sum. `product` adds x · q.
// `unequal` adds 1 if they differ. `overlap` adds 1 if just one of them is zero, plus kEitherWeight
// unless both are, and so counts two things in one exact sum.
enum class Pairing { product, unequal, overlap };
constexpr double kEitherWeight = 0x1p23;

// Column j of an exact sum is added to partial sum j mod kSumLanes, and the partial sums s are
// combined as ((s0 + s4) + (s2 + s6)) + ((s1 + s5) + (s3 + s7)), on every back end.
constexpr size_t kSumLanes = 8;

// Kernels read and write whole vectors, so their arrays reach this many elements past the end.
constexpr size_t kPadding = 16;

// A shortlist holds the rows that one query could not rule out, each with bounds on a key that
// grows with the distance.
struct Shortlist {
  float* lower;
  float* upper;
  uint32_t* slot;
  size_t size;
  float limit;  // A row whose lower bound exceeds this is no neighbour.
};

// These limits say how large a code may be. Where products are summed in 16 bits, a code is cut
// into *runs* of 4-byte words, and each run into two halves: the first two values of every word,
// and the last two. Each half has its own sum of products, which by Cauchy–Schwarz is at most the
// row's `half_run` times the query's.
struct CodeLimits {
  int value;             // The largest magnitude of a value.
  int half_run = 0;      // The greatest Euclidean length of half a run, or 0 for no limit.
  size_t run_words = 0;  // The words in a run, which is a multiple of 4.
};

// The result of rounding a vector v to scale · code.
struct Rounding {
  float scale;
  float squares;        // Σ v²
  float error_squares;  // Σ (v − scale · code)²
  int32_t code_sum;
};

// The result of clamping a vector to a box and rounding it to the box's grid. The unit is a step of
// the grid.
struct GridRounding {
  float error_squares;
  float overshoot;  // The vector's L1 distance from the box.
};

// The terms of the dot-product bound, which search/distance/dot_bound.hpp proves and
// search/codes/dot_encoder.cpp computes.
struct RowTerms {
  float squares, scale, radius, error;
};
struct QueryTerms {
  // Where products are summed in 16 bits, the code is followed by a word for each run. That word
  // holds, for each half of the run, −128 times the sum of its values.
  const int8_t* code;
  int32_t code_sum;
  float squares;
  float scale, radius, error;  // These are doubled, because the key is ‖x‖² − 2 x·q.
  float margin;
};

// Codes are stored with 128 added to each value, in *strips* of `strip_rows` rows. A strip holds
// the first 4-byte word of each of its rows, then the second word of each, and so on. For dot
// products, each row has four more words, which are the fields of RowTerms.
struct Strips {
  const uint8_t* data;
  size_t words;
  size_t count;
  uint32_t first_slot;
  float squares_slack = 0;  // ‖x‖² ≤ squares · (1 + squares_slack)
  size_t run_words = 0;     // This is CodeLimits::run_words.
  // If given, this holds a squared distance for each slot. A row then also passes if the query may
  // lie within that squared distance of it.
  const float* reaches = nullptr;
};

// The queries that take part in a scan. Their `numbers` are positions in `terms` and `lists`.
struct Askers {
  const QueryTerms* terms;
  Shortlist* lists;
  const uint32_t* numbers;
  size_t count;
};

// Rows are *sifted* (tested against a lower bound alone) a *group* at a time, so that one 64-bit
// word has a bit for each row. The rows that pass are then scanned a *part* of a group at a time,
// since a part's tile costs less than the dot products of four single rows.
constexpr size_t kGroupRows = 64, kPartRows = 16;

// A sift writes here the queries for which some row passed, and for each of them a mask of those
// rows. `numbers` may be the same array as Askers::numbers.
struct Sifting {
  uint32_t* numbers;
  uint64_t* masks;
  uint64_t allowed;                // Only the rows that have a bit here may pass.
  const uint8_t* ahead = nullptr;  // The sift prefetches this memory while it works.
  size_t ahead_bytes = 0;
};

// A query for Strips of bits. In such strips, a row's last word is its count of ones in float32,
// and the slots past the last row have NaN there.
struct BitQuery {
  // For each word of the query, this holds the lower four bits of its bytes, and then the upper
  // four.
  const uint32_t* halves;
  float ones;
};

// Rows of one, two or four bits a value are stored in blocks of kNibbleRows rows. A block holds the
// first byte of each of its rows, then the second byte of each, and so on. A float32 offset for
// each row follows, and then a factor for each. If a row has n bytes, byte j has nibble j in its
// lower half and nibble n + j in its upper half. Nibble t holds values t, t + 2n, … from its lowest
// bit up. A value v of b bits stands for v − (2ᵇ − 1) / 2.
constexpr size_t kNibbleRows = 16, kNibbleTermBytes = 8;
struct NibbleBlocks {
  const uint8_t* data;
  size_t bytes;  // The bytes in a row's code, which is a multiple of 4.
  size_t count;
  uint32_t first_slot;
  const uint8_t* ahead;  // The scan prefetches this memory while it works.
  size_t ahead_bytes;
};

// A query has a lookup table for each nibble, with a byte for each of the nibble's 16 possible
// contents. That byte is kTableZero, plus the product of the nibble's values with the query's,
// counted in steps. A row whose nibbles look up the sum s has the lower bound
// base + offset + factor · (s · step + below), and its upper bound has `above` in place of `below`.
constexpr int kTableZero = 63;  // With this zero, the sum of two entries fits a byte.
struct NibbleQuery {
  const uint8_t* tables;
  float base, step, below, above;
};

// Rows of four or eight bits a value, each stored whole in `bytes` bytes, which is a multiple
// of 64. With four bits, byte j has value j in its lower half and value `bytes` + j in its upper
// half. A value v stands for scale · (v − 7.5), or with eight bits for scale · (v − 128).
struct PackedTerms {
  float squares, scale;
};
struct PackedRows {
  const uint8_t* codes;
  const PackedTerms* terms;
  size_t bytes;
  int bits;
};

// A query has a signed byte for each value that a row has room for. If the product of those bytes
// with the vector that a row stands for is s, the row's key is weight · squares + step · s. Its
// lower bound is key + scale · below, and its upper bound has `above` in place of `below`.
struct PackedQuery {
  const int8_t* code;
  int32_t code_sum;
  float weight, step, below, above;
};

// A vector's squared length, and the products of its code with the vector itself and with another
// vector.
struct CodeProducts {
  float squares, own, other;
};

// One leaf of the k-d tree. It holds the `count` values of its first column, then those of its
// second, and so on.
struct Leaf {
  const double* coordinates;
  size_t width;
  size_t count;
  uint32_t first_slot;
};

// The operands of C = A · B. A is rows × depth, with any strides. B is depth × columns and C is
// rows × columns. Those two are row-major, and `columns` is a multiple of 64.
struct Product {
  const float* a;
  size_t a_row_stride, a_depth_stride;
  const float* b;
  float* c;
  size_t rows, depth, columns;
};

// Columns [first, first + columns) of some listed rows.
struct Block {
  Matrix matrix;
  const uint32_t* rows;
  size_t count, first, columns;
};

// An update adds row i · row j to gram[i][j], for i in [first, last) and all j ≤ i, and also for
// some j just above i. The gathered rows hold `width` values each. The `upcoming` block is
// prefetched meanwhile.
struct GramUpdate {
  const void* rows;
  size_t first, last, width;
  double* gram;
  size_t stride;
  Block upcoming;
};
constexpr size_t kByteLanes = 64;  // Gathered bytes are padded to a multiple of this.

// The step of the Cholesky factorisation that makes row m of the factor, for candidate j. The rows
// hold `width` values, which is a multiple of kSumLanes, and are `stride` apart. The step writes
// column[a] = rows[a][j], and then sets
//
//     row m ← (row m − Σ column[a] · row a, over a < m) / root,   gradient ← gradient − z · row m,
//
// Both become 0 at j, and wherever `barred` is not 0.
struct Elimination {
  double* rows;
  size_t m, j, width, stride;
  size_t settled;  // The columns before this one are all barred.
  double ridge, least_pivot;
  const double* barred;
  double *column, *gradient;
};

struct Pivot {
  double value;  // The value of row m at j, before the division, plus `ridge`.
  // The square root of `value`, or of `least_pivot` if that is larger, and the inverse of that
  // root.
  double root, inverse;
  double z;         // The old gradient at j, divided by the root.
  double steepest;  // The largest element of the new gradient.
};

// This holds θᵀGθ and the least element of G, both taken over the candidates that have any weight.
struct SupportSummary {
  double quadratic, least;
};

// A query image, and as many reference images as a vector has lanes. Both are indexed by column,
// then by row, and then by the gradient's direction (horizontal or vertical). The references have
// the lane as a last index. The `columns` × `rows` pixels that are matched have a border of
// `warp` + 2 zeros around them, and kColumnsAtOnce more columns follow.
struct ImageGroup {
  const float* query;
  const float* references;
  size_t columns, rows, warp;
};
constexpr size_t kColumnsAtOnce = 4;

// A decision tree, which starts as leaf 0. Split s takes from the leaf `parents[s]` the rows that
// pass its test, and they become leaf s + 1. For a number, the test is the lowest bin that passes.
// For a category, it has a bit for each bin that passes.
struct Splits {
  size_t count;
  const uint8_t* parents;
  const uint16_t* columns;
  const uint64_t* tests;
};

// The bins of kSplitRows rows. Those of column c start at bins + c · stride.
constexpr size_t kSplitRows = 256;
struct BinnedRows {
  const uint8_t* bins;
  size_t stride;
  const bool* categorical;
};

// These kernels are in generic/dot_scan.inl. An instruction set that only multiplies bytes faster
// replaces these alone.
struct DotKernels {
  // The largest magnitude in a query's code. It is 64 where a pair of byte products must fit in 16
  // bits.
  int query_code_limit;
  bool sums_in_16_bits;  // Whether products with strips are summed in 16 bits (see CodeLimits).
  void (*scan)(const Strips&, const Askers&);
  size_t (*sift)(const Strips& group, const Askers&, const Sifting&);
  void (*refine)(const Strips& group, const Askers& passed, const uint64_t* masks,
                 uint32_t* scratch);
  void (*nearest_centres)(const Strips&, const QueryTerms* centres, size_t count, uint32_t* out);
};

struct Kernels {
  const char* name;
  size_t lanes;  // How many float32 values a vector holds.
  size_t strip_rows;

  // generic/exact.inl
  double (*peak)(const Matrix&, size_t row);
  void (*load)(const Matrix&, size_t row, size_t first, size_t count, double divisor, double* out);
  void (*sums)(const Matrix&, const uint32_t* rows, size_t count, size_t listed,
               const double* point, const double* divisors, Norm, int power, double* out);

  // generic/pairs.inl
  void (*sum_pairs)(const Matrix&, const uint32_t* rows, size_t count, const double* point, Pairing,
                    double* out);

  // generic/encode.inl
  void (*centre)(const double* values, const double* centre, double unit, size_t width, float* out);
  void (*mix)(float* values, size_t width);
  Rounding (*round_scaled)(const float* values, size_t width, const CodeLimits&, int8_t* code);
  GridRounding (*round_to_grid)(const float* values, size_t width, float inverse_step,
                                int8_t* code);
  void (*add_code)(const uint8_t* code, size_t width, float scale, float* sum);

  DotKernels dots;

  // generic/difference_scan.inl
  void (*scan_grid)(const Strips&, const int8_t* code, Norm, float p, float cutoff, Shortlist&);
  void (*scan_leaf)(const Leaf&, const double* point, Norm, float spread, Shortlist&);

  // generic/bit_scan.inl
  void (*scan_bits)(const Strips&, const BitQuery*, Shortlist*, size_t queries, bool over_union);

  // generic/nibble_scan.inl
  CodeProducts (*round_to_bits)(const float* values, const float* other, size_t width, int bits,
                                uint8_t* code);
  float (*fill_tables)(const float* query, size_t width, int bits, uint8_t* tables);
  void (*scan_nibbles)(const NibbleBlocks&, const NibbleQuery&, Shortlist&);

  // generic/packed_scan.inl
  int packed_query_limit;  // The largest magnitude in a query's code, if rows have eight bits.
  void (*scan_packed)(const PackedRows&, const PackedQuery&, const uint32_t* slots, size_t count,
                      Shortlist& keys, Shortlist& bounds);

  // generic/select.inl
  size_t (*find_least)(const Shortlist&);
  void (*tighten)(Shortlist&, size_t keep, size_t tolerance);
  void (*choose_least)(const Shortlist& from, size_t count, size_t tolerance, Shortlist& to);

  // generic/algebra.inl
  void (*multiply)(const Product&);
  void (*exponentiate)(double* values, size_t count);

  // generic/gram.inl
  void (*gather_offsets)(const Block&, const double* factors, double unit, double* out);
  bool (*gather_bytes)(const Block&, void* out);
  void (*add_gram)(const GramUpdate&);
  void (*add_byte_gram)(const GramUpdate&);
  bool (*to_squares)(double* row, size_t i, const double* own, const double* factors, double share);
  void (*mirror)(double* matrix, size_t count, size_t stride);

  // generic/solve.inl
  bool (*copy_row)(const double* from, size_t settled, size_t count, size_t j, double* to);
  size_t (*first_reaching)(const double* gradient, const double* barred, size_t width,
                           double least);
  Pivot (*eliminate)(const Elimination&);
  void (*back_substitute)(const double* upper, size_t stride, const double* inverse_diagonal,
                          size_t size, double* x);
  void (*rotate)(double* x, double* y, size_t width, double cosine, double sine);
  SupportSummary (*summarise)(const double* gram, size_t stride, size_t count, const double* theta,
                              const double* weights);

  // generic/deformation.inl
  void (*interleave)(const Matrix&, const uint32_t* images, size_t width, double unit,
                     size_t stride, float* out);
  void (*sobel)(const float* pixels, size_t columns, size_t rows, float* gradients);
  void (*distort)(const ImageGroup&, float cutoff, float* totals, int32_t* choices);
  void (*align)(const ImageGroup&, float cutoff, float* totals, float* scratch);

  // generic/splits.inl
  void (*split_rows)(const Splits&, const BinnedRows&, uint8_t* leaves);
};

}  // namespace nnk
