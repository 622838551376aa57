// Vector types of kBytes bytes. An instruction set's file defines kBytes, includes this file,
// defines its primitives (portable.cpp lists them) and includes generic/table.inl, all in an
// unnamed namespace.

typedef float F __attribute__((vector_size(kBytes)));
typedef double D __attribute__((vector_size(kBytes)));
typedef int32_t I __attribute__((vector_size(kBytes)));
typedef uint32_t U __attribute__((vector_size(kBytes)));
typedef int64_t L __attribute__((vector_size(kBytes)));
typedef uint8_t B __attribute__((vector_size(kBytes)));
typedef float HalfF __attribute__((vector_size(kBytes / 2)));
typedef int8_t QuarterB __attribute__((vector_size(kBytes / 4)));

constexpr size_t kFloats = kBytes / 4;
constexpr size_t kDoubles = kBytes / 8;
constexpr float kLargestFloat = 3.402823466e38f;

#define NNK_INLINE inline __attribute__((always_inline))
#define NNK_UNROLL _Pragma("GCC unroll 32")

template <class V>
NNK_INLINE V read(const void* from) {
  V v;
  __builtin_memcpy(&v, from, sizeof v);
  return v;
}

template <class V>
NNK_INLINE void write(void* to, V v) {
  __builtin_memcpy(to, &v, sizeof v);
}

template <class V, class T>
NNK_INLINE V splat(T value) {
  return value - V{};
}

template <class V>
NNK_INLINE V larger(V a, V b) {
  return a > b ? a : b;
}

template <class V>
NNK_INLINE V smaller(V a, V b) {
  return a < b ? a : b;
}

NNK_INLINE F magnitude(F v) { return (F)((I)v & 0x7fffffff); }
NNK_INLINE D magnitude(D v) { return (D)((L)v & 0x7fffffffffffffff); }
NNK_INLINE F to_float(I v) { return __builtin_convertvector(v, F); }

// Rounds to the nearest integer. It needs |v| < 2²².
NNK_INLINE F rounded(F v) { return (v + 0x1.8p23f) - 0x1.8p23f; }

NNK_INLINE I lane_numbers() {
  static constexpr int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return read<I>(numbers);
}

// Returns a mask of the first `count` float lanes.
NNK_INLINE unsigned first_lanes(size_t count) {
  return (1u << (count < kFloats ? count : kFloats)) - 1;
}

// Combines the lanes of a vector of T into one value, by combining its upper half with its lower
// half again and again.
template <class T, class V, class Combine>
NNK_INLINE T fold(V v, Combine combine) {
  if constexpr (sizeof(V) == 2 * sizeof(T)) {
    return combine(v[0], v[1]);
  } else {
    typedef T Half __attribute__((vector_size(sizeof(V) / 2)));
    union {
      V whole;
      Half half[2];
    } parts = {v};
    return fold<T>(combine(parts.half[0], parts.half[1]), combine);
  }
}

constexpr auto kAdd = [](auto a, auto b) { return a + b; };
constexpr auto kMax = [](auto a, auto b) { return larger(a, b); };
constexpr auto kMin = [](auto a, auto b) { return smaller(a, b); };
