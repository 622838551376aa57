// Holds a screen's rows at four or eight bits a value, each in a few whole cache lines, so that a
// walk can read them in any order.
//
// The vectors are those of the NibbleEncoder, rotated but not taken from their cells' centres. With
// four bits, a row's scale makes its rounding error e orthogonal to the row, as in RaBitQ. The
// error of its key is then 2 e·(q − x), which shrinks with the distance from the query.
#pragma once

#include "search/approximate/probe_screen.hpp"

namespace nnk {

class PackedCodes {
 public:
  // Returns the fewest bits that tell a screen's near rows apart, or 0 if eight do not.
  static int bits_for(const ProbeScreen& cells);

  PackedCodes(const Space& space, const ProbeScreen& cells, size_t threads);
  PackedCodes(const Space& space, const ProbeScreen& cells, Reader& reader);
  void save(Writer& writer) const;

  PackedRows rows() const { return {codes_.data(), terms_.data(), bytes_, bits_}; }

  class Query {
   public:
    void start(const PackedCodes& codes, const float* vector);
    // Sets the bounds for rows at about this squared distance. `deviations` is as in Effort.
    void bound(float squared_distance, float deviations);

    // Takes a stored row as the query, such that a key is the product of the two rounded rows.
    void start_from_row(const PackedCodes& codes, uint32_t slot);

    PackedQuery packed;

   private:
    Buffer<int8_t> code_;
    float variance_, variance_by_distance_;
  };

  const Kernels& kernels;

 private:
  PackedCodes(const Space& space, const ProbeScreen& cells);

  size_t width_;
  bool by_product_;
  int bits_;
  size_t bytes_;
  Buffer<uint8_t> codes_;
  Buffer<PackedTerms> terms_;
};

}  // namespace nnk
