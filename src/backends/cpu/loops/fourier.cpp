#include <numbers>

#include "backends/cpu/schedules.h"
#include "ops/signal/signal.h"

// Fourier transforms of short lines, by Stockham's method, which needs no reordering. Each SIMD
// lane has a line of its own, so the butterflies need no shuffles either. A task copies one vector
// of lines to scratch memory, and its passes go back and forth between two buffers there.

namespace plait::cpu {
namespace {

using namespace kernel;

struct ComplexValue {
  Value real;
  Value imaginary;
};
using ComplexValues = std::vector<ComplexValue>;

ComplexValue operator+(ComplexValue x, ComplexValue y) {
  return {x.real + y.real, x.imaginary + y.imaginary};
}
ComplexValue operator-(ComplexValue x, ComplexValue y) {
  return {x.real - y.real, x.imaginary - y.imaginary};
}
ComplexValue operator*(ComplexValue x, ComplexValue y) {
  return {multiply_add(x.real, y.real, -(x.imaginary * y.imaginary)),
          multiply_add(x.real, y.imaginary, x.imaginary * y.real)};
}
ComplexValue times_i(ComplexValue x) { return {-x.imaginary, x.real}; }

/// A butterfly of odd size shares the products of each pair of conjugate roots.
ComplexValues odd_butterfly(const ComplexValues& x, double turn) {
  const int size = count(x);
  ComplexValues y(size, x[0]);
  for (int j = 1; 2 * j < size; ++j) y[0] = y[0] + (x[j] + x[size - j]);
  for (int k = 1; 2 * k < size; ++k) {
    std::optional<ComplexValue> even = x[0];
    std::optional<ComplexValue> odd;
    const auto add = [](std::optional<ComplexValue>& total, ComplexValue term, double number) {
      const Value factor = like(term.real, number);
      total = total ? ComplexValue{multiply_add(term.real, factor, total->real),
                                   multiply_add(term.imaginary, factor, total->imaginary)}
                    : ComplexValue{term.real * factor, term.imaginary * factor};
    };
    for (int j = 1; 2 * j < size; ++j) {
      const double angle = turn * (j * k % size) / size;
      add(even, x[j] + x[size - j], std::cos(angle));
      add(odd, x[j] - x[size - j], std::sin(angle));
    }
    y[k] = even.value() + times_i(odd.value());
    y[size - k] = even.value() - times_i(odd.value());
  }
  return y;
}

/// The transform of a few values in registers. `turn` is 2 pi, with the transform's sign.
ComplexValues butterfly(const ComplexValues& x, double turn) {
  const int size = count(x);
  if (size % 2 == 1) return odd_butterfly(x, turn);
  const auto every_other = [&](int first) {
    return butterfly(map_each(sequence(0, size / 2), [&](int n) { return x[2 * n + first]; }),
                     turn);
  };
  const ComplexValues even = every_other(0);
  const ComplexValues odd = every_other(1);
  ComplexValues y(size);
  for (int k = 0; k < size / 2; ++k) {
    ComplexValue turned = odd[k];
    const double angle = turn * k / size;
    if (4 * k == size) {
      turned = turn > 0 ? times_i(turned) : ComplexValue{turned.imaginary, -turned.real};
    } else if (k > 0) {
      turned = turned *
               ComplexValue{like(turned.real, std::cos(angle)), like(turned.real, std::sin(angle))};
    }
    y[k] = even[k] + turned;
    y[k + size / 2] = even[k] - turned;
  }
  return y;
}

class FourierWriter : KernelWriter {
 public:
  FourierWriter(const Request& request, const Target& target)
      : KernelWriter(request, target),
        node_(Node::of(body_.outputs[0])),
        parts_(part(node_.inputs, 2)),
        type_{parts_[0].dtype(), target.lanes(parts_[0].dtype())},
        length_(shape_of(parts_[0]).back().offset()),
        padded_((length_ + type_.lanes - 1) / type_.lanes * type_.lanes) {}

  ScheduledKernel write() {
    const Shape batch = part(shape_of(parts_[0]), 0, rank_of(parts_[0]) - 1);
    // Lanes run along the last axis of the batch, or if that is short, along all its axes as one.
    const bool is_last_long = !batch.empty() && estimate(batch.back()) >= type_.lanes;
    const Shape merged = part(batch, is_last_long ? count(batch) - 1 : 0);
    const Indices outer = part(identity_indices(batch), 0, count(batch) - count(merged));
    lines_ = element_count(merged);
    line_ = space_.variable(lines_);
    batch_place_ = joined(outer, unflatten_index(line_, merged));
    const Expr vector = space_.variable(ceil_divide(lines_, type_.lanes));
    for (Value& buffer : buffers_) buffer = reserve_scratch(type_.dtype, 2 * padded_ * type_.lanes);
    for_each_task(joined(outer, {vector}), [&] {
      first_line_ = space_.value(vector * type_.lanes);
      are_lines_adjacent() ? load_across_lines() : load_along_lines();
      int64_t done = 1;
      const Sizes radices = ops::fourier_radices(length_).value();
      for (const int64_t radix : radices) {
        write_pass(done, static_cast<int>(radix));
        done *= radix;
      }
      store_bins();
    });
    return finish(element_count(batch) * length_ * 5 *
                  std::bit_width(static_cast<uint64_t>(length_)));
  }

