#include "graph/traversal.h"
#include "ops/core/core.h"
#include "ops/linalg/linear_algebra.h"
#include "ops/nn/windows.h"
#include "passes/passes.h"
#include "passes/quantization/codes.h"

// A product of two quantised matrices, as dot products of their codes:
//
//   sum (a - y)(b - z)  =  sum a b  -  y sum (b - z)  -  z sum a
//
// The second sum is folded to a constant, and weights usually have z = 0. int32 wraps, so the
// result is exact whenever it fits, whatever the terms do.

namespace plait {
namespace {

using namespace ops;

/// Beyond this K, a sum of products of centred bytes may not fit in int32.
constexpr int64_t exact_depth_limit = 33025;

/// What must be added to a byte of one type to make it a value of the other.
int shift_between(DType from, DType to) {
  if (from == to || byte_width(to) > 1) return 0;
  return to == DType::UInt8 ? 128 : -128;
}

Tensor recoded(const Tensor& codes, DType dtype) {
  const Tensor converted = cast(codes, dtype);
  const int shift = shift_between(codes.dtype(), dtype);
  return shift == 0 ? converted : converted ^ shift;
}

bool is_everywhere(const Tensor& tensor, int64_t value) {
  const Tensor& source = as_view(tensor) != nullptr ? input_of(tensor) : tensor;
  const auto* stored = as<Constant>(source);
  if (stored == nullptr || !stored->weight->array.memory) return false;
  const Array& array = array_of(source);
  for (int64_t n = 0; n < array.size(); ++n) {
    if (array.at(n).integer() != value) return false;
  }
  return true;
}

/// One operand, in the type that the dot product takes. The parameters have size 1 along K.
struct IntegerOperand {
  static std::optional<IntegerOperand> of(const Tensor& tensor, int axis, DType dtype) {
    const std::optional<QuantizedOperand> found = find_codes(tensor);
    if (!found || !found->is_linear_in_bytes()) return std::nullopt;
    const int64_t depth = shape_of(tensor)[axis].offset();
    const Tensor zero = Node::is_set(found->zero_point)
                            ? narrowest_form(found->zero_point)
                            : zeros_of({DType::Int32, shape_of(tensor)});
    if (!is_integer(zero.dtype()) || sharing_along(zero, axis, depth) < depth ||
        sharing_along(found->scale, axis, depth) < depth) {
      return std::nullopt;
    }
    // Floats do not wrap, so the bound on their sums needs the zero point to be a code itself.
    if (is_float(tensor.dtype()) && Node::is_set(found->zero_point) &&
        zero.dtype() != found->codes.dtype()) {
      return std::nullopt;
    }
    const auto recode = [&](const Tensor& codes) { return recoded(codes, dtype); };
    IntegerOperand operand{find_codes(tensor, recode).value().codes};
    const int shift = shift_between(found->codes.dtype(), dtype);
    if (!is_everywhere(zero, -shift))
      operand.zero = cast(narrow(zero, axis, 0, 1), DType::Int32) + shift;
    if (Node::is_set(found->scale)) operand.scale = narrow(found->scale, axis, 0, 1);
    return operand;
  }

  Tensor codes;
  std::optional<Tensor> zero = std::nullopt;
  std::optional<Tensor> scale = std::nullopt;
};

Tensor sum_along(const Tensor& x, int axis) { return reduce(MapOp::Add, x, {axis}); }

Tensor multiply_integers(const Node& node, const IntegerOperand& left, const IntegerOperand& right,
                         const ProductLayout& layout) {
  const Shape& shape = node.types[0].shape;
  const int rank = count(shape);
  const int width = layout.panel_width(DType::Int32, shape.back());
  const int group = 4 / byte_width(left.codes.dtype());
  const Contract product{DType::Int32, {PackedLayout::Encoding::DotProducts, width, group}};
  Tensor sums = Node::make(product, {left.codes, pack_panels(right.codes, width, group)},
                           {{DType::Int32, shape}})[0];
  if (left.zero) {
    const Tensor weights = cast(right.codes, DType::Int32);
    sums = sums - *left.zero * sum_along(right.zero ? weights - *right.zero : weights, rank - 2);
  }
  if (right.zero) sums = sums - *right.zero * sum_along(cast(left.codes, DType::Int32), rank - 1);
  const Tensor result = cast(sums, node.types[0].dtype);
  if (left.scale && right.scale) return result * (*left.scale * *right.scale);
  return left.scale ? result * *left.scale : right.scale ? result * *right.scale : result;
}

}  // namespace

Function pad_quantized_channels(const Function& function) {
  constexpr int group = 4;
  return rewrite(function,
                 [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
                   if (as_composite(node.result(), convolution_name) == nullptr)
                     return std::nullopt;
                   const Tensors operands = renamed(node.inputs);
                   const Geometry& geometry = attributes_of<Geometry>(node);
                   const int64_t channels = shape_of(operands[1])[1].constant().value_or(0);
                   // A single channel would be three quarters padding.
                   if (geometry.groups > 1 || channels < 2 || channels % group == 0 ||
                       !has_byte_codes(operands[0]) || !has_byte_codes(operands[1])) {
                     return std::nullopt;
                   }
                   const int64_t added = group - channels % group;
                   const Tensor x = pad_axis(operands[0], 1, 0, added, scalar_like(operands[0], 0));
                   if (!has_byte_codes(x)) return std::nullopt;
                   // The added channels meet zeros, so the weight may repeat its last, whatever its
                   // zero points.
                   Shape shape = shape_of(operands[1]);
                   shape[1] = channels + added;
                   Indices at = identity_indices(shape);
                   at[1] = minimum(at[1], channels - 1);
                   const Tensor weight = reindex(operands[1], shape, at);
                   return Tensors{convolve_with(geometry, x, weight, node.types[0])};
                 });
}

Function use_integer_products(const Function& function, const ProductLayout& layout) {
  const TensorSet fixed = independent_of_inputs(function);
  return rewrite(
      function, [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
        if (!has_fixed_right_operand(node, fixed)) return std::nullopt;
        const DType dtype = node.types[0].dtype;
        const int64_t depth = shape_of(node.inputs[0]).back().offset();
        const bool is_exact =
            dtype == DType::Int32 || (dtype == DType::Float32 && depth <= exact_depth_limit);
        if (!is_exact || depth == 0 || depth * byte_width(layout.dot_product_type) % 4 != 0)
          return std::nullopt;
        const int rank = count(node.types[0].shape);
        const auto right = IntegerOperand::of(renamed(node.inputs[1]), rank - 2, DType::Int8);
        if (!right) return std::nullopt;
        const auto left =
            IntegerOperand::of(renamed(node.inputs[0]), rank - 1, layout.dot_product_type);
        if (!left) return std::nullopt;
        return Tensors{multiply_integers(node, *left, *right, layout)};
      });
}

}  // namespace plait
