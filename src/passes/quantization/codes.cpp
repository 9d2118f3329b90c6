#include "passes/quantization/codes.h"

#include "graph/primitives.h"
#include "ops/core/creation.h"
#include "ops/core/elementwise.h"

namespace plait {
namespace {

bool is_byte(DType dtype) { return dtype == DType::Int8 || dtype == DType::UInt8; }

bool widens(const Tensor& tensor) {
  if (!is_map(tensor, MapOp::Cast)) return false;
  const DType from = input_of(tensor).dtype();
  if (tensor.dtype() == DType::Float32) return is_byte(from) || is_half(from);
  return tensor.dtype() == DType::Int32 && is_byte(from);
}

struct CodeFinder {
  /// Bounds the recursion, far above what any front end writes.
  static constexpr int depth_limit = 12;

  std::optional<Codes> find(const Tensor& tensor, int depth) {
    if (widens(tensor)) {
      stored_type = input_of(tensor).dtype();
      return Codes{recoded(input_of(tensor))};
    }
    const Node& node = Node::of(tensor);
    const bool is_scaling = is_map(tensor, MapOp::Multiply) && is_float(tensor.dtype());
    const bool may_lead_there = node.as<Reindex>() != nullptr || is_map(tensor, MapOp::Copy) ||
                                is_map(tensor, MapOp::Subtract) || is_scaling;
    if (!may_lead_there || depth == depth_limit) return std::nullopt;
    std::optional<Codes> inner = find(node.inputs[0], depth + 1);
    if (!inner) return std::nullopt;
    if (node.as<Reindex>() != nullptr) return viewed(node, *inner);
    if (is_map(tensor, MapOp::Copy))
      return Codes{stored_copy(inner->codes), inner->zero, inner->scale};
    if (Node::is_set(inner->scale) || (!is_scaling && Node::is_set(inner->zero)))
      return std::nullopt;
    (is_scaling ? inner->scale : inner->zero) = node.inputs[1];
    return inner;
  }

  std::optional<Codes> viewed(const Node& node, Codes inner) const {
    const Reindex& view = *node.as<Reindex>();
    const Shape& shape = node.types[0].shape;
    const bool is_padded = !view.conditions.empty();
    const std::optional<Tensor> fill = is_padded ? code_for_padding(node, inner) : Tensor();
    if (!fill) return std::nullopt;
    inner.codes = reindex_or(inner.codes, shape, view.indices, view.conditions, *fill);
    for (Tensor* parameter : {&inner.zero, &inner.scale}) {
      if (!Node::is_set(*parameter)) continue;
      if (is_padded && !repeated_element(*parameter)) return std::nullopt;
      *parameter = reindex(*parameter, shape, view.indices);
    }
    return inner;
  }

  /// Padding with 0 is padding with the zero point, if that is one code for the whole tensor.
  std::optional<Tensor> code_for_padding(const Node& padding, const Codes& inner) const {
    const std::optional<Scalar> fill = repeated_constant(padding.inputs[1]);
    if (!fill || fill->real() != 0) return std::nullopt;
    if (!Node::is_set(inner.zero)) return recoded(ops::zeros_of({stored_type, {}}));
    const Tensor zero = narrowest_form(inner.zero);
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

}  // namespace

std::optional<Codes> find_codes(const Tensor& tensor,
                                const std::function<Tensor(const Tensor&)>& recode) {
  return CodeFinder{recode}.find(tensor, 0);
}

bool has_byte_codes(const Tensor& tensor) {
  const std::optional<Codes> found = find_codes(tensor);
  return found && is_byte(found->codes.dtype());
}

Tensor narrowest_form(const Tensor& tensor) {
  const Reindex* view = as_view(tensor);
  const Tensor& source = view != nullptr ? input_of(tensor) : tensor;
  if (!widens(source)) return tensor;
  return view != nullptr ? reindex(input_of(source), shape_of(tensor), view->indices)
                         : input_of(source);
}

int64_t sharing_along(const Tensor& parameter, int axis, int64_t length) {
  if (!Node::is_set(parameter)) return length;
  const Reindex* view = as_view(parameter);
  if (view == nullptr) return 1;
  if (!uses_index(view->indices, axis)) return length;
  const Expr offset = flatten_index(view->indices, shape_of(input_of(parameter)));
  for (const int64_t block : divisors_of(offset, axis)) {
    const Expr number = Expr::index(maximum_rank, ceil_divide(length, block));
    const Expr within = Expr::index(maximum_rank + 1, block);
    if (!uses_index(replace_index(offset, axis, number * block + within), maximum_rank + 1))
      return block;
  }
  return 1;
}

}  // namespace plait
