
#include "backends/attention.h"

#include <limits>

#include "backends/cpu/attention/query_blocks.h"
#include "graph/rows.h"
#include "kernel/vector_math.h"
#include "ops/core/core.h"

// Prefill attention, for many queries. A task takes a few query blocks, and goes through the keys a
// block at a time with an online softmax:
//
//   for each key block           copied side by side with its values, to stay in the first cache
//     for each query block
//       multiply by the keys, score, exponentiate, and add the weighted values to the results
//
// If a row overflows, the task has a second round, which gives its other rows the same bits again.

namespace plait::cpu {
namespace {

using namespace kernel;

/// This many query blocks repay copying the keys. A task takes fewer if threads would be left idle.
constexpr int most_query_blocks = 16;

class PrefillWriter : QueryBlockWriter {
 public:
  explicit PrefillWriter(KernelWriter& output)
      : QueryBlockWriter(output, ops::first_extra),
        softmax_(*node_.as<Composite>()),
        mask_(additive_mask(scores_, score_arguments_[0])),
        blocks_per_task_(choose_blocks_per_task()),
        part_(space_.variable(ceil_divide(queries_, blocks_per_task_ * tile_.width))),
        block_rows_(ceil_divide(maximum(depth_, width_), tile_.width) * tile_.width),
        packed_queries_(reserve_matrix(block_rows_ * most_query_blocks, tile_.width)),
        mixed_(reserve_matrix(block_rows_ * most_query_blocks, tile_.width)),
        maxima_(reserve_matrix(most_query_blocks, tile_.width)),
        totals_(reserve_matrix(most_query_blocks, tile_.width)),
        gains_(reserve_matrix(most_query_blocks, tile_.width)),
        packed_keys_(reserve_matrix(keys_per_block, depth_)),
        packed_values_(reserve_matrix(keys_per_block, width_)),
        weights_(reserve_matrix(keys_per_block, tile_.width)) {}

  /// 1 where a query block would be mostly empty, so that decode attention runs instead, else 0.
  Expr is_decoding() const {
    if (node_.types.size() > 1) return 0;
    return flag_of(tile_.width / 4 + 1 - queries_);
  }

  Expr operation_count() const { return element_count(shape_of(scores_)) * (depth_ + width_) * 2; }

  void write() {
    kernel_.for_each_task(joined(batch_, {part_}), [&] {
      for_each_query_block([&] {
        set_row(maxima_, query_block_, builder_.splat(-ops::infinity, type_));
        set_row(gains_, query_block_, builder_.splat(1, type_));
      });
      OnlineSoftmax::for_each_round(builder_, [&] { return write_round(); });
    });
  }

 private:
  Expr choose_blocks_per_task() const {
    constexpr int tasks_per_thread = 4;
    const Expr blocks = maximum(ceil_divide(queries_, tile_.width), 1);
    const Expr heads = maximum(element_count(extents_of(batch_)), 1);
    const Expr parts = maximum(ceil_divide(blocks, most_query_blocks),
                               ceil_divide(threads_ * tasks_per_thread, heads));
    return ceil_divide(blocks, maximum(parts, 1));
  }

  /// Returns whether a row has overflowed.
  Value write_round() {
    for_each_query_block([&] { start_query_block(); });
    const Value keys = visible_keys(space_.value((part_ + 1) * blocks_per_task_ * tile_.width));
    builder_.loop(builder_.integer(0), keys, keys_per_block, [&](Value first) {
      poll_after_many_keys(first);
      write_key_block({key_, first, at_most(keys - first, keys_per_block)});
    });
    const Value has_overflowed = builder_.variable(builder_.boolean(false));
    for_each_query_block([&] {
      const Value in_block = finish_query_block();
      builder_.write(has_overflowed, builder_.read(has_overflowed) | in_block);
    });
    return builder_.read(has_overflowed);
  }

