// Groups rows into cells by k-means on their codes. No bound rests on the result, which affects
// only the time of a search.
#pragma once

#include "search/codes/dot_encoder.hpp"

namespace nnk {

// For each row in turn, the table holds its code, with 128 added to each value, and then its
// RowTerms.
class CodeTable {
 public:
  // The table uses the caller's `memory` if that is given, and otherwise allocates its own.
  CodeTable(size_t count, const CodeFormat& format, uint32_t* memory = nullptr)
      : count(count),
        format(format),
        own_(memory ? 0 : count * words()),
        data_(memory ? memory : own_.data()) {}

  void write(size_t row, const Code& code) const {
    copy_words(code.values, format.words(), kPlus128, at(row), 1);
    copy_words(&code.terms, kTermWords, 0, at(row) + format.words(), 1);
  }

  void prefetch(size_t row) const {
    for (size_t word = 0; word < words(); word += 16) __builtin_prefetch(at(row) + word);
  }

  // `add_row` adds to `sum` the vector that a row's code stands for, times `share`. `add_mean` adds
  // the mean of some rows' vectors.
  void add_row(const Kernels& kernels, uint32_t row, float share, float* sum) const;
  void add_mean(const Kernels& kernels, std::span<const uint32_t> rows, float* sum) const;

  StripArray strips_of(const Kernels& kernels, std::span<const uint32_t> rows) const;

  // Writes the nearest centre for each slot of strips that came from `strips_of`. `labels` has room
  // for round_up(rows, kGroupRows) slots.
  void label(const Kernels& kernels, const StripArray& strips, size_t rows,
             std::span<const QueryTerms> centres, uint32_t* labels) const;

  const size_t count;
  const CodeFormat& format;

 private:
  size_t words() const { return format.words() + kTermWords; }
  uint32_t* at(size_t row) const { return data_ + row * words(); }

  const Buffer<uint32_t> own_;
  uint32_t* const data_;
};

// Encodes centres as queries. The given centres are round_up(size, kPadding) values apart.
struct CentreCodes {
  CentreCodes(const CodeFormat& format, std::span<const float> centres);

  std::vector<int8_t> codes;
  std::vector<QueryTerms> terms;
};

struct Grouping {
  std::span<const uint32_t> members_of(size_t cell) const {
    const size_t first = cell ? ends[cell - 1] : 0;
    return std::span(order).subspan(first, ends[cell] - first);
  }

  std::vector<uint32_t> order;  // The table's rows, cell by cell.
  std::vector<uint32_t> ends;   // Where each cell ends in that order.
  std::vector<float> centres;   // Each centre takes round_up(size, kPadding) values.
};

// Returns cells of about `cell_rows` rows, in an order that keeps near cells next to each other.
// The result does not depend on the number of threads.
Grouping group_rows(const Kernels& kernels, const CodeTable& table, size_t cell_rows,
                    size_t threads);

}  // namespace nnk
