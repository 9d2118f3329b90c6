#include "plait/manipulation.h"

#include "binding.h"

namespace plait::python {
namespace {

/// Methods take a list either whole or spread out: `x.reshape((2, 3))` or `x.reshape(2, 3)`.
template <class List>
List spread_list(nb::handle arguments, std::optional<List> (*from)(nb::handle)) {
  std::optional<List> list = from(nb::len(arguments) == 1 ? nb::object(arguments[0]) : arguments);
  if (!list) throw nb::type_error("expected integers, or one sequence of them");
  return *list;
}

nb::tuple to_tuple(const Tensors& tensors) { return nb::tuple(nb::cast(tensors)); }

void bind_views(nb::module_& module) {
  module.def(
      "reshape",
      [](nb::handle x, const SizeList& shape, std::optional<bool> copy) {
        const Tensor reshaped = reshape(to_tensor(x), shape);
        nb::object result =
            to_python(copy == true ? without_gil([&] { return unborrowed(reshaped); }) : reshaped);
        if (copy != true) mark_views(result, x);
        return result;
      },
      "x"_a, "shape"_a, nb::kw_only(), "copy"_a = nb::none(),
      nb::sig(
          "def reshape(x: TensorLike, shape: ShapeLike, *, copy: bool | None = None) -> Tensor"),
      "The same elements in another shape, of which one size may be -1. Only with copy=True may "
      "the result be written to while x exists.");
  module.def("flatten", &flatten, "x"_a, "start_axis"_a = 0, "end_axis"_a = -1, GivesView(),
             "Merges the axes from start_axis to end_axis, both included.");
  module.def("expand_dims", &expand_dims, "x"_a, "axis"_a = 0, GivesView(),
             "Adds axes of size 1, at these positions of the result.");
  module.def("squeeze", &squeeze, "x"_a, "axis"_a = nb::none(), GivesView(),
             "Drops axes of size 1, by default all of them.");
  module.def("permute_dims", &permute_dims, "x"_a, "axes"_a = nb::none(), GivesView(),
             "Axis n of the result is axes[n] of x. By default the order is reversed.");
  module.def("matrix_transpose", &matrix_transpose, "x"_a, GivesView(), "Swaps the last two axes.");
  module.def("swapaxes", &swapaxes, "x"_a, "axis1"_a, "axis2"_a, GivesView(), "Swaps two axes.");
  module.def("moveaxis", &moveaxis, "x"_a, "source"_a, "destination"_a, GivesView(),
             "Moves axes to new positions. The others keep their order.");
  module.def("flip", &flip, "x"_a, nb::kw_only(), "axis"_a = nb::none(), GivesView(),
             "Reverses the elements along the axes, by default all of them.");
  module.def("diagonal", &diagonal, "x"_a, "offset"_a = 0, "axis1"_a = -2, "axis2"_a = -1,
             GivesView(),
             "Replaces two axes by a last one along the diagonal offset above the main one.");
}

void bind_broadcasts(nb::module_& module) {
  module.def("broadcast_to", &broadcast_to, "x"_a, "shape"_a, GivesView(),
             "Repeats x to fill a shape.");
  module.def(
      "broadcast_arrays",
      [](const nb::args& arrays) { return to_tuple(broadcast_arrays(to_tensors(arrays))); },
      "arrays"_a, "The tensors, each repeated to fill their common shape.");
  module.def(
      "broadcast_shapes",
      [](const nb::args& shapes) {
        std::vector<SizeList> lists;
        if (!nb::try_cast(shapes, lists)) throw nb::type_error("broadcast_shapes: expected shapes");
        return broadcast_shapes(lists);
      },
      "shapes"_a, "The shape that all of these broadcast to.");
  module.def("reduce_as", &reduce_as, "x"_a, "target"_a,
             "Sums x down to the shape of target, which undoes a broadcast.");
}

void bind_pieces(nb::module_& module) {
  module.def("concat", &concat, "arrays"_a, nb::kw_only(), "axis"_a.none() = 0,
             "Joins along an axis that exists. With axis=None, joins the flattened tensors.");
  module.def("stack", &stack, "arrays"_a, nb::kw_only(), "axis"_a = 0, "Joins along a new axis.");
  module.def(
      "unstack", [](const Tensor& x, int64_t axis) { return to_tuple(unstack(x, axis)); }, "x"_a,
      nb::kw_only(), "axis"_a = 0, GivesView(), "The slices along an axis, each without it.");
  module.def(
      "split",
      [](const Tensor& x, const std::vector<Size>& sizes, int64_t axis) {
        return split(x, sizes, axis);
      },
      "x"_a, "sizes"_a, "axis"_a = 0, GivesView(),
      "Cuts into pieces of these sizes, of which one may be -1.");
  module.def("split", nb::overload_cast<const Tensor&, const Size&, int64_t>(&split), "x"_a,
             "sections"_a, "axis"_a = 0, GivesView(), "Cuts into this many equal pieces.");
}

void bind_repetitions(nb::module_& module) {
  module.def("roll", &roll, "x"_a, "shift"_a, nb::kw_only(), "axis"_a = nb::none(),
             "Moves elements towards the end and round to the start, by default when flattened.");
  module.def("tile", &tile, "x"_a, "repetitions"_a,
             "Repeats the whole tensor. The counts align with the last axes.");
  module.def("repeat", &repeat, "x"_a, "repeats"_a, nb::kw_only(), "axis"_a = nb::none(),
             Unlocked(),
             "Repeats each element as often as a number or a vector says, by default when "
             "flattened.");
  module.def("pad", &pad, "x"_a, "pad_width"_a, "mode"_a = "constant", "value"_a = nb::none(),
             "Extends each of the last axes by a pair (before, after). Negative counts crop. The "
             "mode is 'constant', 'reflect', 'replicate' or 'circular'.");
  module.def("interpolate_nearest", &interpolate_nearest, "x"_a, "size"_a, nb::kw_only(),
             "align_corners"_a = false,
             "Resizes the last axes. Element i comes from floor(i * old / new), or with "
             "align_corners from the position nearest to i * (old - 1) / (new - 1).");
}

}  // namespace

void bind_manipulation(nb::module_& module, TensorClass& tensor) {
  bind_views(module);
  bind_broadcasts(module);
  bind_pieces(module);
  bind_repetitions(module);
  tensor.def_prop_ro(
      "T", [](const Variable& x) { return permute_dims(x); }, GivesView(),
      "The axes in reverse order.");
  tensor.def_prop_ro(
      "mT", [](const Variable& x) { return matrix_transpose(x); }, GivesView(),
      "The last two axes swapped.");
  tensor.def(
      "reshape",
      [](const Variable& x, const nb::args& shape) {
        return reshape(x, spread_list(shape, size_list_from));
      },
      "shape"_a, GivesView(), "The same elements in another shape, of which one size may be -1.");
  tensor.def(
      "transpose",
      [](const Variable& x, const nb::args& axes) {
        return permute_dims(x, axes.empty() ? Axes() : spread_list(axes, axes_from));
      },
      "axes"_a, GivesView(), "All the axes in a new order, by default reversed.");
}

}  // namespace plait::python
