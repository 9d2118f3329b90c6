#include "backends/ascend/choices.h"
#include "ops/core/core.h"

namespace plait::ascend {
namespace {

using ops::elementwise;

/// Computes 2^count as a product over the bits of `count`, which is below the width of its type.
Tensor power_of_two(const Tensor& count) {
  const auto power = [&](int64_t exponent) {
    const auto bits = static_cast<int64_t>(uint64_t{1} << exponent);
    return constant(Scalar::from_integer(bits, count.dtype()));
  };
  if (const std::optional<Scalar> known = repeated_constant(count)) {
    return power(known->integer() & 63);
  }
  Tensor product = power(0);
  for (int bit = 1; bit < bit_width(count.dtype()); bit *= 2) {
    product = where((count & bit) == 0, product, product * power(bit));
  }
  return product;
}

Tensor shift_by_arithmetic(MapOp op, const Tensor& x, const Tensor& count) {
  // The top bit of a signed type is no divisor, and shifting it out leaves only the sign.
  const bool keeps_sign = op == MapOp::ShiftRight && is_signed_integer(x.dtype());
  const int limit = bit_width(x.dtype()) - (keeps_sign ? 1 : 0);
  Tensor shifted = elementwise(op == MapOp::ShiftLeft ? MapOp::Multiply : MapOp::FloorDivide,
                               {x, power_of_two(count)});
  const std::optional<Scalar> known = repeated_constant(count);
  if (known && known->integer() >= 0 && known->integer() < limit) return shifted;
  const Tensor nothing = ops::scalar_like(x, 0);
  return where((count >= 0) & (count < limit), shifted,
               keeps_sign ? where(x < 0, -1, nothing) : nothing);
}

Tensor integer_rest(MapOp division, const Tensor& x, const Tensor& y) {
  return where(y == 0, 0, x - elementwise(division, {x, y}) * y);
}

std::optional<Tensor> simpler_map(MapOp op, const Tensors& operands) {
  const Tensor& x = operands.front();
  const Tensor& y = operands.back();
  // A copy only chooses an order in memory for generated kernels.
  if (op == MapOp::Copy) return x;
  if (x.dtype() == DType::Bool) {
    if (op == MapOp::Maximum || op == MapOp::Minimum) {
      return elementwise(op == MapOp::Maximum ? MapOp::Or : MapOp::And, operands);
    }
    return op == MapOp::Sign ? std::optional(x) : std::nullopt;
  }
  const bool is_whole = is_integer(x.dtype());
  switch (op) {
    case MapOp::Trunc: return where(x < 0, ceil(x), floor(x));
    // A NaN stays, and a zero loses its sign.
    case MapOp::Sign:
      return where(x > 0, 1, where(x < 0, constant(Scalar::from_integer(-1, x.dtype())), abs(x)));
    case MapOp::Relu: return where(x <= 0, 0, x);
    case MapOp::ShiftLeft:
    case MapOp::ShiftRight: return shift_by_arithmetic(op, x, y);
    case MapOp::Remainder:
      return is_whole ? std::optional(integer_rest(MapOp::Divide, x, y)) : std::nullopt;
    case MapOp::Modulo:
      return is_whole ? std::optional(integer_rest(MapOp::FloorDivide, x, y)) : std::nullopt;
    default: return std::nullopt;
  }
}

/// A chip may lack an operator in a half type, whose results are those of float32, rounded.
std::optional<Tensors> in_float32(const Node& node, const Tensors& operands) {
  const auto is_narrow = [](const Tensor& x) { return is_half(x.dtype()); };
  const auto* elementwise_node = node.as<Map>();
  const bool is_exact =
      elementwise_node != nullptr
          ? !contains(std::array{MapOp::Cast, MapOp::NextAfter, MapOp::Call}, elementwise_node->op)
          : node.as<Reduce>() != nullptr || node.as<Contract>() != nullptr;
  if (!is_exact || std::ranges::none_of(operands, is_narrow)) return std::nullopt;
  const Tensors wide =
      map_each(operands, [](const Tensor& x) { return ops::cast(x, arithmetic_type(x.dtype())); });
  const auto& [dtype, shape] = node.types[0];
  return Tensors{
      ops::cast(Node::make(node.operation, wide, {{arithmetic_type(dtype), shape}})[0], dtype)};
}

}  // namespace

std::optional<Tensors> decomposition_of(const Node& node, const Tensors& operands) {
  if (const auto* whole = node.as<Composite>()) return call(whole->body, operands);
  if (const auto* map = node.as<Map>()) {
    if (std::optional<Tensor> simpler = simpler_map(map->op, operands)) return Tensors{*simpler};
  }
  return in_float32(node, operands);
}

}  // namespace plait::ascend
