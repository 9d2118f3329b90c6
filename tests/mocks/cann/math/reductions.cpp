#include <numeric>
#include <utility>

#include "operators.h"

namespace cann {
namespace {

using Combine = Number (*)(int type, Number x, Number y);

Number larger(int /*type*/, Number x, Number y) { return x > y || std::isnan(x) ? x : y; }
Number smaller(int /*type*/, Number x, Number y) { return x < y || std::isnan(x) ? x : y; }

/// An empty list means all axes.
Work reduce(Call& call, T self, Ints axes, bool keeps, int type, T out, Combine combine,
            bool averages = false) {
  const Tensor x = call.in(self);
  const Tensor result = call.out(out);
  if (axes.empty()) {
    axes.resize(x.rank());
    std::iota(axes.begin(), axes.end(), 0);
  }
  for (const int64_t axis : axes) require_axis(x, axis);
  Tensor outer = x;
  Tensor inner = x;
  Ints expected;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool is_reduced = std::ranges::count(axes, axis) > 0;
    (is_reduced ? outer : inner).sizes[axis] = 1;
    if (keeps || !is_reduced) expected.push_back(outer.sizes[axis]);
  }
  require(result.sizes == expected && result.type == type, "the reduced shape and type");
  require(is_real(type) == is_real(x.type) && (is_real(type) || !averages), "one kind of type");
  return [=] {
    const Elements source(x);
    std::vector<Number> totals;
    for_each_position(outer.sizes, [&](const Ints& row) {
      const int64_t start = x.offset_at(row);
      Number total = 0;
      bool is_first = true;
      for_each_position(inner.sizes, [&](const Ints& at) {
        const Number term = source.get(start + x.offset_at(at));
        total = std::exchange(is_first, false) ? term : combine(type, total, term);
      });
      totals.push_back(averages ? total / inner.count() : total);
    });
    const Elements target(result);
    auto next = totals.begin();
    for_each_position(result.sizes, [&](const Ints& at) { target.set(at, *next++); });
  };
}

int type_of(T tensor) { return Descriptors::get().tensors.at(tensor).type; }

}  // namespace

OPERATOR(ReduceSum, T self, IA dims, bool keeps, int dtype, T out) {
  return plan(FIRST_PHASE, [&](Call& call) {
    return reduce(call, self, Call::ints(dims), keeps, dtype, out, add_in);
  });
}

OPERATOR(Mean, T self, IA dims, bool keeps, int dtype, T out) {
  return plan(FIRST_PHASE, [&](Call& call) {
    return reduce(call, self, Call::ints(dims), keeps, dtype, out, add_in, /*averages=*/true);
  });
}

OPERATOR(Amax, T self, IA dims, bool keeps, T out) {
  return plan(FIRST_PHASE, [&](Call& call) {
    return reduce(call, self, Call::ints(dims), keeps, type_of(self), out, larger);
  });
}

OPERATOR(Amin, T self, IA dims, bool keeps, T out) {
  return plan(FIRST_PHASE, [&](Call& call) {
    return reduce(call, self, Call::ints(dims), keeps, type_of(self), out, smaller);
  });
}

OPERATOR(Prod, T self, int dtype, T out) {
  return plan(FIRST_PHASE,
              [&](Call& call) { return reduce(call, self, {}, false, dtype, out, multiply_in); });
}

OPERATOR(ProdDim, T self, int64_t dim, bool keeps, int dtype, T out) {
  return plan(FIRST_PHASE, [&](Call& call) {
    return reduce(call, self, {dim}, keeps, dtype, out, multiply_in);
  });
}

OPERATOR(Cumsum, T self, int64_t dim, int dtype, T out) {
  return plan(FIRST_PHASE, [&](Call& call) -> Work {
    const Tensor x = call.in(self);
    const Tensor result = call.out(out);
    require_axis(x, dim);
    require(result.sizes == x.sizes && result.type == dtype, "the input's shape, and the type");
    Ints lines = x.sizes;
    lines[dim] = 1;
    return [=] {
      const Elements source(x);
      const Elements target(result);
      for_each_position(lines, [&](Ints at) {
        for (Number total = 0; at[dim] < x.sizes[dim]; ++at[dim]) {
          total = at[dim] == 0 ? source.get(at) : add_in(dtype, total, source.get(at));
          target.set(at, total);
        }
      });
    };
  });
}

}  // namespace cann
