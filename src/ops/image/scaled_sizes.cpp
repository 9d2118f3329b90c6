#include <cmath>
#include <utility>

#include "ops/core/core.h"
#include "ops/image/image.h"
#include "trace/staging.h"

namespace plait::ops {
namespace {

constexpr int float32_digits = 24;
/// A longer formula gets a symbol, since each further Resize would multiply its length.
constexpr int64_t scaled_size_complexity_limit = 100;

/// A product between 2^e and 2^(e+1) rounds up to a whole number that is within 2^(e-24) of it. So
/// that margin is added before the floor, in one step for each e. The steps end at 2^23, past which
/// float32 has no fractions and its rounding would drop or invent elements.
Expr floor_of_rounded_product(const Expr& size, int64_t to, int64_t from) {
  Expr numerator = size * to;
  int64_t margin = 0;
  for (int e = 0; e < float32_digits - 1; ++e) {
    const double power = std::ldexp(static_cast<double>(from), e);
    const auto wider = static_cast<int64_t>(std::ldexp(power, -float32_digits));
    const auto threshold = static_cast<int64_t>(std::ceil(power / static_cast<double>(to)));
    if (wider == margin) continue;
    numerator = numerator + minimum(floor_divide(size, threshold), 1) * (wider - margin);
    margin = wider;
  }
  return floor_divide(numerator, from);
}

/// The first convergent of to / from that rounds to the same float32, such as 7 / 10.
std::pair<int64_t, int64_t> intended_fraction(int64_t to, int64_t from) {
  const auto as_float = [](const std::pair<int64_t, int64_t>& fraction) {
    return static_cast<float>(static_cast<double>(fraction.first) /
                              static_cast<double>(fraction.second));
  };
  const float scale = as_float({to, from});
  std::pair<int64_t, int64_t> earlier{0, 1};
  std::pair<int64_t, int64_t> latest{1, 0};
  do {
    const int64_t whole = to / from;
    earlier = std::exchange(
        latest, {whole * latest.first + earlier.first, whole * latest.second + earlier.second});
    to = std::exchange(from, to % from);
  } while (as_float(latest) != scale);
  return latest;
}

}  // namespace

ResizeScale scale_as_fraction(double scale) {
  if (std::isnan(scale) || scale < 0x1p-30 || scale > 0x1p30) {
    fail<ArgumentError>("a scale must be from 2^-30 to 2^30, not {}", scale);
  }
  double numerator = static_cast<float>(scale);
  int64_t denominator = 1;
  for (; numerator != std::floor(numerator); numerator *= 2) denominator *= 2;
  return {static_cast<int64_t>(numerator), denominator, true};
}

Expr scaled_size(const Expr& size, const ResizeScale& scale) {
  const int64_t to = scale.to.offset();
  const int64_t from = scale.from.offset();
  if (to == 1) return floor_divide(size, from);
  Expr rounded = floor_of_rounded_product(size, to, from);
  if (rounded.constant()) return rounded;
  // Nearly always a short formula gives the same, and the algebra can reason about that one.
  if (!Assumptions::current().is_for_sole_specialization() && !depends_on_data(size)) {
    const auto [numerator, denominator] = intended_fraction(to, from);
    Expr intended = floor_divide(size * numerator, denominator);
    if (assume_equal(rounded, intended)) return intended;
  }
  if (rounded.complexity() <= scaled_size_complexity_limit) return rounded;
  return bind_size(size_value(rounded));
}

}  // namespace plait::ops
