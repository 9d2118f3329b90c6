#include "ops/attention.h"

#include <limits>

#include "backends/cpu/register_tile.h"
#include "backends/cpu/schedules.h"
#include "graph/traversal.h"
#include "kernel/elements.h"
#include "kernel/vector_math.h"

// The attention schedule. A task takes as many queries as a tile has lanes, and goes through the
// keys a block at a time with a running softmax, so the score matrix never exists.
//
// Everything is transposed, with one query in each lane. Keys and values are then the scalar
// operands of the two products and are read where they lie, and the softmax needs no sums across
// lanes and no masks at the end of a row.

namespace plait::cpu {
namespace {

using namespace kernel;
using ops::UndefinedRow;

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();
constexpr int keys_per_block = 96;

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
        lane_(space_.variable(tile_.width)) {
    const Function& score = node_.as<Composite>()->parts[0];
    products_ = score.inputs[0];
    scores_ = call(score, joined({products_}, part(node_.inputs, 3, count(node_.inputs))))[0];
  }

  ScheduledKernel write() {
    packed_queries_ = reserve_scratch(type_.dtype, depth_ * tile_.width);
    weights_ = reserve_scratch(type_.dtype, keys_per_block * tile_.width);
    mixed_ = reserve_scratch(type_.dtype, width_ * tile_.width);
    const Expr block = space_.variable(ceil_divide(queries_, tile_.width));
    for_each_task(joined(batch_, {block}), [&] {
      first_query_ = space_.value(block * tile_.width);
      pack_queries();
      clear(mixed_, width_);
      maximum_ = builder_.variable(builder_.splat(minus_infinity, type_));
      total_ = builder_.variable(builder_.splat(0, type_));
      const Value keys = space_.value(keys_);
      builder_.loop(builder_.integer(0), keys, keys_per_block, [&](Value first_key) {
        const Value block_keys = at_most(keys - first_key, keys_per_block);
        multiply_by_keys(first_key, block_keys);
        const Value rescaling = exponentiate(block_keys, score(first_key, block_keys));
        mix_values(first_key, block_keys, rescaling);
      });
      store_results();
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

  void clear(Value scratch, const Expr& rows) {
    builder_.loop(space_.value(rows),
                  [&](Value row) { set_row(scratch, row, builder_.splat(0, type_)); });
  }

  Value query_count() { return at_most(space_.value(queries_) - first_query_, tile_.width); }

  /// Runs `body` for each query of the block, with vectors along `variable`.
  void for_each_query(const Expr& variable, const IndexSpace::Body& body) {
    builder_.loop(query_count(), [&](Value lane) {
      space_.bind(lane_, lane);
      space_.bind(query_, first_query_ + lane);
      space_.for_each_vector(variable, target_.lanes(type_.dtype), body);
    });
  }

  void pack_queries() {
    builder_.when(query_count() < tile_.width, [&] { clear(packed_queries_, depth_); });
    for_each_query(step_, [&] {
      const Value value = evaluator_.element(node_.inputs[0], joined(batch_, {query_, step_}));
      space_.store(packed_queries_, step_ * tile_.width + lane_, value);
    });
  }

  void multiply_by_keys(Value first_key, Value block_keys) {
    for_each_tile(tile_, block_keys, [&](Value first, int height) {
      const auto left = [&](int row, Value step) {
        space_.bind(key_, first_key + first + row);
        space_.bind(step_, step);
        return evaluator_.element(node_.inputs[1], joined(batch_, {step_, key_}));
      };
      const Values products = multiply_tile(
          Values(height, builder_.splat(0, type_)),
          {builder_.integer(0), space_.value(depth_), modulo(depth_, tile_unrolling) == 0, left,
           [&](Value step) { return row_of(packed_queries_, step); }});
      for (int row = 0; row < height; ++row) set_row(weights_, first + row, products[row]);
    });
  }

  /// Turns the block's products into scores, and returns the largest score so far. A NaN is passed
  /// over here, and reaches the total instead.
  Value score(Value first_key, Value block_keys) {
    const Value largest = builder_.variable(builder_.read(maximum_));
    const bool may_overrun = modulo(queries_, tile_.width) != 0;
    space_.with_lanes(query_, first_query_, tile_.width, may_overrun, [&] {
      builder_.loop(block_keys, [&](Value row) {
        space_.bind(key_, first_key + row);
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
  Value exponentiate(Value block_keys, Value largest) {
    // While all scores are -inf, subtracting their maximum would give NaN.
    const Value shift = select(equal(largest, minus_infinity), like(largest, 0), largest);
    const Value rescaling = exp_nonpositive(builder_.read(maximum_) - shift);
    const Value block_total = builder_.variable(builder_.splat(0, type_));
    builder_.loop(block_keys, [&](Value row) {
      const Value weight = exp_nonpositive(row_of(weights_, row) - shift);
      set_row(weights_, row, usable(weight));
      builder_.write(block_total, builder_.read(block_total) + weight);
    });
    const Value added = builder_.read(block_total);
    builder_.write(total_, multiply_add(builder_.read(total_), rescaling, added));
    builder_.write(maximum_, largest);
    return usable(rescaling);
  }

  void mix_values(Value first_key, Value block_keys, Value rescaling) {
    for_each_tile(tile_, space_.value(width_), [&](Value first, int height) {
      const auto left = [&](int row, Value step) {
        space_.bind(feature_, first + row);
        space_.bind(key_, first_key + step);
        return evaluator_.element(node_.inputs[2], joined(batch_, {key_, feature_}));
      };
      const Values earlier = map_each(
          sequence(0, height), [&](int row) { return row_of(mixed_, first + row) * rescaling; });
      const Values sums = multiply_tile(
          earlier, {builder_.integer(0), block_keys, modulo(keys_, tile_unrolling) == 0, left,
                    [&](Value step) { return row_of(weights_, step); }});
      for (int row = 0; row < height; ++row) set_row(mixed_, first + row, sums[row]);
    });
  }

  Value normalizer() {
    const Value total = builder_.read(total_);
    Value is_dropped = equal(space_.value(keys_), 0);
    if (undefined_ == UndefinedRow::ZeroIfMasked) is_dropped = equal(total, 0);
    if (undefined_ == UndefinedRow::Zero) is_dropped = !(total > 0);
    const Value reciprocal = like(total, 1) / total;
    return select(is_dropped, like(total, 0), reciprocal);
  }

  void store_results() {
    const Value factor = normalizer();
    builder_.loop(space_.value(width_),
                  [&](Value row) { set_row(mixed_, row, row_of(mixed_, row) * factor); });
    for_each_query(feature_, [&] {
      evaluator_.supply(node_.result(),
                        space_.reload(type_.dtype, mixed_, feature_ * tile_.width + lane_));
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

  // Index variables: one for each of those four extents, and a query's place in its block.
  const Expr query_;
  const Expr step_;
  const Expr key_;
  const Expr feature_;
  const Expr lane_;

  /// The two ends of the score function.
  Tensor products_;
  Tensor scores_;

  // Scratch: [depth, lanes], [keys_per_block, lanes] and [width, lanes].
  Value packed_queries_;
  Value weights_;
  Value mixed_;

  Value first_query_;
  /// The variables of the running softmax.
  Value maximum_;
  Value total_;
};

}  // namespace

ScheduledKernel schedule_attention(const Request& request, const Target& target) {
  return AttentionWriter(request, target).write();
}

}  // namespace plait::cpu
