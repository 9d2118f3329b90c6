#pragma once

#include "backends/cpu/gemm/microkernel.h"
#include "backends/cpu/gemm/packing.h"
#include "backends/cpu/schedules.h"
#include "kernel/product_axes.h"

// What the parts of the contraction schedule share.

namespace plait::cpu {

struct Product : kernel::ProductAxes {
  Product(kernel::IndexSpace& index_space, kernel::Evaluator& group, const Node& contraction,
          const Target& machine)
      : ProductAxes(index_space, contraction),
        space(index_space),
        builder(space.builder()),
        evaluator(group),
        target(machine),
        node(contraction),
        form(*node.as<Contract>()),
        k_at_once(takes_bfloat16_pairs()    ? 2
                  : form.layout.has_codes() ? 1
                                            : form.layout.k_group),
        tile(TileShape::of(target, form.accumulator, columns)) {}

  bool takes_bfloat16_pairs() const {
    const auto is_bfloat16 = [](const Tensor& x) { return x.dtype() == DType::BFloat16; };
    return target.has_bfloat16_dot_product && std::ranges::all_of(node.inputs, is_bfloat16) &&
           depth.constant().value_or(1) % 2 == 0;
  }

  Indices left_indices() const { return joined(leading, {k}); }
  Indices right_indices() const { return joined(batch, {k, column}); }
  int k_per_pass() const { return k_at_once * tile.unrolling; }

  kernel::IndexSpace& space;
  kernel::Builder& builder;
  kernel::Evaluator& evaluator;
  const Target& target;
  const Node& node;
  const Contract& form;
  /// How many positions along K one multiplication takes: several for a dot product.
  const int k_at_once;
  const TileShape tile;
};

/// The most that a task multiplies at a time.
struct BlockSizes {
  Expr rows;
  Expr columns;
  int64_t k_block = 0;
};

/// The block that a task is multiplying now.
struct Block {
  Stretch rows;
  Stretch columns;
  Stretch k;
};

/// A tile's first row, counted from its strip's and from its block's.
struct Tile {
  kernel::Value in_strip;
  kernel::Value in_block;
  int height = 0;
};

}  // namespace plait::cpu
