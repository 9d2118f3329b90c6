#include "plait/reductions.h"

#include "binding.h"

namespace plait::python {
namespace {

template <class Axis>
void bind_plain(nb::module_& module, const char* name,
                Tensor (*reduction)(const Tensor&, Axis, bool), const char* doc) {
  module.def(name, reduction, "x"_a, nb::kw_only(), "axis"_a = nb::none(), "keepdims"_a = false,
             doc);
}

void bind_typed(nb::module_& module, const char* name, decltype(&sum) reduction, const char* doc) {
  module.def(name, reduction, "x"_a, nb::kw_only(), "axis"_a = nb::none(), "keepdims"_a = false,
             "dtype"_a = nb::none(), doc);
}

void bind_tunable(nb::module_& module, const char* name, decltype(&var) reduction,
                  const nb::arg_v& parameter, const char* doc) {
  module.def(name, reduction, "x"_a, nb::kw_only(), "axis"_a = nb::none(), "keepdims"_a = false,
             parameter, doc);
}

void bind_running(nb::module_& module, const char* name, decltype(&cumulative_sum) running,
                  const char* doc) {
  module.def(name, running, "x"_a, nb::kw_only(), "axis"_a = nb::none(), "dtype"_a = nb::none(),
             "include_initial"_a = false, doc);
}

}  // namespace

void bind_reductions(nb::module_& module) {
  bind_typed(module, "sum", sum, "The sum. Bools and narrow integers widen to 64 bits.");
  bind_typed(module, "prod", prod, "The product. Bools and narrow integers widen to 64 bits.");
  bind_plain(module, "max", max, "The largest element, or NaN if there is one.");
  bind_plain(module, "min", min, "The smallest element, or NaN if there is one.");
  bind_plain(module, "argmax", argmax, "The position of the first NaN or largest element.");
  bind_plain(module, "argmin", argmin, "The position of the first NaN or smallest element.");
  bind_plain(module, "any", any, "Whether any element is not zero.");
  bind_plain(module, "all", all, "Whether no element is zero.");
  bind_plain(module, "count_nonzero", count_nonzero, "How many elements are not zero.");
  bind_plain(module, "mean", mean, "The mean. Bools and integers give the default float type.");
  bind_plain(module, "logsumexp", logsumexp, "log(sum(exp(x))), without overflow.");
  bind_tunable(module, "var", var, "correction"_a = 0.0,
               "The sum of squared deviations, divided by their number less correction.");
  bind_tunable(module, "std", plait::std, "correction"_a = 0.0, "The square root of var.");
  bind_tunable(module, "vector_norm", vector_norm, "ord"_a = 2.0,
               "sum(abs(x) ** ord) ** (1 / ord). 0 counts what is not zero, and the infinities "
               "give the extremes.");
  bind_running(module, "cumulative_sum", cumulative_sum,
               "Running sums. Only a vector needs no axis. include_initial puts a 0 first.");
  bind_running(module, "cumulative_prod", cumulative_prod,
               "Running products. Only a vector needs no axis. include_initial puts a 1 first.");
  module.def(
      "diff", &diff, "x"_a, nb::kw_only(), "axis"_a = -1, "n"_a = 1, "prepend"_a = nb::none(),
      "append"_a = nb::none(),
      "Each element less the one before, n times over, after joining on prepend and append.");
}

}  // namespace plait::python
