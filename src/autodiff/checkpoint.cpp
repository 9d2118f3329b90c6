#include "autodiff/reverse.h"
#include "autodiff/rules.h"
#include "base/text.h"
#include "ops/core/core.h"
#include "trace/staging.h"

namespace plait {
namespace {

using namespace ops;

/// The attributes of a checkpoint, which keep CSE from merging those of different functions.
struct CheckpointIdentity {
  uint64_t serial;
};
std::string to_string(const CheckpointIdentity& identity) { return text("{}", identity.serial); }

/// A bool that is known only once one of `cotangents` is.
Tensor arrival_of(const Tensors& cotangents) {
  const Tensor& given = *std::ranges::find_if(cotangents, Node::is_set);
  const Indices origin(rank_of(given), 0);
  const auto last_positions = map_each(shape_of(given), [](const Expr& size) { return size - 1; });
  return isnan(reindex_or(given, {}, origin, last_positions, zeros_of({given.dtype(), {}})));
}

/// The second run reads its arguments through a choice between two equal values. So CSE cannot
/// merge it with the first run, and it cannot be scheduled before the backward pass has come to it.
Tensors recomputing_cotangents(const Function& body, int arguments, const Backward& backward) {
  const Tensor has_arrived = arrival_of(backward.cotangents);
  Tensors inputs = backward.inputs;
  for (Tensor& argument : std::span(inputs).first(arguments)) {
    if (is_inexact(argument.dtype())) argument = where(has_arrived, argument, argument);
  }
  return pull_back(recognised(body), inputs, backward.cotangents, backward.wanted, backward.totals);
}

}  // namespace

TensorFunction checkpoint(TensorFunction function) {
  return [function = std::move(function)](const Tensors& arguments) {
    if (!is_staging()) return function(arguments);
    const Staged staged = stage(stand_ins(arguments), function, {.runs_once = true});
    const Function& body = staged.function;
    if (body.outputs.empty()) return Tensors();
    const Composite whole{std::string(checkpoint_name),
                          CheckpointIdentity{Node::next_serial()},
                          body,
                          {},
                          std::bind_front(recomputing_cotangents, body, count(arguments))};
    return staged.commit(
        Node::make(whole, joined(arguments, staged.captured), map_each(body.outputs, type_of)));
  };
}

}  // namespace plait
