#include "compiler/constant_folding.h"

#include <map>
#include <utility>

#include "autodiff/rules.h"
#include "graph/known_values.h"
#include "graph/printer.h"
#include "graph/traversal.h"
#include "ops/core/core.h"
#include "ops/linalg/linear_algebra.h"

namespace plait {
namespace {

Weight* weight_of(const Tensor& tensor) {
  const auto* stored = as<Constant>(tensor);
  return stored != nullptr ? stored->weight.get() : nullptr;
}

/// Finds the views that a host step or a library reads, and that are no larger than their sources.
TensorSet views_that_need_memory(const Function& function) {
  TensorSet views;
  for (const Node* node : topological_order(function.outputs)) {
    if (!is_host_step(*node) && !is_library_call(*node)) continue;
    for (const Tensor& operand : node->inputs) {
      if (as<Reindex>(operand) == nullptr) continue;
      const Expr saving =
          element_count(shape_of(input_of(operand))) - element_count(shape_of(operand));
      if (is_nonnegative(saving)) views.insert(operand);
    }
  }
  return views;
}

/// The values that depend only on weights and that the rest of the graph reads. Views cost nothing
/// and may be much larger than what they show, so the search goes on through them, unless a host
/// step or a library would need them in memory on every call.
Tensors find_foldable_values(const Function& function) {
  const TensorSet fixed = independent_of_inputs(function);
  Tensors found;
  TensorSet seen;
  const TensorSet stored = views_that_need_memory(function);
  topological_order(function.outputs, [&](const Tensor& tensor) {
    if (!fixed.contains(tensor)) return false;
    if (as<Reindex>(tensor) != nullptr && !stored.contains(tensor)) return false;
    // Counting is cheaper than reading the counts.
    if (is_map(tensor, MapOp::Cast) && as<Iota>(input_of(tensor)) != nullptr) return false;
    if (!Node::of(tensor).inputs.empty() && seen.insert(tensor).second) found.push_back(tensor);
    return true;
  });
  return found;
}

/// Rearranges `value` as the source of `view`, if the view shows each element of that once.
std::optional<Tensor> undo_view(const Tensor& view, const Tensor& value) {
  const Shape& source = shape_of(input_of(view));
  if (element_count(source) != element_count(shape_of(view))) return std::nullopt;
  // Where an element is shown twice or never, the transpose has a sum or a condition.
  const Tensor shown = input("", type_of(value));
  const Tensor inverse = transpose_view(*as_view(view), source, shown);
  if (same(inverse, shown)) return value;
  if (as_view(inverse) == nullptr || !same(input_of(inverse), shown)) return std::nullopt;
  return reindex(value, source, as_view(inverse)->indices);
}

/// Gives a recipe to each weight that `tensor` holds whole, given that `value` equals `tensor`.
void record_recipes(const Tensor& tensor, const Tensor& value) {
  std::vector<std::pair<Tensor, Tensor>> pending{{tensor, value}};
  while (!pending.empty()) {
    const auto [packed, copy] = pending.back();
    pending.pop_back();
    if (Weight* weight = weight_of(packed); weight != nullptr && weight->is_releasable) {
      if (weight->array.memory && weight->array.size() > known_values_limit) weight->recipe = copy;
    } else if (as_composite(packed, ops::pack_panels_name) != nullptr) {
      pending.emplace_back(input_of(packed), ops::unpack_panels(Node::of(packed), copy));
    } else if (is_map(packed, MapOp::Copy)) {
      pending.emplace_back(input_of(packed), copy);
    } else if (const auto* concat = as<Concat>(packed)) {
      const Tensors& pieces = Node::of(packed).inputs;
      const auto size = [&](const Tensor& piece) { return shape_of(piece)[concat->axis]; };
      const Tensors copies = split(copy, map_each(pieces, size), concat->axis);
      for (int n = 0; n < count(pieces); ++n) pending.emplace_back(pieces[n], copies[n]);
    } else if (const auto source =
                   as_view(packed) != nullptr ? undo_view(packed, copy) : std::nullopt) {
      pending.emplace_back(input_of(packed), *source);
    }
  }
}

/// Computes `values`, and releases weights along the way.
class FoldingRun {
 public:
  FoldingRun(Tensors values, TensorSet still_needed)
      : values_(std::move(values)), still_needed_(std::move(still_needed)) {}

