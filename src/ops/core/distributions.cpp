#include "ops/core/core.h"
#include "ops/core/random.h"
#include "plait/control_flow.h"
#include "plait/special.h"
#include "plait/transforms.h"

// The distributions that are made from uniform and normal draws. They are computed in float64.

namespace plait::random {

using namespace ops;

namespace {

/// A fraction that is not 0, from one of a key's streams.
Tensor positive_fraction(const Shape& shape, const Tensor& key, int stream) {
  return 1 - uniform(shape, 0, 1, DType::Float64, fold_in(key, stream));
}

/// Gives a candidate for each element and whether to accept it, from the key of one attempt.
using Proposal = std::function<std::pair<Tensor, Tensor>(const Tensor& key)>;

/// Rejection sampling. Each element that `is_wanted` keeps its first accepted candidate.
Tensor first_accepted(const Tensor& key, const Tensor& is_wanted, const Proposal& propose) {
  const auto attempt = [&](const Tensors& state) -> Tensors {
    const auto [candidate, is_accepted] = propose(fold_in(key, state[0]));
    return {state[0] + 1, where(state[2], candidate, state[1]), state[2] & !is_accepted};
  };
  return while_loop([](const Tensors& state) { return any(state[2]); }, attempt,
                    {size_value(0), zeros_like(is_wanted, DType::Float64), is_wanted})[1];
}

/// Marsaglia and Tsang's method. A small concentration gives numbers that only a logarithm holds.
Tensor log_of_gamma_draw(const Tensor& concentration, const Tensor& key, std::string_view name) {
  const auto refuse = [draw = std::string(name)](const Backward& /*backward*/) -> Tensors {
    fail<UnsupportedError>("{}: a draw has no derivative for its concentration", draw);
  };
  const Tensor alpha =
      composite("concentration", {}, {concentration}, std::identity(), {}, refuse)[0];
  const Shape& shape = shape_of(alpha);
  const Tensor d = stop_gradient(where(alpha < 1, alpha + 1, alpha) - 1.0 / 3);
  const auto propose = [&](const Tensor& own) {
    const Tensor x = normal(shape, 0, 1, DType::Float64, fold_in(own, 0));
    const Tensor step = x / sqrt(d * 9);
    const Tensor log_cube = log1p(step) * 3;
    const Tensor bound = x * x * 0.5 + d * (log_cube - expm1(log_cube));
    return std::pair(log_cube, log(positive_fraction(shape, own, 1)) < bound);
  };
  const Tensor is_valid = (alpha > 0) & isfinite(alpha);
  const Tensor boost = where(alpha < 1, log(positive_fraction(shape, key, -1)) / alpha, 0);
  return where(is_valid, stop_gradient(first_accepted(key, is_valid, propose)) + log(d) + boost,
               where(alpha > 0, alpha, std::numeric_limits<double>::quiet_NaN()));
}

/// Inverts the distribution function, whose terms past these many no double can tell from 0.
Tensor small_poisson(const Tensor& rate, const Tensor& key) {
  constexpr int most_events = 64;
  const Tensor level = positive_fraction(shape_of(rate), key, -1);
  const auto goes_on = [&](const Tensors& state) {
    return any(state[2] < level) & (state[0] < most_events);
  };
  const auto add_event = [&](const Tensors& state) -> Tensors {
    const Tensor term = state[1] * rate / (state[0] + 1);
    return {state[0] + 1, term, state[2] + term, where(state[2] < level, state[3] + 1, state[3])};
  };
  const Tensor none = exp(-rate);
  return while_loop(goes_on, add_event, {scalar_like(rate, 0), none, none, zeros_like(rate)})[3];
}

/// Hörmann's transformed rejection with squeeze, for a rate of at least 10.
Tensor large_poisson(const Tensor& rate, const Tensor& is_wanted, const Tensor& key) {
  const Tensor b = sqrt(rate) * 2.53 + 0.931;
  const Tensor a = b * 0.02483 - 0.059;
  const auto propose = [&](const Tensor& own) {
    const Tensor u = positive_fraction(shape_of(rate), own, 0) - 0.5;
    const Tensor v = positive_fraction(shape_of(rate), own, 1);
    const Tensor margin = 0.5 - abs(u);
    const Tensor k = floor((a * 2 / margin + b) * u + rate + 0.43);
    const Tensor is_squeezed = (margin >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2));
    const Tensor height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b);
    const Tensor is_under = log(height) <= k * log(rate) - rate - special::gammaln(k + 1);
    return std::pair(k, is_squeezed | ((k >= 0) & ((margin >= 0.013) | (v <= margin)) & is_under));
  };
  return first_accepted(key, is_wanted, propose);
}

