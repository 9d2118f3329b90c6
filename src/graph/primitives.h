#pragma once

#include <functional>
#include <optional>

#include "graph/node.h"

// Constructors for the primitives. They expect operands that fit, which src/ops sees to, and keep
// the graph in a normal form: views are composed, and arithmetic on known integers is folded.

namespace plait {

Shape to_formulas(const SizeList& sizes);

Tensor input(std::string name, TensorType type);
Tensor constant(Array array, bool is_releasable = false);
Tensor constant(Scalar value);
/// Makes a Literal, or a Constant if no value depends on a symbol.
Tensor literal(DType dtype, const Sizes& sizes, std::vector<Expr> values);
Tensor iota(Shape shape, Expr value);
Tensor map(MapOp op, Tensors operands, DType result);
Tensor map(const Map& operation, Tensors operands, DType result);
/// Gives the same elements, stored in row-major order.
Tensor stored_copy(const Tensor& source);
Tensor reindex(const Tensor& source, Shape shape, Indices indices);
Tensor reindex_or(const Tensor& source, Shape shape, Indices indices, std::vector<Expr> conditions,
                  const Tensor& otherwise);
/// Makes a mask that is true where all the conditions hold.
Tensor condition_mask(const Shape& shape, const std::vector<Expr>& conditions);
/// Gives `value` in exactly the type of `model`, whose sizes it must have. An error blames `what`.
Tensor in_type_of(const Tensor& value, const Tensor& model, std::string_view what);
Tensor concat_pieces(Tensors pieces, int axis);
Tensor reduce(MapOp op, const Tensor& source, std::vector<int> axes);
Tensor contract(const Tensor& left, const Tensor& right);
Tensor gather(const Tensor& source, Indices indices, std::vector<int> axes,
              const Tensors& positions);
Tensor scan(MapOp op, const Tensor& source, int axis);
Tensor scatter_into(const Tensor& base, const Tensor& updates, Scatter where,
                    const Tensors& positions = {});
Tensor sorting_positions(const Tensor& source, bool descending);

/// `operands` follow the selector. One that is repeated is passed once, so that all cases can
/// update it in place.
Tensors branch(const Tensor& selector, std::vector<Function> cases, const Tensors& operands);
/// A value that the body passes on unchanged is not carried, and its result is its initial value.
Tensors repeat_while(While loop, Tensors operands);

using Definition = TensorFunction;

/// Calls `definition` on placeholders of the given types.
Function trace(const std::vector<TensorType>& types, const Definition& definition);
/// Calls `definition` on placeholders of the types of `models`.
inline Function trace_like(const Tensors& models, const Definition& definition) {
  return trace(map_each(models, type_of), definition);
}
/// The name, attributes, parts and operand types must determine the body, which captures no tensor.
Tensors composite(std::string name, CompositeAttributes attributes, Tensors operands,
                  const Definition& definition, std::vector<Function> parts = {},
                  Derivative derivative = nullptr, Batching batching = nullptr);

/// The name of a composite that has a user's derivative.
constexpr std::string_view custom_name = "custom";

/// The name of a composite that gives its operand. What is computed from it is not folded, but
/// computed on each call, which saves the memory of keeping it.
constexpr std::string_view transient_name = "transient";
Tensor transient(const Tensor& source);

/// The name of a composite that gives its operand, and has no derivative.
constexpr std::string_view stop_gradient_name = "stop_gradient";

/// The name of a composite that a backend has made for one call of a vendor's library. Its operands
/// and results are in memory, so the views that the library can read are in its body.
constexpr std::string_view library_name = "library";
bool is_library_call(const Node& node);

/// The elements of a Constant, wherever they lie. Throws for any other tensor.
const Array& stored_array_of(const Tensor& tensor);
/// The elements of a Constant in the host's memory.
const Array& array_of(const Tensor& tensor);
/// A digest of the elements of a Constant, which is computed once. Elements that are not in the
/// host's memory at that time go by their weight's serial.
std::string digest_of(const Tensor& tensor);

/// Gives the Reindex that makes `tensor`, if it never falls back on its second input.
const Reindex* as_view(const Tensor& tensor);
/// Whether `tensor` is a Reindex that pads with whole lines along its last axis, so that a SIMD
/// vector lies wholly inside or outside the padding.
bool pads_whole_lines(const Tensor& tensor);
/// Whether `tensor` is a view that keeps all elements in their row-major order.
bool is_reshape(const Tensor& tensor);
/// The shape that the tensors share, with size 1 for each axis along which all of them only repeat.
Shape shape_before_broadcast(const Tensors& tensors);
/// The one-element tensor that `tensor` repeats, if it does.
std::optional<Tensor> repeated_element(const Tensor& tensor);
/// The constant that `tensor` repeats, if it does.
std::optional<Scalar> repeated_constant(const Tensor& tensor);

/// Composed index maps stop growing at this complexity. Alternate reshapes and transposes would
/// grow exponentially.
constexpr int64_t index_complexity_limit = 48;
bool is_too_complex(const Indices& indices);

}  // namespace plait
