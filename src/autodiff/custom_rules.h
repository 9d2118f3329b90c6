#pragma once

#include <string_view>

#include "graph/node.h"

// What the transforms share with `custom_vjp`.

namespace plait {

/// Checks a user's tangents or cotangents against the tensors that they belong to.
Tensors checked_like(Tensors given, const Tensors& models, std::string_view what);

/// Whether it is an argument of a function that `custom_vjp` is tracing now. No derivative passes
/// through what that function does with it.
bool has_custom_derivative(const Tensor& tensor);

/// True while this thread traces a function for `vmap`.
inline thread_local bool is_inside_vmap = false;

}  // namespace plait
