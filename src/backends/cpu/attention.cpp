#include "ops/attention.h"

#include <limits>

#include "backends/cpu/register_tile.h"
#include "backends/cpu/schedules.h"
#include "graph/rows.h"
#include "graph/traversal.h"
#include "kernel/elements.h"
#include "kernel/vector_math.h"

// The attention schedule. A task takes a few strips of queries, each as wide as a tile, and goes
// through the keys a block at a time with a running softmax, so the score matrix never exists:
//
//   for each block of keys       copied side by side with its values, to stay in the first cache
//     for each strip of queries
//       multiply by the keys, score, exponentiate, and mix the values into the strip's results
//
// A strip is transposed, with one query in each lane. Keys and values are then the scalar operands
// of the two products, and the softmax needs no sums across lanes and no masks at the end of a row.

namespace plait::cpu {
namespace {

using namespace kernel;
using ops::UndefinedRow;

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();
/// Enough to repay copying the keys, and few enough to leave tasks for many cores.
constexpr int strips_per_task = 4;
/// A multiple of every tile height.
constexpr int keys_per_block = 48;

class AttentionWriter : KernelWriter {
 public:
  AttentionWriter(const Request& request, const Target& target)
      : KernelWriter(request, target),
        node_(Node::of(body_.outputs[0])),
        undefined_(static_cast<UndefinedRow>(node_.as<Composite>()->attributes[0])),
        tile_(TileShape::of(target, arithmetic_type(node_.types[0].dtype))),
        type_{arithmetic_type(node_.types[0].dtype), tile_.width},
        batch_(part(identity_indices(node_.types[0].shape), 0, count(node_.types[0].shape) - 2)),
        queries_(shape_of(node_.inputs[0]).rbegin()[1]),
        depth_(shape_of(node_.inputs[0]).back()),
        keys_(shape_of(node_.inputs[1]).back()),
        width_(shape_of(node_.inputs[2]).back()),
        query_(space_.variable(queries_)),
        step_(space_.variable(depth_)),
        key_(space_.variable(keys_)),
        feature_(space_.variable(width_)),
        part_(space_.variable(ceil_divide(queries_, strips_per_task * tile_.width))),
        strip_(space_.variable(strips_per_task)),
        lane_(space_.variable(tile_.width)) {
    const Function& score = node_.as<Composite>()->parts[0];
    products_ = score.inputs[0];
    scores_ = call(score, joined({products_}, part(node_.inputs, 3, count(node_.inputs))))[0];
  }

  ScheduledKernel write() {
    const int64_t task_queries = strips_per_task * tile_.width;
    packed_queries_ = reserve_scratch(type_.dtype, depth_ * task_queries);
    mixed_ = reserve_scratch(type_.dtype, width_ * task_queries);
    maxima_ = reserve_scratch(type_.dtype, task_queries);
    totals_ = reserve_scratch(type_.dtype, task_queries);
    packed_keys_ = reserve_scratch(type_.dtype, depth_ * keys_per_block);
    packed_values_ = reserve_scratch(type_.dtype, width_ * keys_per_block);
    weights_ = reserve_scratch(type_.dtype, keys_per_block * tile_.width);
    for_each_task(joined(batch_, {part_}), [&] {
      for_each_strip([&] { start_strip(); });
      const Value keys = space_.value(keys_);
      builder_.loop(builder_.integer(0), keys, keys_per_block, [&](Value first_key) {
        first_key_ = first_key;
        key_count_ = at_most(keys - first_key, keys_per_block);
        pack_block(node_.inputs[1], {step_, key_}, step_, packed_keys_);
        pack_block(node_.inputs[2], {key_, feature_}, feature_, packed_values_);
        for_each_strip([&] {
          multiply_by_keys();
          mix_values(exponentiate(score()));
        });
      });
      for_each_strip([&] { store_strip(); });
    });
    return finish(element_count(shape_of(scores_)) * (depth_ + width_) * 2);
  }

 private:
  Value row_of(Value scratch, Value row) {
    return builder_.reload(type_, {scratch, row * tile_.width});
  }

