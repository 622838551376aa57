// Encodes rows in a few bits a value, from which their keys are estimated.
//
// The estimator is that of RaBitQ (Gao and Long, 2024). A row x in a cell with centre c leaves the
// residual r = x − c, and the residual's code v gives r·y ≈ f v·y with f = ‖r‖² / v·r. After a
// random rotation that estimate has no bias, and its error has the standard deviation f ‖y‖ ‖v‖
// sin∠(v, r) / √width. With y = q − c,
//
//     ‖x‖² − 2 x·q = (‖c‖² − 2 c·q) + ‖r‖² − 2 r·y ≈ (the cell's key) + (‖r‖² + 2 f v·c) − 2 f v·q,
//
// so the query's lookup tables of v·q serve every cell. For the inner product, y = q and the key is
// −2 x·q.
#pragma once

#include "search/codes/dot_encoder.hpp"

namespace nnk {

// The smallest estimates are mostly too low, so a limit is taken from a little above an estimate.
// This returns how many standard deviations above, given how many below it a key is taken to reach.
constexpr float deviations_above(float below) { return std::min(below, 0.7f); }

class NibbleEncoder {
 public:
  // The frame is borrowed.
  NibbleEncoder(const Frame& frame, bool by_product);

  // Returns the width of the rotated vectors, which is the rows' width with a little padding.
  size_t width() const { return width_; }
  size_t code_bytes() const { return width_ * static_cast<size_t>(bits_) / 8; }
  size_t block_bytes() const { return (code_bytes() + kNibbleTermBytes) * kNibbleRows; }
  bool by_product() const { return by_product_; }

  // Working memory for a vector and its rotation.
  struct Scratch {
    Buffer<float> values;
    Buffer<uint8_t> levels;
  };

  // Returns a row placed in the frame and then rotated. The result is valid until the scratch is
  // used again.
  const float* row_vector(const Point& point, Scratch& scratch) const;

  // Returns a query placed and rotated likewise, and writes how its distances turn into keys. It
  // returns null if float32 cannot hold those keys.
  const float* query_vector(const Point& point, Scratch& scratch, KeyMap& keys) const;

  // Gives every row of a block an infinite offset, so that no limit lets it through.
  void clear(uint8_t* block) const;

  // Writes the code of one row of a block, and returns the residual's squared length.
  float write(const float* residual, const float* centre, uint8_t* block, size_t row,
              Scratch& scratch) const;

  class Query {
   public:
    void start(const NibbleEncoder& encoder, const float* vector);

    // Returns the query as the kernel needs it for the rows of a cell with this key.
    // `squared_distance` is ‖y‖², with y as at the top of this file. `deviations` is as in Effort.
    NibbleQuery in_cell(float key, float squared_distance, float deviations) const;

   private:
    Buffer<uint8_t> tables_;
    float step_, zero_, code_variance_, table_variance_;
  };

 private:
  const float* rotated(Scratch& scratch) const;

  const Frame& frame_;
  bool by_product_;
  int bits_;
  size_t width_;
  // Each round of the rotation moves value `sources_`[j] to position j, changes its sign at random,
  // and then mixes the values by a Walsh–Hadamard transform.
  std::vector<uint32_t> sources_;
  std::vector<float> signs_;
};

}  // namespace nnk
