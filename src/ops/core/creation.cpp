#include <cmath>
#include <limits>

#include "graph/known_values.h"
#include "ops/core/core.h"
#include "trace/staging.h"

namespace plait {

using namespace ops;

namespace {

constexpr int64_t int64_highest = std::numeric_limits<int64_t>::max();

/// The value of an int64 of rank 0, without a kernel if it is known.
Expr size_of_value(const Tensor& value) {
  const auto known = known_values(value);
  return known ? known->front() : size_from_data(value);
}

Tensor single_element(const Tensor& value, std::string_view name) {
  if (!assume_equal(element_count(shape_of(value)), 1)) {
    fail<ArgumentError>("{}: expected one number, got {}", name, type_of(value));
  }
  return reshape(value, {});
}

/// How many steps lead from `first` up to `end`, which are all int64 or all float64.
Expr range_length(const Tensor& first, const Tensor& end, const Tensor& step) {
  const Tensor steps = is_float(step.dtype())
                           ? elementwise(MapOp::Ceil, {(end - first) / step})
                           : -elementwise(MapOp::FloorDivide, {first - end, step});
  Expr length = size_of_value(where(equal(step, scalar_like(step, 0)), size_value(-1),
                                    maximum(cast(steps, DType::Int64), size_value(0))));
  if (!assume_at_least(length, 0)) fail<ArgumentError>("arange: the step is 0");
  return length;
}

std::optional<double> plain_real(const Operand& operand) {
  if (const auto* real = std::get_if<double>(&operand.contents())) return *real;
  const std::optional<Expr> whole = plain_integer(operand);
  return whole && whole->constant() ? std::optional<double>(whole->offset()) : std::nullopt;
}

/// `range_length` for plain numbers, which need no kernel.
std::optional<Expr> plain_range_length(const Operand& first, const Operand& end,
                                       const Operand& step) {
  const std::optional<double> stride = plain_real(step);
  if (stride == 0.0) fail<ArgumentError>("arange: the step is 0");
  const auto wholes = map_each(std::vector{first, end, step}, plain_integer);
  if (wholes[0] && wholes[1] && wholes[2]) {
    const Expr direction = assume_at_least(*wholes[2], 0) ? 1 : -1;
    return ceil_divide(maximum((*wholes[1] - *wholes[0]) * direction, 0), *wholes[2] * direction);
  }
  const std::optional<double> from = plain_real(first);
  const std::optional<double> to = plain_real(end);
  if (!from || !to || !stride) return std::nullopt;
  const double steps = std::ceil((*to - *from) / *stride);
  if (!std::isfinite(steps)) fail<ArgumentError>("arange: the range has no end");
  return Scalar::from_real(std::max(steps, 0.0), DType::Int64).integer();
}

/// How far each element of a matrix lies above the main diagonal.
Tensor diagonal_numbers(const Shape& matrix) { return positions(matrix, 1) - positions(matrix, 0); }

Tensor triangle(const Tensor& x, const Operand& k, bool is_upper, std::string_view name) {
  if (rank_of(x) < 2) fail<ArgumentError>("{}: expected matrices, got {}", name, type_of(x));
  const Shape matrix = part(shape_of(x), rank_of(x) - 2);
  // Kernels understand a plain comparison of positions best, and it is the usual causal mask.
  const bool is_main = plain_integer(k) == Expr(0);
  const Tensor place = is_main ? positions(matrix, 1) : diagonal_numbers(matrix);
  const Tensor limit = is_main ? positions(matrix, 0) : single_element(as_int64(k, name), name);
  return where(is_upper ? less_equal(limit, place) : less_equal(place, limit), x,
               zeros({}, x.dtype()));
}

}  // namespace

Tensor ops::scalar_like(const Tensor& like, double value) {
  return constant(Scalar::from_real(value, like.dtype()));
}

Tensor ops::zeros_of(const TensorType& type) {
  Array zero = Array::uninitialized(type.dtype, {});
  std::fill_n(zero.data(), zero.bytes().size(), std::byte{0});
  return reindex(constant(std::move(zero)), type.shape, {});
}

Tensor ops::size_value(const Expr& size) { return literal(DType::Int64, {}, {size}); }
Tensor ops::size_list(const Shape& sizes) { return literal(DType::Int64, {count(sizes)}, sizes); }

Shape ops::checked_shape(const SizeList& sizes, std::string_view name) {
  check_rank(sizes.size());
  Shape shape = to_formulas(sizes);
  for (const Expr& size : shape) {
    if (is_valid_size(size)) continue;
    fail<ArgumentError>("{}: the shape [{}] has a negative size", name, join(shape));
  }
  return shape;
}

std::optional<Expr> ops::plain_integer(const Operand& operand) {
  const Operand::Contents& contents = operand.contents();
  if (const auto* number = std::get_if<int64_t>(&contents)) return *number;
  if (const auto* size = std::get_if<Size>(&contents)) return size->formula();
  const auto* number = std::get_if<uint64_t>(&contents);
  if (number == nullptr || *number > int64_highest) return std::nullopt;
  return static_cast<int64_t>(*number);
}

Tensor ops::as_int64(const Operand& operand, std::string_view name) {
  if (const std::optional<Expr> number = plain_integer(operand)) return size_value(*number);
  const Tensor whole = to_tensor(operand);
  if (!is_integer(whole.dtype())) {
    fail<ArgumentError>("{}: expected integers, got {}", name, type_of(whole));
  }
  if (whole.dtype() != DType::UInt64) return cast(whole, DType::Int64);
  const Tensor highest = constant(Scalar::from_integer(int64_highest, DType::UInt64));
  return cast(minimum(whole, highest), DType::Int64);
}

Tensor ops::positions(const Shape& shape, int axis) {
  return iota(shape, Expr::index(axis, shape[axis]));
}

Tensor ops::integer_range(const Expr& start, const Expr& stop, int64_t step) {
  if (step == 0) fail<ArgumentError>("arange: the step is 0");
  const Expr direction = step > 0 ? 1 : -1;
  const Expr size = ceil_divide(maximum((stop - start) * direction, 0), direction * step);
  return iota({size}, start + Expr::index(0, size) * step);
}

Tensor zeros(const SizeList& shape, DType dtype) {
  return zeros_of({dtype, checked_shape(shape, "zeros")});
}

Tensor ones(const SizeList& shape, DType dtype) {
  return full(checked_shape(shape, "ones"), 1, dtype);
}

Tensor empty(const SizeList& shape, DType dtype) { return zeros(shape, dtype); }

Tensor full(const SizeList& shape, const Operand& fill_value, std::optional<DType> dtype) {
  const Tensor value = single_element(to_tensor(fill_value, dtype), "full");
  return reindex(value, checked_shape(shape, "full"), {});
}

Tensor zeros_like(const Tensor& x, std::optional<DType> dtype) {
  return zeros(shape_of(x), dtype.value_or(x.dtype()));
}

Tensor ones_like(const Tensor& x, std::optional<DType> dtype) {
  return ones(shape_of(x), dtype.value_or(x.dtype()));
}

Tensor empty_like(const Tensor& x, std::optional<DType> dtype) { return zeros_like(x, dtype); }

Tensor full_like(const Tensor& x, const Operand& fill_value, std::optional<DType> dtype) {
  return full(shape_of(x), fill_value, dtype.value_or(x.dtype()));
}

Tensor arange(const Operand& start, const std::optional<Operand>& stop, const Operand& step,
              std::optional<DType> dtype) {
  const Operand from = stop ? start : Operand(0);
  const Operand& to = stop ? *stop : start;
  const DType common = promote({from, to, step}, "arange")[0].dtype();
  if (!is_float(common) && !is_integer(common)) refuse_type("arange", common);
  const DType wide = is_float(common) ? DType::Float64 : DType::Int64;
  const auto number = [&](const Operand& x) {
    return single_element(to_tensor(x, wide), "arange");
  };
  std::optional<Expr> length = plain_range_length(from, to, step);
  if (!length) length = range_length(number(from), number(to), number(step));
  Tensor values = cast(positions({*length}, 0), wide);
  if (plain_integer(step) != Expr(1)) values = values * number(step);
  if (stop) values = values + number(from);
  return cast(values, dtype.value_or(common));
}

Tensor linspace(const Operand& start, const Operand& stop, const Size& num,
                std::optional<DType> dtype, bool endpoint) {
  const DType result = dtype ? *dtype : promote({start, stop, 0.0}, "linspace")[0].dtype();
  const DType wide = is_complex(result) ? DType::Complex128 : DType::Float64;
  const Tensor first = single_element(to_tensor(start, wide), "linspace");
  const Tensor last = single_element(to_tensor(stop, wide), "linspace");
  const Tensor counts = positions(checked_shape({num}, "linspace"), 0);
  const Tensor intervals = size_value(maximum(num.formula() - (endpoint ? 1 : 0), 1));
  const Tensor values = first + cast(counts, wide) * ((last - first) / cast(intervals, wide));
  return cast(where(equal(counts, intervals), last, values), result);
}

Tensor eye(const Size& n_rows, const std::optional<Size>& n_cols, const Operand& k, DType dtype) {
  const Tensor above = diagonal_numbers(checked_shape({n_rows, n_cols.value_or(n_rows)}, "eye"));
  return cast(equal(above, single_element(as_int64(k, "eye"), "eye")), dtype);
}

Tensor tril(const Tensor& x, const Operand& k) { return triangle(x, k, false, "tril"); }
Tensor triu(const Tensor& x, const Operand& k) { return triangle(x, k, true, "triu"); }

Tensors meshgrid(const Tensors& arrays, const std::string& indexing) {
  if (indexing != "xy" && indexing != "ij") {
    fail<ArgumentError>(R"(meshgrid: indexing is "xy" or "ij", not {})", quote(indexing));
  }
  check_rank(arrays.size());
  const Shape shape = map_each(arrays, [](const Tensor& x) {
    if (rank_of(x) != 1) fail<ArgumentError>("meshgrid: expected vectors, got {}", type_of(x));
    return shape_of(x)[0];
  });
  return map_each(sequence(0, count(arrays)), [&](int axis) {
    const Tensor grid = reindex(arrays[axis], shape, {Expr::index(axis, shape[axis])});
    return indexing == "xy" && count(shape) > 1 ? swapaxes(grid, 0, 1) : grid;
  });
}

Tensor one_hot(const Tensor& indices, const Size& num_classes, DType dtype) {
  const Tensor classes = positions(checked_shape({num_classes}, "one_hot"), 0);
  // Looking the indices up checks their range.
  const Tensor chosen = take(classes, as_int64(indices, "one_hot"), 0);
  return cast(equal(expand_dims(chosen, -1), classes), dtype);
}

Tensor shape_as_tensor(const Tensor& x, DType dtype) { return cast(size_list(shape_of(x)), dtype); }

SizeList shape_from_tensor(const Tensor& sizes) {
  if (rank_of(sizes) != 1) {
    fail<ArgumentError>("shape_from_tensor: expected a vector, got {}", type_of(sizes));
  }
  check_rank(specialize(shape_of(sizes)[0]));
  return map_each(unstack(as_int64(sizes, "shape_from_tensor")), size_of_value);
}

}  // namespace plait