  void set_row(Value scratch, Value row, Value value) {
    builder_.store({scratch, row * tile_.width}, broadcast(value, tile_.width));
  }

  /// Where the current strip starts in a scratch area that has `rows` rows for each.
  Value first_row(const Expr& rows) { return space_.value(strip_ * rows); }

  void for_each_row(const Expr& rows, const std::function<void(Value)>& body) {
    builder_.loop(space_.value(rows), [&](Value row) { body(first_row(rows) + row); });
  }

  void for_each_strip(const IndexSpace::Body& body) {
    const Expr first_strip = part_ * strips_per_task;
    const Value strips = space_.value(ceil_divide(queries_, tile_.width) - first_strip);
    builder_.loop(at_most(strips, strips_per_task), [&](Value strip) {
      space_.bind(strip_, strip);
      first_query_ = space_.value((first_strip + strip_) * tile_.width);
      body();
    });
  }

  Value query_count() { return at_most(space_.value(queries_) - first_query_, tile_.width); }

  /// Runs `body` for each query of the strip, with vectors along `variable`.
  void for_each_query(const Expr& variable, const IndexSpace::Body& body) {
    builder_.loop(query_count(), [&](Value lane) {
      space_.bind(lane_, lane);
      space_.bind(query_, first_query_ + lane);
      space_.for_each_vector(variable, target_.lanes(type_.dtype), body);
    });
  }

  void start_strip() {
    const Value zeros = builder_.splat(0, type_);
    set_row(maxima_, first_row(1), builder_.splat(minus_infinity, type_));
    set_row(totals_, first_row(1), zeros);
    for_each_row(width_, [&](Value row) { set_row(mixed_, row, zeros); });
    builder_.when(query_count() < tile_.width, [&] {
      for_each_row(depth_, [&](Value row) { set_row(packed_queries_, row, zeros); });
    });
    for_each_query(step_, [&] {
      const Value value = evaluator_.element(node_.inputs[0], joined(batch_, {query_, step_}));
      space_.store(packed_queries_, (strip_ * depth_ + step_) * tile_.width + lane_, value);
    });
  }

  /// Where they lie, the rows of one head are far apart, and compete for a few sets of the cache.
  void pack_block(const Tensor& source, const Indices& at, const Expr& column, Value scratch) {
    const Expr row = space_.variable(keys_per_block);
    builder_.loop(key_count_, [&](Value position) {
      space_.bind(row, position);
      space_.bind(key_, first_key_ + position);
      space_.for_each_vector(column, target_.lanes(type_.dtype), [&] {
        const Value value = evaluator_.element(source, joined(batch_, at));
        space_.store(scratch, row * extents_of({column})[0] + column, value);
      });
    });
  }

  void multiply_by_keys() {
    const Value depth = space_.value(depth_);
    for_each_tile(tile_, key_count_, [&](Value first, int height) {
      const auto left = [&](int row, Value step) {
        return builder_.reload({type_.dtype}, {packed_keys_, (first + row) * depth + step});
      };
      const auto right = [&](Value step) {
        return row_of(packed_queries_, first_row(depth_) + step);
      };
      const Values products = multiply_tile(
          Values(height, builder_.splat(0, type_)),
          {builder_.integer(0), depth, modulo(depth_, tile_unrolling) == 0, left, right});
      for (int row = 0; row < height; ++row) set_row(weights_, first + row, products[row]);
    });
  }

  /// Turns the block's products into scores, and returns the largest score so far. A NaN is passed
  /// over here, and reaches the total instead.
  Value score() {
    const Value largest = builder_.variable(row_of(maxima_, first_row(1)));
    space_.for_one_vector(query_, first_query_, tile_.width, [&] {
      builder_.loop(key_count_, [&](Value row) {
        space_.bind(key_, first_key_ + row);
        evaluator_.supply(products_,
                          apply_map(MapOp::Cast, {row_of(weights_, row)}, products_.dtype()));
        const Value value = evaluator_.element(scores_, joined(batch_, {query_, key_}));
        set_row(weights_, row, value);
        builder_.write(largest, at_least(builder_.read(largest), value));
      });
    });
    return builder_.read(largest);
  }

