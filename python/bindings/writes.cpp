#include "binding.h"
#include "plait/jit.h"

// Writes in place. In NumPy a write to a view reaches what it shows. Here tensors are values, so
// such a write would be lost, and is refused.

namespace plait::python {

void write_to(const Variable& target, const std::function<Tensor(const Tensor&)>& update) {
  const std::optional<Variable::View> view = target.view();
  if (view && !view->updater) {
    throw ArgumentError(
        "this tensor is a view of another, which a write to it would not change: write to that "
        "one, as in `m[i, j] = v` or `m[i] += v`, or make this one a copy with "
        "`asarray(x, copy=True)`");
  }
  const Released released;
  // A trace only records the write.
  const UpdateLock lock(runs_inline() ? Variables() : Variables{view ? view->base : target});
  if (!view) return target.assign(update(target.value()));
  // As in NumPy, the write starts from what the base holds now.
  Tensor part;
  const Tensor whole = view->updater(view->base.value(), [&](const Tensor& old) {
    // Assigning to a variable is what checks that the type and the shape stay.
    const Variable checked(old);
    checked.assign(update(old));
    return part = checked.value();
  });
  view->base.assign(whole);
  target.assign(part);
}

void mark_views(nb::handle views, nb::handle base) {
  if (!nb::isinstance<Variable>(base)) return;
  if (nb::isinstance<Variable>(views)) {
    return nb::inst_ptr<Variable>(views)->mark_as_view_of(*nb::inst_ptr<Variable>(base));
  }
  for (const nb::handle view : views) mark_views(view, base);
}

/// Python compiles such a statement to copies of `x` and of `i`, and then the subscript.
bool is_augmented_subscript() {
  static const auto copy = nb::cast<uint8_t>(nb::module_::import_("opcode").attr("opmap")["COPY"]);
  PyFrameObject* frame = PyEval_GetFrame();
  const int position =
      frame != nullptr
          ? nb::cast<int>(nb::handle(reinterpret_cast<PyObject*>(frame)).attr("f_lasti"))
          : 0;
  if (position < 2) return false;
  const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
  const nb::bytes instructions(code.attr("co_code"));
  const auto* previous = static_cast<const uint8_t*>(instructions.data()) + position - 2;
  return previous[0] == copy && previous[1] >= 2;
}

}  // namespace plait::python
