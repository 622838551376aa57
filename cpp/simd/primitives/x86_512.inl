// Primitives for x86-64's 512-bit vectors, with AVX-512 (F, BW, DQ, VL) and VNNI.

NNK_INLINE F fused(F a, F b, F c) { return _mm512_fmadd_ps(a, b, c); }
NNK_INLINE D fused(D a, D b, D c) { return _mm512_fmadd_pd(a, b, c); }

NNK_INLINE D widen(const double* from) { return read<D>(from); }
NNK_INLINE D widen(const float* from) { return _mm512_cvtps_pd(_mm256_loadu_ps(from)); }
NNK_INLINE D widen(const uint8_t* from) {
  return _mm512_cvtepi64_pd(_mm512_cvtepu8_epi64(_mm_cvtsi64_si128(read<int64_t>(from))));
}
NNK_INLINE D widen(const int8_t* from) {
  return _mm512_cvtepi64_pd(_mm512_cvtepi8_epi64(_mm_cvtsi64_si128(read<int64_t>(from))));
}
NNK_INLINE D widen(const Float16* from) {
  return _mm512_cvtps_pd(_mm256_maskz_cvtph_ps(0xff, read<__m128i>(from)));
}

NNK_INLINE __mmask8 first(size_t count) { return static_cast<__mmask8>((1u << count) - 1); }
NNK_INLINE D widen_first(const double* from, size_t count) {
  return _mm512_maskz_loadu_pd(first(count), from);
}
NNK_INLINE D widen_first(const float* from, size_t count) {
  return _mm512_cvtps_pd(_mm256_maskz_loadu_ps(first(count), from));
}
NNK_INLINE D widen_first(const uint8_t* from, size_t count) {
  return _mm512_cvtepi64_pd(_mm512_cvtepu8_epi64(_mm_maskz_loadu_epi8(first(count), from)));
}
NNK_INLINE D widen_first(const int8_t* from, size_t count) {
  return _mm512_cvtepi64_pd(_mm512_cvtepi8_epi64(_mm_maskz_loadu_epi8(first(count), from)));
}
NNK_INLINE D widen_first(const Float16* from, size_t count) {
  return _mm512_cvtps_pd(_mm256_maskz_cvtph_ps(0xff, _mm_maskz_loadu_epi16(first(count), from)));
}

NNK_INLINE F narrow(D low, D high) {
  return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(low)), _mm512_cvtpd_ps(high), 1);
}

NNK_INLINE QuarterB narrow(I v) { return (QuarterB)_mm512_cvtepi32_epi8((__m512i)v); }

NNK_INLINE B look_up(B tables, B nibbles) {
  return (B)_mm512_shuffle_epi8((__m512i)tables, (__m512i)nibbles);
}

NNK_INLINE B count_bits(B nibbles) {
  return look_up((B)_mm512_set4_epi32(0x04030302, 0x03020201, 0x03020201, 0x02010100), nibbles);
}

NNK_INLINE unsigned at_most(F a, F b) { return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ); }

NNK_INLINE F compress(F v, unsigned mask) {
  return _mm512_mask_compress_ps(v, static_cast<__mmask16>(mask), v);
}

NNK_INLINE I dot4(I sum, B rows, B query) {
  // The instruction is written out because, given the intrinsic, GCC copies each accumulator and
  // spills the tile.
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(rows), "v"(query));
  return sum;
}

NNK_INLINE I sum4(I sum, B bytes) { return dot4(sum, bytes, (B)splat<I>(0x01010101)); }
