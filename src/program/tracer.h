#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>

#include "graph/assumptions.h"
#include "graph/node.h"
#include "runtime/execution/signature.h"
#include "trace/staging.h"

namespace plait {

/// A small computation on the inputs whose result decided the form of a graph.
struct ValueGuard {
  bool holds(std::span<const Array> inputs, const Sizes& symbols) const;

  Function function;
  Array expected;
};

/// An early symbol that stands for the result of a small computation on the inputs, such as a size
/// that is scaled in floating point. A negative result r is stored as -1 - r.
struct DerivedSymbol {
  /// Gives nothing if the result has the other sign, or is too large to be a size.
  std::optional<int64_t> value(std::span<const Array> inputs, const Sizes& symbols) const;

  Function function;
  bool is_negative = false;
};

/// A call to compile for.
struct Example {
  std::span<const Array> inputs;
  /// The values of the signature's symbols.
  Sizes symbols;
  MeasuredSizes measured = {};
};

/// A Tracer throws this when it has used up the numbers that are set aside for derived symbols.
struct NeedsMoreSymbols {};

/// What a front end may ask while it builds a graph.
///
/// A tensor that decides a shape is one of three things. It may be a formula of the inputs' sizes.
/// It may be a *static value*, which follows directly from those and from a few input values: that
/// gets a derived symbol. Anything else is data, for which the plan binds a late symbol on its way.
class Tracer {
 public:
  /// The derived symbols get the numbers from `first_derived` up to the late ones.
  Tracer(Tensors inputs, const Example* example, std::optional<int> first_derived = std::nullopt)
      : inputs_(std::move(inputs)), example_(example), first_derived_(first_derived) {}

  const Tensors& inputs() const { return inputs_; }

  /// Whether a failure may lie with a guess about the inputs, so that it is for a call to report.
  bool is_guessing() const;
  bool has_made_up_inputs = false;
  /// How often a branch was chosen by a size from data that had not been measured.
  int guessed_branches = 0;
  /// While this is set, such a guess takes the less likely branch.
  bool doubts_branches = false;

  /// Whether `tensor` depends on no input and on no size.
  static bool is_fixed(const Tensor& tensor);
  /// Whether `tensor` is a static value or is fixed.
  bool is_static_value(const Tensor& tensor) const;
  /// Whether `value_of` can serve, as it does for some data too.
  bool has_value(const Tensor& tensor) const;
  /// The elements of a tensor that must be known to build the graph, such as an axis. If they
  /// depend on the inputs, they come from the example and become a guard.
  Array value_of(const Tensor& tensor);

  /// The elements of a short integer tensor, as int64 tensors of rank 0. Those that are not data
  /// have `known_values`.
  Tensors elements_of(const Tensor& tensor);
  /// The elements of such a tensor as expressions. A call fails if one that is data turns out
  /// negative.
  std::vector<Expr> sizes_of(const Tensor& tensor);

  /// What was bound inside a branch or a loop is unknown after it.
  struct Bindings {
    /// The placeholders that count the rounds of the loops around. Formulas may use them.
    Tensors counters;
    TensorMap<std::map<Sizes, Tensor>> elements;
    TensorMap<Expr> symbols;
  };
  Bindings bindings;

  const std::vector<ValueGuard>& value_guards() const { return value_guards_; }
  const std::vector<DerivedSymbol>& derived_symbols() const { return derived_symbols_; }

 private:
  bool is_interpretable(const Tensor& tensor, int64_t element_limit) const;
  Tensor element_at(const Tensor& tensor, const Sizes& position, int depth);
  Tensor follow_element(const Tensor& tensor, const Sizes& position, int depth);
  Expr symbol_for(const Tensor& element);
  Expr derive(const Tensor& element);

  Tensors inputs_;
  const Example* example_;
  std::optional<int> first_derived_;
  std::vector<ValueGuard> value_guards_;
  std::vector<DerivedSymbol> derived_symbols_;
  /// Exporters repeat a computation wherever they need it, so equal ones are found by their text.
  std::map<std::string, Expr> derived_by_text_;
};

using GraphBuilder = std::function<Tensors(Tracer&)>;

/// Stages a user's function, which may use any tensors, variables and settings around it.
Staged stage_function(const Tracer& tracer, const TensorFunction& function);

/// Stages a graph that uses only its inputs and weights of its own, as a model's does. If that
/// fails after a guess about data, the graph has no results, and only finds out whether the guess
/// is right.
Staged stage_closed(Tracer& tracer, const GraphBuilder& build);

/// Gives the effects that `build` adds, and then its results.
GraphBuilder with_effects_first(GraphBuilder build);

/// A graph, and the calls that it is right for.
struct Trace {
  Function function;
  std::vector<Guard> guards;
  /// Guards on the symbols that the plan binds itself.
  std::vector<Guard> requirements;
  std::vector<ValueGuard> value_guards;
  std::vector<DerivedSymbol> derived_symbols;
  /// The requirements, and those that branches and loops check for themselves.
  std::vector<Guard> late_decisions;
  std::vector<SizeOrigin> late_origins;
  /// The values of the early symbols in the example, or else zeros.
  Sizes symbols;
};

/// Without an example, throws NeedsExample if the graph cannot be built, or cannot be shown to be
/// wrong, without one.
Trace trace_graph(const Signature& signature, const GraphBuilder& build, const Example* example);

/// The one graph of an export. Whatever the inputs' values decide is data, and not a static value.
Trace trace_sole_specialization(const Signature& signature, const GraphBuilder& build);

}  // namespace plait
