// Encodes rows and queries as 8-bit codes, with the terms that bound their dot products.
#pragma once

#include <functional>

#include "search/codes/codes.hpp"
#include "search/codes/partition.hpp"
#include "search/codes/projection.hpp"
#include "search/ranking/collector.hpp"

namespace nnk {

constexpr size_t kTermWords = sizeof(RowTerms) / 4;

// Fills the unused slots, from `count` to the end of their group, with terms that no limit lets
// through.
inline void mark_empty_slots(const StripArray& strips, size_t count) {
  const RowTerms empty{std::numeric_limits<float>::infinity(), 0, 0, 0};
  for (size_t slot = count; slot % kGroupRows; ++slot) {
    strips.write(slot, strips.words() - kTermWords, kTermWords, &empty);
  }
}

// One vector's code. Its values are padded with zeros to a multiple of kPadding.
struct Code {
  int8_t* values;
  int32_t sum;
  RowTerms terms;

  void store(const StripArray& strips, size_t slot) const {
    const size_t words = strips.words() - kTermWords;
    strips.write(slot, 0, words, values, kPlus128);
    strips.write(slot, words, kTermWords, &terms);
  }
};

// A format says how vectors of one size are rounded, so that no sum of their products overflows.
class CodeFormat {
 public:
  CodeFormat(const Kernels& kernels, size_t size, bool lifted);

  size_t size() const { return size_; }
  size_t words() const { return layout_.words; }
  const Strips& layout() const { return layout_; }

  // The given vector is within `known_error` of the true vector that it stands for.
  Code round_row(const float* vector, float known_error, int8_t* out) const {
    return round(vector, row_limits_, known_error, out);
  }
  Code round_query(const float* vector, float known_error, int8_t* out) const {
    return round(vector, query_limits_, known_error, out);
  }

  // A centre's key only puts cells in order, so its estimate serves as both its bounds.
  Strips centre_layout() const {
    Strips layout = layout_;
    layout.squares_slack = 0;
    return layout;
  }
  Code round_centre(const float* vector, int8_t* out) const {
    Code code = round_row(vector, 0, out);
    code.terms.radius = code.terms.error = 0;
    return code;
  }

  // Returns an upper bound on the squared length of the vector that a code was rounded from.
  float most_squares(const Code& code) const {
    return code.terms.squares * (1 + layout_.squares_slack) + 0x1p-90f;
  }

  // Lays a query's code out for the kernels in `out`, which has query_bytes() zeroed bytes.
  QueryTerms as_query(const Code& code, float margin, int8_t* out) const;
  size_t query_bytes() const { return query_bytes_; }

 private:
  Code round(const float* vector, const CodeLimits& limits, float known_error, int8_t* out) const;

  const Kernels* kernels_;
  size_t size_, query_bytes_;
  float rounding_;  // The relative error of a float32 sum of squares, with room to spare.
  CodeLimits row_limits_, query_limits_;
  Strips layout_;
};

// The codes of a block of queries. `terms` and `codes` have an element for each level, and `keys`
// has one for each query.
struct QueryCodes {
  std::vector<std::vector<QueryTerms>> terms;
  std::vector<KeyMap> keys;
  std::vector<Buffer<int8_t>> codes;
};

// A vector is encoded at one or more *levels*. Level 0 is the whole vector. If a sample says that
// it pays, each further level is a shorter vector, *lifted* from the level before (projection.hpp).
class DotEncoder {
 public:
  using Load = std::function<const Point&(size_t)>;
  using Take = std::function<void(size_t, size_t level, const Code&)>;

  DotEncoder(const Space& space, const Cluster& cluster, double peak, size_t threads);
  DotEncoder(const Space& space, Reader& reader);
  void save(Writer& writer) const;

  size_t levels() const { return formats_.size(); }
  const CodeFormat& format(size_t level) const { return formats_[level]; }
  const Kernels& kernels() const { return frame_.kernels; }
  const Frame& frame() const { return frame_; }
  double unit() const { return frame_.unit; }

  // Whether the rows lie closer together than noise of the same width would.
  bool has_structure() const { return has_structure_; }

  // Calls take(i, level, code) for each level of each listed row, from any thread.
  void encode_rows(const Space& space, std::span<const Row> rows, size_t threads,
                   const Take& take) const;

  // Encodes the points load(0) … load(count − 1) as queries. `overlap` is the largest cosine that a
  // query's remainder and a row's are taken to have. If it is below 1, the lifted levels give a
  // likely bound in place of a proven one.
  QueryCodes encode_queries(size_t count, const Load& load, float overlap = 1) const;

  // Encodes these queries, and opens the collector's first shortlists for them.
  // `Collector::lists_for` must be called first.
  QueryCodes open(Collector& collector, std::span<const uint32_t> queries, float overlap = 1) const;

 private:
  void choose_formats();
  void to_vector(const Point& point, float* out, bool as_query = false) const;
  Buffer<float> vectors_of(const Space& space, std::span<const Row> rows, size_t threads) const;
  bool is_spiky(const Space& space, std::span<const Row> rows) const;
  void encode(size_t count, bool as_queries, const Load& load, const Take& take) const;

  Frame frame_;
  // Whether queries are moved far out, as the inner product needs (far_query.hpp).
  bool far_queries_;
  bool mixes_ = false, has_structure_ = false;
  std::vector<Projection> projections_;  // Projection i leads from level i to level i + 1.
  std::vector<CodeFormat> formats_;
};

}  // namespace nnk
