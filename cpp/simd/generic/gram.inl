// The dot products among a query's candidates. They are taken in float64, or exactly in integers
// where the rows hold bytes.

NNK_INLINE size_t padded_to(size_t count, size_t lanes) {
  return (count + lanes - 1) / lanes * lanes;
}

NNK_INLINE L double_lane_numbers() {
  static constexpr int64_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7};
  return read<L>(numbers);
}

// Fetches a block from memory, a little at each call, while other work goes on.
class Prefetcher {
 public:
  NNK_INLINE explicit Prefetcher(const Block& block)
      : block_(block),
        size_(with_scalar(block.matrix.scalar, [](auto value) { return sizeof value; })) {}

  NNK_INLINE void advance() {
    if (left_ <= 0) {
      if (row_ == block_.count) return;
      at_ = row_of<char>(block_.matrix, block_.rows[row_++]) + block_.first * size_;
      left_ = static_cast<ptrdiff_t>(block_.columns * size_);
    }
    __builtin_prefetch(at_, 0, 2);
    __builtin_prefetch(at_ + 64, 0, 2);
    at_ += 128;
    left_ -= 128;
  }

 private:
  const Block& block_;
  const size_t size_;
  size_t row_ = 0;
  const char* at_ = nullptr;
  ptrdiff_t left_ = 0;
};

// Writes each row times its factor, padded to a multiple of kSumLanes. Every row but the first is
// written as its offset from the first, times `unit`.
void gather_offsets(const Block& block, const double* factors, double unit, double* out) {
  const size_t columns = block.columns, padded = padded_to(columns, kSumLanes);
  with_scalar(block.matrix.scalar, [&]<class T>(T) {
    for (size_t i = 0; i < block.count; ++i) {
      const T* from = row_of<T>(block.matrix, block.rows[i]) + block.first;
      const T* ahead =
          row_of<T>(block.matrix, block.rows[smaller(i + 2, block.count - 1)]) + block.first;
      double* to = out + i * padded;
      const double factor = factors[i];
      const auto put = [&](size_t j, D value) {
        write(to + j, i ? (value * factor - read<D>(out + j)) * unit : value * factor);
      };
      size_t j = 0;
      for (; j + kDoubles <= columns; j += kDoubles) {
        __builtin_prefetch(ahead + j);
        put(j, widen(from + j));
      }
      for (; j < padded; j += kDoubles)
        put(j, j < columns ? widen_first(from + j, columns - j) : D{});
    }
  });
}

// Where the instruction set cannot multiply two full bytes, each byte is held in 16 bits.
constexpr size_t kByteSize = kQueryCodeLimit >= 127 ? 1 : 2;

// Packs values that should be whole numbers from 0 to 255. It packs them in an order of its own, on
// which a sum of products does not depend. V is a vector of T, and Bits has unsigned lanes of T's
// size.
template <class T, class V, class Bits>
struct BytePacker {
  // Adding this leaves a small whole number in the lowest bits.
  static constexpr T kShift = static_cast<T>(sizeof(T) == 4 ? 0x1p23 : 0x1p52);
  Bits fractions{}, wholes{};

  NNK_INLINE void pack(const T* from, uint8_t* to) {
    constexpr size_t kLanes = kBytes / sizeof(T), kInLane = sizeof(T) / kByteSize;
    NNK_UNROLL for (size_t part = 0; part < kByteLanes * kByteSize; part += kBytes) {
      Bits packed{};
      NNK_UNROLL for (size_t place = 0; place < kInLane; ++place, from += kLanes) {
        const V value = read<V>(from), shifted = value + kShift;
        const Bits whole = (Bits)shifted ^ (Bits)splat<V>(kShift);
        fractions |= (Bits)((shifted - kShift) - value);
        wholes |= whole;
        packed |= whole << (8 * kByteSize * place);
      }
      write(to + part, packed);
    }
  }
  NNK_INLINE bool all_bytes() const {
    return !fold<uint32_t>((U)(fractions | wholes >> 8), [](auto a, auto b) { return a | b; });
  }
};

struct ByteCopier {
  NNK_INLINE void pack(const uint8_t* from, uint8_t* to) {
    NNK_UNROLL for (size_t j = 0; j < kByteLanes; j += kBytes) {
      const U bytes = read<U>(from + j);
      write(to + kByteSize * j, kByteSize == 1 ? bytes : bytes & 0x00ff00ff);
      if constexpr (kByteSize == 2) write(to + 2 * j + kBytes, bytes >> 8 & 0x00ff00ff);
    }
  }
  NNK_INLINE bool all_bytes() const { return true; }
};

