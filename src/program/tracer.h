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

/// A call to compile for.
struct Example {
  std::span<const Array> inputs;
  Sizes symbols;
};

/// What a front end may ask while it builds a graph.
///
/// A tensor that decides a shape is one of three things. It may be a formula of the inputs' sizes.
/// It may be a *static value*, which follows directly from a few input values: that is taken from
/// the example, and guarded. Anything else is data, for which the plan binds a symbol on its way.
class Tracer {
 public:
  Tracer(Tensors inputs, const Example* example) : inputs_(std::move(inputs)), example_(example) {}

  const Tensors& inputs() const { return inputs_; }

  /// Whether a failure may lie with a guess about the inputs, so that it is for a call to report.
  bool is_guessing() const;
  bool has_made_up_inputs = false;

  /// Whether `tensor` is a static value or a constant.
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

 private:
  bool is_interpretable(const Tensor& tensor, int64_t element_limit) const;
  Tensor element_at(const Tensor& tensor, const Sizes& position, int depth);
  Tensor follow_element(const Tensor& tensor, const Sizes& position, int depth);
  Expr symbol_for(const Tensor& element);

  Tensors inputs_;
  const Example* example_;
  std::vector<ValueGuard> value_guards_;
};

using GraphBuilder = std::function<Tensors(Tracer&)>;

/// Stages a user's function, which may use any tensors, variables and settings around it.
Staged stage_function(const Tracer& tracer, const TensorFunction& function);

/// Stages a graph that uses only its inputs and weights of its own, as a model's does.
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
};

/// Without an example, throws NeedsExample if the graph cannot be built, or cannot be shown to be
/// wrong, without one.
Trace trace_graph(const Signature& signature, const GraphBuilder& build, const Example* example);

/// The one graph of an export. Whatever the inputs' values decide is data, and not a static value.
Trace trace_sole_specialization(const Signature& signature, const GraphBuilder& build);

}  // namespace plait
