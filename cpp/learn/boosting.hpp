// Gradient boosting with Newton steps (Friedman, 2001), a tree at a time.
#pragma once

#include <memory>
#include <vector>

#include "learn/growing.hpp"

namespace nnk {

// The first `trained` rows are learned from, and the loss is measured on the others.
struct Boosting {
  const Kernels& kernels;
  Bins bins;
  size_t trained, width;
  const float* targets;  // This holds each row's value, or the number of its class.
  const float* weights;
  const float* start;  // This holds `width` first scores, which are the same for every row.
  bool classifies;     // A classifier uses a sigmoid if the width is 1, and otherwise a softmax.
  Growth growth;
  // A leaf's value is `rate` times its slope, over its curvature plus `ridge`.
  float rate, ridge;
  // A tree's splits are chosen on a random *bag* of about this share of the rows, and all the rows
  // fill its leaves. `favour`, from 0 to 1, says how far a row's chance follows its slope's size.
  float bag, favour;
  uint64_t seed;
};

// These are the arrays of Trees.
struct Grown {
  std::vector<uint8_t> sizes, parents;
  std::vector<uint16_t> columns;
  std::vector<uint64_t> tests;
  std::vector<float> leaves;
};

class Booster {
 public:
  virtual ~Booster() = default;

  // Adds a tree, and returns the new loss. The tree does not depend on `threads`.
  virtual double grow(size_t threads) = 0;

  // Returns the weighted sum of the held-out rows' squared errors or log-losses.
  virtual double loss() const = 0;

  virtual const Grown& grown() const = 0;
};

std::unique_ptr<Booster> make_booster(const Boosting& task);

}  // namespace nnk
