#include "compiler/planner.h"

#include "base/text.h"
#include "compiler/in_place.h"
#include "graph/control_flow.h"
#include "graph/primitives.h"
#include "graph/printer.h"
#include "passes/fusion/in_place_concats.h"
#include "passes/fusion/layouts.h"

namespace plait {
namespace {

/// "contract, add x2, erf": the operations that do work, in order of first appearance.
std::string summarize(const Nodes& nodes) {
  std::vector<std::pair<std::string, int>> counts;
  for (const Node* node : nodes) {
    if (node->inputs.empty() || node->as<Reindex>() != nullptr) continue;
    const std::string name = operation_name(*node);
    auto entry = std::ranges::find(counts, name, &std::pair<std::string, int>::first);
    if (entry == counts.end()) entry = counts.emplace(counts.end(), name, 0);
    ++entry->second;
  }
  if (counts.empty()) return "copy";
  return join(map_each(counts, [](const auto& entry) {
    return entry.second == 1 ? entry.first : text("{} x{}", entry.first, entry.second);
  }));
}

std::vector<std::string> origins_of(const Nodes& nodes) {
  std::vector<std::string> origins;
  std::unordered_set<std::string_view> seen{""};
  for (const Node* node : nodes) {
    if (!node->inputs.empty() && seen.insert(node->origin).second) origins.push_back(node->origin);
  }
  return origins;
}

/// Makes `body`, which `node` runs, read its constant operands directly, so that they can be
/// folded.
Function with_constants_inside(const Node& node, const Function& body) {
  const int skipped = count(node.inputs) - count(body.inputs);
  const auto* loop = node.as<While>();
  Renaming constants;
  for (int n = loop != nullptr ? loop->carried : 0; n < count(body.inputs); ++n) {
    const Tensor& operand = node.inputs[skipped + n];
    if (as<Constant>(operand) != nullptr) constants.set({body.inputs[n]}, {operand});
  }
  return with_renamed_inputs(body, constants);
}

/// One more than the highest symbol that the function or anything in it uses or binds.
int symbols_in(const Function& function) {
  int found = 0;
  for (const Node* node : topological_order(joined(function.inputs, function.outputs))) {
    for_each_expression(*node,
                        [&](const Expr& value) { found = std::max(found, symbols_needed(value)); });
    if (const auto* bind = node->as<Bind>()) found = std::max(found, bind->symbol + 1);
    if (const auto* group = node->as<Group>()) found = std::max(found, symbols_in(group->body));
    for (const Function* nested : nested_functions(*node))
      found = std::max(found, symbols_in(*nested));
  }
  return found;
}

class Planner {
 public:
  Planner(const Function& fused, const std::vector<Donation>& donations,
          const std::vector<Guard>& requirements, int64_t tile_bytes)
      : first_free_symbol_(symbols_in(fused)),
        layouts_(fused, first_free_symbol_),
        requirements_(requirements) {
    const FailingSteps failing(fused);
    const Nodes order = order_steps(fused, donations, failing);
    in_place_ = find_in_place_writes(fused, order, donations, failing);
    draft_.plan.donations = in_place_.donations;
    draft_.plan.unused_donations = in_place_.unused_donations;
    draft_.plan.thread_symbol = first_free_symbol_ + layouts_.symbols_added();
    draft_.plan.row_tile_symbol = draft_.plan.thread_symbol + 1;
    draft_.plan.output_types = map_each(fused.outputs, type_of);
    for (int n = 0; n < count(fused.inputs); ++n) {
      add_buffer(fused.inputs[n], PlanBuffer::Role::Input, n);
    }
    for (int n = 0; n < count(fused.outputs); ++n) {
      draft_.plan.outputs.push_back(add_buffer(fused.outputs[n], PlanBuffer::Role::Output, n));
    }
    for (const Node* node : order) add_node(*node);
    if (tile_bytes > 0) tile_depth_first(draft_, fused, steps_, tile_bytes);
  }

  Draft finish() && { return std::move(draft_); }

 private:
  void add_node(const Node& node) {
    if (is_in_place_concat(node)) {
      add_in_place_concat(node);
    } else if (node.as<Group>() != nullptr) {
      add_kernel(node);
    } else if (is_host_step(node)) {
      add_host_step(node);
    } else if (node.as<Constant>() != nullptr) {
      add_buffer(node.result(), PlanBuffer::Role::Constant, count(draft_.constants));
      draft_.constants.push_back(node.result());
    }
  }

  void add_in_place_concat(const Node& node) {
    const Group& group = *node.as<Group>();
    Step& step = add_step(node, topological_order(group.body.outputs), group.reasons);
    step.launch.kernel = "concat";
    step.host = InPlaceConcatStep();
    const int axis = concat_axis(node);
    Expr position = 0;
    for (const int piece : step.reads) {
      PlanBuffer& sub_buffer = draft_.plan.buffers[piece];
      sub_buffer.parent = step.writes[0];
      sub_buffer.start = position * layouts_.strides(node.result())[axis];
      position = position + sub_buffer.type.shape[axis];
    }
    if (!is_kv_cache(node)) return;
    const PlanBuffer& past = draft_.plan.buffers[step.reads[0]];
    draft_.plan.caches.push_back({past.position, draft_.plan.buffers[step.writes[0]].position, axis,
                                  past.type.shape[axis],
                                  layouts_.capacity(node.result()).atom()->id});
  }

