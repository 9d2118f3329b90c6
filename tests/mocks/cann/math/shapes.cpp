#include "operators.h"

namespace cann {
namespace {

Work moving(const Tensor& from, const Tensor& to) {
  require_alike(from, to);
  return map_elements({from}, to, [](const Numbers& all) { return all[0]; });
}

Tensor sliced(Tensor x, int64_t axis, int64_t start, int64_t end, int64_t step = 1) {
  require_axis(x, axis);
  require(0 <= start && start < end && end <= x.sizes[axis] && step > 0, "a slice within the axis");
  x.address += start * x.strides[axis] * width_of(x.type);
  x.sizes[axis] = (end - start + step - 1) / step;
  x.strides[axis] *= step;
  return x;
}

Tensor sliced(Tensor x, const Ints& axes, const Ints& starts, const Ints& ends, const Ints& steps) {
  require(starts.size() == axes.size() && ends.size() == axes.size() && steps.size() == axes.size(),
          "lists of one length");
  for (size_t n = 0; n < axes.size(); ++n) x = sliced(x, axes[n], starts[n], ends[n], steps[n]);
  return x;
}

/// Moves between `pieces` and the consecutive slices of `whole`.
Work piecewise(const std::vector<Tensor>& pieces, const Tensor& whole, int64_t axis, bool joins) {
  std::vector<Work> moves;
  int64_t end = 0;
  for (const Tensor& piece : pieces) {
    require_axis(piece, axis);
    const Tensor window = sliced(whole, axis, end, end + piece.sizes[axis]);
    moves.push_back(joins ? moving(piece, window) : moving(window, piece));
    end += piece.sizes[axis];
  }
  require(end == whole.sizes[axis], "pieces that make up the whole");
  return [moves] {
    for (const Work& move : moves) move();
  };
}

}  // namespace

OPERATOR(Expand, T self, IA size, T out) {
  return plan(FIRST_PHASE, [&](Call& call) {
    Tensor x = call.in(self);
    const Ints sizes = Call::ints(size);
    require(x.sizes.size() <= sizes.size(), "no fewer axes");
    x.strides.insert(x.strides.begin(), sizes.size() - x.sizes.size(), 0);
    x.sizes.insert(x.sizes.begin(), sizes.size() - x.sizes.size(), 1);
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (x.sizes[axis] != 1) continue;
      x.sizes[axis] = sizes[axis];
      x.strides[axis] = 0;
    }
    require(x.sizes == sizes, "a shape that broadcasts");
    return moving(x, call.out(out));
  });
}

OPERATOR(Permute, T self, IA dims, T out) {
  return plan(FIRST_PHASE, [&](Call& call) {
    const Tensor x = call.in(self);
    const Ints order = Call::ints(dims);
    require(order.size() == x.sizes.size(), "a list of all axes");
    Tensor moved = x;
    for (int axis = 0; axis < x.rank(); ++axis) {
      require(std::ranges::count(order, axis) == 1, "a permutation");
      require_axis(x, order[axis]);
      moved.sizes[axis] = x.sizes[order[axis]];
      moved.strides[axis] = x.strides[order[axis]];
    }
    return moving(moved, call.out(out));
  });
}

OPERATOR(Triu, T self, int64_t diagonal, T out) {
  return plan(FIRST_PHASE, [&](Call& call) -> Work {
    const Tensor x = call.in(self);
    const Tensor result = call.out(out);
    require(x.rank() >= 2, "matrices");
    require_alike(x, result);
    return [=] {
      const Elements source(x);
      const Elements target(result);
      for_each_position(x.sizes, [&](const Ints& at) {
        target.set(at, at.back() - at.rbegin()[1] >= diagonal ? source.get(at) : 0);
      });
    };
  });
}

OPERATOR(Cat, TL tensors, int64_t dim, T out) {
  return plan(FIRST_PHASE, [&](Call& call) {
    const std::vector<Tensor> pieces = call.in(tensors);
    return piecewise(pieces, call.out(out), dim, /*joins=*/true);
  });
}

OPERATOR(Stack, TL tensors, int64_t dim, T out) {
  return plan(FIRST_PHASE, [&](Call& call) {
    std::vector<Tensor> pieces = call.in(tensors);
    for (Tensor& piece : pieces) {
      require(dim >= 0 && dim <= piece.rank(), "a place for the axis");
      piece.sizes.insert(piece.sizes.begin() + dim, 1);
      piece.strides.insert(piece.strides.begin() + dim, 0);
    }
    return piecewise(pieces, call.out(out), dim, /*joins=*/true);
  });
}

OPERATOR(SplitWithSize, T self, IA split_size, int64_t dim, TL out) {
  return plan(FIRST_PHASE, [&](Call& call) {
    const Tensor whole = call.in(self);
    const std::vector<Tensor> pieces = call.out(out);
    Work work = piecewise(pieces, whole, dim, /*joins=*/false);
    const auto length = [&](const Tensor& piece) { return piece.sizes[dim]; };
    require(std::ranges::equal(Call::ints(split_size), pieces, {}, {}, length),
            "the outputs' sizes");
    return work;
  });
}

OPERATOR(SliceV2, T self, IA starts, IA ends, IA axes, IA steps, T out) {
  return plan(FIRST_PHASE, [&](Call& call) {
    const Tensor window = sliced(call.in(self), Call::ints(axes), Call::ints(starts),
                                 Call::ints(ends), Call::ints(steps));
    return moving(window, call.out(out));
  });
}

OPERATOR(StridedSliceAssignV2, T variable, T value, IA begin, IA end, IA strides, IA axes) {
  return plan(FIRST_PHASE, [&](Call& call) {
    const Tensor window = sliced(call.out(variable), Call::ints(axes), Call::ints(begin),
                                 Call::ints(end), Call::ints(strides));
    return moving(call.in(value), window);
  });
}

OPERATOR(MaskedSelect, T self, T mask, T out) {
  return plan(FIRST_PHASE, [&](Call& call) -> Work {
    const Tensor x = call.in(self);
    const Tensor chosen = call.in(mask);
    const Tensor result = call.out(out);
    require(chosen.type == boolean && chosen.sizes == x.sizes, "a bool for each element");
    require(result.type == x.type && result.sizes == Ints{x.count()}, "room for every element");
    return [=] {
      const Elements source(x);
      const Elements tests(chosen);
      const Elements target(result);
      int64_t found = 0;
      for_each_position(x.sizes, [&](const Ints& at) {
        if (tests.get(at) != 0) target.set(found++ * result.strides[0], source.get(at));
      });
    };
  });
}

OPERATOR(Range, S start, S end, S step, T out) {
  return plan(FIRST_PHASE, [&](Call& call) -> Work {
    const Tensor result = call.out(out);
    const Number first = Call::value(start);
    const Number stride = Call::value(step);
    const auto length = static_cast<int64_t>(std::floor((Call::value(end) - first) / stride)) + 1;
    require(result.sizes == Ints{length}, "room for the range with its end");
    return [=] {
      const Elements target(result);
      for (int64_t n = 0; n < length; ++n) target.set(n * result.strides[0], first + n * stride);
    };
  });
}

}  // namespace cann
