#include "compiler/constant_folding.h"

#include <map>
#include <tuple>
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

/// Lists the views that lead from `source` to `tensor`, if nothing else does.
std::optional<std::vector<PlainView>> views_between(const Tensor& source, Tensor tensor) {
  std::vector<PlainView> views;
  for (; as_view(tensor) != nullptr; tensor = Tensor(input_of(tensor))) {
    views.insert(views.begin(), {shape_of(tensor), as_view(tensor)->indices});
  }
  return same(tensor, source) ? std::optional(views) : std::nullopt;
}

/// Finds a recipe for each of the releasable `inputs` that `value` holds whole.
std::vector<WeightRecipe> find_recipes(const Tensor& value, const TensorMap<int>& inputs) {
  const Tensor result = input("", type_of(value));
  std::vector<WeightRecipe> recipes;
  std::vector<std::pair<Tensor, Tensor>> pending{{value, result}};
  while (!pending.empty()) {
    const auto [packed, copy] = pending.back();
    pending.pop_back();
    if (const Weight* weight = weight_of(packed); weight != nullptr && weight->is_releasable) {
      if (!weight->array.memory || weight->array.size() <= known_values_limit) continue;
      if (auto views = views_between(result, copy)) recipes.push_back({inputs.at(packed), *views});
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
  return recipes;
}

/// Weights become inputs because an input can be dropped while the plan runs, and a constant
/// cannot. They are added to `weights`.
Function with_weights_as_inputs(const Tensors& values, Tensors& weights) {
  Tensors placeholders;
  const auto replace = [&](const Node& node, const Renaming&) -> std::optional<Tensors> {
    const Weight* weight = weight_of(node.result());
    if (weight == nullptr || weight->array.size() <= 1) return std::nullopt;
    weights.push_back(node.result());
    return Tensors{placeholders.emplace_back(input("", node.types[0]))};
  };
  const Tensors outputs = rewrite(restore_weights({{}, values}), replace).outputs;
  return {placeholders, outputs};
}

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
    std::string description = describe(*node, digest_of);
    for (const Tensor& operand : node->inputs) description += digests.at(operand);
    for (int n = 0; n < count(node->types); ++n) {
      digests.emplace(node->result(n), digest(text("{} {}", n, description)));
    }
  }
  return digests;
}

/// Gives the first large weight that each value comes from. Sharing a value among programs that
/// have no weight in common would have one model hold on to another's memory. A value has no anchor
/// if it comes from a registered function, which could be replaced.
TensorMap<Tensor> anchors_of(const Tensors& values) {
  TensorMap<Tensor> anchors;
  TensorSet foreign;
  for (const Node* node : topological_order(values)) {
    const auto anchored =
        std::ranges::find_if(node->inputs, [&](const Tensor& x) { return anchors.contains(x); });
    const bool is_foreign =
        is_map(node->result(), MapOp::Call) ||
        std::ranges::any_of(node->inputs, [&](const Tensor& x) { return foreign.contains(x); });
    for (const Tensor& result : node->results()) {
      const Weight* weight = weight_of(result);
      if (is_foreign) {
        foreign.insert(result);
      } else if (weight != nullptr && weight->array.size() > known_values_limit) {
        anchors.emplace(result, result);
      } else if (anchored != node->inputs.end()) {
        anchors.emplace(result, anchors.at(*anchored));
      }
    }
  }
  return anchors;
}