template <class T, class Packer>
bool gather_bytes_of(const Block& block, uint8_t* to) {
  const size_t whole = block.columns / kByteLanes * kByteLanes;
  Packer packer;
  T rest[kByteLanes] = {};
  for (size_t i = 0; i < block.count; ++i) {
    const T* from = row_of<T>(block.matrix, block.rows[i]) + block.first;
    const T* ahead =
        row_of<T>(block.matrix, block.rows[smaller(i + 2, block.count - 1)]) + block.first;
    for (size_t j = 0; j < whole; j += kByteLanes, to += kByteLanes * kByteSize) {
      NNK_UNROLL for (size_t line = 0; line < kByteLanes; line += 64 / sizeof(T)) {
        __builtin_prefetch(ahead + j + line);
      }
      packer.pack(from + j, to);
    }
    if (whole < block.columns) {
      __builtin_prefetch(ahead + block.columns - 1);
      __builtin_memcpy(rest, from + whole, (block.columns - whole) * sizeof(T));
      packer.pack(rest, to);
      to += kByteLanes * kByteSize;
    }
    if (!packer.all_bytes()) return false;
  }
  return true;
}

// This goes by way of float64, so that the same values take the same path whatever their type.
bool gather_narrow_bytes(const Block& block, uint8_t* to) {
  typedef uint64_t Wide __attribute__((vector_size(kBytes)));
  BytePacker<double, D, Wide> packer;
  for (size_t i = 0; i < block.count; ++i) {
    for (size_t j = 0; j < block.columns; j += kByteLanes, to += kByteLanes * kByteSize) {
      double values[kByteLanes] = {};
      load(block.matrix, block.rows[i], block.first + j, smaller(kByteLanes, block.columns - j), 1,
           values);
      packer.pack(values, to);
    }
    if (!packer.all_bytes()) return false;
  }
  return true;
}

// Writes the rows for `add_byte_gram`, in up to two bytes a value and padded to a multiple of
// kByteLanes. Gives up at the first row that holds anything but whole numbers from 0 to 255.
bool gather_bytes(const Block& block, void* out) {
  typedef uint64_t Wide __attribute__((vector_size(kBytes)));
  const Scalar scalar = block.matrix.scalar;
  if (scalar == Scalar::i8 || scalar == Scalar::f16)
    return gather_narrow_bytes(block, static_cast<uint8_t*>(out));
  const auto gather = scalar == Scalar::f32   ? gather_bytes_of<float, BytePacker<float, F, U>>
                      : scalar == Scalar::f64 ? gather_bytes_of<double, BytePacker<double, D, Wide>>
                                              : gather_bytes_of<uint8_t, ByteCopier>;
  return gather(block, static_cast<uint8_t*>(out));
}

// Adds the products one square tile of pairs at a time, running along the columns for each tile.
// Terms gives the type and the arithmetic.
template <class Terms>
NNK_INLINE void add_products(const GramUpdate& given, size_t row_bytes, Terms terms) {
  const GramUpdate update = given;
  Prefetcher prefetcher(update.upcoming);
  const auto row = [&](size_t i) {
    return static_cast<const char*>(update.rows) + smaller(i, update.last - 1) * row_bytes;
  };
  for (size_t i = update.first; i < update.last; i += kGramTile) {
    const char *left[kGramTile], *right[kGramTile];
    double bias[kGramTile];
    NNK_UNROLL for (size_t a = 0; a < kGramTile; ++a) {
      bias[a] = terms.bias(left[a] = row(i + a), row_bytes);
    }
    for (size_t j = 0; j <= i; j += kGramTile) {
      typename Terms::Sum sum[kGramTile][kGramTile];
      NNK_UNROLL for (size_t a = 0; a < kGramTile; ++a) {
        right[a] = row(j + a);
        NNK_UNROLL for (size_t b = 0; b < kGramTile; ++b) sum[a][b] = typename Terms::Sum{};
      }
      for (size_t at = 0; at < row_bytes; at += kBytes) {
        prefetcher.advance();
        decltype(terms.left(nullptr)) values[kGramTile];
        NNK_UNROLL for (size_t b = 0; b < kGramTile; ++b) values[b] = terms.right(right[b] + at);
        NNK_UNROLL for (size_t a = 0; a < kGramTile; ++a) {
          const auto value = terms.left(left[a] + at);
          NNK_UNROLL for (size_t b = 0; b < kGramTile; ++b) {
            sum[a][b] = terms.add(sum[a][b], value, values[b]);
          }
        }
      }
      NNK_UNROLL for (size_t a = 0; a < kGramTile; ++a) {
        NNK_UNROLL for (size_t b = 0; b < kGramTile; ++b) {
          if (i + a < update.last && j + b < update.last) {
            update.gram[(i + a) * update.stride + j + b] += terms.total(sum[a][b], bias[a]);
          }
        }
      }
    }
  }
}

