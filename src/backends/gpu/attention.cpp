
#include "backends/attention.h"

#include "backends/gpu/schedules.h"
#include "backends/gpu/tiles.h"
#include "graph/rows.h"
#include "kernel/elements.h"
#include "kernel/vector_math.h"
#include "ops/core/core.h"

// Attention and its backward, which never store the scores. A block owns a tile of one result:
//
//   for each tile of scores along its rows
//     multiply queries by keys, and turn the products into weights
//     add the weights times an operand to the result
//
// Forward, the rows are queries and the softmax is an online one. Its result is at all times the
// mean over the keys so far, which cannot overflow as their sum could. The backward has a stage for
// each cotangent, with keys as the rows of two of them. So no sum is shared between blocks.

namespace plait::gpu {
namespace {

using namespace kernel;

/// The positions of the backward's operands, of which the forward has the first three. The content
/// is what the keys stand for: the values.
enum AttentionOperand : uint8_t { Query, Key, Content, Cotangent, Shift, Factor, Baseline };

/// Up to this many queries, as in decoding, a tile has no more rows than that.
constexpr int most_decode_queries = tile_side;

class AttentionStage : public StageWriter {
 public:
  AttentionStage(const Request& request, const Target& gpu, int own_rows)
      : StageWriter(request, gpu),
        node_(main_node<Composite>(request.group.body)),
        whole_(*node_.as<Composite>()),
        is_backward_(whole_.name == ops::attention_backward_name),
        scores_shape_{own_rows, 1},
        batch_(part(identity_indices(node_.types[0].shape), 0, count(node_.types[0].shape) - 2)),
        query_(space.variable(shape_of(node_.inputs[Query]).rbegin()[1])),
        key_(space.variable(shape_of(node_.inputs[Key]).back())),
        step_(space.variable(shape_of(node_.inputs[Query]).back())),
        feature_(space.variable(shape_of(node_.inputs[Content]).back())),
        arguments_(
            joined({whole_.parts[0].inputs[0]},
                   part(node_.inputs, is_backward_ ? ops::first_backward_extra : ops::first_extra,
                        count(node_.inputs)))),
        scores_(plait::call(whole_.parts[0], arguments_)[0]) {}

  void write_forward() {
    const OnlineSoftmax softmax(whole_);
    const Team team(*this, tile_side, /*is_adjacent=*/true);
    const TileSums mixed = start_result(query_, key_, feature_);
    const auto per_row = [&](double start) {
      return each_row([&](int) { return builder.variable(builder.splat(start, {dtype})); });
    };
    const Values maxima = per_row(-ops::infinity);
    const Values totals = per_row(0);
    for_each_tile([&](const KRange& keys) {
      const TileSums weights = products(Query, Key, step_, keys);
      const Values scores = each_row([&](int n) {
        return at_row(weights, n, keys, -ops::infinity, [&] { return score(weights.get(n)); });
      });
      const Values largest = team.combine(
          each_row([&](int n) { return largest_of(builder.read(maxima[n]), scores[n]); }),
          [](Value left, Value right) { return at_least(left, right); });
      const Values shifts = map_each(largest, OnlineSoftmax::shift_for);
      const Values shares = each_row([&](int n) { return scaled_exp(scores[n] - shifts[n]); });
      const Values added =
          team.combine(each_row([&](int n) { return fold_lanes(shares[n], sum); }), sum);
      for (int n = 0; n < count(scores); ++n) {
        const Value rescaling = kernel::exp(builder.read(maxima[n]) - shifts[n]);
        const Value earlier = builder.read(totals[n]) * rescaling;
        const Value total = earlier + added[n];
        builder.write(maxima[n], largest[n]);
        builder.write(totals[n], total);
        const Value reciprocal = select(equal(total, 0), total, like(total, 1) / total);
        weights.set(n, 0, softmax.usable(shares[n] * reciprocal));
        scale_row(mixed, n, softmax.usable(earlier * reciprocal));
      }
      mixed.add_product(weights, operand(Content, feature_, first_column_), keys);
    });
    for (int n = 0; n < count(totals); ++n) {
      const Value total = builder.read(totals[n]);
      const Value factor = softmax.normalizer(total, extent_of(key_)) * exp_scale;
      scale_row(mixed, n, select(total > 0, like(total, 1), factor));
      if (node_.types.size() == 1) continue;
      store_statistics(first_row_ + mixed.row(n), OnlineSoftmax::shift_for(builder.read(maxima[n])),
                       factor);
    }
    store_result(0, mixed, feature_);
  }

