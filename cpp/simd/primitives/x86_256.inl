// Primitives for x86-64's 256-bit vectors, with AVX2, FMA and F16C.

NNK_INLINE F fused(F a, F b, F c) { return _mm256_fmadd_ps(a, b, c); }
NNK_INLINE D fused(D a, D b, D c) { return _mm256_fmadd_pd(a, b, c); }

NNK_INLINE D widen(const double* from) { return read<D>(from); }
NNK_INLINE D widen(const float* from) { return _mm256_cvtps_pd(_mm_loadu_ps(from)); }
NNK_INLINE D widen(const uint8_t* from) {
  return _mm256_cvtepi32_pd(_mm_cvtepu8_epi32(_mm_cvtsi32_si128(read<int32_t>(from))));
}
NNK_INLINE D widen(const int8_t* from) {
  return _mm256_cvtepi32_pd(_mm_cvtepi8_epi32(_mm_cvtsi32_si128(read<int32_t>(from))));
}
NNK_INLINE D widen(const Float16* from) {
  __m128 four;
  asm("vcvtph2ps %1, %0" : "=x"(four) : "x"(_mm_cvtsi64_si128(read<int64_t>(from))));
  return _mm256_cvtps_pd(four);
}

template <class T>
NNK_INLINE D widen_first(const T* from, size_t count) {
  const auto lane = [&](size_t i) { return i < count ? static_cast<double>(from[i]) : 0; };
  return D{lane(0), lane(1), lane(2), lane(3)};
}

NNK_INLINE F narrow(D low, D high) {
  return _mm256_set_m128(_mm256_cvtpd_ps(high), _mm256_cvtpd_ps(low));
}

NNK_INLINE QuarterB narrow(I v) {
  const __m128i pairs =
      _mm_packs_epi32(_mm256_castsi256_si128((__m256i)v), _mm256_extracti128_si256((__m256i)v, 1));
  return (QuarterB)_mm_cvtsi128_si64(_mm_packs_epi16(pairs, pairs));
}

NNK_INLINE B look_up(B tables, B nibbles) {
  return (B)_mm256_shuffle_epi8((__m256i)tables, (__m256i)nibbles);
}

NNK_INLINE B count_bits(B nibbles) {
  const __m128i counts = _mm_set_epi32(0x04030302, 0x03020201, 0x03020201, 0x02010100);
  return look_up((B)_mm256_set_m128i(counts, counts), nibbles);
}

NNK_INLINE unsigned at_most(F a, F b) {
  return static_cast<unsigned>(_mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_LE_OQ)));
}

// For each mask, this lists the numbers of its set lanes, one in each byte.
struct LaneOrders {
  uint64_t of[256] = {};
  constexpr LaneOrders() {
    for (unsigned mask = 0; mask < 256; ++mask) {
      for (unsigned lane = 8; lane-- > 0;) {
        if (mask >> lane & 1) of[mask] = of[mask] << 8 | lane;
      }
    }
  }
};
constexpr LaneOrders kLaneOrders;

NNK_INLINE F compress(F v, unsigned mask) {
  const __m128i order = _mm_cvtsi64_si128(static_cast<int64_t>(kLaneOrders.of[mask]));
  return _mm256_permutevar8x32_ps(v, _mm256_cvtepu8_epi32(order));
}