/// The folded values that some program still has, by their device, their digest and the serial of
/// their anchor.
class FoldedValues {
 public:
  using Key = std::tuple<Device*, std::string, uint64_t>;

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

void give_recipes(const Folding& folding, int output, const Tensor& result) {
  for (const auto& [position, views] : folding.values[output].recipes) {
    Tensor recipe = result;
    for (const auto& [shape, indices] : views) recipe = reindex(recipe, shape, indices);
    weight_of(folding.inputs[position])->recipe = recipe;
  }
}

Folding plan_folding(const Tensors& values, const TensorSet& still_needed,
                     const TensorMap<std::string>& digests, const TensorMap<Tensor>& anchors,
                     const FoldingSteps& steps) {
  Folding folding;
  folding.executable = steps.compile(with_weights_as_inputs(values, folding.inputs));
  TensorMap<int> positions;
  for (int n = 0; n < count(folding.inputs); ++n) {
    positions.emplace(folding.inputs[n], n);
    if (still_needed.contains(folding.inputs[n])) folding.still_needed.push_back(n);
  }
  for (const Tensor& value : values) {
    std::optional<int> anchor;
    if (anchors.contains(value)) {
      // An anchor that has been released is no input of the plan, but still has its serial.
      const auto [entry, is_new] = positions.emplace(anchors.at(value), count(folding.inputs));
      if (is_new) folding.inputs.push_back(entry->first);
      anchor = entry->second;
    }
    folding.values.push_back({find_recipes(value, positions), digests.at(value), anchor});
  }
  return folding;
}

}  // namespace

Tensors run_folding(const Folding& folding, int threads, Device* device) {
  FoldedValues::get().forget_unused();
  const Plan& plan = folding.executable->plan();
  std::vector<int> remaining_reads(plan.buffers.size());
  for (const Step& step : plan.steps) {
    for (const int buffer : step.reads) ++remaining_reads[buffer];
  }
  std::vector<Array> inputs = map_each(folding.inputs, [](const Tensor& x) {
    const Array& array = weight_of(x)->array;
    return array.memory ? array.on(nullptr) : Array();
  });
  std::vector<Array> outputs = allocate_together(plan.output_types);
  Tensors results = map_each(outputs, [](const Array& array) { return constant(array); });
  const auto release_after = [&](int position, const Workspace&) {
    for (const int buffer : plan.steps[position].writes) {
      const PlanBuffer& written = plan.buffers[buffer];
      if (written.role != PlanBuffer::Role::Output) continue;
      give_recipes(folding, written.position, results[written.position]);
    }
    for (const int buffer : plan.steps[position].reads) {
      const PlanBuffer& read = plan.buffers[buffer];
      if (--remaining_reads[buffer] > 0 || read.role != PlanBuffer::Role::Input) continue;
      inputs[read.position].memory.reset();
      Weight& original = *weight_of(folding.inputs[read.position]);
      if (Node::is_set(original.recipe) &&
          !std::ranges::binary_search(folding.still_needed, read.position)) {
        original.array.memory.reset();
      }
    }
  };
  folding.executable->run_into(inputs, outputs, {}, {threads, release_after});
  for (int n = 0; n < count(results); ++n) {
    move_weight(results[n], device);
    const FoldedValue& value = folding.values[n];
    if (!value.anchor) continue;
    const uint64_t serial = weight_of(folding.inputs[*value.anchor])->serial;
    FoldedValues::get().add({device, value.digest, serial}, results[n]);
  }
  return results;
}

bool is_folded_already(const FoldedValue& value, const Tensor& anchor) {
  return FoldedValues::get().find({nullptr, value.digest, weight_of(anchor)->serial}) != nullptr;
}

Array holding_its_node(const Tensor& weight) {
  Array array = stored_array_of(weight);
  array.memory =
      Memory(std::make_shared<std::pair<Memory, Tensor>>(array.memory, weight), array.data());
  return array;
}

Function fold_constants(const Function& function, const FoldingSteps& steps, Device* device) {
  const Tensors values = find_foldable_values(function);
  const TensorMap<std::string> digests = digests_of(values);
  const TensorMap<Tensor> anchors = anchors_of(values);
  TensorMap<Tensor> folded;
  Tensors missing;
  for (const Tensor& value : values) {
    const auto found = anchors.contains(value)
                           ? FoldedValues::get().find(
                                 {device, digests.at(value), weight_of(anchors.at(value))->serial})
                           : nullptr;
    if (found) {
      folded.emplace(value, found->result());
    } else {
      missing.push_back(value);
    }
  }
  if (!missing.empty()) {
    const Tensors results = steps.run(
        plan_folding(missing, constants_outside(function, values), digests, anchors, steps));
    for (int n = 0; n < count(missing); ++n) folded.emplace(missing[n], results[n]);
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