  /// Gives a tensor a buffer, or finds the one that it has.
  int add_buffer(const Tensor& tensor, PlanBuffer::Role role, int position) {
    if (const auto last = in_place_.last_values.find(tensor); last != in_place_.last_values.end()) {
      const int shared = add_buffer(last->second, role, position);
      return buffers_[tensor] = shared;
    }
    const auto [entry, is_new] = buffers_.emplace(tensor, count(draft_.plan.buffers));
    if (is_new) draft_.plan.buffers.push_back({role, position, type_of(tensor)});
    return entry->second;
  }

  /// `inside` are the nodes that the step computes.
  Step& add_step(const Node& node, const Nodes& inside, const std::vector<std::string>& reasons) {
    Step& step =
        draft_.plan.steps.emplace_back(Step{{}, {}, {}, {}, summarize(inside), origins_of(inside)});
    steps_.push_back(&node);
    for (const Tensor& operand : node.inputs) step.reads.push_back(buffers_.at(operand));
    for (int n = 0; n < count(node.types); ++n) {
      step.writes.push_back(add_buffer(node.result(n), PlanBuffer::Role::Temporary, 0));
      draft_.plan.buffers[step.writes.back()].reason = reasons[n];
    }
    draft_.nested.push_back(map_each(nested_functions(node), [&](const Function* body) {
      return NestedFunction{with_constants_inside(node, *body), donations_to(node, *body)};
    }));
    return step;
  }

  /// A loop donates what it carries to its body, and a branch what it overwrites to its cases.
  /// Single elements are not worth it.
  std::vector<Donation> donations_to(const Node& node, const Function& body) const {
    const auto* loop = node.as<While>();
    std::vector<Donation> donations;
    for (int n = 0; n < count(node.types); ++n) {
      if (element_count(node.types[n].shape).bounds().high <= 1) continue;
      if (loop != nullptr && &body == &loop->body && n < loop->carried) {
        donations.push_back({n, n, /*is_carried=*/true});
      } else if (loop == nullptr && in_place_.overwriting.contains(node.result(n))) {
        const int operand =
            position_among(node.inputs, overwritable_base(node.result(n)).value()).value();
        donations.push_back({operand - 1, n, /*is_carried=*/true});
      }
    }
    return donations;
  }

  void add_kernel(const Node& node) {
    const Group& group = *node.as<Group>();
    const Nodes inside = group.schedule == Schedule::Loop ? nodes_within(group.body)
                                                          : topological_order(group.body.outputs);
    Step& step = add_step(node, inside, group.reasons);
    if (group.schedule == Schedule::Library) {
      step.operations =
          summarize(topological_order(as<Composite>(group.body.outputs[0])->body.outputs));
    }
    kernel::Request request{
        group, {}, {}, maximum(Expr::symbol(draft_.plan.thread_symbol, "threads"), 1)};
    for (const Tensor& stored : joined(node.inputs, node.results())) {
      request.strides.push_back(layouts_.strides(stored));
    }
    for (const Node* member : inside) {
      if (request.first_checks.contains(member)) continue;
      if (is_map(member->result(), MapOp::Call)) {
        step.scalar_functions.push_back(member->as<Map>()->function);
      }
      for (const int axis : indexed_axes(*member)) {
        request.first_checks.emplace(member, count(step.checks));
        step.checks.push_back({shape_of(member->inputs[0])[axis], member->origin});
      }
    }
    request.yields_to_failure = has_checks_ && overwrites_state(step);
    has_checks_ |= !step.checks.empty();
    draft_.requests.push_back(std::move(request));
  }

  bool overwrites_state(const Step& step) const {
    return std::ranges::any_of(draft_.plan.donations, [&](const Donation& donation) {
      return !donation.is_carried && contains(step.writes, draft_.plan.outputs[donation.output]);
    });
  }

  void add_host_step(const Node& node) {
    Step& step = add_step(node, {&node},
                          std::vector<std::string>(node.types.size(), "the runtime makes it"));
    step.launch.kernel = "host";
    if (const auto* call = node.as<Extern>()) {
      const std::vector<TensorType> stored = joined(map_each(node.inputs, type_of), node.types);
      step.host = ExternStep{call->name, call->attributes,
                             call->declared.empty() ? stored : call->declared};
      step.operations = "extern " + quote(call->name);
    } else if (const auto* loop = node.as<While>()) {
      step.host = WhileStep{loop->carried, loop->bound, is_counted(*loop)};
    } else if (const auto* bind = node.as<Bind>()) {
      std::vector<Guard> due = requirements_;
      std::erase_if(
          due, [&](const Guard& guard) { return symbols_needed(guard.value) != bind->symbol + 1; });
      step.host = BindStep{bind->symbol, std::move(due)};
    } else {
      step.host = BranchStep();
    }
  }

  const int first_free_symbol_;
  const Layouts layouts_;
  const std::vector<Guard>& requirements_;
  InPlaceWrites in_place_;
  TensorMap<int> buffers_;
  Nodes steps_;
  bool has_checks_ = false;
  Draft draft_;
};

}  // namespace

Draft draft_plan(const Function& fused, const std::vector<Donation>& donations,
                 const std::vector<Guard>& requirements, int64_t tile_bytes) {
  return Planner(fused, donations, requirements, tile_bytes).finish();
}

}  // namespace plait
