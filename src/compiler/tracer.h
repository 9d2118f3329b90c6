#pragma once

#include <functional>
#include <optional>
#include <span>

#include "graph/assumptions.h"
#include "graph/node.h"
#include "runtime/signature.h"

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
class Tracer {
 public:
  Tracer(Tensors inputs, const Example* example) : inputs_(std::move(inputs)), example_(example) {}

  const Tensors& inputs() const { return inputs_; }

  /// The elements of a tensor that decides a shape or an axis. If they depend on the inputs, they
  /// come from the example and become a guard.
  Array value_of(const Tensor& tensor);
  /// The same for an integer tensor, but as expressions where possible, which needs no guard.
  std::vector<Expr> sizes_of(const Tensor& tensor);

  const std::vector<ValueGuard>& value_guards() const { return value_guards_; }

 private:
  Tensors inputs_;
  const Example* example_;
  std::vector<ValueGuard> value_guards_;
};

using GraphBuilder = std::function<Tensors(Tracer&)>;

/// A graph, and the calls that it is right for.
struct Trace {
  /// Its outputs are the effects, and then the results.
  Function function;
  std::vector<Guard> guards;
  std::vector<ValueGuard> value_guards;
};

/// Without an example, throws NeedsExample if the graph cannot be built, or cannot be shown to be
/// wrong, without one.
Trace trace_graph(const Signature& signature, const GraphBuilder& build, const Example* example);

}  // namespace plait
