#include "passes/quantization/codes.h"

#include "graph/traversal.h"
#include "ops/core/core.h"
#include "passes/passes.h"

namespace plait {
namespace {

bool is_byte(DType dtype) { return dtype == DType::Int8 || dtype == DType::UInt8; }

bool widens(const Tensor& tensor) {
  if (!is_map(tensor, MapOp::Cast)) return false;
  const DType from = input_of(tensor).dtype();
  if (tensor.dtype() == DType::Float32) return is_byte(from) || is_half(from);
  return tensor.dtype() == DType::Int32 && is_byte(from);
}

bool rounds_to_half(const Tensor& tensor) {
  return is_half(tensor.dtype()) && is_map(tensor, MapOp::Cast);
}

/// Skips the cast behind `tensor` or behind its view, if it `is_skipped`.
Tensor without_cast(const Tensor& tensor, bool (*is_skipped)(const Tensor&)) {
  const Reindex* view = as_view(tensor);
  const Tensor& source = view != nullptr ? input_of(tensor) : tensor;
  if (!is_skipped(source)) return tensor;
  return view != nullptr ? reindex(input_of(source), shape_of(tensor), view->indices)
                         : input_of(source);
}

struct CodeFinder {
  /// Bounds the recursion, far above what any front end writes.
  static constexpr int depth_limit = 12;

  std::optional<QuantizedOperand> find(const Tensor& tensor, int depth) {
    const Node& node = Node::of(tensor);
    if (as_composite(tensor, ops::dequantize_name) != nullptr) {
      return start({parts_of(attributes_of<ops::DequantizeAttributes>(node), node.inputs), tensor});
    }
    if (widens(tensor)) {
      return start({{&ops::QuantizationFormat::of(node.inputs[0].dtype()), node.inputs[0]}});
    }
    const bool is_scaling = is_map(tensor, MapOp::Multiply) && is_float(tensor.dtype());
    const bool may_lead_there = node.as<Reindex>() != nullptr || is_map(tensor, MapOp::Copy) ||
                                is_map(tensor, MapOp::Subtract) || is_scaling;
    if (!may_lead_there || depth == depth_limit) return std::nullopt;
    std::optional<QuantizedOperand> inner = find(node.inputs[0], depth + 1);
    if (!inner) return std::nullopt;
    if (node.as<Reindex>() != nullptr) return viewed(node, *inner);
    if (is_map(tensor, MapOp::Copy)) {
      inner->codes = stored_copy(inner->codes);
      return inner;
    }
    if (Node::is_set(inner->scale) || (!is_scaling && Node::is_set(inner->zero_point))) {
      return std::nullopt;
    }
    (is_scaling ? inner->scale : inner->zero_point) = node.inputs[1];
    inner->composite = {};
    return inner;
  }

  QuantizedOperand start(QuantizedOperand source) {
    stored_type = source.codes.dtype();
    source.codes = recoded(source.codes);
    return source;
  }

  std::optional<QuantizedOperand> viewed(const Node& node, QuantizedOperand inner) const {
    const Reindex& view = *node.as<Reindex>();
    const Shape& shape = node.types[0].shape;
    const bool is_padded = !view.conditions.empty();
    const std::optional<Tensor> fill = is_padded ? code_for_padding(node, inner) : Tensor();
    if (!fill) return std::nullopt;
    inner.codes = reindex_or(inner.codes, shape, view.indices, view.conditions, *fill);
    for (Tensor* parameter : {&inner.zero_point, &inner.scale, &inner.minimum}) {
      if (!Node::is_set(*parameter)) continue;
      if (is_padded && !repeated_element(*parameter)) return std::nullopt;
      *parameter = reindex(*parameter, shape, view.indices);
    }
    if (is_padded && is_byte(stored_type)) {
      // The fill is a byte, which need not fit a narrower format.
      inner.format = &ops::QuantizationFormat::of(stored_type);
      inner.stored_fields.reset();
    }
    if (auto& fields = inner.stored_fields) {
      fields->indices = substitute_indices(fields->indices, view.indices);
      if (is_too_complex(fields->indices)) fields.reset();
    }
    return inner;
  }

  /// Padding with 0 is padding with the zero point, if that is one code for the whole tensor.
  std::optional<Tensor> code_for_padding(const Node& padding, const QuantizedOperand& inner) const {
    const std::optional<Scalar> fill = repeated_constant(padding.inputs[1]);
    if (!fill || fill->real() != 0 || inner.format->block > 0) return std::nullopt;
    if (!Node::is_set(inner.zero_point)) return recoded(ops::zeros_of({stored_type, {}}));
    const Tensor zero = narrowest_form(inner.zero_point);
    const std::optional<Scalar> number = repeated_constant(zero);
    const bool is_code = zero.dtype() == stored_type ||
                         (number && number->cast(stored_type).real() == number->real());
    if (!is_code || !repeated_element(zero)) return std::nullopt;
    return recoded(ops::cast(reindex(zero, {}, Indices(rank_of(zero))), stored_type));
  }

