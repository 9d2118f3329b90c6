#pragma once

#include <functional>

#include "graph/node.h"

// The rewrites of a graph. Each has a file of its own, and src/compiler/pipeline.cpp orders them.

namespace plait {

/// Merges equal nodes, composes views, and moves broadcasts after the arithmetic.
Function simplify(const Function& function);

/// Turns softmax, and then attention, into their composites, however they were spelled.
Function recognise(const Function& function);

/// Replaces each composite by its body, unless `keep` wants it whole.
Function decompose(const Function& function, const std::function<bool(const Composite&)>& keep);

/// Multiplies by several weight matrices at once when they share their left operand, as the
/// projections to queries, keys and values do.
Function merge_contractions(const Function& function);

/// Packs the constant right operands of contractions in panels of `panel_width` columns.
Function pack_weights(const Function& function, const std::function<int(DType)>& panel_width);

/// Divides the graph into Groups. Every output becomes a distinct result of one.
Function fuse(const Function& function);

}  // namespace plait
