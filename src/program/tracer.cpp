#include "program/tracer.h"

#include <map>

#include "base/text.h"

namespace plait {
namespace {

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
  std::vector<std::string> equations;
  for (const Parameter& parameter : signature) {
    for (const Expr& size : parameter.type.shape) {
      const std::string equation = text("{} = {}", size, evaluate(size, example.symbols));
      if (!size.constant() && !contains(equations, equation)) equations.push_back(equation);
    }
  }
  return equations.empty() ? "" : ", where " + join(equations);
}

Trace trace_once(const Signature& signature, const GraphBuilder& build, const Example* example,
                 const Equalities& equalities, const Assumptions& assumptions) {
  const Tensors inputs = map_each(signature, [&](const Parameter& parameter) {
    const auto size = [&](const Expr& declared) { return with_equalities(declared, equalities); };
    return input(parameter.name, {parameter.type.dtype, map_each(parameter.type.shape, size)});
  });
  Tracer tracer(inputs, example);
  try {
    Trace trace{{inputs, build(tracer)}, {}, {}, tracer.value_guards()};
    for (const Guard& guard : assumptions.guards()) {
      (assumptions.depends_on_data(guard.value) ? trace.requirements : trace.guards)
          .push_back(guard);
    }
    return trace;
  } catch (const ArgumentError& error) {
    if (example != nullptr) throw ArgumentError(error.what() + describe_sizes(signature, *example));
    // The fault may lie with a guess.
    if (!assumptions.guards().empty() && !assumptions.is_for_sole_specialization())
      throw NeedsExample();
    throw;
  }
}

/// If the first attempt finds symbols equal, a second builds the graph with one name for them, so
/// that the passes can see which shapes agree.
Trace trace_with_merged_symbols(const Signature& signature, const GraphBuilder& build,
                                const Example* example, const Assumptions& assumptions) {
  Trace first = trace_once(signature, build, example, {}, assumptions);
  const Equalities equalities = find_equalities(first.guards);
  return equalities.empty() ? first
                            : trace_once(signature, build, example, equalities, assumptions);
}

}  // namespace

Staged stage_function(const Tracer& tracer, const TensorFunction& function) {
  return stage(tracer.inputs(), function, {.reads_variables_afresh = true});
}

Staged stage_closed(Tracer& tracer, const GraphBuilder& build) {
  Tensors results;
  const Tensors effects = collect_effects([&] { results = build(tracer); });
  Staged staged;
  staged.function = {tracer.inputs(), joined(effects, results)};
  staged.effect_count = count(effects);
  staged.result_count = count(results);
  return staged;
}

GraphBuilder with_effects_first(GraphBuilder build) {
  return [build = std::move(build)](Tracer& tracer) {
    return stage_closed(tracer, build).function.outputs;
  };
}

Trace trace_graph(const Signature& signature, const GraphBuilder& build, const Example* example) {
  const Assumptions assumptions(example != nullptr ? std::optional(example->symbols)
                                                   : std::nullopt);
  return trace_with_merged_symbols(signature, build, example, assumptions);
}

Trace trace_sole_specialization(const Signature& signature, const GraphBuilder& build) {
  const Assumptions assumptions = Assumptions::for_sole_specialization(symbol_count(signature));
  return trace_with_merged_symbols(signature, build, nullptr, assumptions);
}

}  // namespace plait
