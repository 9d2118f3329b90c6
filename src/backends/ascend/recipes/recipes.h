#pragma once

#include "backends/ascend/recipes/arithmetic.h"
#include "graph/primitives.h"

// How each kind of node is computed with a given operator. The table pairs these with operators. A
// recipe gives nothing for a node that it does not fit, and otherwise reads all that is not a
// formula.

namespace plait::ascend {

using Results = std::optional<Views>;

/// Room for a result of the node, or for each.
inline View target(Writer& writer, const Node& node, int position = 0) {
  return writer.temporary(node.types[position].dtype, node.types[position].shape);
}
inline Views targets(Writer& writer, const Node& node) {
  return map_each(sequence(0, count(node.types)), [&](int n) { return target(writer, node, n); });
}

/// Calls an operator whose last parameter is the node's one result.
template <class Operation, class... Arguments>
Views produce(Writer& writer, const Node& node, Operation operation,
              const Arguments&... arguments) {
  const View result = target(writer, node);
  writer.call(operation, arguments..., result);
  return {result};
}

inline int64_t axis_of(const Node& composite) { return attributes_of<AlongAxis>(composite).axis; }

namespace recipes {

template <const auto& Operation>
using With = Results(Writer&, const Node&, std::remove_cvref_t<decltype(Operation)>);

// elementwise.cpp
With<aclnn::abs> unary;
With<aclnn::mul> binary, flooring, turned_around;
With<aclnn::add> scaled;
With<aclnn::div_mod> truncating;
With<aclnn::cast> converted;
With<aclnn::where> selected;
With<aclnn::triu> upper_triangle;

// patterns.cpp
With<aclnn::ne> unequal, sigmoid_slope, silu_slope;
With<aclnn::silu> gated;
With<aclnn::leaky_relu> leaky;
With<aclnn::leaky_relu_backward> leaky_slope;
With<aclnn::nan_to_num> made_finite;

// reductions.cpp
With<aclnn::reduce_sum> summed, averaged;
With<aclnn::amax> extreme;
With<aclnn::prod> whole_product;
With<aclnn::prod_dim> product;
With<aclnn::cumsum> running_sum;
With<aclnn::matmul> one_product, batched_product;

// views.cpp
With<aclnn::permute> permuted, expanded, reversed;
With<aclnn::slice> sliced;
With<aclnn::cat> concatenated, stacked;
With<aclnn::split> split;
/// Any view or list of positions, with whichever operators that takes.
Results stored(Writer& writer, const Node& node);

// indexing.cpp
With<aclnn::embedding> table_rows, chosen_elements, replaced_elements;
With<aclnn::gather> gathered;
With<aclnn::index> indexed;
With<aclnn::slice_assign> assigned_slice;
With<aclnn::embedding_backward> summed_rows;
With<aclnn::scatter> scattered;
With<aclnn::index_put> put;
With<aclnn::nonzero> true_positions;

// convolution.cpp
With<aclnn::convolution> convolved, convolved_with_bias;
With<aclnn::convolution_backward> input_gradient, weight_gradient;

// pooling.cpp
With<aclnn::max_pool> maxima;
With<aclnn::max_pool_backward> maxima_gradient;
With<aclnn::avg_pool> averages;
With<aclnn::avg_pool_backward> averages_gradient;

// normalization.cpp
With<aclnn::softmax> softmax;
With<aclnn::softmax_backward> softmax_gradient;
With<aclnn::layer_norm> standard_rows;
With<aclnn::batch_norm> standard_channels;
With<aclnn::batch_norm_backward> standard_gradient;

// attention.cpp
With<aclnn::attention> attention;
With<aclnn::attention_backward> attention_gradients;
With<aclnn::rotary> rotated;

// random.cpp
With<aclnn::uniform> uniform;
With<aclnn::normal> normal;
With<aclnn::random> integers;
With<aclnn::dropout> dropped;

}  // namespace recipes

/// Whether recipes read it through what it is made from, so that it needs no memory of its own.
bool is_read_through(const Tensor& tensor);

/// The tensor as CANN can read it. A view becomes strides and an offset where it can, and else is
/// copied to a temporary, as padding and positions are.
View read(Writer& writer, const Tensor& tensor);
Views read_all(Writer& writer, const Tensors& tensors);

/// One axis of a slice.
struct SliceAxis {
  Expr start;
  Expr end;
  Expr step;
};

/// What `indices` take of each axis, as the axes of `shape` vary, if they are a plain slice.
std::optional<std::vector<SliceAxis>> as_slice(const Indices& indices, const Shape& shape);

}  // namespace plait::ascend
