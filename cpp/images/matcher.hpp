// Deformation distances between grey images (Keysers, Deselaers, Gollan and Ney, 2007).
//
// A pixel's feature is the two Sobel responses over its 3 × 3 context, and matching two pixels
// costs their features' squared difference. Images lie on a background of zeros, and the query is
// matched two pixels beyond its edge, which is as far as its features reach.
#pragma once

#include "search/distance/space.hpp"
#include "search/ranking/nearest.hpp"

namespace nnk {

enum class Model { idm, p2dhmdm };

// Each row is an image, with its top line first.
struct Images {
  const Kernels& kernels;
  Rows rows;
  size_t height, width;
  double peak;  // The largest magnitude in any of the images.
};

// A matcher makes one thread's comparisons, for one query at a time. Its sums are in float32.
class Matcher {
 public:
  Matcher(const Images& references, Model model, size_t warp);

  void set_query(const Rows& queries, Row query);

  // Offers each candidate to `nearest`, abandoning those that cannot enter it.
  void rank(std::span<const Row> candidates, Nearest& nearest);

  // Writes `feature_count()` values for each candidate: the features of the pixels that the image
  // distortion model matches to the query's pixels, less the query's own features. The unit is
  // arbitrary, but common to all the candidates.
  void warp_onto_query(std::span<const Row> candidates, float* out);
  size_t feature_count() const { return 18 * columns_ * rows_; }

 private:
  void load(const Rows& source, std::span<const Row> listed);
  ImageGroup group() const { return {query_.data(), gradients_.data(), columns_, rows_, warp_}; }

  const Images& references_;
  const Kernels& kernels_;
  const Model model_;
  const size_t warp_, columns_, rows_, margin_, stored_rows_, stored_columns_;
  double unit_ = 1;
  Buffer<float> pixels_, gradients_, query_, scratch_;
  Buffer<int32_t> choices_;
  Sorter sorter_;
};

}  // namespace nnk
