#pragma once

#include "graph/primitives.h"

namespace plait::testing {

/// Two inputs, whose shapes use symbols 0 and 1.
std::vector<TensorType> random_input_types(uint64_t seed);

/// The same seed gives the same graph.
Tensors build_random_graph(uint64_t seed, const Tensors& inputs);

/// Whether the graph has a network of convolutions and pools, with wide channels and open sizes.
bool has_images(uint64_t seed);

/// Floats are small, with a NaN here and there if `with_nan`. Integers include their extremes.
Array random_array(const TensorType& type, const Sizes& symbols, bool with_nan, uint64_t seed);

}  // namespace plait::testing
