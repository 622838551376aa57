// This file computes the terms of the bound that distance/dot_bound.hpp proves.
//
// Floating-point rounding is covered by widening the terms. A vector's error gains 2⁻¹⁹ of its
// length, for the float32 frame and the kernel's few operations, and 2⁻⁴⁵ for underflow. ‖x‖² is
// known within `rounding_`. The query's margin lets through the rows that float64 rounding could
// tie or swap.
//
// A lifted level bounds the key from below only. Lifting never lowers a dot product or a length
// (projection.hpp). So if the vectors of one level are within e(x) and e(q) of two whose product is
// at least x·q, the bound's inequality carries those errors to the next level, where they add to
// that level's own. ‖x‖² stays that of level 0.
#include "search/codes/dot_encoder.hpp"

#include <cmath>
#include <numeric>

#include "common/parallel.hpp"
#include "search/codes/far_query.hpp"
#include "search/distance/dot_bound.hpp"

namespace nnk {
namespace {

// Each half of a run of 16 words has 32 values (see CodeLimits). For Gaussian values, a half of a
// code that peaks at 127 then has a length near 220, and one that peaks at 64 a length near 110. So
// these limits seldom make the codes coarser.
constexpr CodeLimits kShortRunOfRow{127, 255, 16}, kShortRunOfQuery{64, 128, 16};
// A lifted code is one long run. That makes it coarser, but its remainder loosens the bound far
// more than its rounding does.
constexpr int kLongHalfRun = 181;
static_assert(kShortRunOfRow.half_run * kShortRunOfQuery.half_run <= INT16_MAX &&
              kLongHalfRun * kLongHalfRun <= INT16_MAX);

// The Walsh–Hadamard transform (`mix`) is used if it shrinks the codes' steps to below this share
// of their size. On rows without spikes the steps are alike either way, and the transform would
// only cost time.
constexpr double kWorthMixing = 0.8;
// This many columns fill at least two SIMD vectors on every instruction set.
constexpr size_t kFewestColumnsToMix = 64;

// Returns the Cluster::nearness of pure noise. Noise of 16, 32, 64, 128 and 768 columns was
// measured at a nearness of 0.83, 1.01, 1.12, 1.21 and 1.33, which this formula gives within 0.01.
double nearness_of_noise(double width) { return std::sqrt(2.) * (1 - 1.65 / std::sqrt(width)); }
// Rows have structure if their nearness, or their effective width, falls below these shares of what
// noise would have. For Fashion-MNIST the shares are 0.50 and 0.01, and for WordNet's embeddings
// they are 0.88 and 0.34.
constexpr double kNearerThanNoise = 0.85, kNarrowerThanNoise = 0.6;

// With fewer rows or columns than these, learning a basis costs more than any likely batch of
// queries would save. With more columns than the most, the basis's rounding error loosens the bound
// too far.
constexpr size_t kFewestRowsToProject = 4096;
constexpr size_t kFewestColumnsToProject = 128, kMostColumnsToProject = 16384;

// Vectors are lifted this many at a time, so that each pass over the basis serves four tiles.
constexpr size_t kLiftedAtOnce = 24;

}  // namespace

CodeFormat::CodeFormat(const Kernels& kernels, size_t size, bool lifted)
    : kernels_(&kernels),
      size_(size),
      rounding_(static_cast<float>(size / 4 + 32) * 0x1p-23f),
      row_limits_{127},
      query_limits_{kernels.dots.query_code_limit} {
  const size_t words = ceil_div(size, 4);
  if (kernels.dots.sums_in_16_bits) {
    row_limits_ = kShortRunOfRow;
    query_limits_ = kShortRunOfQuery;
    if (lifted && words > row_limits_.run_words) {
      row_limits_.half_run = query_limits_.half_run = kLongHalfRun;
      row_limits_.run_words = query_limits_.run_words = round_up(words, 4);
    }
  }
  // The whole dot product must fit in 32 bits.
  query_limits_.value = static_cast<int>(
      std::min(static_cast<size_t>(query_limits_.value), INT32_MAX / (127 * size)));
  const size_t run_words = row_limits_.run_words;
  layout_ = {nullptr, words, 0, 0, 3 * rounding_, run_words};
  query_bytes_ = 4 * (words + (run_words ? ceil_div(words, run_words) : 0));
}

Code CodeFormat::round(const float* vector, const CodeLimits& limits, float known_error,
                       int8_t* out) const {
  const Rounding r = kernels_->round_scaled(vector, size_, limits, out);
  const float length = std::sqrt(r.squares) * (1 + rounding_);
  const float error = std::sqrt(r.error_squares) * (1 + rounding_) + length * kErrorOfLength +
                      kErrorFloor + known_error;
  return {out, r.code_sum, {r.squares * (1 - rounding_), r.scale, length + error, error}};
}

QueryTerms CodeFormat::as_query(const Code& code, float margin, int8_t* out) const {
  const size_t run = 4 * layout_.run_words, end = 4 * words();
  std::copy_n(code.values, end, out);
  for (size_t first = 0; run && first < end; first += run) {
    int halves[2] = {};
    for (size_t j = first; j < std::min(first + run, end); j += 4) {
      halves[0] += out[j] + out[j + 1];
      halves[1] += out[j + 2] + out[j + 3];
    }
    const uint16_t starts[2] = {static_cast<uint16_t>(-128 * halves[0]),
                                static_cast<uint16_t>(-128 * halves[1])};
    std::memcpy(out + end + 4 * (first / run), starts, sizeof starts);
  }
  const RowTerms& terms = code.terms;
  return {out, code.sum, terms.squares, 2 * terms.scale, 2 * terms.radius, 2 * terms.error, margin};
}

DotEncoder::DotEncoder(const Space& space, const Cluster& cluster, double peak, size_t threads)
    : frame_(space, cluster.centre, peak),
      far_queries_(space.metric.geometry == Geometry::product) {
  const std::span<const Row> rows = cluster.rows;
  const size_t width = frame_.width;
  mixes_ = width >= kFewestColumnsToMix && is_spiky(space, rows);
  if (rows.size() >= kFewestRowsToProject) {
    const std::vector<Row> few = sample_of(rows, Projection::kTrialQueries);
    const Buffer<float> trial = vectors_of(space, few, 1);
    const double spread =
        effective_width(kernels(), {trial.data(), few.size(), width, frame_.padded});
    has_structure_ =
        cluster.nearness < kNearerThanNoise * nearness_of_noise(static_cast<double>(width)) ||
        spread < kNarrowerThanNoise * static_cast<double>(width);
    if (has_structure_ && width >= kFewestColumnsToProject && width <= kMostColumnsToProject) {
      std::vector<Row> sample = sample_of(rows, Projection::sample_size(rows.size(), spread));
      std::ranges::sort(sample, {}, [](Row row) { return scramble(row); });
      const Buffer<float> vectors = vectors_of(space, sample, threads);
      projections_ =
          Projection::learn(kernels(), {vectors.data(), sample.size(), width, frame_.padded},
                            rows.size(), spread, threads);
    }
  }
  choose_formats();
}

DotEncoder::DotEncoder(const Space& space, Reader& reader)
    : frame_(space, reader),
      far_queries_(space.metric.geometry == Geometry::product),
      mixes_(reader.value<bool>()) {
  for (auto left = reader.value<size_t>(); left > 0; --left)
    projections_.emplace_back(kernels(), reader);
  choose_formats();
}

void DotEncoder::save(Writer& writer) const {
  frame_.save(writer);
  writer.value(mixes_);
  writer.value(projections_.size());
  for (const Projection& projection : projections_) projection.save(writer);
}

void DotEncoder::choose_formats() {
  formats_.emplace_back(kernels(), frame_.width, false);
  for (const Projection& projection : projections_) {
    formats_.emplace_back(kernels(), projection.size(), true);
  }
}

void DotEncoder::to_vector(const Point& point, float* out, bool as_query) const {
  as_query&& far_queries_ ? FarQuery::place(frame_, point, out) : frame_.place(point, out);
  if (mixes_) kernels().mix(out, frame_.width);
}

Buffer<float> DotEncoder::vectors_of(const Space& space, std::span<const Row> rows,
                                     size_t threads) const {
  Buffer<float> vectors(rows.size() * frame_.padded);
  parallel_ranges(rows.size(), space.rows.grain(), threads, [&](size_t first, size_t last, size_t) {
    Point point;
    std::fill(&vectors[first * frame_.padded], vectors.data() + last * frame_.padded, 0.f);
    for (size_t i = first; i < last; ++i) {
      space.load(rows[i], point);
      to_vector(point, &vectors[i * frame_.padded]);
    }
  });
  return vectors;
}

// A row's largest value sets its scale, so a few spikes (as after a ReLU) make its whole code
// coarser. This finds out from a few rows whether mixing their values helps.
bool DotEncoder::is_spiky(const Space& space, std::span<const Row> rows) const {
  Point point;
  const Buffer<float> vector(frame_.padded);
  const Buffer<int8_t> code(frame_.padded);
  const auto step = [&] {
    return kernels().round_scaled(vector.data(), frame_.width, {127}, code.data()).scale;
  };
  double plain = 0, mixed = 0;
  for (const Row row : sample_of(rows, 8)) {
    space.load(row, point);
    frame_.place(point, vector.data());
    plain += step();
    kernels().mix(vector.data(), frame_.width);
    mixed += step();
  }
  return mixed < kWorthMixing * plain;
}

void DotEncoder::encode(size_t count, bool as_queries, const Load& load, const Take& take) const {
  const size_t group = projections_.empty() ? 1 : std::min(kLiftedAtOnce, count);
  const Buffer<float> buffers[2] = {
      Buffer<float>(group * frame_.padded),
      Buffer<float>(projections_.empty() ? 0 : group * frame_.padded)};
  const Buffer<int8_t> values(frame_.padded);
  for (size_t first = 0; first < count; first += group) {
    const size_t size = std::min(group, count - first);
    float key_squares[kLiftedAtOnce], most_squares[kLiftedAtOnce], errors[kLiftedAtOnce];
    Vectors vectors{buffers[0].data(), size, frame_.width, frame_.padded};
    for (size_t i = 0; i < size; ++i) {
      to_vector(load(first + i), &buffers[0][i * frame_.padded], as_queries);
      errors[i] = 0;
    }
    for (size_t level = 0; level < levels(); ++level) {
      const CodeFormat& format = formats_[level];
      if (level)
        vectors = projections_[level - 1].lift(vectors, most_squares, buffers[level % 2].data());
      for (size_t i = 0; i < size; ++i) {
        const float* vector = vectors.data + i * vectors.stride;
        Code code = as_queries ? format.round_query(vector, errors[i], values.data())
                               : format.round_row(vector, errors[i], values.data());
        most_squares[i] = format.most_squares(code);
        if (level + 1 < levels()) errors[i] += projections_[level].error() * code.terms.radius;
        if (level == 0) key_squares[i] = code.terms.squares;
        code.terms.squares = key_squares[i];
        take(first + i, level, code);
      }
    }
  }
}

void DotEncoder::encode_rows(const Space& space, std::span<const Row> rows, size_t threads,
                             const Take& take) const {
  // A task takes whole groups of slots and whole batches of lifted vectors, so that no two threads
  // write to one strip.
  const size_t grain = round_up(space.rows.grain(), std::lcm(kGroupRows, kLiftedAtOnce));
  parallel_ranges(rows.size(), grain, threads, [&](size_t first, size_t last, size_t) {
    Point point;
    encode(
        last - first, false,
        [&](size_t i) -> const Point& {
          space.load(rows[first + i], point);
          return point;
        },
        [&](size_t i, size_t level, const Code& code) { take(first + i, level, code); });
  });
}

QueryCodes DotEncoder::encode_queries(size_t count, const Load& load, float overlap) const {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  QueryCodes queries{{levels(), std::vector<QueryTerms>(count)}, std::vector<KeyMap>(count), {}};
  for (const CodeFormat& format : formats_) {
    const size_t bytes = count * format.query_bytes();
    std::fill_n(queries.codes.emplace_back(bytes).data(), bytes, 0);
  }
  std::vector<FarQuery> far;
  const auto load_far = [&](size_t i) -> const Point& {
    const Point& point = load(i);
    far.emplace_back(frame_, point);
    return point;
  };
  encode(count, true, far_queries_ ? Load(load_far) : load, [&](size_t i, size_t level, Code code) {
    for (size_t j = 1; level && j <= Projection::kRemainderValues; ++j) {
      int8_t& value = code.values[formats_[level].size() - j];
      code.sum -= value;
      code.sum += value = static_cast<int8_t>(std::ceil(overlap * value));
    }
    // A query that is too far out for float32 gets bounds that let every row through.
    const float squares = code.terms.squares;
    const bool in_range = far_queries_ ? far[i].in_range : squares < 0x1p110f;
    const float margin =
        far_queries_ ? far[i].margin
                     : squares * static_cast<float>(frame_.width + 32) * 0x1p-49f + 0x1p-90f;
    int8_t* out = &queries.codes[level][i * formats_[level].query_bytes()];
    queries.terms[level][i] = in_range ? formats_[level].as_query(code, margin, out)
                                       : QueryTerms{out, 0, 0, 0, 0, 0, kInfinity};
    queries.keys[i] =
        far_queries_ ? far[i].keys : KeyMap{frame_.unit, 2, in_range ? squares : -kInfinity};
  });
  return queries;
}

QueryCodes DotEncoder::open(Collector& collector, std::span<const uint32_t> queries,
                            float overlap) const {
  QueryCodes codes = encode_queries(
      queries.size(), [&](size_t i) -> const Point& { return collector.point(queries[i]); },
      overlap);
  for (size_t i = 0; i < queries.size(); ++i) collector.open(i, queries[i], codes.keys[i]);
  return codes;
}

}  // namespace nnk
