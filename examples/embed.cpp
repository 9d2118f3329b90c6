// Runs a BERT-style encoder on one tokenised sentence, and prints the start of its first state.

#include <plait/plait.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: embed MODEL.onnx\n";
    return 2;
  }
  try {
    const plait::Model model = plait::load(argv[1]);
    const plait::NamedTensors outputs = model({
        {"input_ids", plait::Tensor({1, 4}, std::vector<int64_t>{101, 7592, 2088, 102})},
        {"attention_mask", plait::Tensor({1, 4}, std::vector<int64_t>{1, 1, 1, 1})},
        {"token_type_ids", plait::Tensor({1, 4}, std::vector<int64_t>{0, 0, 0, 0})},
    });
    for (const float value : outputs.at("last_hidden_state").values<float>().first(4)) {
      std::cout << value << '\n';
    }
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
