// Tests of filters, the metrics that are not norms and the narrow types, over two segments with
// removed rows.
#include <random>

#include "check.hpp"
#include "common/checksum.hpp"
#include "search/query/results.hpp"
#include "simd/dispatch.hpp"

namespace nnk::tests {
namespace {

constexpr size_t kRows = 1500, kQueries = 21, kNeighbors = 7;

// Returns whole numbers from 0 to `most`, which is at most 3.
template <class T>
std::vector<T> small_values(size_t count, unsigned most) {
  std::mt19937 random(1);
  std::vector<T> values(count);
  for (T& value : values) {
    const auto number = random() % (most + 1);
    if constexpr (std::is_same_v<T, Float16>) {
      constexpr uint16_t kBits[] = {0, 0x3c00, 0x4000, 0x4200};
      value = {kBits[number]};
    } else {
      value = static_cast<T>(number);
    }
  }
  return values;
}

// Compares filtered searches with measuring every row in float64 by the portable kernels.
template <class T>
void check_filtered(const Kernels& kernels, Scalar scalar, MetricKind kind, size_t width,
                    unsigned most) {
  const auto values = small_values<T>(kRows * width, most);
  const auto wide = small_values<double>(kRows * width, most);
  const Matrix matrix{reinterpret_cast<const char*>(values.data()), scalar, width,
                      static_cast<ptrdiff_t>(width * sizeof(T))};
  const Space plain{
      kernels_named("portable"), {matrix_of(wide.data(), width, width), kRows}, Metric(kind)};
  // The second segment has the same values as float64, and the first has lost every ninth row.
  constexpr size_t kFirst = kRows - 100;
  const Rows later{matrix_of(&wide[kFirst * width], width, width), kRows - kFirst};
  std::vector<Row> removed, present;
  for (Row row = 0; row < kRows; ++row)
    (row % 9 || row >= kFirst ? present : removed).push_back(row);
  Segments segments{{std::make_shared<Segment>(Space{kernels, {matrix, kFirst}, Metric(kind)}),
                     std::make_shared<Segment>(Space{kernels, later, Metric(kind)})},
                    {}};
  segments.places.append(kFirst, std::make_shared<Tombstones>(kFirst, nullptr, removed));
  segments.places.append(later.count, nullptr);
  const Index index(segments), whole(plain, 2);

  for (const size_t one_in : {1, 2, 40}) {
    std::vector<uint8_t> mask(present.size());
    std::vector<int64_t> wanted;
    for (size_t place = 0; place < present.size(); place += one_in) {
      mask[place] = 1;
      wanted.push_back(present[place]);
    }
    std::vector<int64_t> proposals, rows(kQueries * kNeighbors), expected_rows = rows;
    for (size_t i = 0; i < kQueries; ++i)
      proposals.insert(proposals.end(), wanted.begin(), wanted.end());
    std::vector<double> distances(rows.size()), expected = distances;
    rank_proposals(whole.segments, {plain.rows.values, kQueries}, proposals.data(), wanted.size(),
                   {kNeighbors, expected.data(), expected_rows.data()}, 2);
    for (const size_t announced : {1, 100000}) {
      search_nearest(index.among(mask.data(), announced, 2), {matrix, kQueries}, {.k = kNeighbors},
                     {kNeighbors, distances.data(), rows.data()}, 2);
      for (int64_t& row : rows) row = present[static_cast<size_t>(row)];
      check(rows == expected_rows && distances == expected,
            std::string(kernels.name) + " filtered " + std::string(entry_of(kind).name));
    }
  }
}

void check_block_sums() {
  std::vector<uint32_t> words(kChecksumBlockBytes / 4 + 3, UINT32_MAX);
  uint64_t sums[4];
  constexpr uint64_t kWords = kChecksumBlockBytes / 4, kWord = UINT32_MAX;
  const bool within = block_sums(std::as_bytes(std::span(words)), {4, 0x7f7fffff}, sums, 2);
  check(!within && sums[0] == kWords * kWord && sums[1] == kWords * (kWords + 1) / 2 * kWord &&
            sums[2] == 3 * kWord && sums[3] == 6 * kWord,
        "block sums");
}

}  // namespace

void test_live() {
  for (const Kernels* kernels : supported_kernels()) {
    check_filtered<Float16>(*kernels, Scalar::f16, MetricKind::cosine, 19, 3);
    check_filtered<int8_t>(*kernels, Scalar::i8, MetricKind::inner_product, 35, 3);
    check_filtered<uint8_t>(*kernels, Scalar::u8, MetricKind::hamming, 45, 1);
    check_filtered<float>(*kernels, Scalar::f32, MetricKind::jaccard, 33, 1);
    check_filtered<Float16>(*kernels, Scalar::f16, MetricKind::haversine, 2, 3);
  }
  check_block_sums();
}

}  // namespace nnk::tests
