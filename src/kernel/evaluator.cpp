#include "kernel/evaluator.h"

#include <set>

#include "base/text.h"
#include "graph/primitives.h"
#include "graph/printer.h"
#include "graph/rows.h"
#include "graph/winograd_transform.h"
#include "kernel/elements.h"
#include "runtime/builtins/externs.h"

namespace plait::kernel {
namespace {

/// Turns a comparison of positions into an expression that is not negative just where it holds.
std::optional<Expr> margin_of(const Node& node, const Indices& indices) {
  const MapOp op = node.as<Map>()->op;
  if (op != MapOp::Less && op != MapOp::LessEqual) return std::nullopt;
  const auto* left = as<Iota>(node.inputs[0]);
  const auto* right = as<Iota>(node.inputs[1]);
  const auto is_modest = [](const Iota* iota) {
    return iota != nullptr && iota->value.atom() != nullptr;
  };
  if (!is_modest(left) || !is_modest(right)) return std::nullopt;
  return substitute_indices(right->value - left->value - (op == MapOp::Less ? 1 : 0), indices);
}

/// The places in the operand of a short reduction that one result comes from.
std::vector<Indices> terms_of(const Node& reduction, Indices indices) {
  const std::vector<int>& axes = reduction.as<Reduce>()->axes;
  const Sizes extents =
      map_each(axes, [&](int axis) { return shape_of(reduction.inputs[0])[axis].offset(); });
  std::vector<Indices> terms;
  Sizes position(axes.size());
  do {
    for (int n = 0; n < count(axes); ++n) indices[axes[n]] = position[n];
    terms.push_back(indices);
  } while (advance(position, extents));
  return terms;
}

std::vector<Indices> line_of(const WinogradTransform& transform, Indices indices) {
  return map_each(sequence(0, count(transform.matrix[0])), [&](int n) {
    indices[transform.axis] = n;
    return indices;
  });
}

}  // namespace

Evaluator::Evaluator(IndexSpace& space, const Request& request)
    : space_(space), builder_(space.builder()), request_(request) {
  for (const Tensor& input : request.group.body.inputs) {
    input_positions_.emplace(input, count(input_positions_));
  }
}

Value Evaluator::element(const Tensor& tensor, const Indices& indices) {
  computed_.clear();
  return remember(tensor, indices);
}

void Evaluator::store_result(int position, const Indices& indices) {
  store(position, indices, element(request_.group.body.outputs[position], indices));
}

void Evaluator::store_results(const Indices& indices) {
  const Tensors& results = request_.group.body.outputs;
  const Shape& shape = shape_of(results[0]);
  std::vector<std::tuple<int, Indices, Value>> found;
  for (int position = 0; position < count(results); ++position) {
    const Shape& own = shape_of(results[position]);
    if (element_count(own) != element_count(shape)) continue;
    const Indices at = reshape_indices(indices, shape, own);
    found.emplace_back(position, at, element(results[position], at));
  }
  for (const auto& [position, at, value] : found) store(position, at, value);
}

void Evaluator::walk(const Tensor& tensor, const Indices& indices,
                     const std::function<bool(const Node&, const Indices&)>& visit) const {
  std::set<std::pair<const Node*, Indices>> seen;
  std::vector<std::pair<const Node*, Indices>> waiting{{&Node::of(tensor), indices}};
  while (!waiting.empty()) {
    const auto [node, at] = waiting.back();
    waiting.pop_back();
    if (!seen.emplace(node, at).second || !visit(*node, at)) continue;
    if (const auto* view = node->as<Reindex>()) {
      waiting.emplace_back(&Node::of(node->inputs[0]), substitute_indices(view->indices, at));
    } else if (node->as<Map>() != nullptr || node->as<Concat>() != nullptr) {
      for (const Tensor& operand : node->inputs) waiting.emplace_back(&Node::of(operand), at);
    } else if (const auto transform = WinogradTransform::of(*node);
               transform || is_short_reduction(*node)) {
      for (const Indices& term : transform ? line_of(*transform, at) : terms_of(*node, at)) {
        waiting.emplace_back(&Node::of(node->inputs[0]), term);
      }
    }
  }
}

std::vector<Evaluator::Read> Evaluator::reads(const Tensor& tensor, const Indices& indices) const {
  std::vector<Read> found;
  walk(tensor, indices, [&](const Node& node, const Indices& at) {
    if (const auto input = input_positions_.find(node.result()); input != input_positions_.end()) {
      found.push_back({input->first, offset_in(input->second, at)});
    }
    return true;
  });
  return found;
}

std::vector<Expr> Evaluator::interior_margins(const Tensor& tensor, const Indices& indices) const {
  std::vector<Expr> margins;
  walk(tensor, indices, [&](const Node& node, const Indices& at) {
    if (const auto* view = node.as<Reindex>()) {
      margins = joined(std::move(margins), substitute_indices(view->conditions, at));
    }
    const auto* concat = node.as<Concat>();
    if (concat == nullptr) return true;
    Expr position = at[concat->axis];
    for (const Tensor& piece : node.inputs) {
      const Expr& size = shape_of(piece)[concat->axis];
      if (estimate(size) > 0.75 * estimate(node.types[0].shape[concat->axis])) {
        margins.insert(margins.end(), {position, size - 1 - position});
      }
      position = position - size;
    }
    return false;
  });
  return margins;
}

void Evaluator::compute_together(const Tensor& tensor, const std::vector<Indices>& places) {
  suppliers_.erase(tensor);
  computed_.clear();
  std::map<Indices, Value> values;
  for (const Indices& place : places) values.emplace(place, remember(tensor, place));
  supply(tensor, [values = std::move(values)](const Indices& place) { return values.at(place); });
}

Expr Evaluator::offset_in(int buffer, const Indices& indices) const {
  const Expr offset = offset_of(indices, request_.strides[buffer]);
  return request_.origins.empty() ? offset : offset - request_.origins[buffer];
}

void Evaluator::store(int position, const Indices& indices, Value value) {
  const int buffer = count(input_positions_) + position;
  space_.store(builder_.pure(Opcode::Buffer, {}, {}, buffer), offset_in(buffer, indices),
               to_memory(value, request_.group.body.outputs[position].dtype()));
}

void Evaluator::prefetch(const Read& read) {
  builder_.prefetch(pointer(read.input),
                    space_.value(read.offset * byte_width(read.input.dtype())));
}

void Evaluator::prefetch_results(const Indices& indices) {
  const Tensors& results = request_.group.body.outputs;
  std::set<std::pair<int, Expr>> places;
  for (int position = 0; position < count(results); ++position) {
    const Indices at = reshape_indices(indices, shape_of(results[0]), shape_of(results[position]));
    const int buffer = count(input_positions_) + position;
    places.emplace(buffer, offset_in(buffer, at) * byte_width(results[position].dtype()));
    for (const auto& [input, offset] : reads(results[position], at)) {
      // An input that is smaller than the result is read again and again, and so is in the cache.
      if (element_count(shape_of(input)) != element_count(shape_of(results[0]))) continue;
      places.emplace(input_positions_.at(input), offset * byte_width(input.dtype()));
    }
  }
  for (const auto& [buffer, bytes] : places) {
    builder_.prefetch(builder_.pure(Opcode::Buffer, {}, {}, buffer), space_.value(bytes));
  }
}

void Evaluator::supply(const Tensor& tensor, Supplier supplier) {
  suppliers_.insert_or_assign(tensor, std::move(supplier));
}

void Evaluator::supply(const Tensor& tensor, Value value) {
  supply(tensor, [value](const Indices&) { return value; });
}

Value Evaluator::pointer(const Tensor& input) {
  return builder_.pure(Opcode::Buffer, {}, {}, input_positions_.at(input));
}

Value Evaluator::remember(const Tensor& tensor, const Indices& indices) {
  const std::tuple key(&Node::of(tensor), Node::result_of(tensor), indices, space_.condition_id());
  if (const auto found = computed_.find(key); found != computed_.end()) return found->second;
  const auto supplier = suppliers_.find(tensor);
  const std::optional<Value> supplied =
      supplier == suppliers_.end() ? std::nullopt : supplier->second(indices);
  const Value value = supplied ? *supplied : compute(Node::of(tensor), indices);
  computed_.emplace(key, value);
  return value;
}

Value Evaluator::remember_where(Value condition, const Tensor& tensor, const Indices& indices) {
  Value value;
  space_.only_where(condition, [&] { value = remember(tensor, indices); });
  return value;
}

Value Evaluator::compute(const Node& node, const Indices& indices) {
  const DType dtype = node.types[0].dtype;
  if (node.as<Input>() != nullptr) {
    const Expr offset = offset_in(input_positions_.at(node.result()), indices);
    const Expr elements = element_count(node.types[0].shape);
    return from_memory(space_.load(memory_type(dtype), pointer(node.result()), offset, elements),
                       dtype);
  }
  if (node.as<Constant>() != nullptr) return pick_constant(node, indices);
  if (const auto* iota = node.as<Iota>()) {
    return space_.value(substitute_indices(iota->value, indices));
  }
  if (const auto* map = node.as<Map>()) {
    if (const std::optional<Expr> margin = margin_of(node, indices)) return space_.holds(*margin);
    const auto operand = [&](const Tensor& tensor) { return remember(tensor, indices); };
    const Values operands = map_each(node.inputs, operand);
    if (map->op == MapOp::Call) return call_registered(*map, operands, dtype);
    if (map->op == MapOp::Table) {
      return builder_.pure(Opcode::Table, operands[0].type(), operands, 0, map->function);
    }
    return apply_map(map->op, operands, dtype);
  }
  if (node.as<Literal>() != nullptr) return pick_literal(node, indices);
  if (node.as<Reindex>() != nullptr) return read_view(node, indices);
  if (node.as<Concat>() != nullptr) return read_pieces(node, indices);
  if (node.as<Gather>() != nullptr) return look_up(node, indices);
  if (is_winograd_transform(node)) return transformed_line(node, indices);
  if (is_short_reduction(node)) return reduce_short(node, indices);
  fail<Error>("internal error: the schedule supplied no value for {}", describe(node));
}

/// A user's function must not see the leftovers in lanes that do not count.
Value Evaluator::call_registered(const Map& map, Values operands, DType result) {
  operands.push_back(space_.active().value_or(builder_.splat(1, {DType::Float64})));
  for (Value& operand : operands) operand = convert(operand, DType::Float64);
  return apply_map(MapOp::Cast, {call(scalar_symbol(map.function), operands)}, result);
}

/// Only a score function brings constants of several elements: the folded masks of tiny shapes.
Value Evaluator::pick_constant(const Node& node, const Indices& indices) {
  const Array& array = array_of(node.result());
  const auto number = [&](int64_t n) {
    return builder_.constant(array.at(n).cast(arithmetic_type(array.dtype)));
  };
  Value picked = array.size() > 0 ? number(0) : builder_.splat(0, {arithmetic_type(array.dtype)});
  for (int64_t n = 1; n < array.size(); ++n) {
    const Value position = space_.value(flatten_index(indices, node.types[0].shape));
    picked = select(equal(position, n), number(n), picked);
  }
  return picked;
}

Value Evaluator::pick_literal(const Node& node, const Indices& indices) {
  const std::vector<Expr>& values = node.as<Literal>()->values;
  const Value position = space_.value(flatten_index(indices, node.types[0].shape));
  Value picked = space_.value(values[0]);
  for (int n = 1; n < count(values); ++n) {
    const Value candidate = space_.value(values[n]);
    picked = select(equal(position, n), candidate, picked);
  }
  return apply_map(MapOp::Cast, {picked}, node.types[0].dtype);
}

Value Evaluator::transformed_line(const Node& node, const Indices& indices) {
  const WinogradTransform transform = WinogradTransform::of(node).value();
  if (!indices[transform.axis].constant())
    throw Error("internal error: a Winograd transform was not unrolled");
  const std::vector<double>& coefficients = transform.matrix[indices[transform.axis].offset()];
  const std::vector<Indices> line = line_of(transform, indices);
  // A term that needs no multiplication comes first.
  std::vector<int> order = sequence(0, count(line));
  std::ranges::stable_partition(order, [&](int n) { return coefficients[n] == 1; });
  std::optional<Value> total;
  for (const int n : order) {
    if (coefficients[n] == 0) continue;
    const Value term = remember(node.inputs[0], line[n]);
    if (!total) {
      total = coefficients[n] == 1 ? term : term * coefficients[n];
    } else if (std::abs(coefficients[n]) == 1) {
      total = coefficients[n] == 1 ? *total + term : *total - term;
    } else {
      total = multiply_add(term, like(term, coefficients[n]), *total);
    }
  }
  return total.value();
}

Value Evaluator::reduce_short(const Node& node, const Indices& indices) {
  const MapOp op = node.as<Reduce>()->op;
  const Tensor& source = node.inputs[0];
  const DType dtype = arithmetic_type(source.dtype());
  const bool sums_products = op == MapOp::Add && is_map(source, MapOp::Multiply) &&
                             source.dtype() == dtype && is_float(dtype);
  Value total = builder_.constant(identity_of(op, dtype));
  for (const Indices& at : terms_of(node, indices)) {
    if (sums_products) {
      const Value factor = remember(input_of(source, 0), at);
      total = multiply_add(factor, remember(input_of(source, 1), at), total);
    } else {
      total = apply_map(op, {total, remember(source, at)}, dtype);
    }
  }
  return total;
}

Value Evaluator::read_view(const Node& node, const Indices& indices) {
  const Reindex& view = *node.as<Reindex>();
  const Indices source = substitute_indices(view.indices, indices);
  std::optional<Value> is_inside;
  for (const Expr& condition : substitute_indices(view.conditions, indices)) {
    if (condition.constant() && condition.offset() >= 0) continue;
    const Value holds = space_.holds(condition);
    if (holds.constant() == 1) continue;
    is_inside = is_inside ? *is_inside & holds : holds;
  }
  if (!is_inside) return remember(node.inputs[0], source);
  const Value inside = remember_where(*is_inside, node.inputs[0], source);
  return select(*is_inside, inside, remember(node.inputs[1], {}));
}

Value Evaluator::read_pieces(const Node& node, const Indices& indices) {
  const int axis = node.as<Concat>()->axis;
  Indices within = indices;
  std::optional<Value> result;
  for (const Tensor& piece : node.inputs) {
    const Expr& size = shape_of(piece)[axis];
    const Value is_past_start = space_.holds(within[axis]);
    const Value is_before_end = space_.holds(size - 1 - within[axis]);
    if (is_past_start.constant() == 1 && is_before_end.constant() == 1) {
      return remember(piece, within);
    }
    const bool is_last = &piece == &node.inputs.back();
    if ((is_past_start.constant() != 0 && is_before_end.constant() != 0) || (is_last && !result)) {
      const Value is_inside = is_past_start & is_before_end;
      const Value value = remember_where(is_inside, piece, within);
      result = result ? select(is_inside, value, *result) : value;
    }
    within[axis] = within[axis] - size;
  }
  return result.value_or(Value());
}

Expr Evaluator::checked_position(const Node& node, int number, Value given) {
  const Expr& extent = shape_of(node.inputs[0])[indexed_axes(node)[number]];
  if (const std::optional<int64_t> known = given.constant();
      known && *known >= 0 && *known < extent.bounds().low) {
    return *known;
  }
  const Value size = space_.value(extent);
  const Value wrapped = select(given < 0, given + size, given);
  const Value unsigned_size = convert(size, DType::UInt64);
  const Value is_valid = convert(wrapped, DType::UInt64) < unsigned_size;
  const Value is_invalid = !is_valid;
  const std::optional<Value> active = space_.active();
  builder_.check(request_.first_checks.at(&node) + number,
                 active ? is_invalid & *active : is_invalid, given);
  Expr position = space_.variable(extent);
  space_.bind(position, select(is_valid, wrapped, builder_.integer(0)));
  return position;
}

Value Evaluator::look_up(const Node& node, const Indices& indices) {
  const Gather& gather = *node.as<Gather>();
  Indices source = substitute_indices(gather.indices, indices);
  std::optional<Value> has_elements;
  for (int n = 0; n < count(gather.axes); ++n) {
    const Expr& extent = shape_of(node.inputs[0])[gather.axes[n]];
    const Value size = space_.value(extent);
    source[gather.axes[n]] = checked_position(node, n, remember(node.inputs[n + 1], indices));
    if (extent.bounds().low < 1) {
      has_elements = has_elements ? *has_elements & (size > 0) : size > 0;
    }
  }
  if (!has_elements) return remember(node.inputs[0], source);
  return remember_where(*has_elements, node.inputs[0], source);
}

}  // namespace plait::kernel
