#include "plait/sorting.h"

#include "binding.h"

namespace plait::python {
namespace {

using Field = std::pair<const char*, Tensor Unique::*>;

/// Defines a function that returns some members of `unique_all`, as a named tuple.
void bind_unique(nb::module_& module, const char* name, const char* type_name,
                 const std::vector<Field>& fields, const char* doc) {
  std::vector<const char*> names;
  names.reserve(fields.size());
  for (const Field& field : fields) names.push_back(field.first);
  module.def(
      name,
      [fields, result_type = named_tuple(type_name, names)](const Tensor& x) {
        const Unique unique = without_gil([&] { return unique_all(x); });
        Tensors members;
        for (const Field& field : fields) members.push_back(unique.*field.second);
        return nb::borrow<nb::tuple>(result_type.attr("_make")(members));
      },
      "x"_a, doc);
}

void bind_order(nb::module_& module, const char* name, decltype(&sort) function, const char* doc) {
  module.def(
      name,
      [function](const Tensor& x, int64_t axis, bool descending, bool /*stable*/) {
        return function(x, axis, descending);
      },
      "x"_a, nb::kw_only(), "axis"_a = -1, "descending"_a = false, "stable"_a = true, doc);
}

}  // namespace

void bind_sorting(nb::module_& module) {
  bind_order(module, "sort", sort, "Sorts along an axis, always stably. NaN counts as largest.");
  bind_order(module, "argsort", argsort, "The int64 positions that sort an axis.");
  module.def(
      "top_k",
      [](const Tensor& x, const Size& k, int64_t axis, bool largest) {
        const auto [values, indices] = top_k(x, k, axis, largest);
        return std::pair(values, indices);
      },
      "x"_a, "k"_a, nb::kw_only(), "axis"_a = -1, "largest"_a = true,
      "The k largest or smallest elements, the most extreme first, and their positions.");
  module.def("searchsorted", &searchsorted, "x1"_a, "x2"_a, nb::kw_only(), "side"_a = "left",
             "sorter"_a = nb::none(),
             "Where each of x2 belongs in the ascending vector x1: 'left' or 'right' of its "
             "equals. sorter holds the positions that sort x1, if it is not ascending itself.");
  module.def("isin", &isin, "x1"_a, "x2"_a, nb::kw_only(), "invert"_a = false,
             "Whether each element of x1 equals one of x2, or with invert none.");

  const Field values = {"values", &Unique::values};
  const Field inverse = {"inverse_indices", &Unique::inverse_indices};
  const Field counts = {"counts", &Unique::counts};
  module.def("unique_values", &unique_values, "x"_a, Unlocked(),
             "The distinct elements, ascending. Each NaN is distinct.");
  bind_unique(module, "unique_counts", "UniqueCounts", {values, counts},
              "The distinct values, and their counts.");
  bind_unique(module, "unique_inverse", "UniqueInverse", {values, inverse},
              "The distinct values, and the inverse_indices that rebuild x from them.");
  bind_unique(module, "unique_all", "UniqueAll",
              {values, {"indices", &Unique::indices}, inverse, counts},
              "The distinct values, their first indices, the inverse_indices and the counts.");
}

}  // namespace plait::python
