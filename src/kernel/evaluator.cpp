#include "kernel/evaluator.h"

#include "base/text.h"
#include "graph/printer.h"
#include "kernel/elements.h"

namespace plait::kernel {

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
  const Tensor& result = request_.group.body.outputs[position];
  const int buffer = count(input_positions_) + position;
  const Value value = to_memory(element(result, indices), result.dtype());
  space_.store(builder_.pure(Opcode::Buffer, {}, {}, buffer),
               offset_of(indices, request_.strides[buffer]), value);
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
  const std::tuple key(&Node::of(tensor), indices, space_.condition_id());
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
    const Expr offset = offset_of(indices, request_.strides[input_positions_.at(node.result())]);
    return from_memory(space_.load(memory_type(dtype), pointer(node.result()), offset), dtype);
  }
  if (const auto* constant = node.as<Constant>()) {
    return builder_.constant(constant->weight->array.at(0).cast(arithmetic_type(dtype)));
  }
  if (const auto* iota = node.as<Iota>()) {
    return space_.value(substitute_indices(iota->value, indices));
  }
  if (const auto* map = node.as<Map>()) {
    const auto operand = [&](const Tensor& tensor) { return remember(tensor, indices); };
    return apply_map(map->op, map_each(node.inputs, operand), dtype);
  }
  if (node.as<Literal>() != nullptr) return pick_literal(node, indices);
  if (node.as<Reindex>() != nullptr) return read_view(node, indices);
  if (node.as<Concat>() != nullptr) return read_pieces(node, indices);
  if (node.as<Gather>() != nullptr) return look_up(node, indices);
  fail<Error>("internal error: the schedule supplied no value for {}", describe(node));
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

Value Evaluator::read_view(const Node& node, const Indices& indices) {
  const Reindex& view = *node.as<Reindex>();
  const Indices source = substitute_indices(view.indices, indices);
  std::optional<Value> is_inside;
  for (const Expr& condition : substitute_indices(view.conditions, indices)) {
    if (condition.constant() && condition.offset() >= 0) continue;
    const Value holds = space_.value(condition) >= 0;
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
    const Value position = space_.value(within[axis]);
    const Value is_past_start = position >= 0;
    const Value is_inside = is_past_start & (position < space_.value(size));
    const Value value = remember_where(is_inside, piece, within);
    result = result ? select(is_inside, value, *result) : value;
    within[axis] = within[axis] - size;
  }
  return result.value_or(Value());
}

/// An index out of range is reported, and replaced so that the kernel can run on safely.
Value Evaluator::look_up(const Node& node, const Indices& indices) {
  const Gather& gather = *node.as<Gather>();
  Indices source = substitute_indices(gather.indices, indices);
  std::optional<Value> has_elements;
  for (int n = 0; n < count(gather.axes); ++n) {
    const Expr& extent = shape_of(node.inputs[0])[gather.axes[n]];
    const Value size = space_.value(extent);
    const Value given = remember(node.inputs[n + 1], indices);
    const Value wrapped = select(given < 0, given + size, given);
    const Value unsigned_size = convert(size, DType::UInt64);
    const Value is_valid = convert(wrapped, DType::UInt64) < unsigned_size;
    const Value is_invalid = !is_valid;
    const std::optional<Value> active = space_.active();
    builder_.check(request_.first_checks.at(&node) + n, active ? is_invalid & *active : is_invalid,
                   given);
    source[gather.axes[n]] = space_.variable(extent);
    space_.bind(source[gather.axes[n]], select(is_valid, wrapped, builder_.integer(0)));
    if (extent.bounds().low < 1) {
      has_elements = has_elements ? *has_elements & (size > 0) : size > 0;
    }
  }
  if (!has_elements) return remember(node.inputs[0], source);
  return remember_where(*has_elements, node.inputs[0], source);
}

}  // namespace plait::kernel
