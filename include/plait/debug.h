#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "plait/tensor.h"

// Ways to see what a program does.

namespace plait {

/// How many programs this process has compiled for `jit` and for lazy tensors.
PLAIT_API int64_t compile_count();

/// `handler` is told each time that a call of a model has to compile, and why.
PLAIT_API void set_log_handler(std::function<void(const std::string&)> handler);

/// The kernels that computing these tensors would run, and why each value would be stored.
PLAIT_API std::string explain(const Tensors& tensors);

/// The names of the primitives that every operator comes down to.
PLAIT_API std::vector<std::string> primitives();

/// The graph of `function` for arguments like these, in primitives alone, one to a line.
PLAIT_API std::string lower(const TensorFunction& function, const Tensors& arguments);

/// Hands the values of `tensors` to `receive`: now, or inside `jit` on each call, in program order.
PLAIT_API void inspect(const Tensors& tensors, std::function<void(const Tensors&)> receive);

/// Writes the label and the tensor to standard output, at the time that `inspect` would.
PLAIT_API void print(const std::string& label, const Tensor& tensor);

/// The type and the first elements.
PLAIT_API std::string to_string(const Tensor& tensor);

/// While it lives, computing a NaN on this thread throws an Error that names the operation that
/// made it first, with the place that `locate` gave when that operation was built. Compiled
/// functions run as plain ones meanwhile.
class PLAIT_API NanCheck {
 public:
  explicit NanCheck(std::function<std::string()> locate = nullptr);
  ~NanCheck();
  NanCheck(const NanCheck&) = delete;
  NanCheck& operator=(const NanCheck&) = delete;

 private:
  std::function<std::string()> previous_;
};

}  // namespace plait