  /// `result` is the number of the operand whose cotangent it is.
  void write_backward(int result) {
    const Expr& column = result == Content ? feature_ : step_;
    const TileSums sums =
        result == Query ? start_result(query_, key_, column) : start_result(key_, query_, column);
    for_each_tile([&](const KRange& others) {
      const TileSums weights = products(Query, Key, step_, others);
      std::optional<TileSums> of_weights;
      if (result != Content) of_weights.emplace(products(Cotangent, Content, feature_, others));
      for (int n = 0; n < scores_shape_.own_rows; ++n) {
        weights.set(n, 0, at_row(weights, n, others, 0, [&] {
                      const Value weight = weight_of(weights.get(n));
                      return of_weights ? cotangent_of_product(weight, of_weights->get(n)) : weight;
                    }));
      }
      const int factor = result == Query ? Key : result == Key ? Query : Cotangent;
      sums.add_product(weights, operand(factor, column, first_column_), others);
    });
    store_result(result, sums, column);
  }

 private:
  static constexpr DType dtype = DType::Float32;

  static Value sum(Value left, Value right) { return left + right; }

  /// A NaN is passed over here, and reaches the total instead.
  static Value largest_of(Value largest, Value scores) {
    for (int lane = 0; lane < scores.lanes(); ++lane)
      largest = at_least(largest, lane_of(scores, lane));
    return largest;
  }

  Value extent_of(const Expr& variable) { return space.value(extents_of({variable})[0]); }

  Values each_row(const std::function<Value(int)>& function) const {
    return map_each(sequence(0, scores_shape_.own_rows), function);
  }

  TileOperand operand(int number, const Expr& line, Value first) const {
    const std::array<Indices, 4> at{
        {{query_, step_}, {step_, key_}, {key_, feature_}, {query_, feature_}}};
    return {node_.inputs[number], joined(batch_, at[number]), line, first};
  }

  /// Gives this block its rows, and its columns of the result.
  TileSums start_result(const Expr& row, const Expr& other, const Expr& column) {
    // The two may both be the constant that stands for an axis of size 1.
    has_query_rows_ = &row == &query_;
    row_ = row;
    other_ = other;
    const Shape extents = extents_of({row, column});
    const TileShape narrow = scores_shape_;
    result_shape_ = {narrow.own_rows, extents[1].bounds().low > narrow.columns() ? 2 : 1};
    const Expr down = space.variable(ceil_divide(extents[0], result_shape_.rows()));
    const Expr across =
        space.variable(ceil_divide(maximum(extents[1], 1), result_shape_.columns()));
    spread_over_blocks(joined(batch_, {down, across}));
    first_row_ = space.value(down * result_shape_.rows());
    first_column_ = space.value(across * result_shape_.columns());
    return {*this, result_shape_, dtype};
  }

  void for_each_tile(const std::function<void(const KRange&)>& body) {
    const int width = scores_shape_.columns();
    const Value end = has_query_rows_ ? visible_keys(space, scores_, joined(batch_, {query_, key_}),
                                                     first_row_ + scores_shape_.rows(), tile_lanes)
                                      : extent_of(other_);
    builder.loop(builder.integer(0), end, width,
                 [&](Value first) { body({other_, first, at_most(first + width, end)}); });
  }

  /// A tile of the product of an operand that has queries with one that has keys.
  TileSums products(int of_queries, int of_keys, const Expr& summed, const KRange& others) {
    TileSums sums(*this, scores_shape_, dtype);
    sums.add_product(operand(has_query_rows_ ? of_queries : of_keys, row_, first_row_),
                     operand(has_query_rows_ ? of_keys : of_queries, other_, others.begin),
                     {summed, builder.integer(0), extent_of(summed)});
    return sums;
  }

