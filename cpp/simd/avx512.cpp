// Kernels for x86-64 with AVX-512 (F, BW, DQ, VL) and VNNI.
#if !defined(__clang__)  // GCC 12 warns about the "undefined" operands inside its own intrinsics.
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>

#include "simd/kernels.hpp"

namespace nnk {
namespace {

constexpr char kName[] = "avx512";
constexpr size_t kBytes = 64;
constexpr size_t kTileQueries = 6, kTileVectors = 4;  // The sums take 24 of the 32 registers.
constexpr size_t kGramTile = 5;
constexpr int kQueryCodeLimit = 127;
constexpr bool kDotAddsBias = true;

// clang-format off
#include "simd/primitives/types.inl"
#include "simd/primitives/x86_512.inl"
#include "simd/primitives/strips.inl"
#include "simd/primitives/tile.inl"
#include "simd/generic/table.inl"
// clang-format on

}  // namespace

extern const Kernels kAvx512Kernels = kTable;

}  // namespace nnk
