// Kernels for any CPU, in the compiler's own vector types. This file and primitives/lanewise.inl
// are the reference for what an instruction set must provide.
#include "simd/kernels.hpp"

namespace nnk {
namespace {

constexpr char kName[] = "portable";
constexpr size_t kBytes = 16;
// A screen's tile keeps sums for this many queries, by this many vectors of rows.
constexpr size_t kTileQueries = 3, kTileVectors = 2;
constexpr size_t kGramTile = 3;
constexpr int kQueryCodeLimit = 64;
constexpr bool kDotAddsBias = true;  // Whether dot4 multiplies a row's code with its added 128.

// clang-format off
#include "simd/primitives/types.inl"
#include "simd/primitives/lanewise.inl"
// clang-format on

typedef int16_t Pairs __attribute__((vector_size(kBytes)));
typedef uint16_t UnsignedPairs __attribute__((vector_size(kBytes)));

// Returns a · b + c, which an instruction set may round once or twice.
template <class V>
NNK_INLINE V fused(V a, V b, V c) {
  return a * b + c;
}

// Adds to each lane the dot product of its four unsigned row bytes and four signed query bytes.
NNK_INLINE I dot4(I sum, B rows, B query) {
  const Pairs even = (Pairs)((UnsignedPairs)rows & 255) * ((Pairs)((UnsignedPairs)query << 8) >> 8);
  const Pairs odd = (Pairs)((UnsignedPairs)rows >> 8) * ((Pairs)query >> 8);
  const I pairs = (I)(even + odd);
  return (I)((U)sum + (U)(((I)((U)pairs << 16) >> 16) + (pairs >> 16)));
}

// Adds to each lane its four unsigned bytes.
NNK_INLINE I sum4(I sum, B bytes) { return dot4(sum, bytes, (B)splat<I>(0x01010101)); }

// Adds to each lane the products of the unsigned bytes in a and b, as gram.inl packs them. Here
// each byte is held in 16 bits. An instruction set does not need this function if its dot4 takes
// any two bytes and adds the bias.
NNK_INLINE I dot_unsigned(I sum, B a, B b) {
  const U products = (U)((UnsignedPairs)a * (UnsignedPairs)b);
  return sum + (I)((products & 0xffff) + (products >> 16));
}

// clang-format off
#include "simd/primitives/strips.inl"
#include "simd/primitives/tile.inl"
#include "simd/generic/table.inl"
// clang-format on

}  // namespace

extern const Kernels kPortableKernels = kTable;

}  // namespace nnk
