#include "backends/cpu/whole_loops/loop_values.h"

#include "graph/primitives.h"
#include "kernel/elements.h"
#include "kernel/vector_math.h"

namespace plait::cpu {

using namespace kernel;

namespace {

/// Whether a position could fail or never end, if it went on with values that it is done with.
bool has_hazards(const Function& function) {
  return std::ranges::any_of(topological_order(function.outputs), [](const Node* node) {
    return is_control_flow(*node) || is_map(node->result(), MapOp::Call) ||
           !indexed_axes(*node).empty();
  });
}

}  // namespace

std::vector<Indices> LoopValues::places(const Shape& shape, int batch_axis) const {
  const Sizes sizes = evaluate(shape, {});
  std::vector<Indices> all;
  if (contains(sizes, 0)) return all;
  Sizes place(sizes.size());
  do {
    all.push_back(to_shape(place));
    if (batch_axis != no_axis) all.back()[batch_axis] = position_;
  } while (advance(place, sizes));
  return all;
}

std::vector<Indices> LoopValues::places(const Tensor& tensor) const {
  return places(nest_.own_shape(tensor), nest_.batch_axis(tensor));
}

std::vector<Indices> LoopValues::row_places(const Tensor& stack) const {
  const int axis = nest_.batch_axis(stack);
  return places(part(nest_.own_shape(stack), 1), axis == no_axis ? no_axis : axis - 1);
}

void LoopValues::in_lanes_of(const Tensor& tensor, const IndexSpace::Body& body) {
  if (nest_.batch_axis(tensor) == no_axis) return space_.without_lanes(body);
  body();
}

void LoopValues::for_each_place(const Tensor& tensor,
                                const std::function<void(const Indices&)>& visit) {
  const Indices variables =
      map_each(nest_.own_shape(tensor), [&](const Expr& size) { return space_.variable(size); });
  Indices place = variables;
  if (const int axis = nest_.batch_axis(tensor); axis != no_axis) place[axis] = position_;
  in_lanes_of(tensor, [&] { space_.for_each(variables, [&] { visit(place); }); });
}

Values LoopValues::read(const Tensor& source, const Tensor& model) {
  Values elements;
  in_lanes_of(model, [&] {
    for (const Indices& place : places(model)) {
      elements.push_back(broadcast(evaluator_.element(source, place), space_.lanes()));
    }
  });
  return elements;
}

std::optional<Value> LoopValues::matches(const Indices& indices, const Indices& place,
                                         int batch_axis) {
  Value all = space_.builder().boolean(true);
  for (int axis = 0; axis < count(place); ++axis) {
    if (axis == batch_axis) continue;
    if (indices[axis].constant() && indices[axis] != place[axis]) return std::nullopt;
    if (indices[axis].constant()) continue;
    const Value is_here = equal(space_.value(indices[axis]), place[axis].offset());
    all = all.constant() == 1 ? is_here : all & is_here;
  }
  return all;
}

void LoopValues::hold_like(const Tensor& tensor, const Tensor& model, const Values& elements) {
  const Value zero = space_.builder().splat(0, {arithmetic_type(tensor.dtype())});
  const auto choose = [this, elements, zero, all = places(model),
                       axis = nest_.batch_axis(model)](const Indices& indices) {
    // Padding and concatenations also ask for places that do not exist, and ignore the answer.
    std::optional<Value> chosen;
    for (int n = 0; n < count(all); ++n) {
      const std::optional<Value> is_it = matches(indices, all[n], axis);
      if (is_it) chosen = chosen ? select(*is_it, elements[n], *chosen) : elements[n];
    }
    return chosen.value_or(zero);
  };
  evaluator_.supply(tensor, choose);
}

void LoopValues::hold(const Tensor& tensor, const Table& table) {
  tables_.insert_or_assign(tensor, table);
  evaluator_.supply(tensor, [this, table, dtype = tensor.dtype()](const Indices& place) {
    return load(table, place, dtype);
  });
}

void LoopValues::alias(const Tensor& parameter, const Tensor& operand) {
  if (nest_.holding(operand) == Holding::Table) return hold(parameter, Table(table_of(operand)));
  evaluator_.supply(parameter, [this, operand](const Indices& place) {
    return evaluator_.element(operand, place);
  });
}

Value LoopValues::load(const Table& table, const Indices& place, DType dtype) {
  return from_memory(space_.reload_element(memory_type(dtype), table.pointer, table.offset(place)),
                     dtype);
}

void LoopValues::store(const Table& table, const Indices& place, Value value, DType dtype) {
  space_.store(table.pointer, table.offset(place), to_memory(value, dtype));
}

void LoopValues::compute(const Node& node, const Function& function) {
  const Tensor result = node.result();
  if (node.inputs.empty() || nest_.holding(result) == Holding::OnDemand) return;
  if (as_composite(result, any_position_name) != nullptr) {
    const Value flags = evaluator_.element(node.inputs[0], {position_});
    return hold(result, Values{any(space_.masked(flags, space_.builder().boolean(false)))});
  }
  // The code of a function is written again for a partial vector, and for each unrolled round.
  evaluator_.forget(result);
  in_lanes_of(result, [&] {
    if (node.as<Scatter>() != nullptr) return scatter(node);
    if (node.as<Scan>() != nullptr) return hold(result, running(node));
    hold(result, map_each(places(result),
                          [&](const Indices& place) { return element_of(node, place, function); }));
  });
}

Value LoopValues::element_of(const Node& node, const Indices& place, const Function& function) {
  if (node.as<Contract>() != nullptr) return contract(node, place);
  if (node.as<Composite>() != nullptr) {
    return has_hazards(function) ? repeat_active(node, place)
                                 : evaluator_.element(node.inputs[1], place);
  }
  const auto* reduction = node.as<Reduce>();
  if (reduction == nullptr) return evaluator_.element(node.result(), place);
  std::vector<Indices> terms;
  for (const Indices& at : places(pick(shape_of(node.inputs[0]), reduction->axes), no_axis)) {
    terms.push_back(place);
    for (int n = 0; n < count(at); ++n) terms.back()[reduction->axes[n]] = at[n];
  }
  return reduce(reduction->op, node.inputs[0], terms);
}

/// The terms are combined in pairs, which keeps both the chain of latencies and the error short.
Value LoopValues::reduce(MapOp op, const Tensor& source, const std::vector<Indices>& terms) {
  const DType dtype = arithmetic_type(source.dtype());
  Values totals =
      map_each(terms, [&](const Indices& at) { return evaluator_.element(source, at); });
  totals.push_back(space_.builder().constant(identity_of(op, dtype)));
  for (int first = 0; first + 1 < count(totals); first += 2) {
    totals.push_back(apply_map(op, {totals[first], totals[first + 1]}, dtype));
  }
  return apply_map(MapOp::Cast, {totals.back()}, source.dtype());
}

Value LoopValues::contract(const Node& node, const Indices& place) {
  const DType accumulator = node.as<Contract>()->accumulator;
  Indices left = place;
  Indices right = place;
  for (int axis = 0; axis < count(place) - 2; ++axis) {
    if (shape_of(node.inputs[1])[axis] == 1) right[axis] = 0;
  }
  Value total = space_.builder().splat(0, {accumulator});
  for (int64_t k = 0; k < shape_of(node.inputs[0]).back().offset(); ++k) {
    left.back() = right.rbegin()[1] = k;
    const Value first = convert(evaluator_.element(node.inputs[0], left), accumulator);
    const Value second = convert(evaluator_.element(node.inputs[1], right), accumulator);
    total = multiply_add(first, second, total);
  }
  return apply_map(MapOp::Cast, {total}, node.types[0].dtype);
}

Value LoopValues::repeat_active(const Node& node, const Indices& place) {
  Builder& builder = space_.builder();
  const Value own = broadcast(evaluator_.element(node.inputs[1], place), space_.lanes());
  const Value flags =
      space_.masked(evaluator_.element(node.inputs[0], {position_}), builder.boolean(false));
  const Value numbers = builder.pure(Opcode::LaneNumbers, {DType::Int32, space_.lanes()});
  const Value active = fold_lanes(select(flags, numbers, operand_like(numbers, 0)),
                                  [](Value x, Value y) { return at_least(x, y); });
  const Value bits = is_float(own.dtype()) ? as_bits(own) : own;
  const Value picked = fold_lanes(select(equal(numbers, active), bits, operand_like(bits, 0)),
                                  [](Value x, Value y) { return x | y; });
  return select(flags, own, is_float(own.dtype()) ? bitcast(picked, own.dtype()) : picked);
}

Values LoopValues::running(const Node& node) {
  const MapOp op = node.as<Scan>()->op;
  const int axis = node.as<Scan>()->axis;
  const DType dtype = node.types[0].dtype;
  std::map<Indices, Value> totals;
  return map_each(places(node.result()), [&](const Indices& place) {
    Value total = evaluator_.element(node.inputs[0], place);
    Indices before = place;
    before[axis] = place[axis] - 1;
    if (place[axis] != 0) total = apply_map(op, {totals.at(before), total}, arithmetic_type(dtype));
    totals.emplace(place, total);
    return apply_map(MapOp::Cast, {total}, dtype);
  });
}

void LoopValues::scatter(const Node& node) {
  const Scatter& scatter = *node.as<Scatter>();
  const Tensor result = node.result();
  const Tensor& updates = node.inputs[1];
  const int batch_axis = nest_.batch_axis(result);
  const bool is_table = nest_.holding(result) == Holding::Table;
  const std::vector<Indices> held = is_table ? std::vector<Indices>() : places(result);
  Values elements = is_table ? Values() : read(node.inputs[0], result);
  const auto combined = [&](Value old, Value update) {
    return scatter.op ? apply_map(*scatter.op, {old, update}, result.dtype()) : update;
  };
  const auto write = [&](const Indices& at, Value lands) {
    Indices target = substitute_indices(scatter.indices, at);
    for (int n = 0; n < count(scatter.axes); ++n) {
      target[scatter.axes[n]] =
          evaluator_.checked_position(node, n, evaluator_.element(node.inputs[n + 2], at));
    }
    Value update = evaluator_.element(updates, at);
    if (is_table) {
      const Table& table = table_of(node.inputs[0]);
      if (scatter.op) update = combined(load(table, target, result.dtype()), update);
      return store(table, target, update, result.dtype());
    }
    for (int n = 0; n < count(held); ++n) {
      const std::optional<Value> is_it = matches(target, held[n], batch_axis);
      if (!is_it) continue;
      elements[n] = select(lands.constant() == 1 ? *is_it : lands & *is_it,
                           combined(elements[n], update), elements[n]);
    }
  };
  const auto [updates_axis, shape] = nest_.own_updates(node);
  for (const Indices& at : places(shape, updates_axis)) {
    Value lands = space_.builder().boolean(true);
    for (const Expr& margin : substitute_indices(scatter.conditions, at)) {
      lands = lands & space_.holds(margin);
    }
    if (lands.constant() == 1) write(at, lands);
    if (!lands.constant()) space_.only_where(lands, [&] { write(at, lands); });
  }
  if (is_table) return alias(result, node.inputs[0]);
  hold(result, elements);
}

}  // namespace plait::cpu
