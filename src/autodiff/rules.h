#pragma once

#include <string_view>

#include "graph/node.h"
#include "graph/primitives.h"
#include "plait/transforms.h"
#include "trace/staging.h"

// The reverse derivative of each kind of node. Rules are written with differentiable operators, so
// they serve to any order. An unset tensor stands for zero throughout.

namespace plait {

/// The cotangents of a node's inputs.
Tensors cotangents_of(const Node& node, const Backward& backward);

/// The cotangent of operand number `position` of an elementwise operation.
Tensor map_cotangent(const Map& map, const Tensors& operands, const Tensor& result, int position,
                     const Tensor& cotangent);

/// Sums the elements of `given` into the places of a tensor of shape `source` that the view read
/// them from.
Tensor transpose_view(const Reindex& original, const Shape& source, const Tensor& given);

/// Whether it is certain that no two updates of a scatter go to one place. The shapes are those of
/// its first two operands.
bool has_distinct_places(const Scatter& scatter, const Shape& base, const Shape& updates,
                         const Tensors& positions);

constexpr std::string_view checkpoint_name = "checkpoint";

Tensors branch_cotangents(const Branch& node, const Backward& backward);
Tensors while_cotangents(const While& loop, const Backward& backward);

/// Swaps each attention for the form that keeps what its backward needs.
Function prepare_attention(const Function& function);
Tensors attention_cotangents(const Composite& attention, const Backward& backward);

/// A user's functions are differentiated by the rules that were registered with them.
Tensors scalar_call_cotangents(const Map& call, const Backward& backward);
Tensors extern_cotangents(const Extern& call, const Backward& backward);

// What the transforms share with `custom_vjp`.

/// Stages a function whose derivative for all of `primals` will be taken. `variables` hold the last
/// of them while `function` runs on the others.
Staged stage_for_derivative(const Tensors& primals, const TensorFunction& function,
                            const Variables& variables);

/// Checks a user's tangents or cotangents against the tensors that they belong to.
Tensors checked_like(Tensors given, const Tensors& models, std::string_view what);

/// Whether `tensor` is an argument of a function that `custom_vjp` is tracing now. No derivative
/// passes through what that function does with it.
bool has_custom_derivative(const Tensor& tensor);

/// True while this thread traces a function for `vmap`.
inline thread_local bool is_inside_vmap = false;

// The transforms of closed functions, besides reverse mode.

// A batched tensor is told from a plain one by its rank: it has one more axis, in front.

/// Applies `function` to each position of a batch of `size`. An output stays plain if all that it
/// depends on is. The function's inputs may be any tensors of its graph.
Tensors batch(const Function& function, const Tensors& arguments, const Expr& size);

/// Does what `batch` does, and repeats the plain outputs along the batch axis.
Tensors batch_all(const Function& function, const Tensors& arguments, const Expr& size);

/// Gives the results of a node for a batch of `size`, from operands of which some are batched.
Tensors batch_node(const Node& node, const Tensors& operands, const Expr& size);
Tensors batch_branch(const Branch& choice, const Node& node, const Tensors& operands,
                     const Expr& size);
Tensors batch_loop(const While& loop, const Node& node, const Tensors& operands, const Expr& size);

/// `value`, which stands for `plain`, with a batch axis.
Tensor repeated(const Tensor& value, const Tensor& plain, const Expr& size);

/// Runs `function` with a tangent beside each argument. Unset means zero.
Pushforward push_forward(const Function& function, const Tensors& arguments,
                         const Tensors& tangents);

}  // namespace plait
