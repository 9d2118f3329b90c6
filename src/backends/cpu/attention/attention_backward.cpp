#include "backends/cpu/attention/query_blocks.h"
#include "graph/traversal.h"
#include "kernel/elements.h"
#include "kernel/vector_math.h"
#include "ops/attention/attention.h"

// The schedule of attention's backward. A task takes one head, so every sum has one order:
//
//   for each query block
//     for each key block
//       find the weights again, and from them the cotangents of the products
//       add to the cotangents of the query block's queries, and of the key block's keys and values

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
    kernel_.for_each_task(batch_, [&] {
      const Stretch keys = whole(key_);
      pack(1, {step_, key_}, keys, whole(step_), packed_keys_);
      pack(2, {key_, feature_}, keys, whole(feature_), packed_values_);
      clear(of_keys_, keys.count);
      clear(of_values_, keys.count);
      builder_.loop(builder_.integer(0), space_.value(queries_), tile_.width, [&](Value first) {
        builder_.poll();
        first_query_ = first;
        write_query_block();
      });
      store_rows(1, of_keys_, keys, step_);
      store_rows(2, of_values_, keys, feature_);
    });
    return kernel_.finish(element_count(shape_of(scores_)) * (depth_ * 3 + width_ * 2) * 2);
  }

 private:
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
    builder_.loop(builder_.integer(0), keys, keys_per_block, [&](Value first) {
      write_key_block(first, at_most(keys - first, keys_per_block));
    });
    store_query_block(0, of_queries_, step_, query_rows_);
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
    multiply({keys.transposed(), slopes_, depth, count, keys_, std::identity()}, of_queries_);
    add_over_queries(slopes_, query_rows_, count, of_keys_.from_row(first));
    add_over_queries(weights_, cotangent_rows_, count, of_values_.from_row(first));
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
