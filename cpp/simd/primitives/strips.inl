// The shape of a strip (see Strips in kernels.hpp), and the steps that every scan of strips shares.

constexpr size_t kStripRows = kTileVectors * kFloats;
constexpr size_t kWordBytes = 4 * kStripRows;

// One query's products with the rows of a strip.
using Dots = I[kTileVectors];

// Returns what `dot4` adds beyond Σ row code · query code. The sums may wrap on the way, but their
// final value fits.
NNK_INLINE uint32_t dot_excess(const QueryTerms& query) {
  return kDotAddsBias ? 128u * static_cast<uint32_t>(query.code_sum) : 0;
}

// Writes the lanes in `mask` to the shortlist, from position `size` on, and returns the new size.
NNK_INLINE size_t append(const Shortlist& list, size_t size, unsigned mask, F lower, F upper,
                         I slot) {
  write(list.lower + size, compress(lower, mask));
  write(list.upper + size, compress(upper, mask));
  write(list.slot + size, compress((F)slot, mask));
  return size + static_cast<size_t>(__builtin_popcount(mask));
}
