#include "compiler/tracer.h"

#include <map>

#include "backends/reference/interpreter.h"
#include "base/text.h"
#include "graph/known_values.h"
#include "graph/primitives.h"
#include "graph/traversal.h"

namespace plait {
namespace {

/// A value guard is interpreted on every call, so it must be small.
constexpr int64_t guard_element_limit = 1 << 16;

void check_guard_size(const Function& function, const Sizes& symbols) {
  for (const Node* node : topological_order(function.outputs)) {
    if (evaluate(element_count(node->types[0].shape), symbols) <= guard_element_limit) continue;
    fail<UnsupportedError>(
        "a shape or a branch depends on the data in {}, which is past the limit "
        "of {} elements",
        node->types[0], guard_element_limit);
  }
}

/// Symbols by number, with what the guards say that each equals.
using Equalities = std::map<int, Expr>;

Expr with_equalities(const Expr& size, const Equalities& equalities) {
  Expr result = size;
  while (result.atom() != nullptr && equalities.contains(result.atom()->id)) {
    result = equalities.at(result.atom()->id);
  }
  return result;
}

Equalities find_equalities(const std::vector<Guard>& guards) {
  Equalities equalities;
  for (const Guard& guard : guards) {
    if (guard.relation != Guard::Relation::Zero || guard.value.constant()) continue;
    const Term& last = guard.value.terms().back();
    if (last.factors.size() != 1 || last.factors[0]->kind != Atom::Kind::Symbol ||
        std::abs(last.coefficient) != 1) {
      continue;
    }
    // Symbols are sorted, so each is replaced by a number or by an earlier one, and chains end.
    const Expr other = (Expr::sum_of({last}) - guard.value) * last.coefficient;
    const bool is_symbol = other.atom() != nullptr && other.atom()->kind == Atom::Kind::Symbol;
    if (is_symbol || other.constant() >= 0) equalities.emplace(last.factors[0]->id, other);
  }
  return equalities;
}

/// ", where batch = 2, length = 7"
std::string describe_sizes(const Signature& signature, const Example& example) {
  std::vector<std::string> settings;
  for (const Parameter& parameter : signature) {
    for (const Expr& size : parameter.type.shape) {
      const std::string setting = text("{} = {}", size, evaluate(size, example.symbols));
      if (!size.constant() && !contains(settings, setting)) settings.push_back(setting);
    }
  }
  return settings.empty() ? "" : ", where " + join(settings);
}

Trace trace_once(const Signature& signature, const GraphBuilder& build, const Example* example,
                 const Equalities& equalities, const Assumptions& assumptions) {
  const Tensors inputs = map_each(signature, [&](const Parameter& parameter) {
    const auto size = [&](const Expr& declared) { return with_equalities(declared, equalities); };
    return input(parameter.name, {parameter.type.dtype, map_each(parameter.type.shape, size)});
  });
  Tracer tracer(inputs, example);
  try {
    const Tensors outputs = build(tracer);
    return {{inputs, outputs}, assumptions.guards(), tracer.value_guards()};
  } catch (const ArgumentError& error) {
    if (example != nullptr) throw ArgumentError(error.what() + describe_sizes(signature, *example));
    // The fault may lie with a guess.
    if (!assumptions.guards().empty()) throw NeedsExample();
    throw;
  }
}

}  // namespace

bool ValueGuard::holds(std::span<const Array> inputs, const Sizes& symbols) const {
  check_guard_size(function, symbols);
  const Array actual = reference::interpret(function, inputs, symbols)[0];
  return actual.sizes == expected.sizes && std::ranges::equal(actual.bytes(), expected.bytes());
}

Array Tracer::value_of(const Tensor& tensor) {
  if (independent_of_inputs({{}, {tensor}}).contains(tensor)) {
    return reference::interpret({{}, {tensor}}, {}, {})[0];
  }
  if (example_ == nullptr) throw NeedsExample();
  const Function function{inputs_, {tensor}};
  check_guard_size(function, example_->symbols);
  Array value = reference::interpret(function, example_->inputs, example_->symbols)[0];
  // The result may be one of the caller's arrays, which the guard outlives.
  value_guards_.push_back({function, Array::copy_of(value.dtype, value.sizes, value.bytes())});
  return value;
}

std::vector<Expr> Tracer::sizes_of(const Tensor& tensor) {
  if (!is_integer(tensor.dtype())) {
    fail<ArgumentError>("sizes and axes must be integers, not {}", type_of(tensor));
  }
  if (std::optional<std::vector<Expr>> known = known_values(tensor)) return *known;
  const Expr length = element_count(shape_of(tensor));
  if (length.bounds().low > guard_element_limit) {
    fail<ArgumentError>("{} is too long to be a list of sizes or axes", type_of(tensor));
  }
  const Array value = value_of(tensor);
  return map_each(sequence(0, static_cast<int>(value.size())),
                  [&](int position) { return Expr(value.at(position).integer()); });
}

/// If the first attempt finds symbols equal, a second builds the graph with one name for them, so
/// that the passes can see which shapes agree.
Trace trace_graph(const Signature& signature, const GraphBuilder& build, const Example* example) {
  const Assumptions assumptions(example != nullptr ? std::optional(example->symbols)
                                                   : std::nullopt);
  Trace first = trace_once(signature, build, example, {}, assumptions);
  const Equalities equalities = find_equalities(first.guards);
  return equalities.empty() ? first
                            : trace_once(signature, build, example, equalities, assumptions);
}

}  // namespace plait
