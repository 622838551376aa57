#include "search/approximate/nibble_encoder.hpp"

#include <cmath>
#include <numeric>

namespace nnk {
namespace {

// Narrower rows get more bits a value, so that a code has 32 bytes or so.
int bits_for(size_t width) { return width >= 224 ? 1 : width >= 96 ? 2 : 4; }

// Returns ‖v‖ sin∠(v, r) / √width for Gaussian values, which is a factor of the estimate's standard
// deviation.
float code_deviation(int bits) { return bits == 1 ? 0.301f : bits == 2 ? 0.325f : 0.318f; }

// One round spreads a value over 16 values at best, and over 4 in a vector of only 64, so narrower
// vectors need another round.
size_t rounds_for(size_t width) { return width >= 256 ? 2 : 3; }

// For the inner product, a query is scaled to this length, which is that of a row in its frame.
constexpr double kProductQueryLength = 0x1p20;

}  // namespace

NibbleEncoder::NibbleEncoder(const Frame& frame, bool by_product)
    : frame_(frame),
      by_product_(by_product),
      bits_(bits_for(frame.width)),
      width_(round_up(frame.width, bits_ == 1 || frame.width < 32 ? 32 : 16)),
      sources_(rounds_for(width_) * width_),
      signs_(sources_.size()) {
  for (size_t i = 0; i < sources_.size(); ++i) {
    const size_t place = i % width_, other = i - scramble(2 * i + 1) % (place + 1);
    sources_[i] = sources_[other];
    sources_[other] = static_cast<uint32_t>(place);
    signs_[i] = scramble(2 * i + 2) % 2 ? -1 : 1;
  }
}

const float* NibbleEncoder::rotated(Scratch& scratch) const {
  float *from = scratch.values.data(), *to = from + width_;
  std::fill(from + frame_.width, from + width_, 0.f);
  for (size_t first = 0; first < sources_.size(); first += width_) {
    const uint32_t* sources = &sources_[first];
    const float* signs = &signs_[first];
    for (size_t j = 0; j < width_; ++j) to[j] = from[sources[j]] * signs[j];
    frame_.kernels.mix(to, width_);
    std::swap(from, to);
  }
  return from;
}

const float* NibbleEncoder::row_vector(const Point& point, Scratch& scratch) const {
  frame_.place(point, scratch.values.reserve(2 * width_));
  return rotated(scratch);
}

// With d = −x·q and a query scaled by s, the key is 2 · unit · s · (d + centre · q).
const float* NibbleEncoder::query_vector(const Point& point, Scratch& scratch, KeyMap& keys) const {
  float* values = scratch.values.reserve(2 * width_);
  const Matrix query = matrix_of(point.values.data(), frame_.width, 0);
  const Row only = 0;
  double squares, product;
  frame_.kernels.sums(query, &only, 1, 1, by_product_ ? nullptr : frame_.centre.data(), nullptr,
                      Norm::l2, 2, &squares);
  if (by_product_) {
    const double scale = kProductQueryLength / std::sqrt(squares);
    frame_.kernels.sum_pairs(query, &only, 1, frame_.centre.data(), Pairing::product, &product);
    keys = {2 * frame_.unit * scale, 1, -2 * frame_.unit * scale * product};
    if (!(squares > 0x1p-900 && std::isfinite(squares) && std::abs(keys.offset) < 0x1p90))
      return nullptr;
    for (size_t j = 0; j < frame_.width; ++j)
      values[j] = static_cast<float>(point.values[j] * scale);
  } else {
    keys = {frame_.unit, 2, squares * frame_.unit * frame_.unit};
    if (!(squares > 0x1p-900 && keys.offset < 0x1p90)) return nullptr;
    frame_.place(point, values);
  }
  return rotated(scratch);
}

void NibbleEncoder::clear(uint8_t* block) const {
  std::fill_n(block, block_bytes(), 0);
  const float offset = std::numeric_limits<float>::infinity();
  for (size_t row = 0; row < kNibbleRows; ++row) {
    std::memcpy(block + code_bytes() * kNibbleRows + 4 * row, &offset, 4);
  }
}

float NibbleEncoder::write(const float* residual, const float* centre, uint8_t* block, size_t row,
                           Scratch& scratch) const {
  uint8_t* levels = scratch.levels.reserve(width_);
  const CodeProducts products =
      frame_.kernels.round_to_bits(residual, centre, width_, bits_, levels);
  const size_t bytes = code_bytes(), nibbles = 2 * bytes;
  for (size_t first = nibbles, shift = bits_; first < width_; first += nibbles, shift += bits_) {
    const uint8_t* __restrict more = levels + first;
    for (size_t t = 0; t < nibbles; ++t) levels[t] |= static_cast<uint8_t>(more[t] << shift);
  }
  uint8_t* code = block + row % 8 * 2 + row / 8;
  for (size_t j = 0; j < bytes; ++j) {
    code[j * kNibbleRows] = static_cast<uint8_t>(levels[j] | levels[bytes + j] << 4);
  }
  const float factor = products.own > 0 ? products.squares / products.own : 0;
  const float offset = by_product_ ? 0 : products.squares + 2 * factor * products.other;
  std::memcpy(block + bytes * kNibbleRows + 4 * row, &offset, 4);
  std::memcpy(block + (bytes + 4) * kNibbleRows + 4 * row, &factor, 4);
  return products.squares;
}

void NibbleEncoder::Query::start(const NibbleEncoder& encoder, const float* vector) {
  const size_t count = 2 * encoder.code_bytes();
  step_ = encoder.frame_.kernels.fill_tables(vector, encoder.width_, encoder.bits_,
                                             tables_.reserve(16 * count));
  zero_ = static_cast<float>(kTableZero * count) * step_;
  code_variance_ = code_deviation(encoder.bits_) * code_deviation(encoder.bits_);
  // This is the variance from rounding each entry of the tables.
  table_variance_ = step_ * step_ * static_cast<float>(count) / 12;
}

NibbleQuery NibbleEncoder::Query::in_cell(float key, float squared_distance,
                                          float deviations) const {
  const float deviation = 2 * std::sqrt(code_variance_ * squared_distance + table_variance_);
  return {tables_.data(), key, -2 * step_, 2 * zero_ - deviations * deviation,
          2 * zero_ + deviations_above(deviations) * deviation};
}

}  // namespace nnk
