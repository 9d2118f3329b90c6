#pragma once

#include <functional>

#include "graph/node.h"

// The rewrites of a graph. Each has a file of its own, and src/compiler/pipeline.cpp orders them.

namespace plait {

/// One entry of the pipeline. The name appears in the files of PLAIT_DUMP and in internal errors.
struct Pass {
  /// The pass calls `apply(function, options...)`, with its own copy of the options.
  template <class Apply, class... Options>
  Pass(std::string_view pass_name, Apply apply, const Options&... options)
      : name(pass_name),
        run([=](const Function& function) { return apply(function, options...); }) {}

  std::string_view name;
  std::function<Function(const Function&)> run;
};
using Passes = std::vector<Pass>;

/// Has the CPU's library compute the factorisations of all but small matrices, or with
/// `only_large` of those that are worth copying from a device.
Function call_factorizations(const Function& function, bool only_large);

/// Rewrites complex, narrow and string values as plain types in the same memory. A string
/// constant becomes plain addresses, which later passes may copy into code and into other
/// constants. So its array is added to `strings`, which must live as long as whatever is made from
/// the result.
Function lower_types(const Function& function, std::vector<Array>& strings);

/// Merges equal nodes (common subexpression elimination, CSE), composes views, and moves broadcasts
/// after the arithmetic.
Function simplify(const Function& function);

/// Finds contractions, and turns softmax and then attention into their composites, however they
/// were spelled.
Function recognise(const Function& function);

/// Turns each sum of products whose factors both lack an axis of the other into a contraction.
Function find_contractions(const Function& function);

/// Swaps the operands of a contraction that is only read transposed, as a weight's gradient is.
Function orient_contractions(const Function& function);

struct ReductionBlocks {
  /// How many terms of each result a block has.
  int64_t terms = 0;
  /// An operand that has fewer elements than this stays whole.
  int64_t fewest_elements = 0;
};

/// Chooses the blocks for a reduction with at most `results` results. Gives nothing if the results
/// alone keep all threads busy.
using ReductionSplit =
    std::function<std::optional<ReductionBlocks>(int64_t results, bool reduces_last_axis)>;

/// Reduces in two steps where there are too few results to share among threads. The blocks depend
/// on the shape alone.
Function split_reductions(const Function& function, const ReductionSplit& split);

/// Replaces each composite by its body, unless `keep` wants it whole.
Function decompose(const Function& function, const std::function<bool(const Composite&)>& keep);

/// Makes one loop of several that carry the same values, such as a forward pass and the loop that
/// records it for the backward pass.
Function merge_loops(const Function& function);

/// Dead code elimination across branches and loops: drops the results, carried values and operands
/// that no output depends on.
Function prune_control_flow(const Function& function);

/// Loop-invariant code motion: does before a loop what all its rounds would do alike. A view that a
/// loop only looks rows up in moves the other way, so that it is never stored.
Function hoist_invariants(const Function& function);

/// Multiplies by several weight matrices at once when they share their left operand, as the
/// projections to queries, keys and values do.
Function merge_contractions(const Function& function);

/// Turns 3x3 convolutions into Winograd's transforms and contractions, where a cost model says so.
Function use_winograd(const Function& function);

/// Keeps the columns of contractions last in the work that follows them, which for convolutions is
/// channels-last order.
Function order_axes(const Function& function);

/// Split-K: makes a deep product with a small result, such as a gradient of weights, a sum of
/// shorter ones.
Function split_k(const Function& function);

/// How a backend wants the operands of contractions.
struct ProductLayout {
  std::function<int(DType accumulator, const Expr& columns)> panel_width;
  /// The type of the left operand of an integer dot product, whose lanes have 32 bits.
  DType dot_product_type;
};

/// Whether `node` is a contraction whose right operand can be packed once and for all.
bool has_fixed_right_operand(const Node& node, const TensorSet& fixed);

/// Pads the channels of a quantised convolution, such as an image's three, to whole dot products.
Function pad_quantized_channels(const Function& function);

/// Computes an elementwise operation on one element.
using ScalarMap = std::function<Scalar(MapOp, std::span<const Scalar> operands, DType result)>;

/// Replaces each long chain of maps from one byte to another, such as an activation between two
/// quantisations, by a table.
Function tabulate_bytes(const Function& function, const ScalarMap& apply);

/// Multiplies the codes of quantised operands as integers, with the right one packed.
Function use_integer_products(const Function& function, const ProductLayout& layout);

/// Rounds the operands of float32 contractions to bfloat16, where `use_bfloat16_products` gains by
/// it.
Function round_products(const Function& function);

/// Gives contractions of bfloat16 values their operands in that type, for dot products of pairs,
/// and packs a constant right one so.
Function use_bfloat16_products(const Function& function, const ProductLayout& layout);

/// Packs quantised and half-precision weights as they are, for the kernel to decode. A
/// contraction whose `panel_width` is 0 is left alone.
Function pack_codes(const Function& function,
                    const std::function<int(const Node& contraction)>& panel_width);

/// Opens the `dequantize` composites that depend on inputs, so that they fuse with their
/// neighbours. Those of weights stay whole until weight packing has read them.
Function decompose_dequantized_activations(const Function& function);

/// Opens the `dequantize` composites that weight packing has left, and says why in `notes`.
Function expand_quantized_weights(const Function& function, std::vector<std::string>& notes);

/// Packs the other constant right operands of contractions in panels.
Function pack_weights(const Function& function, const ProductLayout& layout);

/// Packs the right operands that stay the same in all rounds of a loop once, before it.
Function pack_invariants(const Function& function, const ProductLayout& layout);

/// Lets a scatter overwrite its base, where that is a donated input or the result of a scatter, a
/// loop or a branch. Each of `donations` is the position of an input and of the output that
/// replaces it. They are states, unless they `are_carried` by a loop or a branch.
Function prepare_scatters(const Function& function,
                          const std::vector<std::pair<int, int>>& donations, bool are_carried);

/// Makes Groups for an interpreter: one for the whole graph, or if the runtime has steps of its own
/// to take in between, one for each node.
Function divide_at_host_steps(const Function& function);

/// Divides the graph into the Groups that the fusion planner chooses. Every output becomes a
/// distinct result of one.
/// `caches` are outputs that append to an input, which will lie in their memory already.
Function fuse(const Function& function, const Claims& claims = {},
              const std::vector<int>& caches = {});

}  // namespace plait
