#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/memory/array.h"

namespace plait {

/// A named input. Each of its sizes is a constant or a symbol.
struct Parameter {
  std::string name;
  TensorType type;
  /// Set if each call decides the rank. The type's shape then means nothing.
  bool has_any_rank = false;
};

using Signature = std::vector<Parameter>;

/// The symbol for an axis that has no name of its own.
Expr axis_symbol(int id, const std::string& input, int axis);

int symbol_count(const Signature& signature);

/// Gives each parameter of any rank a new symbol for each axis that its input has.
Signature fill_in_ranks(Signature signature, std::span<const Array> inputs);

/// Where the axes that share a symbol differ in size, gives each of them a symbol of its own.
Signature separate_differing_sizes(Signature signature, std::span<const Array> inputs);

/// Checks `inputs` against the signature and returns the value of each symbol.
Sizes bind_symbols(const Signature& signature, std::span<const Array> inputs);

}  // namespace plait
