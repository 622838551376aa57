// Each function finds its argument near an entry of a table, and adds a short Taylor series for the
// rest. Whatever would cost the last bit is kept as a sum of two doubles.
#include "common/elementary.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <limits>
#include <numbers>

namespace nnk::elementary {
namespace {

// The number high + low, with about 106 bits. The arithmetic is Dekker's.
struct Wide {
  double high, low = 0;
};

// Returns the first 26 bits, so that the product of two such numbers is exact.
constexpr double head(double x) {
  return std::bit_cast<double>(std::bit_cast<uint64_t>(x) >> 27 << 27);
}

// Rounds to a multiple of `unit`, which is a power of two.
constexpr double rounded(double x, double unit) { return x + 0x1.8p52 * unit - 0x1.8p52 * unit; }

constexpr Wide exact_sum(double a, double b) {
  const double sum = a + b, of_b = sum - a;
  return {sum, (a - (sum - of_b)) + (b - of_b)};
}

constexpr Wide operator+(Wide a, Wide b) {
  const Wide sum = exact_sum(a.high, b.high);
  return exact_sum(sum.high, sum.low + (a.low + b.low));
}

constexpr Wide operator-(Wide a) { return {-a.high, -a.low}; }

constexpr Wide operator*(Wide a, Wide b) {
  const double a1 = head(a.high), a2 = a.high - a1, b1 = head(b.high), b2 = b.high - b1;
  const double product = a.high * b.high;
  const double error = (a1 * b1 - product) + a1 * b2 + a2 * b1 + a2 * b2;
  return exact_sum(product, error + (a.high * b.low + a.low * b.high));
}

constexpr Wide operator/(Wide a, double b) {
  const double first = a.high / b;
  return exact_sum(first, (a + -(Wide{first} * Wide{b})).high / b);
}

// Returns the same number with a high part that is a multiple of `unit`.
constexpr Wide split_at(Wide x, double unit) {
  const double high = rounded(x.high, unit);
  return {high, (x.high - high) + x.low};
}

// Returns log(a / b) = 2 atanh((a − b) / (a + b)), for whole numbers within a factor of two.
constexpr Wide log_of_ratio(double a, double b) {
  const Wide z = Wide{a - b} / (a + b);
  Wide sum{0}, power = z * Wide{2};
  for (int n = 1; n < 66; n += 2, power = power * z * z) sum = sum + power / n;
  return sum;
}

// Returns the sum of sign^k x^n / n! over n = first + k × step. This makes exp, sin and cos.
Wide taylor_sum(Wide x, int first, int step, double sign) {
  Wide sum{0}, term{1};
  for (int n = 0; n < 34; term = term * x / ++n) {
    if (n % step != first) continue;
    sum = sum + term;
    term = term * Wide{sign};
  }
  return sum;
}

template <size_t kSize, class Entry>
auto table_of(Entry entry) {
  std::array<decltype(entry(0.)), kSize> table;
  for (size_t i = 0; i < kSize; ++i) table[i] = entry(static_cast<double>(i));
  return table;
}

constexpr int kSteps = 128;  // The tables have this many entries to an octave or a right angle.
constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The high parts of logarithms are multiples of kLogUnit, so that their sums and multiples are
// exact.
constexpr double kLogUnit = 0x1p-34;
constexpr Wide kWideLog2 = log_of_ratio(2, 1), kLog2 = split_at(kWideLog2, kLogUnit);

const auto kRootsOfTwo =
    table_of<kSteps>([](double i) { return taylor_sum(kWideLog2 * Wide{i / kSteps}, 0, 1, 1); });

// Each entry has a number of 7 bits that is near 1 / (1 + i / 128), and the logarithm of its
// inverse.
struct Reciprocal {
  double value;
  Wide log;
};
const auto kReciprocals = table_of<kSteps>([](double i) {
  const double whole = rounded(kSteps / (1 + (i + 0.5) / kSteps), 1);
  return Reciprocal{whole / kSteps, split_at(log_of_ratio(kSteps, whole), kLogUnit)};
});

double two_to(int64_t n) { return std::bit_cast<double>(static_cast<uint64_t>(n + 1023) << 52); }

// Returns exp(high + low) = 2^(n / 128) exp(r).
inline double exp_of_sum(double high, double low) {
  const double x = high + low;
  if (!(std::abs(x) < 750)) return x < 0 ? 0 : x * kInfinity;
  const double steps = rounded(x * (kSteps / std::numbers::ln2), 1);
  const double r = (high - steps * (kLog2.high / kSteps)) + (low - steps * (kLog2.low / kSteps));
  const double r2 = r * r;
  const double series =
      r + r2 * ((1. / 2 + r * (1. / 6)) + r2 * (1. / 24 + r * (1. / 120) + r2 * (1. / 720)));
  const auto n = static_cast<int64_t>(steps), octaves = n >> 7;
  const Wide& root = kRootsOfTwo[static_cast<size_t>(n) % kSteps];
  // Two factors reach the numbers that have less than full precision, and overflow as they should.
  return (root.high + (root.low + root.high * series)) * two_to(octaves >> 1) *
         two_to(octaves - (octaves >> 1));
}

// π / 256 is the step of the table of sines. The products of its first two parts are exact.
constexpr Wide kAngleStep{std::numbers::pi / 256, 0x1.1a62633145c07p-53 / 256};
constexpr double kStepFirst = rounded(kAngleStep.high, 0x1p-36);
constexpr Wide kStepRest = split_at({kAngleStep.high - kStepFirst, kAngleStep.low}, 0x1p-66);
constexpr double kLargestAngle = 0x1p16;

const auto kSines = table_of<kSteps + 1>(
    [](double i) { return i == kSteps ? Wide{1} : taylor_sum(kAngleStep * Wide{i}, 1, 2, -1); });

Wide sine_of_steps(int64_t n) {
  const int64_t within = n & (2 * kSteps - 1);
  const Wide& sine = kSines[static_cast<size_t>(std::min(within, 2 * kSteps - within))];
  return n & 2 * kSteps ? -sine : sine;
}

// These return sin r − r and cos r − 1, for r up to half a step.
double sine_beyond_line(double r) {
  const double r2 = r * r;
  return r * r2 * (-1. / 6 + r2 * (1. / 120 - r2 * (1. / 5040)));
}

double cosine_beyond_one(double r) {
  const double r2 = r * r;
  return r2 * (-1. / 2 + r2 * (1. / 24 - r2 * (1. / 720)));
}

// Returns the sine of x and `more` steps, as sin(a + r) = sin a cos r + cos a sin r.
double shifted_sine(double x, int64_t more) {
  const double steps = rounded(x * (1 / kAngleStep.high), 1);
  const Wide most = exact_sum(x - steps * kStepFirst, -steps * kStepRest.high);
  const Wide r = exact_sum(most.high, most.low - steps * kStepRest.low);
  const double r_head = head(r.high);
  const int64_t n = static_cast<int64_t>(steps) + more;
  const Wide sine = sine_of_steps(n), cosine = sine_of_steps(n + kSteps);
  const double cosine_head = head(cosine.high);
  const Wide line = exact_sum(sine.high, cosine_head * r_head);
  const double rest_of_line = cosine_head * ((r.high - r_head) + r.low) +
                              ((cosine.high - cosine_head) + cosine.low) * r.high;
  const double curve =
      sine.high * cosine_beyond_one(r.high) + cosine.high * sine_beyond_line(r.high);
  return line.high + ((line.low + sine.low) + rest_of_line + curve);
}

// Returns asin x − x, for x up to kSmallSine.
constexpr double kSmallSine = 1. / 16;
double arcsine_beyond_line(double x) {
  const double x2 = x * x, x4 = x2 * x2;
  const double last = (63. / 2816 + x2 * (231. / 13312)) + x4 * (143. / 10240);
  return x * x2 * ((1. / 6 + x2 * (3. / 40)) + x4 * ((5. / 112 + x2 * (35. / 1152)) + x4 * last));
}

}  // namespace

double exp(double x) { return exp_of_sum(x, 0); }

double pow(double x, double y) {
  int64_t octaves = -1023;
  if (!(x >= std::numeric_limits<double>::min() && x < kInfinity && y < kInfinity)) [[unlikely]] {
    if (!(x > 0 && x < kInfinity && y < kInfinity)) return std::pow(x, y);  // It is 0, 1 or ∞.
    x *= 0x1p52;
    octaves -= 52;
  }
  // x = 2^k (1 + r) / c, where c has so few bits that r is exact.
  const auto bits = std::bit_cast<uint64_t>(x);
  const auto k = static_cast<double>(octaves + static_cast<int64_t>(bits >> 52));
  const Reciprocal& c = kReciprocals[(bits >> 45) % kSteps];
  const auto mantissa = std::bit_cast<double>(bits << 12 >> 12 | std::bit_cast<uint64_t>(1.));
  const double r = (head(mantissa) * c.value - 1) + (mantissa - head(mantissa)) * c.value;
  const double r2 = r * r, r4 = r2 * r2;
  const double series = r2 * (((-1. / 2 + r * (1. / 3)) + r2 * (-1. / 4 + r * (1. / 5))) +
                              r4 * ((-1. / 6 + r * (1. / 7)) + r2 * (-1. / 8 + r * (1. / 9))));

  // log x = first + rest, where `first` has at most 26 bits.
  const double coarse = k * kLog2.high + c.log.high, first = rounded(coarse + r, 0x1p-16);
  const double rest = ((coarse - first) + r) + ((k * kLog2.low + c.log.low) + series);
  if (y > 0x1p32) [[unlikely]]
    return exp(y * (first + rest));  // The two products could overflow.
  return exp_of_sum(head(y) * first, (y - head(y)) * first + y * rest);
}

double sin(double x) {
  if (std::abs(x) < kAngleStep.high / 2) return x + sine_beyond_line(x);
  return std::abs(x) < kLargestAngle ? shifted_sine(x, 0) : std::sin(x);
}

double cos(double x) { return std::abs(x) < kLargestAngle ? shifted_sine(x, kSteps) : std::cos(x); }

double asin(double x) {
  if (x < kSmallSine) return x + arcsine_beyond_line(x);
  if (x == 1) return std::numbers::pi / 2;
  // With a the step below the answer, sin(answer − a) = x cos a − √(1 − x²) sin a, which is small.
  const auto n = std::ranges::upper_bound(kSines, x, {}, &Wide::high) - kSines.begin() - 1;
  const Wide square = exact_sum(1, -x) * exact_sum(1, x);
  const double root = std::sqrt(square.high);
  const Wide cosine{root, (square + -(Wide{root} * Wide{root})).high / (2 * root)};
  const Wide rest = Wide{x} * sine_of_steps(n + kSteps) + -(cosine * sine_of_steps(n));
  const Wide angle = kAngleStep * Wide{static_cast<double>(n)} + rest;
  return angle.high + (angle.low + arcsine_beyond_line(rest.high));
}

}  // namespace nnk::elementary
