// Builds every loop from the including file's primitives, and lists them.

// clang-format off
#include "exact.inl"
#include "pairs.inl"
#include "encode.inl"
#include "select.inl"
#include "dot_scan.inl"
#include "difference_scan.inl"
#include "bit_scan.inl"
#include "nibble_scan.inl"
#include "algebra.inl"
#include "gram.inl"
#include "solve.inl"
#include "deformation.inl"
// clang-format on

constexpr Kernels kTable = {
    .name = kName,
    .lanes = kFloats,
    .strip_rows = kStripRows,
    .peak = peak,
    .load = load,
    .sums = sums,
    .sum_pairs = sum_pairs,
    .centre = centre,
    .mix = mix,
    .round_scaled = round_scaled,
    .round_to_grid = round_to_grid,
    .add_code = add_code,
    .dots = kDotTable,
    .scan_grid = scan_grid,
    .scan_leaf = scan_leaf,
    .scan_bits = scan_bits,
    .round_to_bits = round_to_bits,
    .fill_tables = fill_tables,
    .scan_nibbles = scan_nibbles,
    .tighten = tighten,
    .choose_least = choose_least,
    .multiply = multiply,
    .exponentiate = exponentiate,
    .gather_offsets = gather_offsets,
    .gather_bytes = gather_bytes,
    .add_gram = add_gram,
    .add_byte_gram = add_byte_gram,
    .to_squares = to_squares,
    .mirror = mirror,
    .copy_row = copy_row,
    .first_reaching = first_reaching,
    .eliminate = eliminate,
    .back_substitute = back_substitute,
    .rotate = rotate,
    .summarise = summarise,
    .interleave = interleave,
    .sobel = sobel,
    .distort = distort,
    .align = align,
};
