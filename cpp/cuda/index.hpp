// Rows that stay on the GPU, with the CPU's contract: exact neighbours, and the optimal θ.
//
// A batch of queries goes through these kernels without leaving the device:
//
//   table.hpp   Convert, Lengths   the caller's array becomes float64 rows
//   encode.hpp  Encode             8-bit codes, and the terms of their bound
//   screen.hpp  Screen             per tile of rows: products, and the rows that pass the bound
//   refine.hpp  Refine             per tile of rows: exact distances, and a lower limit
//   pairs.hpp   Pairs              the distances among each query's candidates
//   weigh.hpp   Weigh              per setting: the Gram matrix, the solver and the polytope
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "nnk/setting.hpp"

namespace nnk::gpu {

// Two lists of this many neighbours fit the 64 KB of shared memory that every GPU has.
constexpr size_t kMostNeighbors = 1024;
constexpr size_t kMostColumns = 131072;  // 127² times this fits in 32 bits.

enum class Distance { euclidean, cosine, inner_product };

enum class Element { u8, u16, u32, u64, i8, i16, i32, i64, f16, bf16, f32, f64 };

// Whether float32 cannot hold every value of the type.
bool needs_double(Element element);

// An array in the device's memory with any strides, or in the host's with contiguous rows.
struct Source {
  const char* data;
  bool on_device;
  Element element;
  size_t count, width;
  ptrdiff_t row_stride, column_stride;  // In bytes.
  // On the host. If given, row i is row picks[i] of the array, which is on the device.
  const int64_t* picks = nullptr;
};

// Which rows each query may find. The arrays are on the host.
struct Filter {
  const int64_t* left_out = nullptr;    // For each query, a row that it must not find; or else
  const int64_t* row_groups = nullptr;  // a query finds no row of its own group.
  const int64_t* query_groups = nullptr;
  std::optional<std::span<const uint32_t>> among = std::nullopt;  // Only these, each listed once.
};

// k places a query. Too few neighbours are padded with the first, at infinite distance; a query
// with none at all gets row −1.
struct Neighbors {
  size_t k;
  double* distances;
  int64_t* rows;
};

// The current device's name. Throws if there is none.
std::string describe_device();

// A stream for an array's producer to hand it over on.
uintptr_t handover_stream();

// Waits for what a stream has been given, or without one for the whole device.
void await_producer(std::optional<uintptr_t> stream);

// Writes the source's values to the host, row by row: as doubles if it needs them, else as floats.
void download(const Source& source, void* out);

// An unchanging set of rows on the current GPU. Calls on one GPU take turns.
class Index {
 public:
  Index(const Source& rows, Distance distance);

  // With more rows, in amortised time that does not grow with the earlier ones.
  Index extended(const Source& rows) const;

  Source rows() const;

  // Finds the neighbours, and weighs them under each setting while they are on the device. Results
  // go to the host. Returns how many exact distances it took.
  size_t search(const Source& queries, const Filter& filter, const Neighbors& out,
                std::span<const Setting> settings = {}) const;

  // Weighs candidates that are on the host.
  void weigh(const Candidates& candidates, std::span<const Setting> settings) const;

  struct Storage;

 private:
  Index(std::shared_ptr<Storage> storage, size_t count)
      : storage_(std::move(storage)), count_(count) {}

  std::shared_ptr<Storage> storage_;  // Shared by the indexes whose rows are a prefix of it.
  size_t count_;
};

}  // namespace nnk::gpu