 private:
  Address point(Value buffer, Value position, int part) const {
    return {buffer, (position * 2 + part) * type_.lanes};
  }

  Value given(int part, const Expr& position) {
    if (part == count(parts_)) return builder_.splat(0, {type_.dtype});
    return evaluator_.element(parts_[part], joined(batch_place_, {position}));
  }

  /// The lanes past the last line stand for it too.
  void bind_line(Value lane) {
    space_.bind(line_, at_most(first_line_ + lane, space_.value(lines_ - 1)));
  }

  /// Whether the same point of neighbouring lines is together in memory, as in a transposed matrix.
  bool are_lines_adjacent() {
    const auto reads =
        evaluator_.reads(parts_[0], joined(batch_place_, {space_.variable(length_)}));
    return !line_.constant() && std::ranges::all_of(reads, [&](const Evaluator::Read& read) {
      const std::optional<Expr> stride = stride_of(read.offset, line_.atom()->id);
      return stride == 0 || stride == 2 || space_.is_contiguous(read.offset, line_, type_.lanes);
    });
  }

  void load_across_lines() {
    const Expr position = space_.variable(length_);
    space_.for_one_vector(line_, first_line_, type_.lanes, [&] {
      space_.for_each({position}, [&] {
        for (const int part : {0, 1}) {
          builder_.store(point(buffers_[0], space_.value(position), part),
                         broadcast(given(part, position), type_.lanes));
        }
      });
    });
  }

  /// The lines go to the second buffer one by one, and from there to the first in transposed
  /// squares.
  void load_along_lines() {
    const Expr lane = space_.variable(type_.lanes);
    const Expr position = space_.variable(length_);
    space_.for_each({lane}, [&] {
      bind_line(space_.value(lane));
      space_.for_each_vector(position, type_.lanes, [&] {
        for (const int part : {0, 1}) {
          const Value first = lane_of(space_.value(position), 0);
          builder_.store({buffers_[1], space_.value((lane * 2 + part) * padded_) + first},
                         broadcast(given(part, position), type_.lanes));
        }
      });
    });
    builder_.loop(builder_.integer(0), builder_.integer(padded_), type_.lanes, [&](Value first) {
      for (const int part : {0, 1}) {
        const Values points = transpose(map_each(sequence(0, type_.lanes), [&](int line) {
          return builder_.reload(type_, {buffers_[1], first + (line * 2 + part) * padded_});
        }));
        for (int n = 0; n < type_.lanes; ++n)
          builder_.store(point(buffers_[0], first + n, part), points[n]);
      }
    });
  }

  /// Joins transforms of `done` points each into ones that are `radix` times as long.
  void write_pass(int64_t done, int radix) {
    const int64_t rest = length_ / done / radix;
    const double turn =
        2 * std::numbers::pi * static_cast<int>(attributes_of<ops::LineTransform>(node_).sign);
    const Expr bin = space_.variable(done);
    const Expr offset = space_.variable(rest);
    space_.for_each({bin, offset}, [&] {
      const ComplexValues x = map_each(sequence(0, radix), [&](int j) {
        const Value from = space_.value((bin * radix + j) * rest + offset);
        const ComplexValue value{builder_.reload(type_, point(buffers_[0], from, 0)),
                                 builder_.reload(type_, point(buffers_[0], from, 1))};
        const Expr root = bin * j * rest;
        if (root == 0) return value;
        return value * ComplexValue{evaluator_.element(node_.inputs[0], {root}),
                                    evaluator_.element(node_.inputs[1], {root})};
      });
      const ComplexValues y = butterfly(x, turn);
      for (int k = 0; k < radix; ++k) {
        const Value to = space_.value((bin + done * k) * rest + offset);
        builder_.store(point(buffers_[1], to, 0), y[k].real);
        builder_.store(point(buffers_[1], to, 1), y[k].imaginary);
      }
    });
    std::swap(buffers_[0], buffers_[1]);
  }

  void store_bins() {
    const Expr& bins = node_.types[0].shape.back();
    const Expr bin = space_.variable(bins);
    builder_.loop(builder_.integer(0), space_.value(bins), type_.lanes, [&](Value first) {
      space_.for_one_vector(bin, first, type_.lanes, [&] {
        for (const int part : {0, 1}) {
          const Values lines = transpose(map_each(sequence(0, type_.lanes), [&](int n) {
            return builder_.reload(type_, point(buffers_[0], first + n, part));
          }));
          // The last line's own lane overwrites whatever the lanes past it hold.
          for (int lane = type_.lanes - 1; lane >= 0; --lane) {
            bind_line(builder_.integer(lane));
            evaluator_.store(part, joined(batch_place_, {bin}), lines[lane]);
          }
        }
      });
    });
  }

  const Node& node_;
  const Tensors parts_;
  const Type type_;
  const int64_t length_;
  const int64_t padded_;
  Expr lines_;
  Expr line_;
  Indices batch_place_;
  Value first_line_;
  /// The first has the current values. Point n is a vector of real parts, and one of imaginary
  /// ones.
  std::array<Value, 2> buffers_;
};

}  // namespace

ScheduledKernel schedule_fourier(const Request& request, const Target& target) {
  return FourierWriter(request, target).write();
}

}  // namespace plait::cpu
