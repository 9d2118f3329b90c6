#pragma once

#include "backends/cpu/attention/query_blocks.h"
#include "backends/online_softmax.h"

namespace plait::cpu {

/// Attention for so few queries that a query block would be mostly empty, as in decoding. Keys and
/// values are read once, where they lie, with the keys in the lanes of the scores. A task takes one
/// query of each of the heads that share their keys.
class DecodeAttentionWriter : protected QueryBlockWriter {
 protected:
  DecodeAttentionWriter(const kernel::Request& request, const Target& target);

  /// 1 if this schedule serves, and else 0.
  Expr is_decoding() const;
  void write_decode_attention();

  const OnlineSoftmax softmax_;

 private:
  /// What the online softmax keeps for each member.
  enum Statistic : uint8_t { Largest, Total, Gain };
  static constexpr int64_t statistic_count = 3;

  Value statistic(Statistic which);
  void set_statistic(Statistic which, Value value);
  Value write_heads();
  Value finish_head();
  void find_group();
  void for_each_head(const kernel::IndexSpace::Body& body);
  Value operand(int position, const Indices& at);
  Value products(Value first_key);
  Value score_block(Value first_key, Value count);
  Value exponentiate_block(Value count, Value largest);
  void mix_block(Value first_key, Value count, Value rescaling);

  const int lanes_;
  /// The batch axis of the heads, how many share their keys, and which group and member this is.
  int head_axis_ = -1;
  int64_t group_size_ = 1;
  Expr group_;
  Expr member_;

  // Scratch for each member: its query, its mixed values, and its statistics.
  Value own_query_;
  Value own_mixed_;
  Value own_softmax_;
  /// Scratch for the current key block.
  Value block_weights_;
};

}  // namespace plait::cpu