  void write_key_block(const Stretch& block) {
    const Value is_packed = builder_.variable(builder_.integer(0));
    for_each_query_block([&] {
      const Value count =
          at_most(visible_keys(first_query_ + tile_.width) - block.first, block.count);
      builder_.when((count > 0) & !is_masked_as_future(block), [&] {
        builder_.when(equal(builder_.read(is_packed), 0), [&] {
          pack(1, {step_, key_}, block, whole(step_), packed_keys_);
          pack(2, {key_, feature_}, block, whole(feature_), packed_values_);
          builder_.write(is_packed, builder_.integer(1));
        });
        attend(block.first, count);
      });
    });
  }

  /// Exporters compute a causal mask as data, along with the padding. So for a key block that comes
  /// after the whole query block, this looks whether the mask hides it from rows that see a key.
  Value is_masked_as_future(const Stretch& block) {
    if (!mask_) return builder_.boolean(false);
    // A large score could make up for any higher mask.
    const double hidden = type_.dtype == DType::Float64 ? std::numeric_limits<double>::lowest()
                                                        : std::numeric_limits<float>::lowest();
    // That mask takes every score short of the largest float far below this.
    constexpr double visible = -1e30;
    const Value is_masked = builder_.variable(builder_.boolean(false));
    builder_.when(block.first >= first_query_ + tile_.width + space_.value(keys_ - queries_), [&] {
      space_.for_one_vector(query_, first_query_, tile_.width, [&] {
        const Value matters =
            builder_.variable(!(active_part(row_of(maxima_, query_block_)) > visible));
        builder_.loop(block.count, [&](Value row) {
          space_.bind(key_, block.first + row);
          const Value hides =
              builder_.splat(hidden, {type_.dtype}) >= active_part(at_scores(*mask_));
          builder_.write(matters, builder_.read(matters) | !hides);
        });
        const Value lanes = builder_.read(matters);
        builder_.write(is_masked, !any(space_.active() ? lanes & *space_.active() : lanes));
      });
    });
    return builder_.read(is_masked);
  }

  void for_each_query_block(const IndexSpace::Body& body) {
    const Expr first_block = part_ * blocks_per_task_;
    const Value blocks = space_.value(ceil_divide(queries_, tile_.width) - first_block);
    builder_.loop(at_most(blocks, space_.value(blocks_per_task_)), [&](Value block) {
      query_block_ = block;
      first_query_ = (space_.value(first_block) + block) * tile_.width;
      body();
    });
  }

  /// The current query block's part of a matrix that has one for each.
  ScratchMatrix own(const ScratchMatrix& matrix) {
    return matrix.from_row(query_block_ * space_.value(block_rows_));
  }

  void start_query_block() {
    set_row(totals_, query_block_, builder_.splat(0, type_));
    clear(own(mixed_), space_.value(width_));
    pack(0, {query_, step_}, whole(step_), block_queries(), own(packed_queries_));
  }

  void attend(Value first_key, Value count) {
    multiply({packed_keys_, own(packed_queries_), count, space_.value(depth_), depth_}, weights_);
    const Value rescaling = exponentiate(count, score(first_key, count));
    multiply({packed_values_.transposed(), weights_, space_.value(width_), count, keys_,
              [&](Value earlier) { return earlier * rescaling; }},
             own(mixed_));
  }

  /// Turns the key block's products into scores, and returns the largest score so far. A NaN is
  /// passed over here, and reaches the total instead.
  Value score(Value first_key, Value count) {
    const Value largest = builder_.variable(row_of(maxima_, query_block_));
    for_each_key(first_key, count, weights_, [&](Value row) {
      const Value value = at_scores(scores_);
      set_row(weights_, row, value);
      builder_.write(largest, at_least(builder_.read(largest), value));
    });
    return builder_.read(largest);
  }

