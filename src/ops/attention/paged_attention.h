#pragma once

#include <string>

#include "plait/attention.h"

// The composite behind `paged_attention`. Its operands are the queries, the pages of keys and of
// values, the page table and the starts, of which the last two are in range.
//
// A text's pages are dealt out to a few *splits*, page p to split p % splits, so that several
// threads can share one long text. Each result has a first axis of splits: the mean of the values
// under the split's own softmax, the split's largest score, and its sum of exp(score - largest).

namespace plait::ops {

constexpr std::string_view paged_attention_name = "paged_attention";

struct PagedAttentionAttributes {
  double scale;
  std::optional<double> soft_cap;
  std::optional<int64_t> left_window;
};
std::string to_string(const PagedAttentionAttributes& attributes);

}  // namespace plait::ops