  Tensors run(const CompileFoldingPlan& compile, int threads) {
    const std::unique_ptr<Executable> executable = compile(with_weights_as_inputs());
    const Plan& plan = executable->plan();
    remaining_reads_.resize(plan.buffers.size());
    for (const Step& step : plan.steps) {
      for (const int buffer : step.reads) ++remaining_reads_[buffer];
    }
    inputs_ = map_each(weights_,
                       [](const Tensor& weight) { return stored_array_of(weight).on(nullptr); });
    std::vector<Array> outputs = allocate_together(map_each(values_, type_of));
    results_ = map_each(outputs, [](const Array& array) { return constant(array); });
    executable->run_into(inputs_, outputs, {}, {threads, [&](int step, const Workspace&) {
                                                  release_after(plan, plan.steps[step]);
                                                }});
    return results_;
  }

 private:
  /// Weights become inputs because an input can be dropped while the plan runs, and a constant
  /// cannot.
  Function with_weights_as_inputs() {
    Tensors placeholders;
    Function function = rewrite(restore_weights({{}, values_}),
                                [&](const Node& node, const Renaming&) -> std::optional<Tensors> {
                                  const Weight* weight = weight_of(node.result());
                                  if (weight == nullptr || weight->array.size() <= 1) {
                                    return std::nullopt;
                                  }
                                  weights_.push_back(node.result());
                                  placeholders.push_back(input("", node.types[0]));
                                  return Tensors{placeholders.back()};
                                });
    function.inputs = placeholders;
    return function;
  }

  void release_after(const Plan& plan, const Step& step) {
    for (const int buffer : step.writes) {
      const PlanBuffer& written = plan.buffers[buffer];
      if (written.role != PlanBuffer::Role::Output) continue;
      record_recipes(values_[written.position], results_[written.position]);
    }
    for (const int buffer : step.reads) {
      const PlanBuffer& read = plan.buffers[buffer];
      if (--remaining_reads_[buffer] > 0 || read.role != PlanBuffer::Role::Input) continue;
      const Tensor& original = weights_[read.position];
      inputs_[read.position].memory.reset();
      if (Node::is_set(weight_of(original)->recipe) && !still_needed_.contains(original)) {
        weight_of(original)->array.memory.reset();
      }
    }
  }

  const Tensors values_;
  const TensorSet still_needed_;
  Tensors weights_;
  std::vector<Array> inputs_;
  std::vector<int> remaining_reads_;
  Tensors results_;
};

/// The constants that the function reads by some other way than through `values`.
TensorSet constants_outside(const Function& function, const Tensors& values) {
  const TensorSet inside(values.begin(), values.end());
  TensorSet constants;
  const auto is_inside = [&](const Tensor& tensor) { return inside.contains(tensor); };
  for (const Node* node : topological_order(function.outputs, is_inside)) {
    if (node->as<Constant>() != nullptr) constants.insert(node->result());
  }
  return constants;
}

/// Moves a weight in place, so that specialisations share it and the host's memory is freed. Small
/// weights stay on the host, where passes read them.
void move_weight(const Tensor& tensor, Device* device) {
  Array& array = weight_of(tensor)->array;
  if (array.size() > known_values_limit && array.dtype != DType::String) array = array.on(device);
}

/// A digest for each node that depends only on weights, of all that it is computed from.
TensorMap<std::string> digests_of(const Tensors& values) {
  TensorMap<std::string> digests;
  for (const Node* node : topological_order(values)) {
    std::string description = describe(*node);
    for (const Tensor& operand : node->inputs) description += digests.at(operand);
    for (int n = 0; n < count(node->types); ++n) {
      digests.emplace(node->result(n), digest(text("{} {}", n, description)));
    }
  }
  return digests;
}

/// The values that come from a weight which is known by its serial, and from no registered
/// function, which could be replaced. Sharing any other would have one model hold on to another's
/// memory.
TensorSet worth_sharing(const Tensors& values) {
  TensorSet weighty;
  TensorSet foreign;
  for (const Node* node : topological_order(values)) {
    const auto reads = [&](const TensorSet& tensors) {
      return std::ranges::any_of(node->inputs,
                                 [&](const Tensor& x) { return tensors.contains(x); });
    };
    const Weight* weight = weight_of(node->result());
    const Tensors results = node->results();
    if (is_map(results[0], MapOp::Call) || reads(foreign)) {
      foreign.insert(results.begin(), results.end());
    } else if (weight != nullptr ? weight->array.size() > known_values_limit : reads(weighty)) {
      weighty.insert(results.begin(), results.end());
    }
  }
  return weighty;
}

/// The folded values that some program still has, by their device and their digest.
class FoldedValues {
 public:
  using Key = std::pair<Device*, std::string>;

