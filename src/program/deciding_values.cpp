#include "backends/reference/backend.h"
#include "compiler/constant_folding.h"
#include "graph/known_values.h"
#include "graph/printer.h"
#include "graph/traversal.h"
#include "ops/core/core.h"
#include "program/tracer.h"

// The Tracer's answers about tensors that decide the form of a graph.

namespace plait {
namespace {

/// A value guard is interpreted on every call, so it must be small.
constexpr int64_t guard_element_limit = 1 << 16;
constexpr int64_t static_element_limit = 1 << 10;
/// A longer list, or a larger number, is no size but a table or a marker such as "to the end".
constexpr int64_t derived_element_limit = 2 * maximum_rank;
constexpr int64_t derived_value_limit = int64_t{1} << 40;
/// How far back one element of a list of sizes is followed.
constexpr int element_depth_limit = 32;

bool is_within(const Node& node, int64_t element_limit, const Sizes& symbols) {
  return evaluate(element_count(node.types[0].shape), symbols) <= element_limit;
}

bool uses_late_symbols(const Node& node) {
  bool found = false;
  for_each_expression(node, [&](const Expr& value) { found |= depends_on_data(value); });
  return found;
}

/// Whether it only moves its operands' elements, or maps them one by one.
bool is_direct(const Node& node) {
  return node.inputs.empty() || node.as<Map>() != nullptr || node.as<Reindex>() != nullptr ||
         node.as<Concat>() != nullptr || node.as<Gather>() != nullptr;
}

std::optional<Sizes> as_position(const Indices& indices, const Tensor& source) {
  if (!is_static(indices) || !is_static(shape_of(source))) return std::nullopt;
  for (int axis = 0; axis < count(indices); ++axis) {
    const int64_t index = indices[axis].offset();
    if (index < 0 || index >= shape_of(source)[axis].offset()) return std::nullopt;
  }
  return evaluate(indices, {});
}

bool may_guard_values() { return !Assumptions::current().is_for_sole_specialization(); }

const Sizes& example_symbols() { return Assumptions::current().known().example.value(); }

/// Gives nothing for inputs at which the function is too large or fails. Those need another graph,
/// whose trace reports any fault.
std::optional<Array> interpret_if_small(const Function& function, std::span<const Array> inputs,
                                        const Sizes& symbols) {
  for (const Node* node : topological_order(function.outputs)) {
    if (!is_within(*node, guard_element_limit, symbols)) return std::nullopt;
  }
  try {
    return reference::interpret(function, inputs, symbols)[0];
  } catch (const ArgumentError&) {
    return std::nullopt;
  }
}

}  // namespace

bool ValueGuard::holds(std::span<const Array> inputs, const Sizes& symbols) const {
  const std::optional<Array> actual = interpret_if_small(function, inputs, symbols);
  return actual && actual->sizes == expected.sizes &&
         std::ranges::equal(actual->bytes(), expected.bytes());
}

std::optional<int64_t> DerivedSymbol::value(std::span<const Array> inputs,
                                            const Sizes& symbols) const {
  const std::optional<Array> result = interpret_if_small(function, inputs, symbols);
  if (!result) return std::nullopt;
  const int64_t stored = is_negative ? -1 - result->at(0).integer() : result->at(0).integer();
  return stored >= 0 && stored < derived_value_limit ? std::optional(stored) : std::nullopt;
}

bool Tracer::is_fixed(const Tensor& tensor) {
  return !tensor.is_traced() && independent_of_inputs({{}, {tensor}}).contains(tensor);
}

bool Tracer::is_guessing() const {
  return has_made_up_inputs || (example_ == nullptr && may_guard_values());
}

bool Tracer::is_interpretable(const Tensor& tensor, int64_t element_limit) const {
  bool is_possible = true;
  topological_order({tensor}, [&](const Tensor& source) {
    const Node& node = Node::of(source);
    is_possible =
        is_possible && !is_host_step(node) && !uses_late_symbols(node) &&
        (node.as<Input>() == nullptr || position_among(inputs_, source)) &&
        (example_ == nullptr ? element_count(shape_of(source)).bounds().low <= element_limit
                             : is_within(node, element_limit, example_symbols()));
    return !is_possible;
  });
  return is_possible;
}

bool Tracer::is_static_value(const Tensor& tensor) const {
  if (is_fixed(tensor)) return true;
  if (!may_guard_values() || !is_interpretable(tensor, static_element_limit)) return false;
  std::unordered_set<const Node*> from_inputs;
  for (const Node* node : topological_order({tensor})) {
    const auto is_from_input = [&](const Tensor& operand) {
      return from_inputs.contains(&Node::of(operand));
    };
    if (node->as<Input>() == nullptr && std::ranges::none_of(node->inputs, is_from_input)) continue;
    if (!is_direct(*node)) return false;
    from_inputs.insert(node);
  }
  return true;
}

bool Tracer::has_value(const Tensor& tensor) const {
  return is_fixed(tensor) || (may_guard_values() && is_interpretable(tensor, guard_element_limit));
}

Array Tracer::value_of(const Tensor& tensor) {
  if (is_fixed(tensor)) return reference::interpret(restore_weights({{}, {tensor}}), {}, {})[0];
  if (!may_guard_values()) {
    fail<UnsupportedError>("{} decides an axis, a rank or a mode, so an export needs it constant",
                           type_of(tensor));
  }
  if (example_ == nullptr) throw NeedsExample();
  if (!has_value(tensor)) {
    fail<UnsupportedError>(
        "{} decides an axis, a rank or a mode, so it may not depend on a loop, on a size that "
        "comes from data, or on a tensor past the limit of {} elements",
        type_of(tensor), guard_element_limit);
  }
  const Function function = with_own_weights({inputs_, {tensor}});
  Array value = reference::interpret(function, example_->inputs, example_symbols())[0];
  // The result may be one of the caller's arrays, which the guard outlives.
  value_guards_.push_back({function, Array::copy_of(value.dtype, value.sizes, value.bytes())});
  return value;
}

Tensor Tracer::element_at(const Tensor& tensor, const Sizes& position, int depth) {
  const std::map<Sizes, Tensor>& found = bindings.elements[tensor];
  if (found.contains(position)) return found.at(position);
  const Tensor element = follow_element(tensor, position, depth + 1);
  return bindings.elements[tensor][position] = element;
}

/// A shape is often put together from known sizes and one from data, and the known ones must stay
/// so. Doing each step on one element alone lets those fold.
Tensor Tracer::follow_element(const Tensor& tensor, const Sizes& position, int depth) {
  if (position_among(bindings.counters, tensor)) return ops::size_value(symbol_for(tensor));
  const Node& node = Node::of(tensor);
  Indices at = to_shape(position);
  Tensor alone = reindex(tensor, {}, at);
  if (depth > element_depth_limit || known_values(alone)) return alone;
  const auto from = [&](const Tensor& source, const Indices& indices) {
    const std::optional<Sizes> place = as_position(indices, source);
    return place ? element_at(source, *place, depth) : alone;
  };
  if (const Reindex* view = as_view(tensor)) {
    return from(node.inputs[0], substitute_indices(view->indices, at));
  }
  if (const auto* concat = node.as<Concat>()) {
    for (const Tensor& piece : node.inputs) {
      if (as_position(at, piece)) return from(piece, at);
      at[concat->axis] = at[concat->axis] - shape_of(piece)[concat->axis];
    }
  }
  if (const auto* lookup = node.as<Gather>(); lookup != nullptr && lookup->axes.size() == 1) {
    const auto index = known_values(element_at(node.inputs[1], position, depth));
    if (!index) return alone;
    Indices source = substitute_indices(lookup->indices, at);
    source[lookup->axes[0]] = index->front();
    return from(node.inputs[0], source);
  }
  const auto is_exact = [](const Tensor& operand) {
    return is_integer(operand.dtype()) || operand.dtype() == DType::Bool;
  };
  if (node.as<Map>() == nullptr || !std::ranges::all_of(node.inputs, is_exact)) return alone;
  const auto own = [&](const Tensor& operand) { return element_at(operand, position, depth); };
  return map(*node.as<Map>(), map_each(node.inputs, own), tensor.dtype());
}

Expr Tracer::symbol_for(const Tensor& element) {
  if (!bindings.symbols.contains(element)) bindings.symbols.emplace(element, bind_size(element));
  return bindings.symbols.at(element);
}

Expr Tracer::derive(const Tensor& element) {
  const auto guarded = [&] { return value_of(element).at(0).integer(); };
  if (is_fixed(element) || !first_derived_) return guarded();
  DerivedSymbol derived{with_own_weights({inputs_, {element}})};
  const std::string key = print(derived.function, /*with_origins=*/false, digest_of);
  if (derived_by_text_.contains(key)) return derived_by_text_.at(key);
  const int number = count(derived_symbols_);
  const int id = *first_derived_ + number;
  if (id == Assumptions::current().known().early) throw NeedsMoreSymbols();
  if (example_ != nullptr) {
    std::optional<int64_t> value = derived.value(example_->inputs, example_symbols());
    derived.is_negative = !value;
    if (!value) value = derived.value(example_->inputs, example_symbols());
    if (!value) return guarded();
    Assumptions::current().define(id, *value);
  }
  derived_symbols_.push_back(derived);
  const Expr symbol = Expr::symbol(id, text("size{}", number));
  return derived_by_text_[key] = derived.is_negative ? -1 - symbol : symbol;
}

Tensors Tracer::elements_of(const Tensor& tensor) {
  if (!is_integer(tensor.dtype())) {
    fail<ArgumentError>("sizes and axes must be integers, not {}", type_of(tensor));
  }
  if (const auto known = known_values(tensor)) return map_each(*known, ops::size_value);
  const Sizes sizes = map_each(shape_of(tensor), specialize);
  if (element_count(to_shape(sizes)).offset() > guard_element_limit) {
    fail<ArgumentError>("{} is too long to be a list of sizes or axes", type_of(tensor));
  }
  Tensors elements;
  if (contains(sizes, 0)) return elements;
  if (is_fixed(tensor) || (element_count(to_shape(sizes)).offset() > derived_element_limit &&
                           is_static_value(tensor))) {
    const Array value = value_of(tensor);
    for (int64_t n = 0; n < value.size(); ++n) {
      elements.push_back(ops::size_value(value.at(n).integer()));
    }
    return elements;
  }
  Sizes position(sizes.size());
  do {
    const Tensor element = ops::cast(element_at(tensor, position, 0), DType::Int64);
    const bool is_derived = !known_values(element) && is_static_value(element);
    elements.push_back(is_derived ? ops::size_value(derive(element)) : element);
  } while (advance(position, sizes));
  return elements;
}

std::vector<Expr> Tracer::sizes_of(const Tensor& tensor) {
  return map_each(elements_of(tensor), [&](const Tensor& element) {
    const auto known = known_values(element);
    return known ? known->front() : symbol_for(element);
  });
}

}  // namespace plait
