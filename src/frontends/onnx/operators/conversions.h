#pragma once

#include "graph/node.h"

namespace plait::onnx {

/// Converts real numbers to a narrow float type. If it `saturates`, those beyond its range become
/// the largest or the lowest, and otherwise NaN or infinite, where the type has such values.
Tensor to_narrow_float(const Tensor& x, DType dtype, bool saturates);

/// The same bits, as another type of the same width.
Tensor reinterpret_bits(const Tensor& x, DType dtype);

}  // namespace plait::onnx
