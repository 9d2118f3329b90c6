#include "plait/random.h"

#include "frontends/onnx/operators.h"

namespace plait::onnx {
namespace {

using namespace ops;

Tensor seeded_key(Call& call) { return call.random_key(call.find<double>("seed")); }

DType drawn_type(Call& call, DType otherwise) {
  const std::optional<int64_t> code = call.find<int64_t>("dtype");
  return code ? element_type(*code) : otherwise;
}

Tensor draw_normal(Call& call, const TensorType& type) {
  return random::normal(type.shape, call.real("mean", 0), call.real("scale", 1),
                        drawn_type(call, type.dtype), seeded_key(call));
}

Tensor draw_uniform(Call& call, const TensorType& type) {
  return random::uniform(type.shape, call.real("low", 0), call.real("high", 1),
                         drawn_type(call, type.dtype), seeded_key(call));
}

TensorType stated_type(Call& call) {
  return {DType::Float32, checked_shape(call.required<Sizes>("shape"), "random")};
}

Results translate_bernoulli(Call& call) {
  const Tensor& chance = call.input(0);
  return cast(random::bernoulli(shape_of(chance), chance, seeded_key(call)),
              drawn_type(call, chance.dtype()));
}

Results translate_multinomial(Call& call) {
  const Tensor& logits = call.input(0);
  if (rank_of(logits) != 2) fail<ArgumentError>("expected a matrix, got {}", type_of(logits));
  const Tensor repeated =
      broadcast_to(expand_dims(logits, 1),
                   {shape_of(logits)[0], call.integer("sample_size", 1), shape_of(logits)[1]});
  return cast(random::categorical(repeated, -1, seeded_key(call)), drawn_type(call, DType::Int32));
}

/// In opsets 7 to 11, Dropout has no way to be in training.
Results translate_dropout(Call& call) {
  const Tensor& x = call.input(0);
  const double stated_ratio = call.real("ratio", 0.5);
  const Operand ratio = call.has_input(1) ? Operand(reshape(call.input(1), {})) : stated_ratio;
  const bool is_training =
      call.opset() < 7 ? !call.flag("is_test") : call.has_input(2) && call.scalar(2).real() != 0;
  const DType mask_type = call.opset() < 10 ? x.dtype() : DType::Bool;
  if (!is_training) {
    call.ignore("seed");
    return Tensors{x, ones(shape_of(x), mask_type)};
  }
  const Tensor kept =
      random::bernoulli(shape_of(x), 1 - ratio, call.random_key(call.find<int64_t>("seed")));
  const auto rescaled = [&](const Tensor& wide) {
    return wide * cast(kept, wide.dtype()) / cast(1 - ratio, wide.dtype());
  };
  return Tensors{widened(x, rescaled), cast(kept, mask_type)};
}

}  // namespace

OperatorTable random_operators() {
  return {
      {"Bernoulli", translate_bernoulli},
      {"Dropout", translate_dropout},
      {"Multinomial", translate_multinomial},
      {"RandomNormal", [](Call& call) { return draw_normal(call, stated_type(call)); }},
      {"RandomNormalLike", [](Call& call) { return draw_normal(call, type_of(call.input(0))); }},
      {"RandomUniform", [](Call& call) { return draw_uniform(call, stated_type(call)); }},
      {"RandomUniformLike", [](Call& call) { return draw_uniform(call, type_of(call.input(0))); }},
  };
}

bool may_draw_numbers(const NodeProto& node, int64_t opset) {
  static const OperatorTable table = random_operators();
  const bool is_inference_dropout = node.type == "Dropout" && node.inputs.size() < 3 && opset >= 7;
  return node.domain.empty() && table.contains(node.type) && !is_inference_dropout;
}

}  // namespace plait::onnx
