#include <utility>

#include "graph/printer.h"
#include "graph/traversal.h"
#include "inspect/report.h"
#include "ops/core/core.h"
#include "plait/debug.h"

namespace plait {

using namespace ops;

NanCheck::NanCheck(std::function<std::string()> locate) {
  if (!locate) locate = [] { return std::string(); };
  previous_ = std::exchange(watcher(), std::move(locate));
}

NanCheck::~NanCheck() { watcher() = std::move(previous_); }

NanSearch::NanSearch(Function function) : function_(std::move(function)) {
  for (const Node* node : topological_order(function_.outputs)) {
    for (const Tensor& result : node->results()) {
      if (is_inexact(result.dtype())) values_.push_back(result);
    }
  }
}

Function NanSearch::instrumented() const {
  const Tensors flags = map_each(values_, [](const Tensor& value) {
    return reduce(MapOp::Maximum, logical_not(equal(value, value)), sequence(0, rank_of(value)));
  });
  return {function_.inputs, joined(function_.outputs, flags)};
}

/// Goes back from an output, since a NaN that a `where` discards is no fault.
void NanSearch::report(std::span<const Array> flags) const {
  TensorSet spoiled;
  for (int n = 0; n < count(values_); ++n) {
    if (flags[n].on(nullptr).at(0).integer() != 0) spoiled.insert(values_[n]);
  }
  const auto first_spoiled = [&](const Tensors& tensors) -> const Node* {
    const auto found = std::ranges::find_if(
        tensors, [&](const Tensor& tensor) { return spoiled.contains(tensor); });
    return found == tensors.end() ? nullptr : &Node::of(*found);
  };
  const Node* culprit = first_spoiled(function_.outputs);
  if (culprit == nullptr) return;
  const Node* source = first_spoiled(culprit->inputs);
  for (; source != nullptr && source->as<Input>() == nullptr;
       source = first_spoiled(source->inputs)) {
    culprit = source;
  }
  fail<Error>("{} {} NaN{}: {}", operation_name(*culprit),
              source == nullptr ? "made the first" : "was given a",
              culprit->origin.empty() ? "" : " at " + culprit->origin, culprit->types[0]);
}

}  // namespace plait
