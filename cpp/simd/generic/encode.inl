// Rounding vectors to 8-bit codes. Float vectors are zero from their width to the next multiple of
// kPadding, and codes come out the same way.

// (values − centre) · unit, for float64 inputs that are zero up to a multiple of kSumLanes.
void centre(const double* values, const double* centre, double unit, size_t width, float* out) {
  size_t j = 0;
  for (; j < width; j += kDoubles) {
    const D difference = (read<D>(values + j) - read<D>(centre + j)) * unit;
    write(out + j, __builtin_convertvector(difference, HalfF));
  }
  for (; j % kPadding; j += kDoubles) write(out + j, HalfF{});
}

// A Walsh–Hadamard transform across each kCount consecutive vectors, then across fewer for the
// rest.
template <size_t kCount>
NNK_INLINE void mix_from(float* values, size_t vectors) {
  // Signs with no pattern, so that the transform concentrates no smooth vector.
  constexpr unsigned kSigns = 0x7881;
  constexpr float kScale = kCount == 16  ? 0.25f
                           : kCount == 8 ? 0.35355339f
                           : kCount == 4 ? 0.5f
                                         : 0.70710678f;
  for (; vectors >= kCount; vectors -= kCount, values += kCount * kFloats) {
    F v[kCount];
    NNK_UNROLL for (size_t i = 0; i < kCount; ++i) {
      v[i] = read<F>(values + i * kFloats) * (kSigns >> i & 1 ? -kScale : kScale);
    }
    NNK_UNROLL for (size_t apart = 1; apart < kCount; apart *= 2) {
      NNK_UNROLL for (size_t i = 0; i < kCount; ++i) {
        if (i & apart) continue;
        const F sum = v[i] + v[i + apart];
        v[i + apart] = v[i] - v[i + apart];
        v[i] = sum;
      }
    }
    NNK_UNROLL for (size_t i = 0; i < kCount; ++i) write(values + i * kFloats, v[i]);
  }
  if constexpr (kCount > 2) mix_from<kCount / 2>(values, vectors);
}

// An orthogonal map, to within 6 · 2⁻²⁴ of the length, that spreads a spike over 16 values.
void mix(float* values, size_t width) { mix_from<16>(values, width / kFloats); }

NNK_INLINE I write_code(int8_t* to, F code) {
  const I whole = __builtin_convertvector(code, I);
  write(to, narrow(whole));
  return whole;
}

// Scales the largest magnitude to `limit`. A vector too small to scale gets the zero code.
Rounding round_scaled(const float* values, size_t width, int limit, int8_t* code) {
  F most{};
  for (size_t j = 0; j < width; j += kFloats) most = larger(most, magnitude(read<F>(values + j)));
  const float largest = fold<float>(most, kMax);
  const bool scalable = largest > 0x1p-60f && largest < 0x1p60f;
  const float scale = scalable ? largest / static_cast<float>(limit) : 0;
  const float inverse = scalable ? 1 / scale : 0;
  F squares{}, error_squares{};
  I sum{};
  for (size_t j = 0; j < width; j += kFloats) {
    const F value = read<F>(values + j);
    const F whole = scalable ? rounded(value * inverse) : F{};
    const F error = value - whole * scale;
    squares = fused(value, value, squares);
    error_squares = fused(error, error, error_squares);
    sum += write_code(code + j, whole);
  }
  return {scale, fold<float>(squares, kAdd), fold<float>(error_squares, kAdd),
          fold<int32_t>(sum, kAdd)};
}

GridRounding round_to_grid(const float* values, size_t width, float inverse_step, int8_t* code) {
  F error_squares{}, overshoot{};
  for (size_t j = 0; j < width; j += kFloats) {
    const F value = read<F>(values + j) * inverse_step;
    const F inside = smaller(larger(value, splat<F>(-127.f)), splat<F>(127.f));
    const F whole = rounded(inside);
    error_squares = fused(inside - whole, inside - whole, error_squares);
    overshoot += magnitude(value - inside);
    write_code(code + j, whole);
  }
  return {fold<float>(error_squares, kAdd), fold<float>(overshoot, kAdd)};
}