  /// What `compute` gives for one of this thread's rows of a tile, and `outside` past the edges.
  Value at_row(const TileSums& tile, int own_row, const KRange& others, double outside,
               const std::function<Value()>& compute) {
    const Value row = first_row_ + tile.row(own_row);
    const Value first = others.begin + tile.column(0);
    const Shape extents = extents_of({row_, other_});
    const Value is_inside = is_below(row, extents[0], scores_shape_.rows()) & (first < others.end);
    space.bind(row_, row);
    Value value;
    only_where(is_inside, [&] {
      space.with_lanes(other_, first, tile_lanes, modulo(extents[1], tile_lanes) != 0,
                       [&] { value = compute(); });
    });
    const Value lanes = first + builder.pure(Opcode::LaneNumbers, {DType::Int64, tile_lanes});
    return select(is_inside & (lanes < others.end), value, like(value, outside));
  }

  Value at_scores(const Tensor& tensor) {
    return evaluator.element(tensor, joined(batch_, {query_, key_}));
  }

  /// A lone key or query takes no vector.
  void supply(const Tensor& tensor, Value value) {
    evaluator.supply(tensor, apply_map(MapOp::Cast, {other_.constant() ? lane_of(value, 0) : value},
                                       tensor.dtype()));
  }

  Value score(Value products) {
    supply(arguments_[0], products);
    return at_scores(scores_);
  }

  Value statistic(int number) {
    return evaluator.element(node_.inputs[number], joined(batch_, {query_, 0}));
  }

  Value weight_of(Value products) {
    const Value factor = statistic(Factor);
    const Value share = scaled_exp(score(products) - statistic(Shift)) * (factor * (1 / exp_scale));
    return select(equal(factor, 0), like(factor, 0), share);
  }

  Value cotangent_of_product(Value weight, Value of_weight) {
    const Tensor& of_scores = whole_.parts[1].inputs.back();
    supply(of_scores, weight * (of_weight - statistic(Baseline)));
    return at_scores(plait::call(whole_.parts[1], joined(arguments_, {of_scores}))[0]);
  }

  void scale_row(const TileSums& sums, int own_row, Value factor) const {
    for (int vector = 0; vector < result_shape_.own_vectors; ++vector) {
      sums.set(own_row, vector, sums.get(own_row, vector) * factor);
    }
  }

  void store_statistics(Value query, Value shift, Value factor) {
    space.bind(query_, query);
    const Value is_first = equal(first_column_ + thread() % tile_side, 0);
    builder.when(is_first & (query < extent_of(query_)), [&] {
      evaluator.store(1, joined(batch_, {query_, 0}), shift);
      evaluator.store(2, joined(batch_, {query_, 0}), factor);
    });
  }

  void store_result(int number, const TileSums& sums, const Expr& column) {
    sums.for_each_vector(row_, first_row_, column, first_column_, [&](Value value) {
      evaluator.store(number, joined(batch_, {row_, column}), value);
    });
  }

  const Node& node_;
  const Composite& whole_;
  const bool is_backward_;
  const TileShape scores_shape_;

  // Index variables.
  const Indices batch_;
  const Expr query_;
  const Expr key_;
  const Expr step_;
  const Expr feature_;

  /// The products and the extras, and what the score function makes of them.
  const Tensors arguments_;
  const Tensor scores_;

  // The variables of this block's tiles of scores, and its part of the result.
  bool has_query_rows_ = true;
  Expr row_;
  Expr other_;
  TileShape result_shape_;
  Value first_row_;
  Value first_column_;
};

}  // namespace

KernelStages schedule_attention(const Request& request, const Target& target) {
  const Node& node = main_node<Composite>(request.group.body);
  const Shape& queries = shape_of(node.inputs[Query]);
  const Shape& values = shape_of(node.inputs[Content]);
  const Expr scores = element_count(part(queries, 0, count(queries) - 1)) * values.rbegin()[1];
  KernelStages program;
  if (node.as<Composite>()->name == ops::attention_backward_name) {
    program.floating_point_operations = scores * (queries.back() * 5 + values.back() * 3) * 2;
    for (const int result : {Query, Key, Content}) {
      AttentionStage stage(request, target, TileShape().own_rows);
      stage.write_backward(result);
      stage.finish(program);
    }
    return program;
  }
  program.floating_point_operations = scores * (queries.back() + values.back()) * 2;
  const Expr has_many = flag_of(queries.rbegin()[1] - most_decode_queries);
  for (const auto& [own_rows, flag] :
       {std::pair(1, 1 - has_many), {TileShape().own_rows, has_many}}) {
    if (flag == 0) continue;
    AttentionStage stage(request, target, own_rows);
    stage.write_forward();
    stage.finish(program, flag);
  }
  return program;
}

}  // namespace plait::gpu