struct DoubleTerms {
  using Sum = D;
  NNK_INLINE static D left(const char* from) { return read<D>(from); }
  NNK_INLINE static D right(const char* from) { return read<D>(from); }
  NNK_INLINE static D add(D sum, D a, D b) { return fused(a, b, sum); }
  NNK_INLINE static double bias(const char*, size_t) { return 0; }
  NNK_INLINE static double total(D sum, double) { return fold<double>(sum, kAdd); }
};

// x · y = x · (y − 128) + 128 Σx, which has the unsigned and the signed operand that dot4 takes.
// The sums fit in 32 bits for up to 2¹⁵ columns.
struct ByteTerms {
  using Sum = I;
  static constexpr bool kShifts = kByteSize == 1 && kDotAddsBias;
  NNK_INLINE static B left(const char* from) { return read<B>(from); }
  NNK_INLINE static B right(const char* from) { return read<B>(from) ^ (kShifts ? 128 : 0); }
  // This is a template so that only the instruction sets that do not shift need dot_unsigned.
  template <class Bytes>
  NNK_INLINE static I add(I sum, Bytes a, Bytes b) {
    if constexpr (kShifts) {
      return dot4(sum, a, b);
    } else {
      return dot_unsigned(sum, a, b);
    }
  }
  NNK_INLINE static double bias(const char* row, size_t bytes) {
    I sum{};
    for (size_t at = 0; kShifts && at < bytes; at += kBytes) sum = sum4(sum, read<B>(row + at));
    return 128. * fold<int32_t>(sum, kAdd);
  }
  NNK_INLINE static double total(I sum, double bias) { return fold<int32_t>(sum, kAdd) + bias; }
};

// `width` is a multiple of kSumLanes.
void add_gram(const GramUpdate& update) { add_products(update, update.width * 8, DoubleTerms{}); }

// `width` is a multiple of kByteLanes.
void add_byte_gram(const GramUpdate& update) {
  add_products(update, update.width * kByteSize, ByteTerms{});
}

// On entry row[j] is the product of rows i and j, for j < i. This turns it into the squared
// distance between those rows, each times its factor, and zeroes the rest of the last kSumLanes
// values. own[j] is the squared length of row j after it is multiplied by its factor. Returns
// whether any result overflowed, or is below `share` of the sum of the two squared lengths.
bool to_squares(double* row, size_t i, const double* own, const double* factors, double share) {
  const double mine = own[i], twice = 2 * factors[i];
  L doubtful{};
  for (size_t j = 0; j < padded_to(i + 1, kSumLanes); j += kDoubles) {
    const L before = double_lane_numbers() + static_cast<int64_t>(j) < static_cast<int64_t>(i);
    const D both = read<D>(own + j) + mine;
    const D square = both - read<D>(row + j) * read<D>(factors + j) * twice;
    doubtful |= before & ~(square - share * both >= 0);
    write(row + j, before ? square : D{});
  }
  return fold<int64_t>(doubtful, kAdd) != 0;
}

// Copies the lower triangle to the upper one. The matrix has room for an even number of rows.
void mirror(double* matrix, size_t count, size_t stride) {
  typedef double Two __attribute__((vector_size(16)));
  // The mirror images of this many columns stay in the first-level cache.
  constexpr size_t kColumns = 64;
  for (size_t first = 0; first < count; first += kColumns) {
    for (size_t i = first; i < count; i += 2) {
      const double* row = matrix + i * stride;
      for (size_t j = first; j < smaller(i, first + kColumns); j += 2) {
        const Two upper = read<Two>(row + j), lower = read<Two>(row + stride + j);
        write(matrix + j * stride + i, Two{upper[0], lower[0]});
        write(matrix + (j + 1) * stride + i, Two{upper[1], lower[1]});
      }
      if (i < first + kColumns) matrix[i * stride + i + 1] = row[stride + i];
    }
  }
}
