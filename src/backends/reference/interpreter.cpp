#include "backends/reference/interpreter.h"

#include <array>
#include <map>

#include "backends/reference/arithmetic.h"
#include "graph/primitives.h"
#include "graph/traversal.h"
#include "runtime/executable.h"
#include "runtime/float_mode.h"

namespace plait::reference {
namespace {

Scalar element(const Array& array, const Sizes& position) {
  int64_t offset = 0;
  for (int axis = 0; axis < count(position); ++axis) {
    if (position[axis] < 0 || position[axis] >= array.sizes[axis]) {
      throw Error("internal error: the graph reads outside a tensor");
    }
    offset = offset * array.sizes[axis] + position[axis];
  }
  return array.at(offset);
}

Scalar combine(MapOp op, Scalar left, Scalar right) {
  return apply_map(op, std::array{left, right.cast(left.dtype())}, left.dtype());
}

/// Floats accumulate in float64, so that the order of the terms does not matter.
Scalar start_of(MapOp op, DType dtype) {
  return identity_of(op, is_float(dtype) ? DType::Float64 : dtype);
}

/// Each call gives the node's element at `position`.
struct ElementRule {
  Sizes at(const Indices& indices) const {
    return map_each(indices, [&](const Expr& index) { return evaluate(index, symbols, position); });
  }

  Scalar operator()(const Literal& literal) const {
    return Scalar::from_integer(evaluate(literal.values[offset], symbols), result.dtype);
  }

  Scalar operator()(const Iota& iota) const {
    return Scalar::from_integer(evaluate(iota.value, symbols, position), result.dtype);
  }

  Scalar operator()(const Map& map) const {
    return apply_map(map.op,
                     map_each(operands, [&](const Array& array) { return array.at(offset); }),
                     result.dtype);
  }

  Scalar operator()(const Reindex& view) const {
    for (const int64_t condition : at(view.conditions)) {
      if (condition < 0) return operands[1].at(0);
    }
    return element(operands[0], at(view.indices));
  }

  Scalar operator()(const Concat& concat) const {
    Sizes within = position;
    const Array* piece = operands.data();
    for (; within[concat.axis] >= piece->sizes[concat.axis]; ++piece) {
      within[concat.axis] -= piece->sizes[concat.axis];
    }
    return element(*piece, within);
  }

  Scalar operator()(const Reduce& reduce) const {
    const Sizes extents = map_each(reduce.axes, [&](int axis) { return operands[0].sizes[axis]; });
    Scalar total = start_of(reduce.op, result.dtype);
    Sizes step(extents.size());
    Sizes source = position;
    for (bool more = !contains(extents, 0); more; more = advance(step, extents)) {
      for (int n = 0; n < count(step); ++n) source[reduce.axes[n]] = step[n];
      total = combine(reduce.op, total, element(operands[0], source));
    }
    return total;
  }

  Scalar operator()(const Contract& /*contract*/) const {
    const int rank = count(position);
    Sizes left = position;
    Sizes right = position;
    for (int axis = 0; axis < rank - 2; ++axis) right[axis] %= operands[1].sizes[axis];
    Scalar total = start_of(MapOp::Add, result.dtype);
    for (int64_t k = 0; k < operands[0].sizes.back(); ++k) {
      left[rank - 1] = right[rank - 2] = k;
      const Scalar factor = element(operands[0], left).cast(total.dtype());
      total =
          combine(MapOp::Add, total, combine(MapOp::Multiply, factor, element(operands[1], right)));
    }
    return total;
  }

  Scalar operator()(const Gather& gather) const {
    Sizes source = at(gather.indices);
    for (int n = 0; n < count(gather.axes); ++n) {
      const int64_t index = operands[n + 1].at(offset).integer();
      const int64_t extent = operands[0].sizes[gather.axes[n]];
      if (index < -extent || index >= extent) fail_index(index, extent, node.origin);
      source[gather.axes[n]] = index < 0 ? index + extent : index;
    }
    return element(operands[0], source);
  }

  Scalar operator()(const Scan& scan) {
    Sizes line = position;
    line[scan.axis] = 0;
    Scalar& total = running_totals.emplace(line, start_of(scan.op, result.dtype)).first->second;
    return total = combine(scan.op, total, operands[0].at(offset));
  }

  template <class Other>
  Scalar operator()(const Other& /*operation*/) const {
    throw Error("internal error: this operation has no rule for one element");
  }

  const Node& node;
  const std::vector<Array>& operands;
  std::span<const int64_t> symbols;
  Array result;
  Sizes position;
  int64_t offset = 0;
  /// For a scan, by the position at which each line starts.
  std::map<Sizes, Scalar> running_totals = {};
};

std::vector<Array> run_node(const Node& node, const std::vector<Array>& operands,
                            std::span<const int64_t> symbols) {
  if (const auto* composite = node.as<Composite>()) {
    return interpret(composite->body, operands, symbols);
  }
  if (const auto* constant = node.as<Constant>()) {
    const Weight& weight = *constant->weight;
    if (weight.array.memory) return {weight.array};
    return interpret({{}, {weight.recipe}}, {}, symbols);
  }
  const Sizes sizes = evaluate(node.types[0].shape, symbols);
  ElementRule rule{node, operands, symbols, Array::uninitialized(node.types[0].dtype, sizes),
                   Sizes(sizes.size())};
  for (bool more = !contains(sizes, 0); more; more = advance(rule.position, sizes)) {
    std::visit(rule, node.operation).cast(rule.result.dtype).store(rule.result.data(), rule.offset);
    ++rule.offset;
  }
  return {rule.result};
}

}  // namespace

std::vector<Array> interpret(const Function& function, std::span<const Array> inputs,
                             std::span<const int64_t> symbols) {
  const DefaultFloatMode mode;
  const Uses uses(function);
  TensorMap<Array> values;
  TensorMap<int> finished_uses;
  const auto value_of = [&](const Tensor& tensor) { return values.at(tensor); };
  for (int n = 0; n < count(function.inputs); ++n) values.emplace(function.inputs[n], inputs[n]);
  for (const Node* node : topological_order(function.outputs)) {
    if (node->as<Input>() != nullptr) continue;
    const std::vector<Array> results = run_node(*node, map_each(node->inputs, value_of), symbols);
    for (int n = 0; n < count(results); ++n) values.emplace(node->result(n), results[n]);
    for (const Tensor& operand : node->inputs) {
      if (++finished_uses[operand] == uses.total(operand)) values.erase(operand);
    }
  }
  return map_each(function.outputs, value_of);
}

}  // namespace plait::reference
