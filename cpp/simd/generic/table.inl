// This builds every loop from the including file's primitives, and lists the loops in a table.

// clang-format off
#include "simd/generic/exact.inl"
#include "simd/generic/pairs.inl"
#include "simd/generic/encode.inl"
#include "simd/generic/select.inl"
#include "simd/generic/dot_scan.inl"
#include "simd/generic/difference_scan.inl"
#include "simd/generic/bit_scan.inl"
#include "simd/generic/nibble_scan.inl"
#include "simd/generic/packed_scan.inl"
#include "simd/generic/algebra.inl"
#include "simd/generic/gram.inl"
#include "simd/generic/solve.inl"
#include "simd/generic/deformation.inl"
#include "simd/generic/splits.inl"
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
    .packed_query_limit = kQueryCodeLimit,
    .scan_packed = scan_packed,
    .find_least = find_least,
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
    .split_rows = split_rows,
};
