// In the screen's frame a row x and a query q have the key ‖x‖² − 2 x·q = ‖x − q‖² − ‖q‖². With x̂
// and q̂ their roundings,
//
//     |x·q − x̂·q̂| = |x·(q − q̂) + (x − x̂)·q̂| ≤ radius(x) · error(q) + error(x) · radius(q),
//
// where error bounds ‖v − v̂‖ and radius bounds ‖v‖ and ‖v̂‖. x̂·q̂ is an exact integer times two
// scales. Unlike the triangle inequality, this bound stays useful for queries far from all rows.
//
// Rounding is covered by widening: error gains 2⁻¹⁹ of the length for the float32 frame and the
// kernel's few operations, and 2⁻⁴⁵ for underflow; ‖x‖² is known within `rounding_`; and the
// query's margin lets through the rows that float64 rounding could tie or swap.
#include "search/dot_screen.hpp"

#include <cmath>

namespace nnk {

struct DotScreen::Encoded {
  const int8_t* code;
  int32_t code_sum;
  RowTerms terms;
};

DotScreen::DotScreen(const Space& space, Cluster cluster, double peak, size_t threads)
    : QuantizedScreen(space, {std::move(cluster.rows), std::move(cluster.centre), 0}, peak),
      rounding_(static_cast<float>(width_ / 4 + 32) * 0x1p-23f) {
  mixes_ = width_ >= 64 && is_spiky(space);
  if (cluster.nearness < 1.1 && rows.size() >= 4096 && width_ >= 128 && width_ <= 16384) {
    learn_projection(space, threads);
  }
  words_ = ceil_div(projection_ ? projection_->size() : width_, 4);
  allocate_strips(words_ + sizeof(RowTerms) / 4);
  if (projection_) {
    row_stride_ = round_up(width_ + sizeof(RowTerms), 64);
    code_rows_.reserve(round_up(rows.size(), kernels_.strip_rows) * row_stride_);
  }
  const RowTerms never{std::numeric_limits<float>::infinity(), 0, 0, 0};
  for (size_t slot = rows.size(); slot % kernels_.strip_rows; ++slot) {
    write_words(slot, words_, 4, &never, 0);
  }

  const size_t grain = round_up(space.rows.grain(), 192);
  parallel_ranges(rows.size(), grain, threads, [&](size_t first, size_t last, size_t) {
    Point point;
    encode(
        last - first, 127,
        [&](size_t i) -> const Point& {
          space.load(rows[first + i], point);
          return point;
        },
        [&](size_t i, const Encoded& full, const Encoded& screened) {
          store(first + i, full, screened);
        });
  });
}

void DotScreen::to_vector(const Point& point, float* out) const {
  to_frame(point, out);
  if (mixes_) kernels_.mix(out, width_);
}

// A row's largest value sets its scale, so a few spikes (as after a ReLU) coarsen all its codes.
bool DotScreen::is_spiky(const Space& space) const {
  Point point;
  const Buffer<float> vector(padded_);
  const Buffer<int8_t> code(padded_);
  double plain = 0, mixed = 0;
  for (const Row row : sample_of(rows, 8)) {
    space.load(row, point);
    to_frame(point, vector.data());
    plain += kernels_.round_scaled(vector.data(), width_, 127, code.data()).scale;
    kernels_.mix(vector.data(), width_);
    mixed += kernels_.round_scaled(vector.data(), width_, 127, code.data()).scale;
  }
  return mixed < 0.8 * plain;
}

void DotScreen::learn_projection(const Space& space, size_t threads) {
  std::vector<Row> sample = sample_of(rows, std::min<size_t>(2048, rows.size() / 8));
  std::ranges::sort(sample, {}, [](Row row) { return scramble(row); });
  const Buffer<float> vectors(sample.size() * padded_);
  parallel_ranges(sample.size(), 128, threads, [&](size_t first, size_t last, size_t) {
    Point point;
    for (size_t i = first; i < last; ++i) {
      space.load(sample[i], point);
      to_vector(point, &vectors[i * padded_]);
    }
  });
  projection_ = Projection::learn(kernels_, vectors.data(), sample.size(), width_, padded_,
                                  rows.size(), threads);
}

// Calls take(i, full, screened) for the points load(0) … load(count − 1).
template <class Load, class Take>
void DotScreen::encode(size_t count, int limit, Load load, Take take) const {
  constexpr size_t kGroup = 24;
  const size_t group = projection_ ? std::min(kGroup, count) : 1;
  const Buffer<float> vectors(group * padded_), lifted(group * Projection::kLargestSize);
  const Buffer<int8_t> codes(group * padded_);
  const auto round = [&](const float* vector, size_t size, int8_t* code, float extra_error) {
    const Rounding r = kernels_.round_scaled(vector, size, limit, code);
    const float length = std::sqrt(r.squares) * (1 + rounding_);
    const float error =
        std::sqrt(r.error_squares) * (1 + rounding_) + length * 0x1p-19f + 0x1p-45f + extra_error;
    return Encoded{code, r.code_sum, {r.squares * (1 - rounding_), r.scale, length + error, error}};
  };

  for (size_t first = 0; first < count; first += group) {
    const size_t size = std::min(group, count - first);
    Encoded full[kGroup];
    float squares[kGroup];
    for (size_t i = 0; i < size; ++i) {
      to_vector(load(first + i), &vectors[i * padded_]);
      full[i] = round(&vectors[i * padded_], width_, &codes[i * padded_], 0);
      squares[i] = full[i].terms.squares * (1 + 3 * rounding_) + 0x1p-90f;
    }
    if (!projection_) {
      take(first, full[0], full[0]);
      continue;
    }
    projection_->lift(vectors.data(), size, padded_, squares, lifted.data());
    for (size_t i = 0; i < size; ++i) {
      int8_t code[Projection::kLargestSize];
      Encoded screened = round(&lifted[i * Projection::kLargestSize], projection_->size(), code,
                               projection_->error() * full[i].terms.radius);
      screened.terms.squares = full[i].terms.squares;
      take(first + i, full[i], screened);
    }
  }
}

void DotScreen::store(size_t slot, const Encoded& full, const Encoded& screened) {
  write_words(slot, 0, words_, screened.code, kPlus128);
  write_words(slot, words_, 4, &screened.terms, 0);
  if (!projection_) return;
  uint8_t* to = &code_rows_[slot * row_stride_];
  uint8_t* end = std::transform(full.code, full.code + width_, to,
                                [](int8_t code) { return static_cast<uint8_t>(code + 128); });
  std::fill(end, to + row_stride_, 0);
  std::memcpy(to + row_stride_ - sizeof(RowTerms), &full.terms, sizeof(RowTerms));
}

void DotScreen::search(Collector& collector, std::span<const uint32_t> queries, Slice slice) const {
  if (wants_most_rows(collector)) return Screen::search(collector, queries, slice);
  const std::vector<uint32_t> again = scan(collector, queries, slice, slice.count == 1);
  if (!again.empty()) scan(collector, again, slice, false);
}

std::vector<uint32_t> DotScreen::scan(Collector& collector, std::span<const uint32_t> queries,
                                      Slice slice, bool may_guess) const {
  const size_t count = queries.size();
  Shortlist* lists = collector.lists_for(*this, count, may_guess);
  const size_t strip_bytes = 4 * words_, stride = row_stride_ + round_up(strip_bytes, 64);
  const Buffer<int8_t> codes(count * stride);
  std::fill_n(codes.data(), count * stride, 0);
  std::vector<QueryTerms> screened_terms(count), full_terms(count);

  // The integer dot product must fit in 32 bits.
  const auto limit = static_cast<int>(
      std::min(static_cast<size_t>(kernels_.query_code_limit), INT32_MAX / (127 * width_)));
  encode(
      count, limit, [&](size_t i) -> const Point& { return collector.point(queries[i]); },
      [&](size_t i, const Encoded& full, const Encoded& screened) {
        // A query too far out for float32 gets bounds that let every row through.
        constexpr float kInfinity = std::numeric_limits<float>::infinity();
        const bool in_range = full.terms.squares < 0x1p110f;
        const float margin = full.terms.squares * static_cast<float>(width_ + 32) * 0x1p-49f;
        const auto terms_of = [&](const Encoded& from, int8_t* code, size_t size) {
          if (!in_range) return QueryTerms{code, 0, 0, 0, 0, kInfinity};
          std::copy_n(from.code, size, code);
          return QueryTerms{code,
                            from.code_sum,
                            2 * from.terms.scale,
                            2 * from.terms.radius,
                            2 * from.terms.error,
                            margin + 0x1p-90f};
        };
        screened_terms[i] = terms_of(screened, &codes[i * stride + row_stride_], strip_bytes);
        if (projection_) full_terms[i] = terms_of(full, &codes[i * stride], width_);
        collector.open(i, queries[i], {unit_, 2, in_range ? full.terms.squares : -kInfinity});
      });

  const CodeRows code_rows{code_rows_.data(), row_stride_, 3 * rounding_};
  std::vector<size_t> refined(count);
  return sweep(collector, count, slice, strip_bytes + row_stride_, words_, [&](Strips strips) {
    strips.squares_slack = 3 * rounding_;
    if (!projection_) return kernels_.scan_dots(strips, screened_terms.data(), lists, count);
    for (size_t i = 0; i < count; ++i) refined[i] = lists[i].size;
    // Many queries will need nearly all of the block's full codes, so those are fetched meanwhile.
    const size_t lines = count < 96 ? 0 : strips.count * kernels_.strip_rows * row_stride_ / 64;
    const uint8_t* block = &code_rows_[strips.first_slot * row_stride_];
    for (size_t first = 0, line = 0; first < count; first += 12) {
      const size_t last = std::min(first + 12, count);
      for (const size_t end = lines * last / count; line < end; ++line)
        __builtin_prefetch(block + 64 * line, 0, 2);
      kernels_.scan_dots_for_slots(strips, &screened_terms[first], lists + first, last - first);
    }
    for (size_t i = 0; i < count; ++i) {
      if (lists[i].size > refined[i])
        kernels_.refine_dots(code_rows, full_terms[i], lists[i], refined[i]);
    }
  });
}

}  // namespace nnk