  /// Turns those scores into weights, and returns the factor that earlier weights shrink by.
  Value exponentiate(Value count, Value largest) {
    const Value shift = OnlineSoftmax::shift_for(largest);
    const Value rescaling = kernel::exp(row_of(maxima_, query_block_) - shift);
    const Value gain = row_of(gains_, query_block_);
    set_row(maxima_, query_block_, largest);
    const Value block_total = builder_.variable(builder_.splat(0, type_));
    builder_.loop(count, [&](Value row) {
      const Value weight = scaled_exp(row_of(weights_, row) - shift);
      set_row(weights_, row, softmax_.usable(weight) * gain);
      builder_.write(block_total, builder_.read(block_total) + weight);
    });
    const Value earlier = row_of(totals_, query_block_);
    set_row(totals_, query_block_, multiply_add(earlier, rescaling, builder_.read(block_total)));
    return softmax_.usable(rescaling);
  }

  /// Stores the results, prepares a second round, and returns whether a row needs one.
  Value finish_query_block() {
    const Value normalizer =
        softmax_.normalizer(row_of(totals_, query_block_), space_.value(keys_));
    const Value factor = OnlineSoftmax::last_factor(normalizer, row_of(gains_, query_block_));
    const ScratchMatrix mixed = own(mixed_);
    const Value probe = builder_.variable(builder_.splat(0, type_));
    builder_.loop(space_.value(width_), [&](Value row) {
      const Value sum = row_of(mixed, row);
      builder_.write(probe, OnlineSoftmax::probed(builder_.read(probe), sum));
      set_row(mixed, row, sum * factor);
    });
    store_query_block(0, mixed, feature_, packed_values_);
    const Value largest = row_of(maxima_, query_block_);
    if (node_.types.size() > 1) {
      space_.for_one_vector(query_, first_query_, tile_.width, [&] {
        const Indices at = joined(batch_, {query_, 0});
        evaluator_.store(1, at, active_part(OnlineSoftmax::shift_for(largest)));
        evaluator_.store(2, at, active_part(normalizer * exp_scale));
      });
    }
    const Value exists = builder_.pure(Opcode::LaneNumbers, {DType::Int32, tile_.width}) <
                         convert(block_queries().count, DType::Int32);
    const Value again = exists & OnlineSoftmax::has_overflowed(builder_.read(probe), normalizer);
    set_row(maxima_, query_block_, select(again, largest, like(largest, -ops::infinity)));
    set_row(gains_, query_block_, select(again, normalizer, like(normalizer, 1)));
    return any(again);
  }

  /// A lone query takes no vector.
  Value active_part(Value row) { return space_.lanes() > 1 ? row : lane_of(row, 0); }

  const OnlineSoftmax softmax_;
  const std::optional<Tensor> mask_;
  /// How many query blocks a task takes, and which task a query is in.
  const Expr blocks_per_task_;
  const Expr part_;
  const Expr block_rows_;

  // Scratch with a part for each query block: [depth, lanes], [width, lanes], and the three rows of
  // its online softmax.
  const ScratchMatrix packed_queries_;
  const ScratchMatrix mixed_;
  const ScratchMatrix maxima_;
  const ScratchMatrix totals_;
  const ScratchMatrix gains_;
  // Scratch for the current key block: [keys, depth], [keys, width] and [keys, lanes].
  const ScratchMatrix packed_keys_;
  const ScratchMatrix packed_values_;
  const ScratchMatrix weights_;

  Value query_block_;
};

}  // namespace

ScheduledKernel schedule_attention(const Request& request, const Target& target) {
  if (as_composite(request.group.body.outputs[0], ops::attention_backward_name) != nullptr) {
    return schedule_attention_backward(request, target);
  }
  KernelWriter output(request, target);
  PrefillWriter prefill(output);
  output.either(
      prefill.is_decoding(), [&] { write_decode_attention(output); }, [&] { prefill.write(); });
  return output.finish(prefill.operation_count());
}

}  // namespace plait::cpu
