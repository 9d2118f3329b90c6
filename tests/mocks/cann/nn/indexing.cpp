#include "operators.h"

namespace cann {
namespace {

using Visit = std::function<void(int64_t place, const Ints& position)>;

/// Maps each position of some shape to an element of a tensor.
struct Addressing {
  Ints sizes;
  std::function<void(const Visit&)> for_each;
};

/// The lists pick along the leading axes.
Addressing by_lists(const Tensor& x, const std::vector<Tensor>& lists) {
  require(lists.size() <= x.sizes.size(), "an axis for each list");
  for (const Tensor& list : lists) {
    require(list.type == int64 && list.sizes == lists[0].sizes, "int64 lists of one shape");
  }
  Ints sizes = lists[0].sizes;
  sizes.insert(sizes.end(), x.sizes.begin() + std::ssize(lists), x.sizes.end());
  return {sizes, [=](const Visit& visit) {
            const std::vector<Elements> indices(lists.begin(), lists.end());
            Ints place(x.rank());
            for_each_position(sizes, [&](const Ints& at) {
              std::copy(at.begin() + lists[0].rank(), at.end(), place.begin() + std::ssize(lists));
              for (size_t n = 0; n < lists.size(); ++n) {
                place[n] = checked_index(indices[n].get(at), x.sizes[n]);
              }
              visit(x.offset_at(place), at);
            });
          }};
}

Addressing by_elements(const Tensor& x, int64_t axis, const Tensor& index) {
  require_axis(x, axis);
  require(index.type == int64 && index.rank() == x.rank(), "an int64 index of the same rank");
  for (int other = 0; other < x.rank(); ++other) {
    require(other == axis || index.sizes[other] <= x.sizes[other], "an index within the tensor");
  }
  return {index.sizes, [=](const Visit& visit) {
            const Elements indices(index);
            for_each_position(index.sizes, [&](const Ints& at) {
              const int64_t shift = checked_index(indices.get(at), x.sizes[axis]) - at[axis];
              visit(x.offset_at(at) + shift * x.strides[axis], at);
            });
          }};
}

Work reading(const Tensor& x, const Addressing& addressing, const Tensor& result) {
  require(result.type == x.type && result.sizes == addressing.sizes, "the shape of the lookup");
  return [=] {
    const Elements source(x);
    const Elements target(result);
    addressing.for_each([&](int64_t place, const Ints& at) { target.set(at, source.get(place)); });
  };
}

/// The modes are those of Scatter. Which of two replacements stays is not documented.
Work writing(const Tensor& x, const Addressing& addressing, const Tensor& values, int64_t mode) {
  require(values.type == x.type && values.sizes == addressing.sizes, "a value for each place");
  require(mode >= 0 && mode <= 2, "a mode");
  return [=] {
    const Elements source(values);
    const Elements target(x);
    std::set<int64_t> replaced;
    addressing.for_each([&](int64_t place, const Ints& at) {
      if (mode == 0 && !replaced.insert(place).second) violate("an element is replaced twice");
      const auto combine = mode == 1 ? add_in : multiply_in;
      target.set(place,
                 mode == 0 ? source.get(at) : combine(x.type, target.get(place), source.get(at)));
    });
  };
}

Work in_turn(const Work& first, const Work& second) {
  return [=] {
    first();
    second();
  };
}

}  // namespace

OPERATOR(Index, T self, TL indices, T out) {
  return plan(FIRST_PHASE, [&](Call& call) {
    const Tensor x = call.in(self);
    const Addressing addressing = by_lists(x, call.in(indices));
    return reading(x, addressing, call.out(out));
  });
}

OPERATOR(Embedding, T weight, T indices, T out) {
  return plan(FIRST_PHASE, [&](Call& call) {
    const Tensor table = call.in(weight);
    require(table.rank() == 2, "a matrix");
    const Addressing addressing = by_lists(table, {call.in(indices)});
    return reading(table, addressing, call.out(out));
  });
}

OPERATOR(Gather, T self, int64_t dim, T index, T out) {
  return plan(FIRST_PHASE, [&](Call& call) {
    const Tensor x = call.in(self);
    const Addressing addressing = by_elements(x, dim, call.in(index));
    return reading(x, addressing, call.out(out));
  });
}

OPERATOR(IndexPutImpl, T self, TL indices, T values, bool accumulate, bool unsafe) {
  return plan(FIRST_PHASE, [&](Call& call) {
    const Tensor x = call.out(self);
    require(!unsafe, "checked indices");
    const Addressing addressing = by_lists(x, call.in(indices));
    return writing(x, addressing, call.in(values), accumulate ? 1 : 0);
  });
}

OPERATOR(Scatter, T self, int64_t dim, T index, T source, int64_t reduce, T out) {
  return plan(FIRST_PHASE, [&](Call& call) {
    const Tensor x = call.in(self);
    const Tensor result = call.out(out);
    require_alike(x, result);
    const Addressing addressing = by_elements(result, dim, call.in(index));
    return in_turn(map_elements({x}, result, [](const Numbers& all) { return all[0]; }),
                   writing(result, addressing, call.in(source), reduce));
  });
}

OPERATOR(EmbeddingDenseBackward, T gradient, T indices, uint64_t rows, uint64_t padding_row,
         bool scales_by_frequency, T out) {
  return plan(FIRST_PHASE, [&](Call& call) {
    const Tensor terms = call.in(gradient);
    const Tensor table = call.out(out);
    require(table.rank() == 2 && table.sizes[0] == static_cast<int64_t>(rows), "that many rows");
    require(!scales_by_frequency, "no scaling");
    const auto zero = [](const Numbers&) { return 0; };
    Work sum = in_turn(map_elements({}, table, zero),
                       writing(table, by_lists(table, {call.in(indices)}), terms, 1));
    if (padding_row >= rows) return sum;
    Tensor padding = table;
    padding.sizes[0] = 1;
    padding.address += padding_row * table.strides[0] * width_of(table.type);
    return in_turn(sum, map_elements({}, padding, zero));
  });
}

OPERATOR(Flip, T self, IA dims, T out) {
  return plan(FIRST_PHASE, [&](Call& call) {
    const Tensor x = call.in(self);
    const Ints axes = Call::ints(dims);
    for (const int64_t axis : axes) require_axis(x, axis);
    const auto backwards = [=](const Visit& visit) {
      for_each_position(x.sizes, [&](const Ints& at) {
        int64_t place = x.offset_at(at);
        for (const int64_t axis : axes)
          place += (x.sizes[axis] - 1 - 2 * at[axis]) * x.strides[axis];
        visit(place, at);
      });
    };
    return reading(x, {x.sizes, backwards}, call.out(out));
  });
}

OPERATOR(Nonzero, T input, T out) {
  return plan(FIRST_PHASE, [&](Call& call) -> Work {
    const Tensor x = call.in(input);
    const Tensor result = call.out(out);
    require(result.type == int64 && result.sizes == Ints{x.count(), x.rank()}, "room for all");
    return [=] {
      const Elements source(x);
      const Elements target(result);
      int64_t found = 0;
      for_each_position(x.sizes, [&](const Ints& at) {
        if (source.get(at) == 0) return;
        for (int axis = 0; axis < x.rank(); ++axis) target.set(Ints{found, axis}, at[axis]);
        ++found;
      });
    };
  });
}

OPERATOR(InplaceMaskedScatter, T self, T mask, T source) {
  return plan(FIRST_PHASE, [&](Call& call) -> Work {
    const Tensor x = call.out(self);
    const Tensor chosen = call.in(mask);
    const Tensor values = call.in(source);
    require(chosen.type == boolean && chosen.sizes == x.sizes, "a bool for each element");
    require(values.type == x.type && values.rank() == 1, "a list of values");
    return [=] {
      const Elements target(x);
      const Elements tests(chosen);
      const Elements list(values);
      int64_t used = 0;
      for_each_position(x.sizes, [&](const Ints& at) {
        if (tests.get(at) == 0) return;
        target.set(at, list.get(checked_index(used++, values.count()) * values.strides[0]));
      });
    };
  });
}

}  // namespace cann
