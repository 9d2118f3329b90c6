#include "backends/attention.h"
#include "backends/cpu/attention/attention_writer.h"
#include "graph/rows.h"
#include "kernel/elements.h"
#include "kernel/vector_math.h"
#include "ops/core/core.h"

// Decode attention, for so few queries that a query block would be mostly empty. Keys and values
// are read once, where they lie, with the keys in the lanes of the scores. A task takes one query
// of each of the heads that share their keys.

namespace plait::cpu {
namespace {

using namespace kernel;

/// A key block is long enough for the hardware to prefetch, and still in the cache when the other
/// heads of a group read it.
constexpr int keys_at_a_time = 256;

class DecodeWriter : AttentionWriter {
 public:
  explicit DecodeWriter(KernelWriter& output)
      : AttentionWriter(output, ops::first_extra),
        softmax_(*node_.as<Composite>()),
        lanes_(target_.lanes(type_.dtype)) {}

  void write() {
    find_group();
    const DType dtype = type_.dtype;
    own_query_ = kernel_.reserve_scratch(dtype, depth_ * group_size_ + 1);
    own_mixed_ = kernel_.reserve_scratch(dtype, width_ * group_size_ + 1);
    own_softmax_ = kernel_.reserve_scratch(dtype, statistic_count * group_size_);
    block_weights_ = kernel_.reserve_scratch(dtype, keys_at_a_time);
    Indices tasks = joined(batch_, {query_});
    if (head_axis_ >= 0) tasks[head_axis_] = group_;
    kernel_.for_each_task(tasks, [&] {
      for_each_head([&] {
        set_statistic(Largest, builder_.splat(-ops::infinity, {dtype}));
        set_statistic(Gain, builder_.splat(1, {dtype}));
        space_.for_each_vector(step_, lanes_, [&] {
          space_.store(own_query_, member_ * depth_ + step_, operand(0, {query_, step_}));
        });
      });
      OnlineSoftmax::for_each_round(builder_, [&] { return write_heads(); });
    });
  }

 private:
  /// What the online softmax keeps for each member.
  enum Statistic : uint8_t { Largest, Total, Gain };
  static constexpr int64_t statistic_count = 3;

  /// Finds the heads that share their keys. Only the order of the work depends on that, no result.
  void find_group() {
    constexpr int64_t largest_group = 8;
    const std::vector<int> axes = varying_axes(extents_of(batch_));
    if (axes.empty()) return;
    head_axis_ = axes.back();
    const Expr heads = extents_of(batch_)[head_axis_];
    const std::vector<Evaluator::Read> reads =
        joined(evaluator_.reads(node_.inputs[1], joined(batch_, {step_, key_})),
               evaluator_.reads(node_.inputs[2], joined(batch_, {key_, feature_})));
    for (group_size_ = largest_group; group_size_ > 1; --group_size_) {
      if (modulo(heads, group_size_) != 0) continue;
      const Expr member = space_.variable(group_size_);
      const Expr head = space_.variable(floor_divide(heads, group_size_)) * group_size_ + member;
      const auto is_shared = [&](const Evaluator::Read& read) {
        return !uses_index(replace_index(read.offset, head_axis_, head), member.atom()->id);
      };
      if (std::ranges::all_of(reads, is_shared)) break;
    }
    group_ = space_.variable(floor_divide(heads, group_size_));
    member_ = space_.variable(group_size_);
  }

  void for_each_head(const IndexSpace::Body& body) {
    space_.for_each({member_}, [&] {
      if (head_axis_ >= 0)
        space_.bind(batch_[head_axis_], space_.value(group_ * group_size_ + member_));
      body();
    });
  }

  Value operand(int position, const Indices& at) {
    return evaluator_.element(node_.inputs[position], joined(batch_, at));
  }

  Value statistic(Statistic which) {
    return space_.reload(type_.dtype, own_softmax_, member_ * statistic_count + int{which});
  }

  void set_statistic(Statistic which, Value value) {
    space_.store(own_softmax_, member_ * statistic_count + int{which}, value);
  }

  /// Writes one round, and returns whether a head has overflowed.
  Value write_heads() {
    const Value zero = builder_.splat(0, {type_.dtype});
    for_each_head([&] {
      set_statistic(Total, zero);
      space_.for_each_vector(feature_, lanes_,
                             [&] { space_.store(own_mixed_, member_ * width_ + feature_, zero); });
    });
    const Value keys = space_.value(keys_);
    builder_.loop(builder_.integer(0), keys, keys_at_a_time, [&](Value first) {
      poll_after_many_keys(first);
      const Value count = at_most(keys - first, keys_at_a_time);
      for_each_head(
          [&] { mix_block(first, count, exponentiate_block(count, score_block(first, count))); });
    });
    const Value has_overflowed = builder_.variable(builder_.boolean(false));
    for_each_head([&] {
      const Value in_head = finish_head();
      builder_.write(has_overflowed, builder_.read(has_overflowed) | in_head);
    });
    return builder_.read(has_overflowed);
  }

