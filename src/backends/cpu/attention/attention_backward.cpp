#include "backends/cpu/attention/query_blocks.h"
#include "graph/traversal.h"
#include "kernel/elements.h"
#include "kernel/vector_math.h"
#include "ops/attention/attention.h"

// The schedule of attention's backward. With enough heads, a task takes one:
//
//   for each query block
//     for each key block
//       find the weights again, and from them the cotangents of the products
//       add to the cotangents of the query block's queries, and of the key block's keys and values
//
// With few heads, a task owns a part of a head's queries and a part of its keys, and visits the
// pairs of blocks of which it owns either. That finds most weights twice, but every sum keeps its
// order.

namespace plait::cpu {
namespace {

using namespace kernel;

/// The positions of the composite's operands after the query, key and value.
enum RowOperand : uint8_t { Cotangent = 3, Shift, Factor, Baseline };

class AttentionBackwardWriter : QueryBlockWriter {
 public:
  explicit AttentionBackwardWriter(KernelWriter& output)
      : QueryBlockWriter(output, ops::first_backward_extra),
        of_scores_(node_.as<Composite>()->parts[1].inputs.back()),
        of_products_(plait::call(node_.as<Composite>()->parts[1],
                                 joined(score_arguments_, {of_scores_}))[0]) {}

  ScheduledKernel write() {
    const Expr parts = parts_per_head();
    const Expr part = space_.variable(parts);
    kernel_.for_each_task(joined(batch_, {part}), [&] {
      own_queries_ = part_of(query_, tile_.width, part, parts);
      own_keys_ = part_of(key_, keys_per_block, part, parts);
      pack(1, {step_, key_}, whole(key_), whole(step_), packed_keys_);
      pack(2, {key_, feature_}, whole(key_), whole(feature_), packed_values_);
      clear(of_keys_, own_keys_.count);
      clear(of_values_, own_keys_.count);
      builder_.loop(builder_.integer(0), space_.value(queries_), tile_.width, [&](Value first) {
        builder_.poll();
        first_query_ = first;
        write_query_block();
      });
      store_rows(1, of_keys_, own_keys_, step_);
      store_rows(2, of_values_, own_keys_, feature_);
    });
    return kernel_.finish(element_count(shape_of(scores_)) * (depth_ * 3 + width_ * 2) * 2);
  }

 private:
  /// Two parts of a head take three fifths of its time each, so a head stays whole unless that
  /// would leave half of the threads idle.
  Expr parts_per_head() const {
    const Expr heads = maximum(element_count(extents_of(batch_)), 1);
    return maximum(minimum(floor_divide(threads_, heads), ceil_divide(keys_, keys_per_block)), 1);
  }

  /// One of `parts` stretches of a variable, each of whole blocks.
  Stretch part_of(const Expr& variable, int block, const Expr& part, const Expr& parts) {
    const Value extent = whole(variable).count;
    const Value blocks = (extent + (block - 1)) / block;
    const auto start_of = [&](const Expr& number) {
      return at_most(blocks * space_.value(number) / space_.value(parts) * block, extent);
    };
    return {variable, start_of(part), start_of(part + 1) - start_of(part)};
  }

  static Value includes(const Stretch& stretch, Value position) {
    return (position >= stretch.first) & (position < stretch.first + stretch.count);
  }

  void write_query_block() {
    const Stretch queries = block_queries();
    pack(0, {query_, step_}, queries, whole(step_), query_rows_);
    pack(0, {query_, step_}, whole(step_), queries, query_lanes_);
    pack(Cotangent, {query_, feature_}, queries, whole(feature_), cotangent_rows_);
    pack(Cotangent, {query_, feature_}, whole(feature_), queries, cotangent_lanes_);
    for (const RowOperand operand : {Shift, Factor, Baseline}) {
      const Stretch single{0, builder_.integer(0), builder_.integer(1)};
      pack(operand, {query_, 0}, single, queries,
           statistics_.from_row(builder_.integer(operand - Shift)));
    }
    clear(of_queries_, space_.value(depth_));
    const Value keys = visible_keys(first_query_ + tile_.width);
    const Value is_own = includes(own_queries_, first_query_);
    const Value begin = select(is_own, builder_.integer(0), own_keys_.first);
    const Value end = select(is_own, keys, at_most(keys, own_keys_.first + own_keys_.count));
    builder_.loop(begin, end, keys_per_block, [&](Value first) {
      write_key_block(first, at_most(keys - first, keys_per_block));
    });
    builder_.when(is_own, [&] { store_query_block(0, of_queries_, step_, query_rows_); });
  }

