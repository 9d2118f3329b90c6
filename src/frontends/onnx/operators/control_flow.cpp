#include "frontends/nesting.h"
#include "frontends/onnx/operators.h"
#include "frontends/values.h"
#include "graph/known_values.h"
#include "trace/staging.h"

namespace plait::onnx {
namespace {

using namespace ops;

Results translate_if(Call& call) {
  const Subgraph if_true = call.subgraph("then_branch");
  const Subgraph if_false = call.subgraph("else_branch");
  return choose_branch(call.tracer(), as_truth(call.input(0), "If"),
                       [&](bool truth) { return (truth ? if_true : if_false)({}); });
}

Tensors tensors_among(const Values& values, int first) {
  return map_each(part(values, first, count(values)), std::mem_fn(&Value::tensor));
}

void check_body_outputs(const Values& outputs, int least) {
  if (count(outputs) >= least) return;
  fail<FormatError>("the body has {} outputs, but must have at least {}", outputs.size(), least);
}

Results translate_loop(Call& call) {
  const Subgraph body = call.subgraph("body");
  const Values initial = call.values(2);
  const auto round = [&](const Tensor& number, const Values& state) -> RoundResults {
    const Values outputs = body(joined({number, to_tensor(true)}, state));
    check_body_outputs(outputs, 1 + count(state));
    return {as_truth(outputs[0].tensor(), "Loop"), part(outputs, 1, 1 + count(state)),
            tensors_among(outputs, 1 + count(state))};
  };
  std::optional<Tensor> limit;
  if (call.has_input(0)) limit = reshape(as_int64(call.input(0), "the trip count"), {});
  const Tensor starts = call.has_input(1) ? as_truth(call.input(1), "Loop") : to_tensor(true);
  return loop_over(call.tracer(), {limit, starts, initial, round});
}

/// The size that the first axes of `tensors` share.
Expr common_length(const Tensors& tensors) {
  for (const Tensor& tensor : tensors) {
    if (rank_of(tensor) > 0 && assume_equal(shape_of(tensor)[0], shape_of(tensors[0])[0])) continue;
    fail<ArgumentError>("the scanned inputs must have one length: {}",
                        join(map_each(tensors, type_of)));
  }
  return shape_of(tensors[0])[0];
}

/// Runs `body` on the state and on one slice of each of `scanned`, for the first `rounds` slices.
/// An input that goes backwards starts at the last of those.
Values scan_slices(Tracer& tracer, const Subgraph& body, const Values& initial,
                   const Tensors& scanned, const Sizes& backwards, const Tensor& rounds) {
  const auto round = [&](const Tensor& number, Values arguments) -> RoundResults {
    for (int n = 0; n < count(scanned); ++n) {
      arguments.emplace_back(take(scanned[n], backwards[n] != 0 ? rounds - 1 - number : number, 0));
    }
    const Values outputs = body(arguments);
    check_body_outputs(outputs, count(initial));
    return {to_tensor(true), part(outputs, 0, count(initial)),
            tensors_among(outputs, count(initial))};
  };
  return loop_over(tracer, {rounds, to_tensor(true), initial, round});
}

Sizes one_for_each(Call& call, std::string_view name, int wanted) {
  Sizes list = call.find<Sizes>(name).value_or(Sizes(wanted));
  if (count(list) == wanted) return list;
  fail<FormatError>("the attribute {} must have {} entries", quote(name), wanted);
}

/// How many of `inputs` are the state.
int scan_state_count(Call& call, const Values& inputs) {
  const auto scanned = call.required<int64_t>("num_scan_inputs");
  if (scanned >= 1 && scanned <= count(inputs)) return count(inputs) - static_cast<int>(scanned);
  fail<FormatError>("num_scan_inputs is {}, but there are {} inputs", scanned, inputs.size());
}

/// In opset 8 everything has a batch axis, and each sample has a length of its own.
Results translate_batched_scan(Call& call) {
  const Subgraph body = call.subgraph("body");
  const Values inputs = call.values(1);
  const int states = scan_state_count(call, inputs);
  const Sizes backwards = one_for_each(call, "directions", count(inputs) - states);
  const auto scan_sample = [&](const Values& sample) {
    const Tensors scanned = tensors_among(part(sample, 0, count(inputs)), states);
    const Expr length = common_length(scanned);
    const Tensor rounds = call.has_input(0) ? sample.back().tensor() : size_value(length);
    Values results =
        scan_slices(call.tracer(), body, part(sample, 0, states), scanned, backwards, rounds);
    for (int n = states; n < count(results); ++n) {
      const Tensor y = results[n].tensor();
      Shape shape = shape_of(y);
      shape[0] = length;
      const Indices at = identity_indices(shape);
      results[n] = reindex_or(y, shape, at, {shape_of(y)[0] - 1 - at[0]}, scalar_like(y, 0));
    }
    return results;
  };
  Tensors batched = tensors_among(inputs, 0);
  if (call.has_input(0)) batched.push_back(as_int64(call.input(0), "sequence_lens"));
  return scan_slices(call.tracer(), scan_sample, {}, batched, Sizes(batched.size()),
                     size_value(common_length(batched)));
}

Results translate_scan(Call& call) {
  if (call.opset() < 9) return translate_batched_scan(call);
  const Values inputs = call.values(0);
  const int states = scan_state_count(call, inputs);
  Tensors scanned = tensors_among(inputs, states);
  const Sizes input_axes = one_for_each(call, "scan_input_axes", count(scanned));
  for (int n = 0; n < count(scanned); ++n) scanned[n] = moveaxis(scanned[n], input_axes[n], 0);
  Values results = scan_slices(call.tracer(), call.subgraph("body"), part(inputs, 0, states),
                               scanned, one_for_each(call, "scan_input_directions", count(scanned)),
                               size_value(common_length(scanned)));
  const Sizes axes = one_for_each(call, "scan_output_axes", count(results) - states);
  const Sizes backwards = one_for_each(call, "scan_output_directions", count(axes));
  for (int n = 0; n < count(axes); ++n) {
    const Tensor stacked = results[states + n].tensor();
    results[states + n] = moveaxis(backwards[n] != 0 ? flip(stacked, 0) : stacked, 0, axes[n]);
  }
  return results;
}

/// The body's tensors for the tensors at one position.
using MappedElements = std::function<Tensors(const Tensor& position)>;

/// Appends to plain lists, because each `inserted` would go through the whole sequence again.
Values map_listed(int64_t length, int outputs, const MappedElements& elements_at) {
  std::vector<Tensors> lists(outputs);
  for (int64_t position = 0; position < length; ++position) {
    const Tensors elements = elements_at(size_value(position));
    for (int n = 0; n < outputs; ++n) {
      lists[n].push_back(elements[n]);
      if (elements[n].dtype() == lists[n][0].dtype()) continue;
      fail<ArgumentError>("the element types differ: {} and {}", lists[n][0].dtype(),
                          elements[n].dtype());
    }
  }
  return map_each(lists, [](const Tensors& list) { return Value(Sequence{list}); });
}

Values map_in_loop(Tracer& tracer, const Expr& length, int outputs,
                   const MappedElements& elements_at) {
  const auto round = [&](const Tensor& number, Values mapped) -> RoundResults {
    const Tensors elements = elements_at(number);
    for (int n = 0; n < outputs; ++n) {
      mapped[n] = inserted(mapped[n].sequence_to_append_to(), elements[n], std::nullopt);
    }
    return {to_tensor(true), mapped};
  };
  const Values empty(outputs, Sequence{Tensors()});
  return loop_over(tracer, {size_value(length), to_tensor(true), empty, round});
}

Results translate_sequence_map(Call& call) {
  const Subgraph body = call.subgraph("body");
  const Expr length = length_of(call.value(0).sequence());
  const Values inputs = call.values(0);
  bool is_listed = true;
  for (const Value& input : inputs) {
    const auto* sequence = std::get_if<Sequence>(&input.contents);
    if (sequence == nullptr) continue;
    if (!assume_equal(length_of(*sequence), length)) {
      throw ArgumentError("the sequences must have one length");
    }
    is_listed = is_listed && sequence->list;
  }
  const int outputs = call.output_count();
  const auto elements_at = [&](const Tensor& position) {
    const Values results = body(map_each(inputs, [&](const Value& input) {
      const auto* sequence = std::get_if<Sequence>(&input.contents);
      return sequence != nullptr ? tensor_at(*sequence, position) : input;
    }));
    check_body_outputs(results, outputs);
    return tensors_among(part(results, 0, outputs), 0);
  };
  return is_listed ? map_listed(length.offset(), outputs, elements_at)
                   : map_in_loop(call.tracer(), length, outputs, elements_at);
}

}  // namespace

OperatorTable control_flow_operators() {
  return {
      {"If", translate_if},
      {"Loop", translate_loop},
      {"Scan", translate_scan},
      {"SequenceMap", translate_sequence_map},
  };
}

}  // namespace plait::onnx