  /// A row that will be dropped mixes finite weights, so that only a value can make it NaN, as when
  /// its weights are zeros.
  Value usable(Value weight) const {
    return undefined_ == UndefinedRow::Zero ? select(equal(weight, weight), weight, like(weight, 0))
                                            : weight;
  }

  /// Turns the block's scores into weights, and returns the factor that earlier weights shrink by.
  Value exponentiate(Value largest) {
    // While all scores are -inf, subtracting their maximum would give NaN.
    const Value shift = select(equal(largest, minus_infinity), like(largest, 0), largest);
    const Value rescaling = exp_nonpositive(row_of(maxima_, first_row(1)) - shift);
    set_row(maxima_, first_row(1), largest);
    const Value block_total = builder_.variable(builder_.splat(0, type_));
    builder_.loop(key_count_, [&](Value row) {
      const Value weight = exp_nonpositive(row_of(weights_, row) - shift);
      set_row(weights_, row, usable(weight));
      builder_.write(block_total, builder_.read(block_total) + weight);
    });
    const Value earlier = row_of(totals_, first_row(1));
    set_row(totals_, first_row(1), multiply_add(earlier, rescaling, builder_.read(block_total)));
    return usable(rescaling);
  }

  void mix_values(Value rescaling) {
    const Value width = space_.value(width_);
    for_each_tile(tile_, width, [&](Value first, int height) {
      const auto left = [&](int row, Value step) {
        return builder_.reload({type_.dtype}, {packed_values_, first + row + step * width});
      };
      const auto right = [&](Value step) { return row_of(weights_, step); };
      const Value start = first_row(width_) + first;
      const Values earlier = map_each(
          sequence(0, height), [&](int row) { return row_of(mixed_, start + row) * rescaling; });
      const Values sums = multiply_tile(earlier, {builder_.integer(0), key_count_,
                                                  modulo(keys_, tile_unrolling) == 0, left, right});
      for (int row = 0; row < height; ++row) set_row(mixed_, start + row, sums[row]);
    });
  }

  Value normalizer() {
    const Value total = row_of(totals_, first_row(1));
    Value is_dropped = equal(space_.value(keys_), 0);
    if (undefined_ == UndefinedRow::ZeroIfMasked) is_dropped = equal(total, 0);
    if (undefined_ == UndefinedRow::Zero) is_dropped = !(total > 0);
    const Value reciprocal = like(total, 1) / total;
    return select(is_dropped, like(total, 0), reciprocal);
  }

  void store_strip() {
    const Value factor = normalizer();
    for_each_row(width_, [&](Value row) { set_row(mixed_, row, row_of(mixed_, row) * factor); });
    for_each_query(feature_, [&] {
      const Expr offset = (strip_ * width_ + feature_) * tile_.width + lane_;
      evaluator_.supply(node_.result(), space_.reload(type_.dtype, mixed_, offset));
      evaluator_.store_result(0, joined(batch_, {query_, feature_}));
    });
  }

  const Node& node_;
  const UndefinedRow undefined_;
  const TileShape tile_;
  const Type type_;
  const Indices batch_;
  const Expr queries_;
  const Expr depth_;
  const Expr keys_;
  const Expr width_;

  // Index variables: one for each of those four extents.
  const Expr query_;
  const Expr step_;
  const Expr key_;
  const Expr feature_;
  // Which task a query is in, which of its strips, and which lane.
  const Expr part_;
  const Expr strip_;
  const Expr lane_;

  /// The two ends of the score function.
  Tensor products_;
  Tensor scores_;

  // Scratch with a part for each strip: [depth, lanes], [width, lanes], and the two rows of its
  // running softmax.
  Value packed_queries_;
  Value mixed_;
  Value maxima_;
  Value totals_;
  // Scratch for the current block: [keys, depth], [keys, width] and [keys, lanes].
  Value packed_keys_;
  Value packed_values_;
  Value weights_;

  Value first_query_;
  Value first_key_;
  Value key_count_;
};

}  // namespace

ScheduledKernel schedule_attention(const Request& request, const Target& target) {
  return AttentionWriter(request, target).write();
}

}  // namespace plait::cpu
