// Finding the leaves of many rows in a decision tree. Every split is tried on every row, a byte for
// each, which costs less than following the rows' paths one by one.

void split_rows(const Splits& given, const BinnedRows& rows, uint8_t* leaves) {
  constexpr size_t kVectors = kSplitRows / kBytes < 4 ? kSplitRows / kBytes : 4;
  const Splits splits = given;
  const B bits = (B)splat<L>(static_cast<int64_t>(0x8040201008040201));
  for (size_t first = 0; first < kSplitRows; first += kVectors * kBytes) {
    B found[kVectors] = {};
    for (size_t s = 0; s < splits.count; ++s) {
      const uint8_t* bins = rows.bins + splits.columns[s] * rows.stride + first;
      const B parent = splat<B>(splits.parents[s]), child = splat<B>(static_cast<uint8_t>(s + 1));
      if (rows.categorical[splits.columns[s]]) {
        const B set = (B)splat<L>(static_cast<int64_t>(splits.tests[s]));
        NNK_UNROLL for (size_t v = 0; v < kVectors; ++v) {
          const B bin = read<B>(bins + v * kBytes);
          const B member = look_up(set, bin >> 3 & 7) & look_up(bits, bin & 7);
          found[v] = (found[v] == parent ? member : B{}) != 0 ? child : found[v];
        }
      } else {
        const B lowest = splat<B>(static_cast<uint8_t>(splits.tests[s]));
        NNK_UNROLL for (size_t v = 0; v < kVectors; ++v) {
          const B moved = read<B>(bins + v * kBytes) >= lowest ? child : found[v];
          found[v] = found[v] == parent ? moved : found[v];
        }
      }
    }
    NNK_UNROLL for (size_t v = 0; v < kVectors; ++v) write(leaves + first + v * kBytes, found[v]);
  }
}
