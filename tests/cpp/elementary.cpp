// The elementary functions, against the C library's in a wider type.
#include "common/elementary.hpp"

#include <limits>
#include <numbers>
#include <random>

#include "check.hpp"

namespace nnk::tests {
namespace {

// Returns the largest error, in units of the last place, over arguments between `low` and `high`.
template <class Ours, class Wider>
long double worst_error(double low, double high, Ours ours, Wider wider) {
  std::mt19937_64 random(0);
  long double worst = 0;
  for (int i = 0; i < 2000; ++i) {
    const double x = std::uniform_real_distribution(low, high)(random);
    const long double exact = wider(x);
    const long double error = std::abs(ours(x) - exact) / std::ldexp(1.L, std::ilogb(exact) - 52);
    if (!(error <= worst)) worst = error;
  }
  return worst;
}

}  // namespace

void test_elementary() {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  check(elementary::pow(4, 1.5) == 8 && elementary::pow(1, 1e300) == 1, "exact powers");
  check(elementary::pow(0, 2.5) == 0 && elementary::pow(0.5, 1e300) == 0, "vanishing powers");
  check(elementary::pow(1e200, 2.5) == kInfinity, "an overflowing power");
  check(elementary::pow(0x1p-1070, 0.5) == 0x1p-535, "the root of a subnormal number");
  check(elementary::exp(0) == 1 && elementary::exp(-kInfinity) == 0, "the ends of exp");
  check(elementary::exp(-744) == 0x1p-1073, "a subnormal exponential");
  check(elementary::sin(0) == 0 && elementary::cos(0) == 1, "an angle of zero");
  check(elementary::asin(1) == std::numbers::pi / 2, "a right angle");

  if (std::numeric_limits<long double>::digits < 64) return;  // There is no wider type.
  for (const double end : {1e-3, 0.06, 1., 7., 700.}) {
    const std::string range = " up to " + std::to_string(end);
    check(worst_error(-end, end, elementary::exp, expl) < 0.55, "exp" + range);
    check(worst_error(-end, end, elementary::sin, sinl) < 0.55, "sin" + range);
    check(worst_error(-end, end, elementary::cos, cosl) < 0.55, "cos" + range);
    if (end <= 1) check(worst_error(0, end, elementary::asin, asinl) < 0.55, "asin" + range);
    for (const double y : {1 / 40., 1 / 3., 1.5, 2.5, 40.}) {
      const auto ours = [y](double x) { return elementary::pow(x, y); };
      const auto wider = [y](double x) { return powl(x, y); };
      check(worst_error(0, end, ours, wider) < 0.55, "pow" + range);
    }
  }
}

}  // namespace nnk::tests
