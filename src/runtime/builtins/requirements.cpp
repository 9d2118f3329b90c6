#include "runtime/builtins/externs.h"

namespace plait {
namespace {

void test_requirement(std::span<const Array> inputs, std::span<const Array> outputs,
                      const Attributes& attributes) {
  if (inputs[0].at(0).integer() == 0) {
    throw ArgumentError(std::get<std::string>(attributes.at("message")));
  }
  Scalar::from_integer(0, DType::Int64).store(outputs[0].data(), 0);
}

}  // namespace

void register_requirement_function() {
  register_host_function(std::string(require_truth), test_requirement);
}

}  // namespace plait