  /// The table is never destroyed, since other threads may still be compiling when the process
  /// exits.
  static FoldedValues& get() {
    static auto* const values = new FoldedValues;
    return *values;
  }

  std::shared_ptr<const Node> find(const Key& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = values_.find(key);
    return found == values_.end() ? nullptr : found->second.lock();
  }

  void add(Key key, const Tensor& value) {
    const std::scoped_lock lock(mutex_);
    values_.insert_or_assign(std::move(key), Node::of(value).weak_from_this());
  }

  void forget_unused() {
    const std::scoped_lock lock(mutex_);
    std::erase_if(values_, [](const auto& entry) { return entry.second.expired(); });
  }

 private:
  std::mutex mutex_;
  std::map<Key, std::weak_ptr<const Node>> values_;
};

}  // namespace

Function fold_constants(const Function& function, const CompileFoldingPlan& compile, int threads,
                        Device* device) {
  const Tensors values = find_foldable_values(function);
  const TensorMap<std::string> digests = digests_of(values);
  FoldedValues& known = FoldedValues::get();
  known.forget_unused();
  TensorMap<Tensor> folded;
  Tensors missing;
  for (const Tensor& value : values) {
    if (const auto found = known.find({device, digests.at(value)})) {
      folded.emplace(value, found->result());
    } else {
      missing.push_back(value);
    }
  }
  if (!missing.empty()) {
    const Tensors results =
        FoldingRun(missing, constants_outside(function, values)).run(compile, threads);
    const TensorSet shared = worth_sharing(missing);
    for (int n = 0; n < count(missing); ++n) {
      move_weight(results[n], device);
      folded.emplace(missing[n], results[n]);
      if (shared.contains(missing[n])) known.add({device, digests.at(missing[n])}, results[n]);
    }
  }
  Function rest = restore_weights(rewrite(function, [&](const Node& node, const Renaming&) {
    const auto is_folded = [&](const Tensor& result) { return folded.contains(result); };
    const auto value = [&](const Tensor& x) { return is_folded(x) ? folded.at(x) : x; };
    const Tensors results = node.results();
    return std::ranges::any_of(results, is_folded) ? std::optional(map_each(results, value))
                                                   : std::nullopt;
  }));
  for (const Node* node : device != nullptr ? topological_order(rest.outputs) : Nodes()) {
    const Weight* weight = weight_of(node->result());
    if (weight != nullptr && weight->is_releasable) move_weight(node->result(), device);
  }
  return rest;
}

Function restore_weights(const Function& function) {
  return rewrite(function, [](const Node& node, const Renaming&) -> std::optional<Tensors> {
    const Weight* weight = weight_of(node.result());
    if (weight == nullptr || weight->array.memory) return std::nullopt;
    return Tensors{weight->recipe};
  });
}

Function with_own_weights(const Function& function) {
  return rewrite(restore_weights(function),
                 [](const Node& node, const Renaming&) -> std::optional<Tensors> {
                   if (node.as<Constant>() == nullptr) return std::nullopt;
                   return Tensors{constant(stored_array_of(node.result()))};
                 });
}

}  // namespace plait
