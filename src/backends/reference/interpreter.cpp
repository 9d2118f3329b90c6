#include <array>
#include <map>

#include "backends/reference/backend.h"
#include "graph/primitives.h"
#include "graph/traversal.h"
#include "platform/float_mode.h"
#include "runtime/builtins/externs.h"
#include "runtime/execution/executable.h"

namespace plait::reference {
namespace {

int64_t offset_in(const Array& array, const Sizes& position) {
  int64_t offset = 0;
  for (int axis = 0; axis < count(position); ++axis) {
    if (position[axis] < 0 || position[axis] >= array.sizes[axis]) {
      throw Error("internal error: the graph reads outside a tensor");
    }
    offset = offset * array.sizes[axis] + position[axis];
  }
  return offset;
}

Scalar element(const Array& array, const Sizes& position) {
  return array.at(offset_in(array, position));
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

  /// The position in operand 0 of a Gather or Scatter, whose last operands say where to go.
  Sizes looked_up(const Indices& indices) const {
    const std::vector<int> axes = indexed_axes(node);
    Sizes place = at(indices);
    for (int n = 0; n < count(axes); ++n) {
      const int64_t index = operands[count(operands) - count(axes) + n].at(offset).integer();
      const int64_t extent = operands[0].sizes[axes[n]];
      if (index < -extent || index >= extent) fail_index(index, extent, node.origin);
      place[axes[n]] = index < 0 ? index + extent : index;
    }
    return place;
  }

  Scalar operator()(const Literal& literal) const {
    return Scalar::from_integer(evaluate(literal.values[offset], symbols), result.dtype);
  }

  Scalar operator()(const Iota& iota) const {
    return Scalar::from_integer(evaluate(iota.value, symbols, position), result.dtype);
  }

  Scalar operator()(const Map& map) const {
    if (map.op == MapOp::Call) {
      const auto number = [&](const Array& array) { return array.at(offset).real(); };
      return Scalar::from_real(call_scalar(map.function, map_each(operands, number)), result.dtype);
    }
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
    return element(operands[0], looked_up(gather.indices));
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
  /// The running totals of a scan, by the position at which each line starts.
  std::map<Sizes, Scalar> running_totals = {};
};

Array run_scatter(const Node& node, const std::vector<Array>& operands,
                  std::span<const int64_t> symbols) {
  const Scatter& scatter = *node.as<Scatter>();
  const Array& updates = operands[1];
  ElementRule rule{node, operands, symbols,
                   Array::copy_of(updates.dtype, operands[0].sizes, operands[0].bytes()),
                   Sizes(updates.sizes.size())};
  for (; rule.offset < updates.size(); ++rule.offset, advance(rule.position, updates.sizes)) {
    if (std::ranges::any_of(rule.at(scatter.conditions), [](int64_t value) { return value < 0; })) {
      continue;
    }
    const int64_t place = offset_in(rule.result, rule.looked_up(scatter.indices));
    const Scalar update = updates.at(rule.offset);
    (scatter.op ? combine(*scatter.op, rule.result.at(place), update) : update)
        .store(rule.result.data(), place);
  }
  return rule.result;
}

Array run_sort(const Sort& sort, const Array& keys) {
  const auto holds = [](MapOp op, Scalar left, Scalar right) {
    return apply_map(op, std::array{left, right}, DType::Bool).integer() != 0;
  };
  const auto is_smaller = [&](int64_t left, int64_t right) {
    const Scalar first = keys.at(sort.descending ? right : left);
    const Scalar second = keys.at(sort.descending ? left : right);
    return holds(MapOp::Less, first, second) ||
           (holds(MapOp::Equal, first, first) && !holds(MapOp::Equal, second, second));
  };
  Array result = Array::uninitialized(DType::Int64, keys.sizes);
  const int64_t length = keys.sizes.back();
  for (int64_t start = 0; start < keys.size(); start += length) {
    const std::span row(reinterpret_cast<int64_t*>(result.data()) + start, length);
    std::iota(row.begin(), row.end(), 0);
    std::ranges::stable_sort(
        row, [&](int64_t left, int64_t right) { return is_smaller(start + left, start + right); });
  }
  return result;
}

std::vector<Array> run_node(const Node& node, const std::vector<Array>& operands,
                            std::span<const int64_t> symbols) {
  if (const auto* composite = node.as<Composite>()) {
    return interpret(composite->body, operands, symbols);
  }
  if (const auto* constant = node.as<Constant>()) {
    const Weight& weight = *constant->weight;
    if (weight.array.memory) return {array_of(node.result())};
    return interpret({{}, {weight.recipe}}, {}, symbols);
  }
  if (node.as<Scatter>() != nullptr) return {run_scatter(node, operands, symbols)};
  if (const auto* sort = node.as<Sort>()) return {run_sort(*sort, operands[0])};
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
  for (int n = 0; n < count(function.inputs); ++n) {
    const Tensor& input = function.inputs[n];
    if (uses.total(input) > 0) values.emplace(input, inputs[n].on(nullptr));
  }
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
