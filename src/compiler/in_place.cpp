#include "compiler/in_place.h"

#include "compiler/failing_steps.h"

namespace plait {
namespace {

/// A user's code could look at the state while it is half written.
bool runs_foreign_code(const Node& step) {
  const auto is_call = [](const Node* node) { return is_map(node->result(), MapOp::Call); };
  const auto* group = step.as<Group>();
  return (is_host_step(step) && !is_collective(step)) ||
         (group != nullptr && std::ranges::any_of(topological_order(group->body.outputs), is_call));
}

/// Whether a step reads each element of `old` only to compute the same position of its results.
bool reads_in_step_with_writes(const Node& step, const Tensor& old) {
  if (const std::optional<Tensor> base = overwritable_base(step); base && same(*base, old))
    return true;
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

  InPlaceWrites find(const std::vector<Donation>& donations) && {
    share_among_scatters();
    if (donations.empty()) return std::move(found_);
    const std::unordered_set<const Node*> may_fail = steps_that_may_fail(order_);
    for (const Node* node : order_) {
      runs_foreign_code_ |= runs_foreign_code(*node);
      if (may_fail.contains(node) || is_collective(*node)) last_to_fail_ = positions_.at(node);
    }
    for (const Donation& donation : donations) {
      if (const char* reason = reason_to_copy(donation)) {
        found_.unused_donations.push_back({donation, reason});
      } else {
        found_.donations.push_back(donation);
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

  void share_among_scatters() {
    for (auto step = order_.rbegin(); step != order_.rend(); ++step) {
      const std::optional<Tensor> base = overwritable_base(**step);
      const Group* writer = base ? as<Group>(*base) : nullptr;
      // Only a scatter's result is sure to be row-major, and no part of a concatenation.
      if (writer == nullptr || writer->schedule != Schedule::Scatter || uses_.is_output(*base) ||
          is_read_after(*base, **step)) {
        continue;
      }
      const auto onward = found_.last_values.find((*step)->result());
      const Tensor last = onward != found_.last_values.end() ? onward->second : (*step)->result();
      found_.last_values.emplace(*base, last);
      first_values_.insert_or_assign(last, *base);
    }
  }

  /// Null if the new state can take the memory of the old.
  const char* reason_to_copy(const Donation& donation) const {
    if (runs_foreign_code_)
      return "the program has a branch, a loop, a print or a registered function";
    const Tensor& old = fused_.inputs[donation.input];
    const Tensor& output = fused_.outputs[donation.output];
    const Node& writer =
        Node::of(first_values_.contains(output) ? first_values_.at(output) : output);
    if (positions_.at(&writer) <= last_to_fail_) return "the call could still fail afterwards";
    if (is_read_after(old, writer)) return "a later step reads the old value";
    if (!reads_in_step_with_writes(writer, old)) return "it reads the old value at other positions";
    return nullptr;
  }

  const Function& fused_;
  const Nodes& order_;
  const Uses uses_;
  std::unordered_map<const Node*, int> positions_;
  /// For the last value of each buffer that scatters share, the first.
  TensorMap<Tensor> first_values_;
  int last_to_fail_ = -1;
  bool runs_foreign_code_ = false;
  InPlaceWrites found_;
};

}  // namespace

std::optional<Tensor> overwritable_base(const Node& step) {
  const auto* group = step.as<Group>();
  if (group == nullptr || group->schedule != Schedule::Scatter) return std::nullopt;
  const Tensor& result = group->body.outputs[0];
  if (!as<Scatter>(result)->may_overwrite || Uses(group->body).total(input_of(result)) > 1)
    return std::nullopt;
  for (int n = 0; n < count(step.inputs); ++n) {
    if (same(group->body.inputs[n], input_of(result))) return step.inputs[n];
  }
  return std::nullopt;
}

InPlaceWrites find_in_place_writes(const Function& fused, const Nodes& order,
                                   const std::vector<Donation>& donations) {
  return InPlaceFinder(fused, order).find(donations);
}

}  // namespace plait
