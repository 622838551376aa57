// Rows that stay on the GPU, with the CPU's contract: exact neighbours, and the optimal θ.
#pragma once

#include <memory>
#include <string>

#include "nnk/polytope.hpp"
#include "search/results.hpp"

namespace nnk::gpu {

constexpr size_t kMostNeighbors = 1024;
constexpr size_t kMostColumns = 131072;  // 127² times this fits in 32 bits.

enum class Element { u8, i8, i16, i32, i64, f16, f32, f64 };

// An array in the device's memory with any strides, or in the host's with contiguous rows.
struct Source {
  const char* data;
  bool on_device;
  Element element;
  size_t count, width;
  ptrdiff_t row_stride, column_stride;  // In bytes.
};

// The device's name. Throws if there is none.
std::string describe_device();

// Writes the source's values to the host, row by row.
void download(const Source& source, double* out);

// Calls on one index take turns.
class Index {
 public:
  // Copies the blocks, one below another.
  static std::unique_ptr<Index> build(std::span<const Source> blocks, bool cosine);
  virtual ~Index() = default;

  virtual Source rows() const = 0;

  // The request, the candidates and the results are in the host's memory.
  virtual void search(const Source& queries, const Request& request, const NeighborTable& out) = 0;
  virtual void weigh(const Candidates& candidates, std::span<const Setting> settings) = 0;
};

}  // namespace nnk::gpu
