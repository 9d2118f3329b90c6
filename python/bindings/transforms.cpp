#include "plait/transforms.h"

#include "binding.h"
#include "plait/compute.h"
#include "plait/control_flow.h"
#include "plait/externs.h"

// Functions that take functions, on flat lists of tensors. The package adds the nesting.

namespace plait::python {
namespace {

/// None stands for an unset tensor.
using Optionals = std::vector<std::optional<Tensor>>;

Tensors with_unset(const Optionals& tensors) {
  Tensors all;
  for (const std::optional<Tensor>& tensor : tensors) all.push_back(tensor.value_or(Tensor()));
  return all;
}

void bind_derivatives(nb::module_& module) {
  module.def("_vjp", [](const TensorFunction& function, const Tensors& arguments,
                        const Variables& variables) {
    const Pullback pullback = vjp(function, arguments, variables);
    const std::function<Tensors(const Optionals&)> pull_back =
        [pull = pullback.pull_back](const Optionals& cotangents) {
          return pull(with_unset(cotangents));
        };
    return std::pair(pullback.results, pull_back);
  });
  module.def("_jvp", [](const TensorFunction& function, const Tensors& arguments,
                        const Optionals& tangents, const Variables& variables) {
    const Pushforward pushed = jvp(function, arguments, with_unset(tangents), variables);
    return std::pair(pushed.results, pushed.tangents);
  });
  module.def("_vmap", [](const TensorFunction& function, const Tensors& arguments,
                         const std::vector<std::optional<int64_t>>& axes) {
    return vmap(function, axes)(arguments);
  });
  module.def(
      "_custom_vjp",
      [](const TensorFunction& function,
         const std::function<Optionals(const Tensors&, const Tensors&, const Tensors&)>& rule,
         const Tensors& arguments) {
        const auto backward = [rule](const Tensors& inputs, const Tensors& results,
                                     const Tensors& cotangents) {
          return with_unset(rule(inputs, results, cotangents));
        };
        return custom_vjp(function, backward)(arguments);
      });
  module.def(
      "_custom_jvp",
      [](const TensorFunction& function,
         const std::function<Optionals(const Tensors&, const Tensors&, const Tensors&)>& rule,
         const Tensors& arguments) {
        const auto forward = [rule](const Tensors& inputs, const Tensors& results,
                                    const Tensors& tangents) {
          return with_unset(rule(inputs, results, tangents));
        };
        return custom_jvp(function, forward)(arguments);
      });
  module.def("_checkpoint", [](const TensorFunction& function, const Tensors& arguments) {
    return checkpoint(function)(arguments);
  });
  module.def("_jacobian",
             [](const TensorFunction& function, const Tensors& arguments, bool is_forward) {
               return (is_forward ? jacfwd : jacrev)(function)(arguments);
             });
  module.def("_eval_shape", [](const TensorFunction& function, const Tensors& arguments) {
    std::vector<std::pair<DType, SizeList>> specs;
    for (const auto& [dtype, shape] : eval_shape(function, arguments))
      specs.emplace_back(dtype, shape);
    return specs;
  });
  module.def("_is_differentiated", &is_differentiated);
  module.def("_is_parameter", [](const Variable& variable) { return variable.is_parameter(); });
  module.def("_stop_gradient", &stop_gradient);
}

void bind_reduction(nb::module_& module, const char* name,
                    Tensor (*reduce)(const Tensor&, const ReduceAxis&)) {
  const auto over_axes = [reduce](const Tensor& term,
                                  const std::variant<Variable, Variables>& axis) {
    const Variables axes = axis.index() == 0 ? Variables{std::get<0>(axis)} : std::get<1>(axis);
    Tensor result = term;
    for (auto next = axes.rbegin(); next != axes.rend(); ++next) {
      result = reduce(result, ReduceAxis(next->value()));
    }
    return result;
  };
  module.def(name, over_axes, "x"_a, "axis"_a,
             "Reduces a term of `compute` over one `reduce_axis`, or several.");
}

void bind_compute(nb::module_& module) {
  module.def(
      "reduce_axis", [](const Size& extent) -> Tensor { return reduce_axis(extent); }, "extent"_a,
      "An index from 0 up to `extent`, to pass as the `axis` of `sum`, `prod`, `max` or `min`.");
  bind_reduction(module, "sum", &sum);
  bind_reduction(module, "prod", &prod);
  bind_reduction(module, "max", &max);
  bind_reduction(module, "min", &min);
  module.def("_compute", [](const SizeList& shape, const ElementFunction& element,
                            const std::string& name) { return compute(shape, element, name); });
  module.def("_reindex", &reindex);
  module.def("_reindex_reduce", &reindex_reduce);
}

using ScalarFunctionBody = std::function<double(std::span<const double>)>;

/// Calls the C function of doubles at `address`.
/// `owner` is the ctypes object that the code belongs to. It is never called, but as a function it
/// takes the interpreter's lock to be released.
ScalarFunctionBody native_function(uintptr_t address, size_t arity, std::function<void()> owner) {
  return [address, arity, owner = std::move(owner)](std::span<const double> x) {
    if (x.size() != arity) {
      throw ArgumentError("a C function got another number of arguments than it takes");
    }
    // NOLINTBEGIN(performance-no-int-to-ptr): ctypes gives addresses as integers.
    if (arity == 1) return reinterpret_cast<double (*)(double)>(address)(x[0]);
    if (arity == 2) return reinterpret_cast<double (*)(double, double)>(address)(x[0], x[1]);
    return reinterpret_cast<double (*)(double, double, double)>(address)(x[0], x[1], x[2]);
    // NOLINTEND(performance-no-int-to-ptr)
  };
}

using Specs = std::vector<std::pair<DType, SizeList>>;
using Memory = nb::ndarray<nb::numpy, const uint8_t, nb::ndim<1>, nb::c_contig>;

/// `run` returns the bytes of each result, so that Python never holds the plan's memory.
void register_python_function(
    const std::string& name,
    const std::function<Specs(const Tensors&, const Attributes&)>& shape_rule,
    const std::function<std::vector<Memory>(const Tensors&, const Specs&, const Attributes&)>& run,
    const std::function<Optionals(const Tensors&, const Tensors&, const Tensors&,
                                  const Attributes&)>& backward) {
  ExternFunction function;
  function.shape_rule = [shape_rule](const Tensors& inputs, const Attributes& attributes) {
    std::vector<TensorSpec> specs;
    for (const auto& [dtype, shape] : shape_rule(inputs, attributes)) {
      specs.push_back({dtype, shape});
    }
    return specs;
  };
  function.run = [run](const Tensors& inputs, const std::vector<OutputBuffer>& outputs,
                       const Attributes& attributes) {
    Tensors copies;
    for (const Tensor& input : inputs) {
      copies.emplace_back(input.dtype(), input.shape(), input.bytes());
    }
    Specs specs;
    for (const OutputBuffer& output : outputs) specs.emplace_back(output.dtype, output.shape);
    const std::vector<Memory> results = run(copies, specs, attributes);
    for (size_t n = 0; n < outputs.size(); ++n) {
      std::memcpy(outputs[n].bytes.data(), results.at(n).data(),
                  std::min(outputs[n].bytes.size(), results[n].size()));
    }
  };
  if (backward) {
    function.backward = [backward](const Tensors& inputs, const Tensors& results,
                                   const Tensors& cotangents, const Attributes& attributes) {
      return with_unset(backward(inputs, results, cotangents, attributes));
    };
  }
  register_function(name, std::move(function));
}

void bind_externs(nb::module_& module) {
  module.def(
      "_register_python_scalar",
      [](const std::string& name, const std::function<double(std::vector<double>)>& function,
         const TensorFunction& partials) {
        // Threads would only queue for the interpreter's lock, which the caller may hold.
        register_scalar_function(
            name, [function](std::span<const double> x) { return function({x.begin(), x.end()}); },
            partials, /*in_parallel=*/false);
      },
      "name"_a, "function"_a, "partials"_a.none());
  module.def(
      "_register_native_scalar",
      [](const std::string& name, uintptr_t address, size_t arity, const TensorFunction& partials,
         std::function<void()> owner) {
        register_scalar_function(name, native_function(address, arity, std::move(owner)), partials);
      },
      "name"_a, "address"_a, "arity"_a, "partials"_a.none(), "owner"_a);
  module.def("_call_scalar_function", &call_scalar_function);
  module.def("_register_function", &register_python_function, "name"_a, "shape_rule"_a, "run"_a,
             "backward"_a.none());
  module.def("_call_function", &call_function);
}

}  // namespace

void bind_transforms(nb::module_& module) {
  bind_derivatives(module);
  bind_compute(module);
  bind_externs(module);
  module.def("_cond", &cond);
  module.def("_while_loop", &while_loop, "condition"_a, "body"_a, "initial"_a,
             "max_iterations"_a.none());
  module.def("_switch", &switch_case);
  module.def("_fori_loop", &fori_loop);
  module.def("_associative_scan", &associative_scan);
  using Pair = std::pair<Tensors, Tensors>;
  module.def(
      "_scan",
      [](const std::function<Pair(const Tensors&, const Tensors&)>& body, const Tensors& initial,
         const Tensors& xs, const std::optional<Size>& length, bool reverse) {
        const auto round = [&](const Tensors& carry, const Tensors& x) -> Scanned {
          const Pair next = body(carry, x);
          return {next.first, next.second};
        };
        const Scanned last = scan(round, initial, xs, length, reverse);
        return Pair(last.carry, last.ys);
      },
      "body"_a, "initial"_a, "xs"_a, "length"_a.none(), "reverse"_a);
}

}  // namespace plait::python
