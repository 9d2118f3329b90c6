#include "autodiff/reverse.h"
#include "autodiff/rules.h"
#include "base/text.h"
#include "graph/traversal.h"
#include "plait/transforms.h"
#include "trace/staging.h"

namespace plait {
namespace {

/// The attributes of a custom composite, which keep CSE from merging nodes with different rules.
struct RuleIdentity {
  uint64_t serial;
};
std::string to_string(const RuleIdentity& rule) { return text("rule {}", rule.serial); }

thread_local Tensors custom_arguments;
thread_local bool is_surveying_rule = false;

/// A user's rule, with what it takes to call it once the trace that it was written in has ended.
struct CustomRule {
  /// `all` are the arguments, the results and their cotangents.
  Tensors apply(const Tensors& all) const {
    const int first_cotangent = arguments + results;
    const Tensors inputs = part(all, 0, arguments);
    return checked_like(
        rule(inputs, part(all, arguments, first_cotangent), part(all, first_cotangent)), inputs,
        "cotangent");
  }

  Staged stage_on(const Tensors& placeholders) const {
    const auto dense = [&](const Tensors& all) {
      return or_zeros(apply(all), part(all, 0, arguments));
    };
    return stage(placeholders, dense, {.runs_once = true});
  }

  /// Traces the rule once, only to learn which traced tensors it reads from around it. Those must
  /// be operands of the node, for `vmap` to batch them and for a loop to keep them.
  void find_captures(const Tensors& inputs, const Tensors& outputs) {
    // A rule may call the function that it belongs to.
    if (is_surveying_rule) return;
    const ScopedValue<bool> surveying(is_surveying_rule, true);
    try {
      captured = stage_on(placeholders_like(joined(inputs, joined(outputs, outputs)))).captured;
    } catch (const CancelledError&) {
      throw;
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // A rule that fails is an error only if a derivative is taken, and it will fail again then.
    }
    std::erase_if(captured, [](const Tensor& tensor) { return !tensor.is_traced(); });
  }

  Tensors operator()(const Backward& backward) const {
    const int first_captured = count(backward.inputs) - count(captured);
    if (contains(part(backward.wanted, arguments, first_captured), true)) {
      throw ArgumentError(
          "custom_vjp: a tensor to differentiate is captured by the function: pass it as an "
          "argument");
    }
    const Tensors outputs = part(backward.results, effects, effects + results);
    const Tensors cotangents =
        or_zeros(part(backward.cotangents, effects, effects + results), outputs);
    const Tensors all = joined(part(backward.inputs, 0, arguments), joined(outputs, cotangents));
    if (captured.empty()) return apply(all);
    TensorMap<Tensor> current;
    for (int n = 0; n < count(captured); ++n)
      current.emplace(captured[n], backward.inputs[first_captured + n]);
    const Staged staged = stage_on(stand_ins(all));
    const Tensors others = map_each(staged.captured, [&](const Tensor& tensor) {
      return current.contains(tensor) ? current.at(tensor) : tensor;
    });
    return staged.commit(call(staged.function, joined(all, others)));
  }

  BackwardRule rule;
  int arguments;
  int effects;
  int results;
  /// What the rule captured, as it was in the rule's own trace. These are the node's last operands.
  Tensors captured = {};
};

}  // namespace

Tensors checked_like(Tensors given, const Tensors& models, std::string_view what) {
  if (given.size() != models.size()) {
    fail<ArgumentError>("expected {} {}s, got {}", models.size(), what, given.size());
  }
  for (int n = 0; n < count(given); ++n) {
    if (!is_inexact(models[n].dtype())) given[n] = {};
    if (Node::is_set(given[n])) given[n] = in_type_of(given[n], models[n], text("{} {}", what, n));
  }
  return given;
}

bool has_custom_derivative(const Tensor& tensor) {
  return std::ranges::any_of(custom_arguments, [&](const Tensor& x) { return same(x, tensor); });
}

TensorFunction custom_vjp(TensorFunction function, BackwardRule rule) {
  return [function = std::move(function), rule = std::move(rule)](const Tensors& arguments) {
    if (!is_staging()) return function(arguments);
    const Staged staged = [&] {
      const Tensors placeholders = stand_ins(arguments);
      const ScopedValue<Tensors> scope(custom_arguments, joined(custom_arguments, placeholders));
      return stage(placeholders, function, {.runs_once = true});
    }();
    Function body = staged.function;
    if (body.outputs.empty()) return Tensors();
    CustomRule derivative{rule, count(arguments), staged.effect_count, staged.result_count};
    // Elsewhere what a rule captures still has its value when the rule runs.
    if (is_inside_vmap || is_in_formula || !runs_once()) {
      derivative.find_captures(arguments, staged.results_among(body.outputs));
    }
    body.inputs = joined(body.inputs, placeholders_like(derivative.captured));
    const Composite whole{
        std::string(custom_name), RuleIdentity{Node::next_serial()}, body, {}, derivative};
    return staged.commit(Node::make(whole,
                                    joined(arguments, joined(staged.captured, derivative.captured)),
                                    map_each(body.outputs, type_of)));
  };
}

/// The rule is linear in its tangents, so its reverse derivative for those is the function's.
TensorFunction custom_jvp(TensorFunction function, ForwardRule rule) {
  const auto transposed = [rule = std::move(rule)](const Tensors& arguments, const Tensors& results,
                                                   const Tensors& cotangents) {
    const auto linear = [&](const Tensors& tangents) {
      return or_zeros(checked_like(rule(arguments, results, tangents), results, "tangent"),
                      results);
    };
    return vjp(linear, or_zeros({}, arguments)).pull_back(cotangents);
  };
  return custom_vjp(std::move(function), transposed);
}

}  // namespace plait
