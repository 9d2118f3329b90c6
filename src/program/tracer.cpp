#include "program/tracer.h"

#include <map>

#include "base/text.h"
#include "ops/core/core.h"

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

/// ", where batch = 2, length = 7". Of the other symbols, it has those that `message` names.
std::string describe_sizes(const Signature& signature, const KnownSymbols& known,
                           std::string_view message) {
  const Sizes& values = known.example.value();
  std::vector<std::string> equations;
  for (const Parameter& parameter : signature) {
    for (const Expr& size : parameter.type.shape) {
      const std::string equation = text("{} = {}", size, evaluate(size, values));
      if (!size.constant() && !contains(equations, equation)) equations.push_back(equation);
    }
  }
  for (int first = symbol_count(signature), early = known.early.value(), id = first;
       id < count(values); ++id) {
    const std::string name = id < early ? text("size{}", id - first) : text("count{}", id - early);
    if (values[id] >= 0 && message.find(name) != std::string::npos)
      equations.push_back(text("{} = {}", name, values[id]));
  }
  return equations.empty() ? "" : ", where " + join(equations);
}

/// Traces a graph, as often as it takes to learn what its symbols are.
struct TraceRequest {
  /// If the first attempt finds symbols equal, a second builds the graph with one name for them, so
  /// that the passes can see which shapes agree.
  Trace run() {
    Trace first = with_enough_symbols({}, {});
    std::vector<Guard> guards = first.guards;
    std::erase_if(guards, [&](const Guard& x) { return symbols_needed(x.value) > input_symbols; });
    const Equalities equalities = find_equalities(guards);
    return equalities.empty() ? first : with_enough_symbols(equalities, guards);
  }

  /// The late symbols come after the derived ones, so room for those is made before the trace.
  Trace with_enough_symbols(const Equalities& equalities, const std::vector<Guard>& guards) {
    while (true) {
      try {
        return once(equalities, Assumptions(known_symbols(), guards));
      } catch (const NeedsMoreSymbols&) {
        derived_room = std::max(4 * derived_room, 16);
      }
    }
  }

  KnownSymbols known_symbols() const {
    KnownSymbols known{input_symbols + derived_room, std::nullopt, is_sole};
    if (example != nullptr) {
      known.example = joined(example->symbols, Sizes(derived_room));
      known.measured = example->measured;
    }
    return known;
  }

  Trace once(const Equalities& equalities, const Assumptions& assumptions) const {
    const Tensors inputs = map_each(signature, [&](const Parameter& parameter) {
      const auto size = [&](const Expr& declared) { return with_equalities(declared, equalities); };
      return input(parameter.name, {parameter.type.dtype, map_each(parameter.type.shape, size)});
    });
    Tracer tracer(inputs, example, input_symbols);
    Trace trace;
    try {
      trace.function = {inputs, build(tracer)};
    } catch (const ArgumentError& error) {
      if (example != nullptr) {
        throw ArgumentError(error.what() +
                            describe_sizes(signature, assumptions.known(), error.what()));
      }
      // The fault may lie with a guess.
      if (!is_sole && (!assumptions.guards().empty() || derived_room > 0)) throw NeedsExample();
      throw;
    }
    for (const Guard& guard : assumptions.guards()) {
      (assumptions.depends_on_data(guard.value) ? trace.requirements : trace.guards)
          .push_back(guard);
    }
    trace.value_guards = tracer.value_guards();
    trace.derived_symbols = tracer.derived_symbols();
    trace.late_decisions = assumptions.late_decisions();
    trace.late_origins = assumptions.late_origins();
    trace.symbols = assumptions.known().example.value_or(Sizes());
    trace.symbols.resize(input_symbols + derived_room);
    return trace;
  }

  const Signature& signature;
  const GraphBuilder& build;
  const Example* example;
  bool is_sole;
  int input_symbols = symbol_count(signature);
  int derived_room = 0;
};

}  // namespace

Staged stage_function(const Tracer& tracer, const TensorFunction& function) {
  return stage(tracer.inputs(), function, {.reads_variables_afresh = true});
}

Staged stage_closed(Tracer& tracer, const GraphBuilder& build) {
  Tensors results;
  const Tensors effects = collect_effects([&] {
    try {
      results = build(tracer);
    } catch (const ArgumentError& error) {
      if (tracer.is_guessing() || Assumptions::current().is_for_sole_specialization() ||
          !Assumptions::current().has_guessed_about_data()) {
        throw;
      }
      ops::require_assumed(ops::to_tensor(false), error.what());
    }
  });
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
  return TraceRequest{signature, build, example, /*is_sole=*/false}.run();
}

Trace trace_sole_specialization(const Signature& signature, const GraphBuilder& build) {
  return TraceRequest{signature, build, nullptr, /*is_sole=*/true}.run();
}

}  // namespace plait
