#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "plait/attributes.h"
#include "plait/operand.h"

// A user's own code, called from compiled programs. Programs find it by name, and registering a
// name again replaces its function in all of them. An exception that it throws reaches the caller.

namespace plait {

/// Registers a pure function of some numbers, which kernels call for each element: from any
/// thread if `in_parallel`, and otherwise from the one that asked for the result.
/// `partials` gives its partial derivatives as tensors, one for each argument.
PLAIT_API void register_scalar_function(const std::string& name,
                                        std::function<double(std::span<const double>)> function,
                                        TensorFunction partials = nullptr, bool in_parallel = true);

/// Applies it to real arguments, which broadcast and promote.
PLAIT_API Tensor call_scalar_function(const std::string& name,
                                      const std::vector<Operand>& arguments);

struct TensorSpec {
  DType dtype;
  SizeList shape;
};

/// Where an extern function writes one result, in row-major order.
struct OutputBuffer {
  DType dtype;
  std::vector<int64_t> shape;
  std::span<std::byte> bytes;
};

/// A pure function on whole tensors.
struct ExternFunction {
  /// The types of the results. It may look at the types and sizes of the inputs only.
  std::function<std::vector<TensorSpec>(const Tensors& inputs, const Attributes&)> shape_rule;
  /// The inputs are valid only until it returns.
  std::function<void(const Tensors& inputs, const std::vector<OutputBuffer>&, const Attributes&)>
      run;
  /// Optional. Gives a cotangent for each input, or an unset tensor for zero.
  std::function<Tensors(const Tensors& inputs, const Tensors& results, const Tensors& cotangents,
                        const Attributes&)>
      backward = nullptr;
};

PLAIT_API void register_function(const std::string& name, ExternFunction function);
PLAIT_API Tensors call_function(const std::string& name, const Tensors& inputs,
                                const Attributes& attributes = {});

}  // namespace plait