  /// Stores the result, prepares a second round, and returns whether the head needs one.
  Value finish_head() {
    const Value normalizer = softmax_.normalizer(statistic(Total), space_.value(keys_));
    const Value factor = OnlineSoftmax::last_factor(normalizer, statistic(Gain));
    const Value probe = builder_.variable(builder_.splat(0, {type_.dtype, lanes_}));
    space_.for_each_vector(feature_, lanes_, [&] {
      const Value sum = space_.reload(type_.dtype, own_mixed_, member_ * width_ + feature_);
      builder_.write(probe, OnlineSoftmax::probed(builder_.read(probe), sum));
      evaluator_.store(0, joined(batch_, {query_, feature_}), sum * factor);
    });
    const Value again = any(OnlineSoftmax::has_overflowed(builder_.read(probe), normalizer));
    set_statistic(Largest, select(again, statistic(Largest), like(factor, -ops::infinity)));
    set_statistic(Gain, select(again, normalizer, like(factor, 1)));
    return again;
  }

  /// Multiplies the query by a vector's worth of keys. The last key stands in for those that do not
  /// exist.
  Value products(Value first_key) {
    const Value zeros = builder_.splat(0, {type_.dtype, lanes_});
    const auto add = [&](Value sum, Value query, Value key) {
      key = space_.masked(key, like(key, 0));
      builder_.write(sum, multiply_add(query, key, builder_.read(sum)));
    };
    const auto runs_along_keys = [&](const Evaluator::Read& read) {
      return space_.is_contiguous(read.offset, key_, 1);
    };
    if (step_.constant() ||
        std::ranges::any_of(evaluator_.reads(node_.inputs[1], joined(batch_, {step_, key_})),
                            runs_along_keys)) {
      const Value sum = builder_.variable(zeros);
      space_.for_one_vector(key_, first_key, lanes_, [&] {
        space_.for_each({step_}, [&] {
          const Value query =
              builder_.reload({type_.dtype}, {own_query_, space_.value(member_ * depth_ + step_)});
          add(sum, query, operand(1, {step_, key_}));
        });
      });
      return builder_.read(sum);
    }
    const Values sums =
        map_each(sequence(0, lanes_), [&](int /*lane*/) { return builder_.variable(zeros); });
    space_.for_each_vector(step_, lanes_, [&] {
      const Value query = space_.reload(type_.dtype, own_query_, member_ * depth_ + step_);
      for (int lane = 0; lane < lanes_; ++lane) {
        space_.bind(key_, at_most(first_key + lane, space_.value(keys_ - 1)));
        add(sums[lane], query, operand(1, {step_, key_}));
      }
    });
    return sum_each(map_each(sums, [&](Value sum) { return builder_.read(sum); }));
  }

  /// Returns the largest score so far. A NaN is passed over here, and reaches the total instead.
  Value score_block(Value first_key, Value count) {
    const Value earlier = statistic(Largest);
    const Value largest = builder_.variable(broadcast(earlier, lanes_));
    const Tensor& tensor = score_arguments_[0];
    builder_.loop(builder_.integer(0), count, lanes_, [&](Value start) {
      evaluator_.supply(tensor,
                        apply_map(MapOp::Cast, {products(first_key + start)}, tensor.dtype()));
      space_.for_one_vector(key_, first_key + start, lanes_, [&] {
        const Value exists = builder_.pure(Opcode::LaneNumbers, {DType::Int32, lanes_}) <
                             convert(count - start, DType::Int32);
        const Value found = evaluator_.element(scores_, joined(batch_, {query_, key_}));
        const Value scores = select(exists, found, like(found, -ops::infinity));
        builder_.store({block_weights_, start}, scores);
        builder_.write(largest, at_least(builder_.read(largest), scores));
      });
    });
    return fold_lanes(builder_.read(largest),
                      [](Value left, Value right) { return at_least(left, right); });
  }

  /// Turns the key block's scores into weights, and returns the factor that earlier weights shrink
  /// by.
  Value exponentiate_block(Value count, Value largest) {
    const Type vector{type_.dtype, lanes_};
    const Value shift = OnlineSoftmax::shift_for(largest);
    const Value rescaling = kernel::exp(statistic(Largest) - shift);
    const Value gain = statistic(Gain);
    const Value totals = builder_.variable(builder_.splat(0, vector));
    builder_.loop(builder_.integer(0), count, lanes_, [&](Value start) {
      const Value weights = scaled_exp(builder_.reload(vector, {block_weights_, start}) - shift);
      builder_.store({block_weights_, start}, softmax_.usable(weights) * gain);
      builder_.write(totals, builder_.read(totals) + weights);
    });
    const Value total =
        fold_lanes(builder_.read(totals), [](Value left, Value right) { return left + right; });
    set_statistic(Largest, largest);
    set_statistic(Total, multiply_add(statistic(Total), rescaling, total));
    return softmax_.usable(rescaling);
  }

  /// Half of the registers hold a part of the result, which is enough chains of additions.
  void mix_block(Value first_key, Value count, Value rescaling) {
    const int widest = width_.constant() ? lanes_ * target_.vector_registers / 2 : tile_.width;
    const Expr place = member_ * width_ + feature_;
    space_.for_each_vector(feature_, fit_lanes(widest, width_), [&] {
      const Value mixed =
          builder_.variable(space_.reload(type_.dtype, own_mixed_, place) * rescaling);
      builder_.loop(count, [&](Value row) {
        space_.bind(key_, first_key + row);
        const Value weight = builder_.reload({type_.dtype}, {block_weights_, row});
        builder_.write(mixed,
                       multiply_add(weight, operand(2, {key_, feature_}), builder_.read(mixed)));
      });
      space_.store(own_mixed_, place, builder_.read(mixed));
    });
  }

  const OnlineSoftmax softmax_;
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

}  // namespace

void write_decode_attention(KernelWriter& output) { DecodeWriter(output).write(); }

}  // namespace plait::cpu
