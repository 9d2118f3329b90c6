#include "compiler/in_place.h"

#include "base/text.h"
#include "graph/control_flow.h"
#include "graph/printer.h"

namespace plait {
namespace {

/// A user's code could look at the state while it is half written.
bool runs_foreign_code(const Node& step) {
  const auto is_call = [](const Node* node) { return is_map(node->result(), MapOp::Call); };
  const auto* group = step.as<Group>();
  return (is_host_step(step) && !is_collective(step) && step.as<Bind>() == nullptr) ||
         (group != nullptr && std::ranges::any_of(nodes_within(group->body), is_call));
}

/// Whether a step reads each element of `old` only to compute the same position of its results.
bool reads_in_step_with_writes(const Node& step, const Tensor& old) {
  if (step.as<Group>() == nullptr) return false;
  const Group& group = *step.as<Group>();
  if (group.schedule == Schedule::Interpreted || group.schedule == Schedule::InPlaceConcat)
    return false;
  TensorSet derived;
  for (int n = 0; n < count(step.inputs); ++n) {
    if (same(step.inputs[n], old)) derived.insert(group.body.inputs[n]);
  }
  if (derived.empty()) return true;
  const auto is_derived = [&](const Tensor& tensor) { return derived.contains(tensor); };
  for (const Node* node : topological_order(group.body.outputs)) {
    if (node->as<Reduce>() != nullptr && step.types.size() > 1) return false;
    if (std::ranges::none_of(node->inputs, is_derived)) continue;
    if (node->as<Map>() == nullptr) return false;
    derived.insert(node->result());
  }
  const auto is_alike = [&](const TensorType& type) { return type.shape == shape_of(old); };
  return (group.schedule == Schedule::Rows || group.schedule == Schedule::Contraction) &&
         std::ranges::all_of(step.types, is_alike);
}

class InPlaceFinder {
 public:
  InPlaceFinder(const Function& fused, const Nodes& order)
      : fused_(fused), order_(order), uses_(fused) {
    for (const Node* node : order) positions_.emplace(node, count(positions_));
  }

  InPlaceWrites find(const std::vector<Donation>& donations, const FailingSteps& failing) && {
    for (auto step = order_.rbegin(); step != order_.rend(); ++step) {
      for (const Tensor& result : (*step)->results()) share_with_base(result);
    }
    if (donations.empty()) return std::move(found_);
    const std::unordered_set<const Node*> may_fail = failing.in(order_);
    for (const Node* node : order_) {
      runs_foreign_code_ |= runs_foreign_code(*node);
      if (may_fail.contains(node) || is_host_step(*node)) last_to_fail_ = positions_.at(node);
    }
    for (const Donation& donation : donations) {
      const Tensor& output = fused_.outputs[donation.output];
      const Tensor& first = first_values_.contains(output) ? first_values_.at(output) : output;
      if (const char* reason = reason_to_copy(donation, first)) {
        found_.unused_donations.push_back({donation, reason});
      } else {
        const std::optional<Tensor> base = overwritable_base(first);
        found_.donations.emplace_back(donation).is_partial =
            base && same(*base, fused_.inputs[donation.input]);
        found_.overwriting.insert(first);
      }
    }
    return std::move(found_);
  }

 private:
  bool is_read_after(const Tensor& tensor, const Node& step) const {
    return std::ranges::any_of(uses_.users(tensor), [&](const Node* reader) {
      return positions_.at(reader) > positions_.at(&step);
    });
  }

  void share_with_base(const Tensor& result) {
    const std::optional<Tensor> base = overwritable_base(result);
    if (!base || uses_.is_output(*base) || is_read_after(*base, Node::of(result))) return;
    // Only these steps' results are sure to be row-major, and no part of a concatenation.
    const Group* writer = as<Group>(*base);
    if (writer != nullptr
            ? !contains(std::array{Schedule::Scatter, Schedule::Loop}, writer->schedule)
            : nested_functions(Node::of(*base)).empty()) {
      return;
    }
    const auto onward = found_.last_values.find(result);
    const Tensor last = onward != found_.last_values.end() ? onward->second : result;
    found_.last_values.emplace(*base, last);
    found_.overwriting.insert(result);
    first_values_.insert_or_assign(last, *base);
  }

  /// Gives null if the output can take the memory of the input. `first` is the first value that the
  /// output's buffer holds.
  const char* reason_to_copy(const Donation& donation, const Tensor& first) const {
    const Tensor& old = fused_.inputs[donation.input];
    const Node& writer = Node::of(first);
    const std::optional<Tensor> base = overwritable_base(first);
    const bool overwrites_old = base && same(*base, old);
    if (donation.is_carried) {
      if (!is_partial_write(fused_, donation)) return "it is not the old value with parts replaced";
      if (!overwrites_old) return "a later step reads the value between two writes";
    } else if (runs_foreign_code_) {
      return "the program has a branch, a loop, a print or a registered function";
    } else if (positions_.at(&writer) <= last_to_fail_) {
      return "the call could still fail afterwards";
    }
    if (is_read_after(old, writer)) return "a later step reads the old value";
    if (overwrites_old || reads_in_step_with_writes(writer, old)) return nullptr;
    return "it reads the old value at other positions";
  }