  Tensor recoded(const Tensor& codes) const { return recode ? recode(codes) : codes; }

  const std::function<Tensor(const Tensor&)>& recode;
  DType stored_type = DType::UInt8;
};

/// The operand's format, or a narrower one if a mask or a shift has cut its codes from bytes.
const ops::QuantizationFormat& spelled_format(const QuantizedOperand& operand) {
  const Reading all{operand.codes, identity_indices(shape_of(operand.codes))};
  const Tensor codes = all.behind_views().tensor;
  const bool is_shifted = is_map(codes, MapOp::ShiftRight);
  const bool is_masked = is_map(codes, MapOp::And) && codes.dtype() == DType::UInt8;
  if (!is_byte(operand.format->code_type) || !(is_shifted || is_masked)) return *operand.format;
  const std::optional<Scalar> amount = repeated_constant(input_of(codes, 1));
  for (const int bits : {2, 4}) {
    if (amount && amount->integer() == (is_shifted ? 8 - bits : (1 << bits) - 1)) {
      return ops::QuantizationFormat::of_integers(bits, is_signed_integer(codes.dtype()));
    }
  }
  return *operand.format;
}

std::optional<Tensors> raised(const Tensor& weight) {
  std::optional<QuantizedOperand> found = find_codes(weight);
  if (!found || found->format->block > 0) return std::nullopt;
  // Half floats with a scale are a product like any other.
  const bool has_parameters = Node::is_set(found->scale) || Node::is_set(found->zero_point);
  if (is_half(found->codes.dtype()) && has_parameters) return std::nullopt;
  const ops::QuantizationFormat& format = spelled_format(*found);
  if (Node::is_set(found->composite) && &format == found->format) return std::nullopt;
  found->format = &format;
  return Tensors{dequantize_parts(*found)};
}

}  // namespace

bool QuantizedOperand::is_linear_in_bytes() const {
  const bool are_bytes = is_integer(format->code_type) && format->code_bits() <= 8;
  return are_bytes && format->code_table.empty() && !Node::is_set(minimum);
}

std::optional<QuantizedOperand> find_codes(const Tensor& tensor,
                                           const std::function<Tensor(const Tensor&)>& recode) {
  return CodeFinder{recode}.find(tensor, 0);
}

bool has_byte_codes(const Tensor& tensor) {
  const std::optional<QuantizedOperand> found = find_codes(tensor);
  return found && found->is_linear_in_bytes();
}

bool has_dequantize(const Function& function) {
  return std::ranges::any_of(topological_order(function.outputs), [](const Node* node) {
    return as_composite(node->result(), ops::dequantize_name) != nullptr;
  });
}

Function raise_quantized_weights(const Function& function) {
  const TensorSet fixed = independent_of_inputs(function);
  TensorSet weights;
  for (const Node* node : topological_order(function.outputs)) {
    if (!has_fixed_right_operand(*node, fixed)) continue;
    Tensor source = node->inputs[1];
    while (as<Reindex>(source) != nullptr || is_map(source, MapOp::Copy) ||
           rounds_to_half(source)) {
      source = input_of(source);
    }
    if (source.dtype() == DType::Float32 && as<Constant>(source) == nullptr) weights.insert(source);
  }
  if (weights.empty()) return function;
  return rewrite(function, [&](const Node& node, const Renaming& renamed) {
    return weights.contains(node.result()) ? raised(node.with_inputs(renamed(node.inputs))[0])
                                           : std::nullopt;
  });
}

Tensor narrowest_form(const Tensor& tensor) { return without_cast(tensor, widens); }

Tensor before_rounding(const Tensor& tensor) { return without_cast(tensor, rounds_to_half); }

int64_t sharing_along(const Tensor& parameter, int axis, int64_t length) {
  if (!Node::is_set(parameter)) return length;
  const Reindex* view = as_view(parameter);
  if (view == nullptr) return 1;
  if (!uses_index(view->indices, axis)) return length;
  const Expr offset = flatten_index(view->indices, shape_of(input_of(parameter)));
  IndexAllocator variables;
  const int outer = variables.fresh();
  const int inner = variables.fresh();
  for (const int64_t block : divisors_of(offset, axis)) {
    const Expr number = Expr::index(outer, ceil_divide(length, block));
    const Expr within = Expr::index(inner, block);
    if (!uses_index(replace_index(offset, axis, number * block + within), inner)) return block;
  }
  return 1;
}

}  // namespace plait
