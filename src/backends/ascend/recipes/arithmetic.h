#pragma once

#include "backends/ascend/recipe.h"

// What recipes are written with: single calls on views, each of which gives a new temporary.

namespace plait::ascend {

/// The operands of an elementwise call and its target, which have one shape. An axis along which
/// no operand varies is computed once, and `result` repeats it.
struct Aligned {
  Aligned(Writer& writer, DType dtype, const Views& given);

  Views operands;
  View result;
};

/// Calls an operator that takes `tensors`, then `settings`, and last its target.
template <class Operation, size_t Count, class... Settings>
View apply_as(Writer& writer, DType dtype, Operation operation,
              const std::array<View, Count>& tensors, const Settings&... settings) {
  const Aligned aligned(writer, dtype, {tensors.begin(), tensors.end()});
  [&]<size_t... N>(std::index_sequence<N...>) {
    writer.call(operation, aligned.operands[N]..., settings..., aligned.operands.back());
  }(std::make_index_sequence<Count>());
  return aligned.result;
}

View apply(Writer& writer, aclnn::Unary operation, const View& x);
View apply(Writer& writer, aclnn::Binary operation, const View& x, const View& y);
View apply(Writer& writer, aclnn::Scaled operation, const View& x, const View& y);
View compare(Writer& writer, aclnn::Binary operation, const View& x, const View& y);
View choose(Writer& writer, const View& condition, const View& x, const View& y);
/// Only for values that the type can hold, or integers that may wrap.
View convert(Writer& writer, const View& x, DType dtype);

/// A value in the type and shape of `model`.
View like(Writer& writer, const View& model, double value);
/// An int64 for each position of `shape`, whose axes the indices of `formula` stand for.
View tabulate(Writer& writer, const Expr& formula, const Shape& shape);

void copy(Writer& writer, const View& from, const View& to);
/// A dense temporary with the same elements.
View fresh_copy(Writer& writer, const View& x);
/// Reshaping copies only if strides cannot give the shape.
View reshaped(Writer& writer, const View& x, const Shape& shape);
/// `x` within a tensor of `shape`, `before` positions in, and around it the single element `fill`.
View padded(Writer& writer, const View& x, const Shape& before, const Shape& shape,
            const View& fill);

/// Calls skip empty operands, so this gives the dense `target` its value where `extent` is 0.
void fill_if_empty(Writer& writer, const View& target, const Expr& extent, Scalar value);

/// The single element that an operator makes of all those of an integer tensor.
View extreme_of(Writer& writer, aclnn::Extreme operation, const View& x);

Shape axis_list(const std::vector<int>& axes);

}  // namespace plait::ascend
