#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "plait/operand.h"

// Branches and loops inside a compiled program. Their functions are traced, not run, and may use
// the tensors and Variables around them.

namespace plait {

/// Runs one of the two on `operands`, as the one element of `condition` says. Their results must
/// have the same types and shapes.
PLAIT_API Tensors cond(const Tensor& condition, const TensorFunction& if_true,
                       const TensorFunction& if_false, const Tensors& operands = {});

/// As `cond`, with the case that an integer of one element names. One out of range takes the first
/// or the last case.
PLAIT_API Tensors switch_case(const Operand& index, const std::vector<TensorFunction>& cases,
                              const Tensors& operands = {});

/// Replaces `initial` by `body` of it for as long as `condition` of it is true. With
/// `max_iterations`, it stops after that many rounds, and can be differentiated in reverse.
PLAIT_API Tensors while_loop(const std::function<Tensor(const Tensors&)>& condition,
                             const TensorFunction& body, const Tensors& initial,
                             const std::optional<Size>& max_iterations = std::nullopt);

/// Replaces `initial` by `body` of it for each integer `i` from `lower` up to but not including
/// `upper`. It can be differentiated in reverse unless one of those two is a tensor.
PLAIT_API Tensors fori_loop(const Operand& lower, const Operand& upper,
                            const std::function<Tensors(const Tensor& i, const Tensors&)>& body,
                            const Tensors& initial);

/// What a round of `scan` gives, and also the whole of it.
struct Scanned {
  Tensors carry;
  Tensors ys;
};

/// Calls `body` with the carry and one row of each of `xs`, for each row in turn. Gives the last
/// carry, and the `ys` of all rounds stacked, each in the place of its row. Only without `xs` is
/// `length` needed.
PLAIT_API Scanned scan(const std::function<Scanned(const Tensors& carry, const Tensors& x)>& body,
                       const Tensors& initial, const Tensors& xs,
                       const std::optional<Size>& length = std::nullopt, bool reverse = false);

/// The running results of an associative function along `axis`: the first element, the first two
/// combined, and so on. `combine` works on slices of `elements` that keep that axis.
PLAIT_API Tensors associative_scan(
    const std::function<Tensors(const Tensors& earlier, const Tensors& later)>& combine,
    const Tensors& elements, bool reverse = false, int64_t axis = 0);

}  // namespace plait
