#pragma once

#include "graph/node.h"

// Which concatenations are written in place.

namespace plait {

/// For a node that is to be stored: whether it is a concatenation whose pieces had better be
/// written straight into it.
bool is_worth_concatenating_in_place(const Node& node);

/// The outputs that append to an input of open length, as a decoder's keys and values do.
std::vector<int> find_kv_caches(const Function& function);

/// Whether it is an in-place concatenation whose first piece is an input, which lies in place
/// before the plan runs.
bool is_kv_cache(const Node& node);

bool is_in_place_concat(const Node& node);
int concat_axis(const Node& step);

}  // namespace plait
