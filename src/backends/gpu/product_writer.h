#pragma once

#include "backends/gpu/stage_writer.h"
#include "kernel/product_axes.h"

namespace plait::gpu {

/// The one contraction of a group with that schedule.
const Node& contraction_in(const Function& body);

/// What the stages that compute a contraction and its epilogue have in common.
class ProductWriter : public StageWriter {
 public:
  ProductWriter(const kernel::Request& request, const Target& gpu);

  Expr results() const { return element_count(node.types[0].shape); }
  /// Takes the sums at the bound row and column through the epilogue, and stores the results.
  void write_epilogue(Value sums);

  const Function& body;
  const Node& node;
  const Contract& form;
  const kernel::ProductAxes axes;
};

}  // namespace plait::gpu
