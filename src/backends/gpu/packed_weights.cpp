#include "backends/gpu/packed_weights.h"

#include "backends/gpu/library_calls.h"
#include "ops/core/core.h"
#include "passes/passes.h"

namespace plait::gpu {
namespace {

/// The GEMV's threads share out K, so K must be long. The GEMV would read a convolution's patches
/// again for every few columns.
bool suits_gemv(const Node& contraction) {
  constexpr int64_t least_depth = 128;
  const Tensor& left = contraction.inputs[0];
  const bool has_patches =
      as<Reindex>(left) != nullptr &&
      !is_nonnegative(element_count(shape_of(input_of(left))) - element_count(shape_of(left)));
  return shape_of(left).back().bounds().low >= least_depth && !has_patches;
}

}  // namespace

bool is_packed(const Node& node) {
  const auto* form = node.as<Contract>();
  return form != nullptr && form->layout.is_packed();
}

Function pack_narrow_weights(const Function& function) {
  const Function packed = pack_codes(function, [](const Node& contraction) {
    return suits_gemv(contraction) ? panel_columns : 0;
  });
  // The GEMV widens a half-precision left operand as it loads it, which spares a kernel.
  return rewrite(packed, [](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
    if (!is_packed(node)) return std::nullopt;
    Tensors operands = renamed(node.inputs);
    operands[0] = before_widening(operands[0]);
    return Node::make(*node.as<Contract>(), operands, node.types);
  });
}

Tensor decoded_weights(const Node& contraction, const Tensors& operands) {
  const PackedLayout& layout = contraction.as<Contract>()->layout;
  const Shape& panels = shape_of(operands[1]);
  const int batch_axes = count(panels) - 3;
  const Shape shape = joined(part(panels, 0, batch_axes),
                             {contraction.types[0].shape.back(), shape_of(operands[0]).back()});
  const Indices at = identity_indices(shape);
  const Expr& k = at.back();
  const Expr column = modulo(at[batch_axes], layout.panel_width);
  const auto read = [&](int operand, int64_t k_per_row, const Expr& within_row) {
    return reindex(
        operands[operand], shape,
        joined(part(at, 0, batch_axes), {floor_divide(at[batch_axes], layout.panel_width),
                                         floor_divide(k, k_per_row), within_row}));
  };
  const auto wide = [](const Tensor& x) { return ops::cast(x, DType::Float32); };
  Tensor codes;
  if (!layout.has_fields()) {
    codes = read(1, 1, column);
  } else {
    const int bits = layout.code_bits();
    const Expr bit = modulo(k, layout.k_group) * bits;
    const Tensor bytes = read(1, layout.k_group, column * 4 + floor_divide(bit, 8));
    // Going by way of the byte's top extends the sign of a signed field.
    codes =
        (bytes << ops::cast(iota(shape, 8 - bits - modulo(bit, 8)), bytes.dtype())) >> (8 - bits);
  }
  if (!layout.has_codes()) return wide(codes);
  const auto parameter = [&](int input) { return wide(read(input, layout.block_size, column)); };
  const Tensor centered = wide(codes) - parameter(PackedLayout::zero_points_input);
  return centered * parameter(PackedLayout::scales_input);
}

}  // namespace plait::gpu