  const Function& fused_;
  const Nodes& order_;
  const Uses uses_;
  std::unordered_map<const Node*, int> positions_;
  /// For the last value of each buffer that several values share, the first.
  TensorMap<Tensor> first_values_;
  int last_to_fail_ = -1;
  bool runs_foreign_code_ = false;
  InPlaceWrites found_;
};

/// Whether only maps lead from a lookup to a result of its step, so that it checks every index.
bool is_read_whole(const Node& step, const Node& lookup) {
  const Nodes reached =
      topological_order(step.as<Group>()->body.outputs, [&](const Tensor& tensor) {
        return as<Map>(tensor) == nullptr && &Node::of(tensor) != &lookup;
      });
  return lookup.as<Gather>() != nullptr && contains(reached, &lookup);
}

/// Says how a step finds the positions along one indexed axis of `node`, and what they must be
/// below.
std::string describe_check(const Node& step, const Node& node, int number) {
  const int first_position = count(node.inputs) - count(indexed_axes(node));
  const Tensor& positions = node.inputs[first_position + number];
  std::string words = to_string(shape_of(node.inputs[0])[indexed_axes(node)[number]]);
  for (int n = 0; n < count(step.inputs); ++n) {
    const Node* parameter = &Node::of(step.as<Group>()->body.inputs[n]);
    const Nodes sources = topological_order({positions});
    const auto found = std::ranges::find(sources, parameter);
    if (found == sources.end()) continue;
    words += text(" {}={}.{}", found - sources.begin(), Node::of(step.inputs[n]).serial,
                  Node::result_of(step.inputs[n]));
  }
  return words + print({{}, {positions}}, /*with_origins=*/false);
}

/// The input of a kernel that its result number `position` may overwrite. The tasks of a loop all
/// read the initial value of what they share, so only what they divide can be overwritten.
std::optional<int> overwritable_input(const Group& group, int position) {
  const Tensor& result = group.body.outputs[position];
  if (group.schedule == Schedule::Loop) {
    const While& loop = *as<While>(result);
    const std::vector<int>& axes = loop.batch_axes.value();
    const bool is_shared = axes[position] == no_axis && std::ranges::max(axes) != no_axis;
    if (position >= loop.carried || is_shared) return std::nullopt;
  } else if (group.schedule != Schedule::Scatter || !as<Scatter>(result)->may_overwrite) {
    return std::nullopt;
  }
  const Tensor& base = input_of(result, position);
  return Uses(group.body).total(base) == 1 ? position_among(group.body.inputs, base) : std::nullopt;
}

}  // namespace

std::optional<Tensor> overwritable_base(const Tensor& result) {
  const Node& step = Node::of(result);
  const auto* group = step.as<Group>();
  const std::optional<int> position = group != nullptr
                                          ? overwritable_input(*group, Node::result_of(result))
                                          : earlier_version(result);
  if (!position) return std::nullopt;
  const Tensor& base = step.inputs[*position];
  const auto is_base = [&](const Tensor& operand) { return same(operand, base); };
  if (std::ranges::count_if(step.inputs, is_base) > 1) return std::nullopt;
  // Two results of a branch may come from one operand, and only the first can have its memory.
  for (int n = 0; step.as<Branch>() != nullptr && n < Node::result_of(result); ++n) {
    if (earlier_version(step.result(n)) == position) return std::nullopt;
  }
  return base;
}

bool is_partial_write(const Function& fused, const Donation& donation) {
  Tensor first = fused.outputs[donation.output];
  while (const std::optional<Tensor> base = overwritable_base(first)) first = *base;
  return same(first, fused.inputs[donation.input]);
}

InPlaceWrites find_in_place_writes(const Function& fused, const Nodes& order,
                                   const std::vector<Donation>& donations,
                                   const FailingSteps& failing) {
  return InPlaceFinder(fused, order).find(donations, failing);
}

FailingSteps::FailingSteps(const Function& fused) {
  for (const Node* step : topological_order(fused.outputs)) {
    if (step->as<Group>() == nullptr) continue;
    if (step->as<Group>()->schedule == Schedule::Library) checks_[step].push_back({"library"});
    // A loop checks positions of its own making, and must stay open to a cancellation.
    if (step->as<Group>()->schedule == Schedule::Loop) checks_[step].push_back({"loop"});
    for (const Node* node : topological_order(step->as<Group>()->body.outputs)) {
      if (node->as<Scatter>() != nullptr && node->as<Scatter>()->is_checked) continue;
      for (int number = 0; number < count(indexed_axes(*node)); ++number) {
        checks_[step].push_back(
            {describe_check(*step, *node, number), is_read_whole(*step, *node)});
      }
    }
  }
}

std::unordered_set<const Node*> FailingSteps::in(const Nodes& order) const {
  std::unordered_set<const Node*> steps;
  std::unordered_set<std::string_view> checked;
  for (const Node* step : order) {
    const auto found = checks_.find(step);
    if (found == checks_.end()) continue;
    for (const Check& check : found->second) {
      if (!checked.contains(check.description)) steps.insert(step);
      if (check.covers_every_index) checked.insert(check.description);
    }
  }
  return steps;
}

}  // namespace plait