  void write_key_block(Value first, Value count) {
    poll_after_many_keys(first);
    const ScratchMatrix keys = packed_keys_.from_row(first);
    const Value depth = space_.value(depth_);
    multiply({keys, query_lanes_, count, depth, depth_}, weights_);
    multiply(
        {packed_values_.from_row(first), cotangent_lanes_, count, space_.value(width_), width_},
        slopes_);
    differentiate_softmax(first, count);
    builder_.when(includes(own_queries_, first_query_), [&] {
      multiply({keys.transposed(), slopes_, depth, count, keys_, std::identity()}, of_queries_);
    });
    builder_.when(includes(own_keys_, first), [&] {
      const Value row = first - own_keys_.first;
      add_over_queries(slopes_, query_rows_, count, of_keys_.from_row(row));
      add_over_queries(weights_, cotangent_rows_, count, of_values_.from_row(row));
    });
  }

  Value statistic(RowOperand operand) {
    return row_of(statistics_, builder_.integer(operand - Shift));
  }

  /// Turns the products into weights, and the cotangents of the weights into those of the products.
  void differentiate_softmax(Value first, Value count) {
    for_each_key(first, count, weights_, [&](Value row) {
      const Value factor = statistic(Factor);
      const Value share =
          scaled_exp(at_scores(scores_) - statistic(Shift)) * (factor * (1 / exp_scale));
      const Value weight = select(equal(factor, 0), like(factor, 0), share);
      const Value slope = weight * (row_of(slopes_, row) - statistic(Baseline));
      evaluator_.supply(of_scores_, apply_map(MapOp::Cast, {slope}, of_scores_.dtype()));
      set_row(slopes_, row, at_scores(of_products_));
      set_row(weights_, row, weight);
    });
  }

  void add_over_queries(const ScratchMatrix& block, const ScratchMatrix& rows, Value count,
                        const ScratchMatrix& sums) {
    builder_.loop(builder_.integer(0), rows.row_stride, tile_.width, [&](Value column) {
      multiply({block, rows.from_column(column), count, block_queries().count, queries_,
                std::identity()},
               sums.from_column(column));
    });
  }

  /// The two ends of the score function's derivative.
  const Tensor of_scores_;
  const Tensor of_products_;

  Stretch own_queries_;
  Stretch own_keys_;

  // Scratch for the head.
  const ScratchMatrix packed_keys_ = reserve_matrix(keys_, depth_);
  const ScratchMatrix packed_values_ = reserve_matrix(keys_, width_);
  const ScratchMatrix of_keys_ = reserve_matrix(keys_, depth_);
  const ScratchMatrix of_values_ = reserve_matrix(keys_, width_);
  // Scratch for the query block.
  const ScratchMatrix query_rows_ = reserve_matrix(tile_.width, depth_);
  const ScratchMatrix query_lanes_ = reserve_matrix(depth_, tile_.width);
  const ScratchMatrix cotangent_rows_ = reserve_matrix(tile_.width, width_);
  const ScratchMatrix cotangent_lanes_ = reserve_matrix(width_, tile_.width);
  const ScratchMatrix statistics_ = reserve_matrix(3, tile_.width);
  const ScratchMatrix of_queries_ = reserve_matrix(depth_, tile_.width);
  // Scratch for the key block: products and then weights, and the cotangents of those in reverse.
  const ScratchMatrix weights_ = reserve_matrix(keys_per_block, tile_.width);
  const ScratchMatrix slopes_ = reserve_matrix(keys_per_block, tile_.width);
};

}  // namespace

ScheduledKernel schedule_attention_backward(const Request& request, const Target& target) {
  KernelWriter output(request, target);
  return AttentionBackwardWriter(output).write();
}

}  // namespace plait::cpu
