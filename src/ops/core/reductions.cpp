#include <cmath>
#include <limits>

#include "ops/core/core.h"
#include "ops/core/searching.h"
#include "plait/control_flow.h"
#include "plait/transforms.h"

namespace plait {

using namespace ops;

namespace {

/// A user's choice of axes, checked.
struct Reduction {
  Reduction(const Tensor& x, const Axes& axis, bool keepdims, std::string_view name)
      : keeps_axes(keepdims) {
    for (const int along : normalize_axes(listed_axes(axis, rank_of(x)), rank_of(x), name)) {
      axes.push_back(along);
      size = size * shape_of(x)[along];
    }
  }

  Tensor finish(const Tensor& reduced) const {
    return keeps_axes ? reduced : squeeze(reduced, axes);
  }

  Sizes axes;
  /// How many elements go into each result.
  Expr size = 1;
  bool keeps_axes;
};

Tensor reduce_by(MapOp op, const Tensor& x, const Sizes& axes, std::string_view name) {
  check_reducible(op, x, name);
  return widened(x, [&](const Tensor& wide) {
    return reduce(op, wide, normalize_axes(axes, rank_of(x), name));
  });
}

Tensor extreme(MapOp op, const Tensor& x, const Reduction& over, std::string_view name) {
  for (const int64_t axis : over.axes) {
    if (assume_at_least(shape_of(x)[axis], 1)) continue;
    fail<ArgumentError>("{}: axis {} of {} is empty", name, axis, type_of(x));
  }
  return reduce_by(op, x, over.axes, name);
}

/// Keeps the axis, which is not empty.
Tensor sweep_for_extreme(MapOp op, const Tensor& x, int axis) {
  // With a NaN in the row the extreme is NaN, which equals nothing, so only the NaNs are found.
  const Tensor is_extreme = equal(x, reduce_by(op, x, {axis}, "argmax"));
  return first_true(elementwise(MapOp::Or, {is_extreme, logical_not(equal(x, x))}), axis);
}

/// A long last axis is read once, for the extreme of each block, and only the winning block is
/// searched. The last block overlaps the one before, which wins any tie.
Tensor search_by_blocks(MapOp op, const Tensor& x, int64_t longest_block) {
  const int last = rank_of(x) - 1;
  const Expr& length = shape_of(x)[last];
  const Expr block = minimum(length, longest_block);
  const Shape batch = part(shape_of(x), 0, last);
  const Shape shape = joined(batch, {ceil_divide(length, longest_block), block});
  const Indices at = identity_indices(shape);
  const Expr place = minimum(at[last] * longest_block, length - block) + at[last + 1];
  const Tensor blocks = reindex(x, shape, joined(part(at, 0, last), {place}));
  const Tensor leaders = squeeze(reduce_by(op, blocks, {last + 1}, "argmax"), last + 1);
  const Tensor start = minimum(sweep_for_extreme(op, leaders, last) * size_value(longest_block),
                               size_value(length - block));
  const Tensor winner = take_along_axis(x, start + positions(joined(batch, {block}), last), last);
  return start + sweep_for_extreme(op, winner, last);
}

Tensor position_of_extreme(MapOp op, const Tensor& x, int64_t axis, std::string_view name) {
  constexpr int64_t block = 2048;
  const int along = normalize_axis(axis, rank_of(x), name);
  // This refuses the types that have no order, and an empty axis.
  extreme(op, x, {x, along, true, name}, name);
  const bool may_be_long = shape_of(x)[along].bounds().high >= 4 * block;
  return may_be_long && along == rank_of(x) - 1 && rank_of(x) < maximum_rank
             ? search_by_blocks(op, x, block)
             : sweep_for_extreme(op, x, along);
}

Tensor search(MapOp op, const Tensor& x, std::optional<int64_t> axis, bool keepdims,
              std::string_view name) {
  if (!axis) {
    return reshape(position_of_extreme(op, flatten(x), 0, name),
                   Shape(keepdims ? rank_of(x) : 0, 1));
  }
  return Reduction(x, *axis, keepdims, name).finish(position_of_extreme(op, x, *axis, name));
}

void check_numbers(const Tensor& x, std::string_view name) {
  if (x.dtype() == DType::String) refuse_type(name, x.dtype());
}

Tensor summands(const Tensor& x, std::optional<DType> dtype, std::string_view name) {
  check_numbers(x, name);
  return cast(x, dtype.value_or(summation_type(x.dtype())));
}

/// Runs `function` on floats of at least 32 bits, and rounds a half type once at the end.
Tensor in_floats(const Tensor& x, std::string_view name,
                 const std::function<Tensor(const Tensor&)>& function) {
  check_numbers(x, name);
  const Tensor result = function(is_inexact(x.dtype()) ? widen(x) : cast(x, default_dtype()));
  return is_half(x.dtype()) ? cast(result, x.dtype()) : result;
}

Tensor size_as(const Expr& size, DType dtype) {
  return size.constant() ? constant(Scalar::from_integer(size.offset(), dtype))
                         : cast(size_value(size), dtype);
}

Tensor squared_magnitude(const Tensor& x) {
  return is_complex(x.dtype()) ? squared_magnitude(real(x)) + squared_magnitude(imag(x)) : x * x;
}

/// Two passes, because the mean of the squares less the square of the mean would cancel.
Tensor variance(const Tensor& x, const Reduction& over, double correction) {
  const Tensor squares = squared_magnitude(x - mean_over(x, over.axes));
  const Tensor freedom = size_as(over.size, squares.dtype()) - scalar_like(squares, correction);
  const Tensor divisor =
      where(less(scalar_like(squares, 0), freedom), freedom, scalar_like(squares, std::nan("")));
  return sum_over(squares, over.axes) / divisor;
}

/// `root(x)`, whose derivative is infinite at 0, with a derivative of 0 there as in PyTorch.
Tensor flat_at_zero(const Tensor& x, const std::function<Tensor(const Tensor&)>& root) {
  const Tensor zero = scalar_like(x, 0);
  const Tensor is_zero = equal(x, zero);
  return where(is_zero, zero, root(where(is_zero, scalar_like(x, 1), x)));
}

Tensor norm_of_order(const Tensor& x, const Reduction& over, double order) {
  if (order == 2) return flat_at_zero(sum_over(squared_magnitude(x), over.axes), sqrt);
  const Tensor sizes = abs(x);
  if (order == 1) return sum_over(sizes, over.axes);
  if (order == 0) return sum_over(cast(truth_of(sizes), sizes.dtype()), over.axes);
  if (order == -infinity) return extreme(MapOp::Minimum, sizes, over, "vector_norm");
  if (order == infinity) return maximum(max_over(sizes, over.axes), scalar_like(sizes, 0));
  const auto raised = [](const Tensor& base, double exponent) {
    const auto to_power = [&](const Tensor& value) {
      return elementwise(MapOp::Power, {value, scalar_like(value, exponent)});
    };
    return exponent > 0 ? flat_at_zero(base, to_power) : to_power(base);
  };
  return raised(sum_over(raised(sizes, order), over.axes), 1 / order);
}

/// No primitive multiplies complex numbers, so each round doubles the run that an element covers.
Tensor running_complex_product(const Tensor& x, int axis) {
  Tensor product = x;
  for (Expr run = 1; !assume_at_least(run, shape_of(x)[axis]); run = run * 2) {
    const Tensor earlier = pad_axis(product, axis, run, -run, scalar_like(x, 1));
    product =
        where(less(positions(shape_of(x), axis), size_value(run)), product, product * earlier);
  }
  return product;
}

Tensor running(MapOp op, const Tensor& x, std::optional<int64_t> axis, bool include_initial,
               std::string_view name) {
  if (!axis && rank_of(x) > 1) fail<ArgumentError>("{}: {} needs an axis", name, type_of(x));
  const Tensor lines = rank_of(x) == 0 ? flatten(x) : x;
  const int along = normalize_axis(axis.value_or(0), rank_of(lines), name);
  Tensor result;
  if (op == MapOp::Multiply && is_complex(x.dtype())) {
    result = running_complex_product(lines, along);
  } else {
    check_reducible(op, x, name);
    result = widened(lines, [&](const Tensor& wide) { return scan(op, wide, along); });
  }
  if (!include_initial) return result;
  return pad_axis(result, along, 1, 0, scalar_like(x, op == MapOp::Add ? 0 : 1));
}

}  // namespace

void ops::check_reducible(MapOp op, const Tensor& x, std::string_view name) {
  const DType dtype = x.dtype();
  if (is_complex(dtype) ? op != MapOp::Add : dtype == DType::String || !accepts(op, dtype)) {
    refuse_type(name, dtype);
  }
}

DType ops::summation_type(DType dtype) {
  if (dtype == DType::Bool || is_signed_integer(dtype)) return DType::Int64;
  return is_integer(dtype) ? DType::UInt64 : dtype;
}

Tensor ops::truth_of(const Tensor& x) {
  return x.dtype() == DType::Bool ? x : logical_not(equal(x, zeros({}, x.dtype())));
}

Tensor ops::first_true(const Tensor& mask, int axis) {
  // A vector holds twice as many int32, and more instruction sets have their minimum.
  const Expr& length = shape_of(mask)[axis];
  const bool is_short = length.bounds().high <= std::numeric_limits<int32_t>::max();
  const DType dtype = is_short ? DType::Int32 : DType::Int64;
  const Tensor places = cast(positions(shape_of(mask), axis), dtype);
  return cast(min_over(where(mask, places, size_as(length, dtype)), {axis}), DType::Int64);
}

Tensor ops::sum_over(const Tensor& x, const Sizes& axes) {
  return reduce_by(MapOp::Add, x, axes, "sum");
}

Tensor ops::prod_over(const Tensor& x, const Sizes& axes) {
  if (!is_complex(x.dtype())) return reduce_by(MapOp::Multiply, x, axes, "prod");
  Tensor product = x;
  for (const int axis : normalize_axes(axes, rank_of(x), "prod")) {
    product = narrow(cumulative_prod(product, axis, {}, true), axis, shape_of(x)[axis], 1);
  }
  return product;
}

Tensor ops::max_over(const Tensor& x, const Sizes& axes) {
  return reduce_by(MapOp::Maximum, x, axes, "max");
}

Tensor ops::min_over(const Tensor& x, const Sizes& axes) {
  return reduce_by(MapOp::Minimum, x, axes, "min");
}

Tensor ops::mean_over(const Tensor& x, const Sizes& axes) {
  if (is_complex(x.dtype())) return complex(mean_over(real(x), axes), mean_over(imag(x), axes));
  const Expr size = Reduction(x, axes, true, "mean").size;
  check_reducible(MapOp::Add, x, "mean");
  // The mean fits the element type even where the sum or the count does not.
  const DType whole = x.dtype() == DType::UInt64 ? DType::UInt64 : DType::Int64;
  const DType wide = is_float(x.dtype()) ? arithmetic_type(x.dtype()) : whole;
  return cast(elementwise(MapOp::Divide, {sum_over(cast(x, wide), axes), size_as(size, wide)}),
              x.dtype());
}

Tensor ops::norm_over(const Tensor& x, const Sizes& axes) {
  const Tensor wide = cast(x, is_float(x.dtype()) ? arithmetic_type(x.dtype()) : DType::Float64);
  return cast(sqrt(sum_over(wide * wide, axes)), x.dtype());
}

Tensor ops::argmax_over(const Tensor& x, int64_t axis) { return argmax(x, axis, true); }
Tensor ops::argmin_over(const Tensor& x, int64_t axis) { return argmin(x, axis, true); }

Tensor sum(const Tensor& x, const Axes& axis, bool keepdims, std::optional<DType> dtype) {
  const Reduction over(x, axis, keepdims, "sum");
  return over.finish(sum_over(summands(x, dtype, "sum"), over.axes));
}

Tensor prod(const Tensor& x, const Axes& axis, bool keepdims, std::optional<DType> dtype) {
  const Reduction over(x, axis, keepdims, "prod");
  return over.finish(prod_over(summands(x, dtype, "prod"), over.axes));
}

Tensor max(const Tensor& x, const Axes& axis, bool keepdims) {
  const Reduction over(x, axis, keepdims, "max");
  return over.finish(extreme(MapOp::Maximum, x, over, "max"));
}

Tensor min(const Tensor& x, const Axes& axis, bool keepdims) {
  const Reduction over(x, axis, keepdims, "min");
  return over.finish(extreme(MapOp::Minimum, x, over, "min"));
}

Tensor argmax(const Tensor& x, std::optional<int64_t> axis, bool keepdims) {
  return search(MapOp::Maximum, x, axis, keepdims, "argmax");
}

Tensor argmin(const Tensor& x, std::optional<int64_t> axis, bool keepdims) {
  return search(MapOp::Minimum, x, axis, keepdims, "argmin");
}

Tensor any(const Tensor& x, const Axes& axis, bool keepdims) {
  const Reduction over(x, axis, keepdims, "any");
  return over.finish(max_over(truth_of(x), over.axes));
}

Tensor all(const Tensor& x, const Axes& axis, bool keepdims) {
  const Reduction over(x, axis, keepdims, "all");
  return over.finish(min_over(truth_of(x), over.axes));
}

Tensor count_nonzero(const Tensor& x, const Axes& axis, bool keepdims) {
  const Reduction over(x, axis, keepdims, "count_nonzero");
  return over.finish(sum_over(cast(truth_of(x), DType::Int64), over.axes));
}

Tensor mean(const Tensor& x, const Axes& axis, bool keepdims) {
  const Reduction over(x, axis, keepdims, "mean");
  return over.finish(
      in_floats(x, "mean", [&](const Tensor& wide) { return mean_over(wide, over.axes); }));
}

Tensor var(const Tensor& x, const Axes& axis, bool keepdims, double correction) {
  const Reduction over(x, axis, keepdims, "var");
  return over.finish(
      in_floats(x, "var", [&](const Tensor& wide) { return variance(wide, over, correction); }));
}

Tensor std(const Tensor& x, const Axes& axis, bool keepdims, double correction) {
  const Reduction over(x, axis, keepdims, "std");
  return over.finish(in_floats(x, "std", [&](const Tensor& wide) {
    return flat_at_zero(variance(wide, over, correction), sqrt);
  }));
}

Tensor logsumexp(const Tensor& x, const Axes& axis, bool keepdims) {
  const Reduction over(x, axis, keepdims, "logsumexp");
  return over.finish(in_floats(x, "logsumexp", [&](const Tensor& wide) {
    const Tensor peak =
        stop_gradient(max_over(is_complex(x.dtype()) ? real(wide) : wide, over.axes));
    const Tensor shift =
        where(less(abs(peak), scalar_like(peak, infinity)), peak, scalar_like(peak, 0));
    return log(sum_over(exp(wide - shift), over.axes)) + shift;
  }));
}

Tensor vector_norm(const Tensor& x, const Axes& axis, bool keepdims, double ord) {
  const Reduction over(x, axis, keepdims, "vector_norm");
  return over.finish(in_floats(x, "vector_norm",
                               [&](const Tensor& wide) { return norm_of_order(wide, over, ord); }));
}

Tensor cumulative_sum(const Tensor& x, std::optional<int64_t> axis, std::optional<DType> dtype,
                      bool include_initial) {
  constexpr std::string_view name = "cumulative_sum";
  return running(MapOp::Add, summands(x, dtype, name), axis, include_initial, name);
}

Tensor cumulative_prod(const Tensor& x, std::optional<int64_t> axis, std::optional<DType> dtype,
                       bool include_initial) {
  constexpr std::string_view name = "cumulative_prod";
  return running(MapOp::Multiply, summands(x, dtype, name), axis, include_initial, name);
}

Tensor diff(const Tensor& x, int64_t axis, int64_t n, const std::optional<Operand>& prepend,
            const std::optional<Operand>& append) {
  check_numbers(x, "diff");
  if (n < 0) fail<ArgumentError>("diff: the order {} is negative", n);
  const int along = normalize_axis(axis, rank_of(x), "diff");
  const auto border = [&](const Operand& operand) {
    const Tensor value = promote({x, operand}, "diff")[1];
    Shape shape = shape_of(x);
    shape[along] = 1;
    return rank_of(value) == 0 ? full(shape, value) : value;
  };
  Tensor joint = x;
  if (prepend) joint = concat({border(*prepend), joint}, along);
  if (append) joint = concat({joint, border(*append)}, along);
  return widened(joint, [&](Tensor result) {
    const Expr length = shape_of(result)[along];
    for (int64_t order = 1; order <= n && shape_of(result)[along] != 0; ++order) {
      const Expr size = maximum(length - order, 0);
      const Tensor later = narrow(result, along, 1, size);
      const Tensor earlier = narrow(result, along, 0, size);
      result = result.dtype() == DType::Bool ? elementwise(MapOp::Xor, {later, earlier})
                                             : later - earlier;
    }
    return result;
  });
}

// No single shift keeps all the prefixes of a line from overflowing and underflowing, so this is
// no scan of exponentials. Instead each round doubles the run that an element covers.
Tensor ops::running_log_sum_exp(const Tensor& x, int axis) {
  const Expr& length = shape_of(x)[axis];
  const auto is_short = [&](const Tensors& state) { return state[1] < size_value(length); };
  const auto doubled = [&](const Tensors& state) -> Tensors {
    const Tensor& run = state[1];
    const Tensor earlier = take(state[0], maximum(positions({length}, 0) - run, 0), axis);
    return {where(positions(shape_of(x), axis) < run, state[0], logaddexp(state[0], earlier)),
            run * 2};
  };
  return while_loop(is_short, doubled, {x, size_value(1)})[0];
}

}  // namespace plait
