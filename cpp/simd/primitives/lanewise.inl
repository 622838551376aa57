// Primitives for 16-byte vectors. They are written lane by lane, and the compiler matches them to
// instructions.

// Returns the first `count` values as float64, followed by zeros. It reads nothing beyond those
// values.
template <class T>
NNK_INLINE D widen_first(const T* from, size_t count) {
  return D{count > 0 ? static_cast<double>(from[0]) : 0,
           count > 1 ? static_cast<double>(from[1]) : 0};
}

template <class T>
NNK_INLINE D widen(const T* from) {
  return widen_first(from, kDoubles);
}

// Each run of 16 bytes in `tables` is a lookup table, and the nibbles in the same run select from
// it.
NNK_INLINE B look_up(B tables, B nibbles) {
  B found{};
#ifdef __aarch64__
  asm("tbl %0.16b, {%1.16b}, %2.16b" : "=w"(found) : "w"(tables), "w"(nibbles));
#else
  for (size_t i = 0; i < kBytes; ++i) found[i] = tables[nibbles[i]];
#endif
  return found;
}

// Counts the set bits in each byte. Only a byte's lower four bits may be set.
NNK_INLINE B count_bits(B nibbles) {
#ifdef __aarch64__
  B counts;
  asm("cnt %0.16b, %1.16b" : "=w"(counts) : "w"(nibbles));
  return counts;
#else
  const U pairs = (U)nibbles - ((U)nibbles >> 1 & 0x05050505);
  return (B)((pairs & 0x03030303) + (pairs >> 2 & 0x03030303));
#endif
}

NNK_INLINE F narrow(D low, D high) {
  return F{static_cast<float>(low[0]), static_cast<float>(low[1]), static_cast<float>(high[0]),
           static_cast<float>(high[1])};
}

NNK_INLINE QuarterB narrow(I v) { return __builtin_convertvector(v, QuarterB); }

// Returns a mask whose bit i is set where a[i] ≤ b[i].
NNK_INLINE unsigned at_most(F a, F b) { return fold<uint32_t>((U)(a <= b) & U{1, 2, 4, 8}, kAdd); }

// Moves the lanes in `mask` to the front, bit for bit. The other lanes of the result are
// unspecified.
NNK_INLINE F compress(F v, unsigned mask) {
  int32_t kept[kFloats] = {};
  size_t size = 0;
  NNK_UNROLL for (size_t lane = 0; lane < kFloats; ++lane) {
    kept[size] = ((I)v)[lane];
    size += mask >> lane & 1;
  }
  return read<F>(kept);
}
