#include "onnx_bytes.h"
#include "plait/plait.h"
#include "support.h"

namespace plait::testing::onnx_test {
namespace {

Model model_of(const std::string& node, const std::string& type) {
  const std::string bytes = model_bytes(node, type);
  return load(std::as_bytes(std::span(bytes)));
}

std::vector<float> floats_of(const Tensor& x) {
  return {x.values<float>().begin(), x.values<float>().end()};
}

TEST(Onnx, RunsARegisteredOperator) {
  const std::string times = field(1, "times") + field(3, 3) + "\xA0\x01\x02";  // Its type is INT.
  const std::string node = field(4, "Grow") + field(7, "example") + field(5, times);
  EXPECT_THROW(model_of(node, float_tensor), UnsupportedError);
  onnx::register_operator(
      "example", "Grow", [](const auto& inputs, const onnx::NodeAttributes& attributes) {
        return Tensors{*inputs[0] * std::get<int64_t>(attributes.at("times")) + 1};
      });
  const NamedTensors outputs =
      model_of(node, float_tensor)({{"x", Tensor({2}, std::vector<float>{1, 2})}});
  EXPECT_EQ(floats_of(outputs.at("y")), (std::vector<float>{4, 7}));
}

TEST(Onnx, TakesASequence) {
  const Model model = model_of(field(4, "SequenceErase"), field(4, field(1, float_tensor)));
  EXPECT_TRUE(model.inputs()[0].is_sequence);
  const Tensors sequence{Tensor({2}, std::vector<float>{1, 2}), Tensor({1}, std::vector<float>{3})};
  const Tensors rest = std::get<Tensors>(model.run({{"x", sequence}}).at("y"));
  ASSERT_EQ(rest.size(), 1U);
  EXPECT_EQ(floats_of(rest[0]), (std::vector<float>{1, 2}));
  EXPECT_THROW(model({{"x", sequence[0]}}), ArgumentError);
}

}  // namespace
}  // namespace plait::testing::onnx_test
