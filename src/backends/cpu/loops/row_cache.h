#pragma once

#include "graph/traversal.h"

namespace plait::cpu {

/// For each reduction of a Rows group, in order: the values that its sweep should keep in scratch
/// memory, because a later sweep needs them and they cost more to compute than to read back.
std::vector<Tensors> choose_kept_values(const Function& body, const Nodes& reductions);

}  // namespace plait::cpu
