// These kernels round vectors to 8-bit codes. A float vector must be padded with zeros to a
// multiple of kPadding, and its code is padded in the same way.

// Writes (values − centre) · unit. The float64 inputs are padded with zeros to a multiple of
// kSumLanes.
void centre(const double* values, const double* centre, double unit, size_t width, float* out) {
  size_t j = 0;
  for (; j < width; j += kDoubles) {
    const D difference = (read<D>(values + j) - read<D>(centre + j)) * unit;
    write(out + j, __builtin_convertvector(difference, HalfF));
  }
  for (; j % kPadding; j += kDoubles) write(out + j, HalfF{});
}

// Applies a Walsh–Hadamard transform across each kCount consecutive vectors, and smaller transforms
// to the vectors that are left over.
template <size_t kCount>
NNK_INLINE void mix_from(float* values, size_t vectors) {
  // These signs have no pattern, so that the transform does not concentrate a smooth vector in a
  // few values.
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

// Applies a map that spreads a spike over 16 values. The map is orthogonal to within 6 · 2⁻²⁴ of
// the vector's length.
void mix(float* values, size_t width) { mix_from<16>(values, width / kFloats); }

NNK_INLINE I write_code(int8_t* to, F code) {
  const I whole = __builtin_convertvector(code, I);
  write(to, narrow(whole));
  return whole;
}

// Returns the greatest length of half a run. A half is the first two values of each of the run's
// words, or the last two.
NNK_INLINE float longest_half_run(const float* values, size_t width, size_t run) {
  const I in_first_half = (lane_numbers() & 2) == 0;
  float most = 0;
  for (size_t first = 0; first < width; first += run) {
    F squares{};
    for (size_t j = first; j < smaller(first + run, width); j += kFloats) {
      squares = fused(read<F>(values + j), read<F>(values + j), squares);
    }
    most = larger(most, larger(fold<float>(in_first_half ? squares : F{}, kAdd),
                               fold<float>(in_first_half ? F{} : squares, kAdd)));
  }
  return __builtin_sqrtf(most);
}

// Rounds a vector at the finest scale that the limits allow. A vector that is too small to scale
// gets a code of zeros.
Rounding round_scaled(const float* values, size_t width, const CodeLimits& limits, int8_t* code) {
  F most{};
  for (size_t j = 0; j < width; j += kFloats) most = larger(most, magnitude(read<F>(values + j)));
  const float largest = fold<float>(most, kMax);
  const bool scalable = largest > 0x1p-60f && largest < 0x1p60f;
  float scale = scalable ? largest / static_cast<float>(limits.value) : 0;
  if (scalable && limits.half_run) {
    // Rounding moves each value in half a run by at most ½. One more step covers the errors of
    // float32.
    const float rounding = 0.5f * __builtin_sqrtf(static_cast<float>(2 * limits.run_words)) + 1;
    scale = larger(scale, longest_half_run(values, width, 4 * limits.run_words) /
                              (static_cast<float>(limits.half_run) - rounding));
  }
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

// Adds to `sum` the vector that a row's stored code stands for. The compiler vectorises this loop.
void add_code(const uint8_t* __restrict code, size_t width, float scale, float* __restrict sum) {
  for (size_t j = 0; j < width; ++j) sum[j] += scale * static_cast<float>(code[j] - 128);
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
