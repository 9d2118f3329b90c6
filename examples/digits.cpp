// Trains a convolutional network on 8x8 digits, and tests it on held-out ones. To make its input:
//
//   python examples/digits.py --export digits.npz

#include <plait/plait.h>

#include <iostream>

namespace {

using namespace plait;

constexpr int epochs = 8;
constexpr int batch = 32;

struct Classifier : nn::Module {
  nn::Conv2d first = add_module("first", nn::Conv2d(1, 16, {3}, {.padding = Padding::same()}));
  nn::Conv2d second = add_module("second", nn::Conv2d(16, 32, {3}, {.padding = Padding::same()}));
  nn::BatchNorm norm = add_module("norm", nn::BatchNorm(32));
  nn::Dropout dropout = add_module("dropout", nn::Dropout(0.2));
  nn::Linear output = add_module("output", nn::Linear(32 * 4 * 4, 10));

  Tensor operator()(const Tensor& images) const {
    const Tensor features = relu(norm(second(relu(first(images)))));
    return output(dropout(flatten(max_pool2d(features, {2}), 1)));
  }
};

void train(const Classifier& model, const Tensor& images, const Tensor& labels) {
  const int64_t samples = labels.shape()[0];
  const int64_t batches = samples / batch;
  const optim::AdamW optimizer(model.parameters(), optim::cosine_schedule(5e-3, epochs * batches));

  const Compiled step = jit([&](const Tensors& chosen) -> Tensors {
    const auto loss = [&] {
      return cross_entropy(model(take(images, chosen[0], 0)), take(labels, chosen[0]));
    };
    const auto [value, gradients] = nn::value_and_grad(loss, model.parameters());
    optimizer.step(gradients);
    return {value};
  });

  for (int epoch = 1; epoch <= epochs; ++epoch) {
    const Tensor order = take(random::permutation(samples), arange(batches * batch));
    eval({order});
    double total = 0;
    for (const Tensor& chosen : split(order, batches)) total += step({chosen})[0].item<float>();
    std::cout << "epoch " << epoch << '/' << epochs << ": loss " << total / batches << '\n'
              << std::flush;
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: digits DIGITS.npz\n";
    return 2;
  }
  try {
    const NamedTensors data = load_npz(argv[1]);
    const Classifier model;
    train(model, data.at("images"), data.at("labels"));
    model.eval();
    const Tensor is_right = argmax(model(data.at("test_images")), 1) == data.at("test_labels");
    const auto accuracy = mean(astype(is_right, DType::Float32)).item<float>();
    std::cout << "held-out accuracy: " << 100 * accuracy << "%\n";
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
