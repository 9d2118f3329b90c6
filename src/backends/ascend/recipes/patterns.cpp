#include "backends/ascend/recipes/recipes.h"
#include "graph/traversal.h"
#include "plait/activations.h"
#include "plait/elementwise.h"

// The elementwise operators that the graph has as several maps. Each is found by its formula, so it
// does not matter whether Plait, a derivative or a model spelled it.

namespace plait::ascend {
namespace {

/// Whether `tensor` is computed as `form` is. `found` gains what each of the `parameters` is.
bool has_form(const Tensor& tensor, const Tensor& form, const Tensors& parameters, Tensors& found) {
  if (form.dtype() != tensor.dtype()) return false;
  if (const std::optional<int> n = position_among(parameters, form)) {
    if (!Node::is_set(found[*n])) found[*n] = tensor;
    return same(found[*n], tensor);
  }
  if (const std::optional<Scalar> wanted = repeated_constant(form)) {
    const std::optional<Scalar> given = repeated_constant(tensor);
    return given && given->integer() == wanted->integer();
  }
  const MapOp op = as<Map>(form)->op;
  if (!is_map(tensor, op)) return false;
  const auto operands_fit = [&](bool swaps) {
    Tensors tried = found;
    for (int n = 0; n < count(Node::of(form).inputs); ++n) {
      if (!has_form(input_of(tensor, swaps ? 1 - n : n), input_of(form, n), parameters, tried))
        return false;
    }
    found = tried;
    return true;
  };
  const bool commutes = op == MapOp::Add || op == MapOp::Multiply;
  return operands_fit(false) || (commutes && operands_fit(true));
}

/// What the parameters are, if the node has the form of a lambda on single float32 numbers. Each
/// lambda is traced once, for good, since other threads may be compiling when the process exits.
template <class Formula>
std::optional<Tensors> match(const Node& node, int parameters, Formula formula) {
  static const auto* const form = new Function(trace(
      std::vector<TensorType>(parameters), [&](const Tensors& x) { return Tensors{formula(x)}; }));
  Tensors found(parameters);
  if (!has_form(node.result(), form->outputs[0], form->inputs, found)) return std::nullopt;
  return found;
}

Tensor sigmoid_cotangent(const Tensor& cotangent, const Tensor& result) {
  return cotangent * (result * (1 - result));
}

}  // namespace

Results recipes::unequal(Writer& writer, const Node& node, aclnn::Binary operation) {
  if (!is_map(node.inputs[0], MapOp::Equal)) return std::nullopt;
  return binary(writer, Node::of(node.inputs[0]), operation);
}

Results recipes::gated(Writer& writer, const Node& node, aclnn::Unary operation) {
  const auto found = match(node, 1, [](const Tensors& x) { return silu(x[0]); });
  return found ? Results({apply(writer, operation, read(writer, found->at(0)))}) : std::nullopt;
}

Results recipes::sigmoid_slope(Writer& writer, const Node& node, aclnn::Binary operation) {
  const auto found = match(node, 2, [](const Tensors& x) { return sigmoid_cotangent(x[0], x[1]); });
  if (!found) return std::nullopt;
  const Views both = read_all(writer, *found);
  return Views{apply(writer, operation, both[0], both[1])};
}

Results recipes::silu_slope(Writer& writer, const Node& node, aclnn::Binary operation) {
  const auto found = match(node, 2, [](const Tensors& x) {
    return x[0] * sigmoid(x[1]) + sigmoid_cotangent(x[0] * x[1], sigmoid(x[1]));
  });
  if (!found) return std::nullopt;
  const Views both = read_all(writer, *found);
  return Views{apply(writer, operation, both[0], both[1])};
}

Results recipes::leaky(Writer& writer, const Node& node, decltype(aclnn::leaky_relu) operation) {
  const auto found = match(node, 2, [](const Tensors& x) { return leaky_relu(x[0], x[1]); });
  const std::optional<Scalar> slope = found ? repeated_constant(found->at(1)) : std::nullopt;
  if (!slope) return std::nullopt;
  const View x = read(writer, found->at(0));
  return Views{apply_as(writer, x.dtype, operation, std::array{x}, number(*slope))};
}

Results recipes::leaky_slope(Writer& writer, const Node& node,
                             decltype(aclnn::leaky_relu_backward) operation) {
  const auto found = match(node, 3, [](const Tensors& x) {
    return where(x[1] > 0, x[0], 0) + where(x[1] > 0, 0, x[0]) * x[2];
  });
  const std::optional<Scalar> slope = found ? repeated_constant(found->at(2)) : std::nullopt;
  if (!slope) return std::nullopt;
  const Views both = read_all(writer, part(*found, 0, 2));
  return Views{apply_as(writer, both[0].dtype, operation, std::array{both[0], both[1]},
                        number(*slope), /*self_is_result=*/false)};
}

Results recipes::made_finite(Writer& writer, const Node& node,
                             decltype(aclnn::nan_to_num) operation) {
  const auto found = match(node, 4, [](const Tensors& x) {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    return where(isnan(x[0]), x[1],
                 where(x[0] == infinity, x[2], where(x[0] == -infinity, x[3], x[0])));
  });
  if (!found) return std::nullopt;
  const auto values = map_each(part(*found, 1, 4), repeated_constant);
  if (!std::ranges::all_of(values, &std::optional<Scalar>::has_value)) return std::nullopt;
  const auto value = [&](int n) { return static_cast<float>(values[n]->real()); };
  const View x = read(writer, found->at(0));
  return Views{apply_as(writer, x.dtype, operation, std::array{x}, value(0), value(1), value(2))};
}

}  // namespace plait::ascend
