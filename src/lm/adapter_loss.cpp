#include <numeric>

#include "base/containers.h"
#include "base/text.h"
#include "lm/engine.h"
#include "plait/creation.h"
#include "plait/elementwise.h"
#include "plait/layers.h"
#include "plait/linear_algebra.h"
#include "plait/manipulation.h"
#include "plait/transforms.h"

// Examples of like length go through the model together, padded at their ends. Each such
// *microbatch* adds its share to the loss and to the gradients.

namespace plait::lm {
namespace {

/// A microbatch has at most so many tokens, unless it is one example.
constexpr int64_t microbatch_tokens = 256;

/// The adapter's weights follow these, and then the sums of their gradients so far.
enum LossInput : uint8_t { BatchTokens, BatchWanted, BatchTargets, BatchShare, LossInputCount };

std::vector<TensorInfo> loss_inputs(const Tensors& weights) {
  const Dimension wanted{std::nullopt, "wanted"};
  std::vector<TensorInfo> inputs{
      {"tokens", DType::Int64, {{{std::nullopt, "texts"}, {std::nullopt, "length"}}}},
      {"wanted", DType::Int64, {{wanted}}},
      {"targets", DType::Int64, {{wanted}}},
      {"share", DType::Float32, std::vector<Dimension>()}};
  for (const Tensor& weight : weights) {
    const auto shape = map_each(weight.shape(), [](int64_t size) { return Dimension{size, {}}; });
    inputs.push_back({text("adapter{}", inputs.size() - LossInputCount), weight.dtype(), shape});
  }
  return inputs;
}

Tensor trace_loss(Engine::Definition& model, const Tensors& batch, const NamedTensors& adapter,
                  double scale) {
  const LowRankFactors factors = factors_of(model.weights, adapter);
  const auto update = [&](const std::string& layer, const Tensor& x) -> std::optional<Tensor> {
    if (!factors.contains(layer)) return std::nullopt;
    const auto& [down, up] = factors.at(layer);
    return matmul(matmul(x, matrix_transpose(down)) * scale, matrix_transpose(up));
  };
  Tensors inputs(StepInputCount);
  inputs[TokensInput] = batch[BatchTokens];
  inputs[StartsInput] = zeros({1}, DType::Int64);
  inputs[WantedInput] = batch[BatchWanted];
  const auto trace = std::make_shared<Step::Trace>(Step::Trace{model.weights,
                                                               model.survey,
                                                               Purpose::Training,
                                                               model.context_length,
                                                               model.cache_type,
                                                               inputs,
                                                               {},
                                                               update});
  const Tensor logits = squeeze(Step::Trace::run(trace, model.architecture), 0);
  return cross_entropy(logits, batch[BatchTargets], {.reduction = LossReduction::Sum}) *
         batch[BatchShare];
}

/// The tokens that an example needs to be fed: those before the last one that is learned.
int64_t fed_length(const Example* example) {
  return example->is_learned.rend() -
         std::find(example->is_learned.rbegin(), example->is_learned.rend(), true) - 1;
}

/// The longest example comes first.
Tensors microbatch_of(std::span<const Example* const> examples, int64_t all_learned) {
  const int64_t length = fed_length(examples[0]);
  Tokens tokens(examples.size() * length);
  Tokens wanted;
  Tokens targets;
  for (int64_t start = 0; const Example* example : examples) {
    for (int64_t n = 0, fed = fed_length(example); n < fed; ++n) {
      tokens[start + n] = example->tokens[n];
      if (!example->is_learned[n + 1]) continue;
      wanted.push_back(start + n);
      targets.push_back(example->tokens[n + 1]);
    }
    start += length;
  }
  return {Tensor({std::ssize(examples), length}, tokens), Tensor({std::ssize(wanted)}, wanted),
          Tensor({std::ssize(targets)}, targets),
          Tensor({}, std::vector{1 / static_cast<float>(all_learned)})};
}

int64_t count_learned(const Engine& engine, const std::vector<Example>& examples) {
  int64_t all = 0;
  for (const auto& [tokens, is_learned] : examples) {
    engine.check_tokens(tokens);
    const int64_t own = std::count(is_learned.begin(), is_learned.end(), true);
    if (is_learned.size() != tokens.size() || own == 0 || is_learned[0]) {
      throw ArgumentError(
          "an example must say of each token whether it is learned: some are, and the first is "
          "not");
    }
    all += own;
  }
  if (all == 0) throw ArgumentError("a loss takes at least one example");
  return all;
}

}  // namespace

NamedTensors Model::new_adapter(int64_t rank) const {
  return draw_adapter(engine_->definition.weights, rank);
}

AdapterLoss Model::adapter_loss(const NamedTensors& adapter, double scale,
                                const std::vector<Example>& examples, bool with_gradients) const {
  Engine::Definition& model = engine_->definition;
  if (!model.adapter.empty())
    throw ArgumentError("the model has an adapter already: load it without one");
  const int64_t learned = count_learned(*engine_, examples);
  std::string key = text("{} {}", scale, with_gradients);
  Tensors weights;
  Tensors sums;
  for (const auto& [name, weight] : adapter) {
    key += text(" {} {}[{}]", quote(name), dtype_name(weight.dtype()), join(weight.shape()));
    weights.push_back(weight);
    if (!with_gradients) continue;
    // Stored zeros need no kernel, as `zeros` would.
    const auto shape = weight.shape();
    const int64_t size = std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
    sums.emplace_back(shape, std::vector<float>(size));
  }
  const auto named = [&](const Tensors& tensors) {
    NamedTensors all;
    for (size_t n = 0; const auto& entry : adapter) all[entry.first] = tensors[n++];
    return all;
  };
  const auto trace = [&](const Tensors& arguments) -> detail::KeyedTrace {
    const auto loss_of = [&](const Tensors& own) {
      return trace_loss(model, arguments, named(own), scale);
    };
    const int first_sum = LossInputCount + count(weights);
    const Tensors own = part(arguments, LossInputCount, first_sum);
    if (!with_gradients) return {{loss_of(own)}};
    auto [loss, gradients] = value_and_grad(loss_of)(own);
    for (int n = 0; n < count(own); ++n) gradients[n] = gradients[n] + arguments[first_sum + n];
    return {joined({loss}, gradients)};
  };
  const std::vector<TensorInfo> inputs = loss_inputs(joined(weights, sums));
  auto sorted = map_each(examples, [](const Example& example) { return &example; });
  std::ranges::stable_sort(sorted, std::greater(), fed_length);
  double loss = 0;
  for (std::span<const Example* const> rest = sorted; !rest.empty();) {
    const size_t texts =
        std::clamp<size_t>(microbatch_tokens / fed_length(rest[0]), 1, rest.size());
    detail::KeyedCall call{
        key, joined(joined(microbatch_of(rest.first(texts), learned), weights), sums), trace};
    call.inputs = &inputs;
    const Tensors results = engine_->loss_program.run(call).tensors;
    loss += results[0].item<float>();
    sums = part(results, 1);
    rest = rest.subspan(texts);
  }
  return {loss, with_gradients ? named(sums) : NamedTensors()};
}

}  // namespace plait::lm