Tensor positions_to_choose(const Expr& size, const Shape& shape, bool replace,
                           const std::optional<Tensor>& p, const Tensor& key) {
  const Expr wanted = element_count(shape);
  if (!assume_at_least(size, replace ? minimum(wanted, Expr(1)) : wanted)) {
    fail<ArgumentError>("choice: {} cannot be drawn from {}", wanted, size);
  }
  if (!p) {
    if (replace) return randint(shape, 0, Size(maximum(size, Expr(1))), DType::Int64, key);
    return reshape(narrow(permutation(Size(size), key), 0, 0, wanted), shape);
  }
  const Tensor weights = cast(with_shape(*p, {size}, "choice", "p"), DType::Float64);
  const Tensor usable = count_nonzero(weights > 0);
  require(all((weights >= 0) & isfinite(weights)) & (usable >= size_value(replace ? 1 : wanted)),
          "choice: p must be finite and not negative, with enough weights that are not 0");
  if (replace) {
    const Tensor ends = cumulative_sum(weights);
    return searchsorted(ends, positive_fraction(shape, key, 0) * max(ends));
  }
  const Tensor waits = -log(positive_fraction({size}, key, 0)) / weights;
  return reshape(narrow(argsort(waits), 0, 0, wanted), shape);
}

}  // namespace

/// The distribution function is inverted on the left of 0, where its logarithm keeps all digits.
Tensor truncated_normal(const SizeList& shape, const Operand& lower, const Operand& upper,
                        DType dtype, const std::optional<Tensor>& key) {
  constexpr std::string_view name = "truncated_normal";
  working_type(dtype, name);
  const Shape sizes = checked_shape(shape, name);
  const Tensor low = parameter(lower, DType::Float64, sizes, name);
  const Tensor high = parameter(upper, DType::Float64, sizes, name);
  const Tensor is_mirrored = low > -high;
  const Tensor left = where(is_mirrored, -high, low);
  const Tensor right = where(is_mirrored, -low, high);
  const Tensor share = minimum(positive_fraction(sizes, key_or_next(key, name), 0), 1 - 0x1p-53);
  const Tensor x = special::ndtri_exp(
      logaddexp(special::log_ndtr(left) + log1p(-share), special::log_ndtr(right) + log(share)));
  const Tensor inside = minimum(maximum(where(is_mirrored, -x, x), low), high);
  return cast(where(low <= high, inside, std::numeric_limits<double>::quiet_NaN()), dtype);
}

Tensor exponential(const SizeList& shape, const Operand& scale, DType dtype,
                   const std::optional<Tensor>& key) {
  const DType wide = working_type(dtype, "exponential");
  const Tensor mean = parameter(scale, wide, checked_shape(shape, "exponential"), "exponential");
  return cast((0 - log1p(-uniform(shape, 0, 1, wide, key))) * mean, dtype);
}

Tensor gamma(const SizeList& shape, const Operand& concentration, const Operand& scale, DType dtype,
             const std::optional<Tensor>& key) {
  working_type(dtype, "gamma");
  const Shape sizes = checked_shape(shape, "gamma");
  const Tensor alpha = parameter(concentration, DType::Float64, sizes, "gamma");
  const Tensor factor = parameter(scale, DType::Float64, sizes, "gamma");
  return cast(exp(log_of_gamma_draw(alpha, key_or_next(key, "gamma"), "gamma")) * factor, dtype);
}

Tensor beta(const SizeList& shape, const Operand& a, const Operand& b, DType dtype,
            const std::optional<Tensor>& key) {
  working_type(dtype, "beta");
  const Shape sizes = checked_shape(shape, "beta");
  const Tensor both = stack(
      {parameter(a, DType::Float64, sizes, "beta"), parameter(b, DType::Float64, sizes, "beta")});
  const Tensors draws = unstack(log_of_gamma_draw(both, key_or_next(key, "beta"), "beta"));
  return cast(1 / (1 + exp(draws[1] - draws[0])), dtype);
}

Tensor poisson(const SizeList& shape, const Operand& rate, DType dtype,
               const std::optional<Tensor>& key) {
  if (!is_signed_integer(dtype) && !is_float(dtype)) refuse_type("poisson", dtype);
  const Tensor mean =
      stop_gradient(parameter(rate, DType::Float64, checked_shape(shape, "poisson"), "poisson"));
  const Tensor own = key_or_next(key, "poisson");
  const Tensor is_valid = (mean >= 0) & (mean <= 0x1p53);
  const Tensor is_large = is_valid & (mean >= 10);
  const Tensor small = small_poisson(where(is_valid & !is_large, mean, 0), own);
  return cast(where(is_large, large_poisson(mean, is_large, own), where(is_valid, small, -1)),
              dtype);
}

Tensor choice(const Operand& x, const SizeList& shape, bool replace, const std::optional<Tensor>& p,
              const std::optional<Tensor>& key) {
  const auto* rows = std::get_if<Tensor>(&x.contents());
  const bool has_rows = rows != nullptr && rank_of(*rows) > 0;
  const Size size = has_rows ? rows->size(0) : shape_from_tensor(flatten(as_int64(x, "choice")))[0];
  const Tensor chosen =
      positions_to_choose(checked_shape({size}, "choice")[0], checked_shape(shape, "choice"),
                          replace, p, key_or_next(key, "choice"));
  return has_rows ? take(*rows, chosen, 0) : chosen;
}

}  // namespace plait::random
