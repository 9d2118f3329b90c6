#include "plait/externs.h"

#include "autodiff/reverse.h"
#include "autodiff/rules.h"
#include "ops/core/core.h"
#include "runtime/builtins/externs.h"

// What the graph needs to know of users' functions: their shapes and derivatives. The runtime has
// its own list of what it needs to call them.

namespace plait {
namespace {

using namespace ops;

/// Keeps users' functions apart from those that Plait registers.
constexpr std::string_view user_prefix = "user ";

void refuse_strings(const TensorType& type, const std::string& name) {
  if (type.dtype == DType::String) {
    fail<ArgumentError>("the function {} cannot take or give strings", quote(name));
  }
}

[[noreturn]] void fail_derivative(const std::string& name) {
  fail<UnsupportedError>("the function {} was registered without a derivative", quote(name));
}

}  // namespace

void register_scalar_function(const std::string& name,
                              std::function<double(std::span<const double>)> function,
                              TensorFunction partials, bool in_parallel) {
  if (!function) fail<ArgumentError>("the function {} is empty", quote(name));
  register_scalar_body(name, std::move(function), in_parallel);
  FunctionRegistry<TensorFunction>::get().set(name, std::move(partials));
}

Tensor call_scalar_function(const std::string& name, const std::vector<Operand>& arguments) {
  FunctionRegistry<TensorFunction>::get().find(name);
  if (arguments.empty()) fail<ArgumentError>("the function {} needs an argument", quote(name));
  const Tensors operands = broadcast_together(promote_inexact(arguments, name), name);
  if (!is_float(operands[0].dtype())) refuse_type(name, operands[0].dtype());
  return map(Map{MapOp::Call, name}, operands, operands[0].dtype());
}

Tensors scalar_call_cotangents(const Map& call, const Backward& backward) {
  const auto rule = FunctionRegistry<TensorFunction>::get().find(call.function);
  if (!*rule) fail_derivative(call.function);
  const Tensors partials = (*rule)(backward.inputs);
  if (partials.size() != backward.inputs.size()) {
    fail<ArgumentError>("the function {} has {} arguments, but {} partial derivatives",
                        quote(call.function), backward.inputs.size(), partials.size());
  }
  const Tensor& cotangent = backward.cotangents[0];
  return map_each(partials, [&](const Tensor& partial) {
    return cotangent * cast(partial, cotangent.dtype());
  });
}

void register_function(const std::string& name, ExternFunction function) {
  if (!function.shape_rule || !function.run) {
    fail<ArgumentError>("the function {} needs a shape rule and something to run", quote(name));
  }
  register_host_function(
      std::string(user_prefix) + name,
      [run = function.run](std::span<const Array> inputs, std::span<const Array> outputs,
                           const Attributes& attributes) {
        const auto borrowed = [](const Array& array) {
          return Tensor::borrow(array.dtype, array.sizes, array.bytes());
        };
        const auto buffer = [](const Array& array) {
          // What the function leaves unwritten must not depend on what ran before.
          std::fill_n(array.data(), array.bytes().size(), std::byte{0});
          return OutputBuffer{array.dtype, array.sizes, {array.data(), array.bytes().size()}};
        };
        run(map_each(inputs, borrowed), map_each(outputs, buffer), attributes);
      });
  FunctionRegistry<ExternFunction>::get().set(name, std::move(function));
}

Tensors call_function(const std::string& name, const Tensors& inputs,
                      const Attributes& attributes) {
  const auto function = FunctionRegistry<ExternFunction>::get().find(name);
  const std::vector<TensorType> types =
      map_each(function->shape_rule(inputs, attributes), [&](const TensorSpec& spec) {
        return TensorType{spec.dtype, checked_shape(spec.shape, name)};
      });
  if (types.empty() || inputs.empty()) {
    fail<ArgumentError>("the function {} needs an input and a result", quote(name));
  }
  for (const TensorType& type : joined(map_each(inputs, type_of), types)) {
    refuse_strings(type, name);
  }
  return Node::make(Extern{std::string(user_prefix) + name, attributes}, inputs, types);
}

Tensors extern_cotangents(const Extern& call, const Backward& backward) {
  if (call.derivative) return call.derivative(backward);
  if (!call.name.starts_with(user_prefix)) {
    fail<UnsupportedError>("{} has no derivative", call.name);
  }
  const std::string name = call.name.substr(user_prefix.size());
  const auto function = FunctionRegistry<ExternFunction>::get().find(name);
  if (!function->backward) fail_derivative(name);
  return function->backward(backward.inputs, backward.results,
                            or_zeros(backward.cotangents, backward.results), call.attributes);
}

}  // namespace plait
