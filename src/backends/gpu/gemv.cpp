#include <bit>
#include <cmath>

#include "backends/gpu/packed_weights.h"
#include "backends/gpu/schedules.h"
#include "graph/primitives.h"
#include "kernel/elements.h"

// The GEMV, for products with packed weights. A team of threads takes one panel of columns, for one
// row or a few. Its members read the panel in turns, a chunk of K each, so that a warp loads
// adjacent memory of both operands. The weights are decoded in registers.

namespace plait::gpu {
namespace {

using namespace kernel;

/// How many rows share each decoded weight, where there are several.
constexpr int row_tile = 4;

/// How many positions along K one load of a panel holds. They share a zero point and a scale.
int k_per_chunk(const Node& contraction) {
  const PackedLayout& layout = contraction.as<Contract>()->layout;
  if (layout.has_fields()) return layout.k_group;
  const int64_t depth = shape_of(contraction.inputs[0]).back().offset();
  const int fitting = vector_bytes / (panel_columns * byte_width(contraction.inputs[1].dtype()));
  return static_cast<int>(std::gcd(std::gcd(depth, layout.block_size), fitting));
}

class GemvWriter : public ProductWriter {
 public:
  GemvWriter(const Request& request, const Target& gpu, int rows)
      : ProductWriter(request, gpu),
        rows_(rows),
        k_chunk_(k_per_chunk(node)),
        chunks_(axes.depth.offset() / k_chunk_),
        panels_(ceil_divide(axes.columns, panel_columns)),
        team_(*this, team_size(), /*is_adjacent=*/true) {
    // Blocks that read the same weights are neighbours, and so find them in the cache.
    const Expr across = space.variable(ceil_divide(panels_, team_.per_block()));
    const Expr down = space.variable(ceil_divide(axes.rows, rows_));
    spread_over_blocks(joined(axes.batch, {across, down}));
    first_row_ = space.value(down * rows_);
    const Value panel = space.value(across * team_.per_block()) + team_.number();
    // Teams past the last panel repeat it, since all must come to the barriers.
    space.bind(panel_, within(panel, panels_, team_.per_block()));
    store(team_.combine(own_sums(), [](Value x, Value y) { return x + y; }), panel);
  }

 private:
  /// Small teams spend least on adding up their sums, but there must be enough threads in all.
  int team_size() const {
    const int64_t wanted = int64_t{4} * target.busy_blocks * block_threads /
                           std::max<int64_t>(panels_.bounds().high, 1);
    return static_cast<int>(std::bit_floor<uint64_t>(
        std::clamp<int64_t>(std::min(wanted, chunks_ / 2), warp_threads, block_threads)));
  }

  /// The nearest position below `extent`, which it can only pass by rounding up to `multiple`.
  Value within(Value position, const Expr& extent, int64_t multiple) {
    return select(is_below(position, extent, multiple), position, space.value(extent - 1));
  }

  /// The sums over this thread's chunks, row by row.
  Values own_sums() {
    const Values sums = map_each(sequence(0, rows_ * panel_columns), [&](int /*n*/) {
      return builder.variable(builder.splat(0, {DType::Float32}));
    });
    // Memory is only kept busy if each thread has several loads in flight.
    const int64_t turns = (chunks_ + team_.size() - 1) / team_.size();
    int unrolled = rows_ == 1 ? 4 : 2;
    while (turns % unrolled != 0) --unrolled;
    const int round = unrolled * team_.size();
    builder.loop(builder.integer(0), builder.integer(chunks_), round, [&](Value first) {
      for (int turn = 0; turn < unrolled; ++turn) {
        const Value chunk = first + turn * team_.size() + team_.member();
        const Value is_inside =
            turn + 1 < unrolled ? builder.boolean(true) : is_below(chunk, chunks_, round);
        add_chunk(select(is_inside, chunk, builder.integer(0)), is_inside, sums);
      }
    });
    return map_each(sums, [&](Value sum) { return builder.read(sum); });
  }

  /// A scale multiplies the chunk's sum, rather than each of its weights.
  void add_chunk(Value chunk, Value is_inside, const Values& sums) {
    const Value first_k = chunk * k_chunk_;
    const Values weights = form.layout.has_codes() ? centred_codes(chunk) : halves(chunk);
    const Value scales = form.layout.has_codes() ? parameter(PackedLayout::scales_input, chunk)
                                                 : like(weights[0], 1);
    for (int row = 0; row < rows_; ++row) {
      space.bind(axes.row, within(first_row_ + row, axes.rows, rows_));
      Value factors;
      space.with_lanes(axes.k, first_k, k_chunk_, false, [&] {
        factors = evaluator.element(node.inputs[0], joined(axes.leading, {axes.k}));
      });
      for (int column = 0; column < panel_columns; ++column) {
        Value part = lane_of(factors, 0) * weights[column];
        for (int k = 1; k < k_chunk_; ++k)
          part = multiply_add(lane_of(factors, k), weights[k * panel_columns + column], part);
        const Value sum = sums[row * panel_columns + column];
        const Value so_far = builder.read(sum);
        builder.write(
            sum, select(is_inside, multiply_add(part, lane_of(scales, column), so_far), so_far));
      }
    }
  }

  /// The bytes of a chunk, as a vector of `dtype`.
  Value load_chunk(Value chunk, DType dtype) {
    const Tensor& panels = node.inputs[1];
    const Shape& shape = shape_of(panels);
    const int64_t bytes =
        shape.back().offset() * byte_width(panels.dtype()) * k_chunk_ / form.layout.k_group;
    const int lanes = static_cast<int>(bytes) / byte_width(dtype);
    const Expr panel =
        flatten_index(joined(axes.batch, {panel_}), part(shape, 0, count(shape) - 2));
    return builder.load({dtype, lanes}, {evaluator.pointer(panels),
                                         (space.value(panel * chunks_) + chunk) * lanes});
  }

  /// A chunk's zero points or scales, with a lane for each column.
  Value parameter(int input, Value chunk) {
    const Expr number = space.variable(chunks_);
    const Expr column = space.variable(panel_columns);
    space.bind(number, chunk);
    const Indices at = joined(
        axes.batch, {panel_, floor_divide(number * k_chunk_, form.layout.block_size), column});
    Value values;
    space.with_lanes(column, builder.integer(0), panel_columns, false,
                     [&] { values = evaluator.element(node.inputs[input], at); });
    return convert(values, DType::Float32);
  }

  /// A chunk of half-precision weights, ordered by k.
  Values halves(Value chunk) {
    const DType dtype = node.inputs[1].dtype();
    const Value all = from_memory(load_chunk(chunk, memory_type(dtype)), dtype);
    return map_each(sequence(0, all.lanes()), [&](int n) { return lane_of(all, n); });
  }

  /// A chunk's codes minus their zero points, ordered by k. Converting an integer takes as long as
  /// eight additions. So a code is left where it lies in its word, under the exponent that gives
  /// its lowest bit the value 1, and the leading one of that float is subtracted with the zero
  /// point.
  Values centred_codes(Value chunk) {
    const bool has_fields = form.layout.has_fields();
    const int bits = form.layout.code_bits();
    // Flipping its sign bit makes a signed code an unsigned one, which is larger by that bit.
    const uint32_t sign = is_signed_integer(node.inputs[1].dtype()) ? 1 << (bits - 1) : 0;
    const uint32_t mask = (1 << bits) - 1;
    const Value words = load_chunk(chunk, DType::UInt32) ^ (UINT32_MAX / mask * sign);
    const Value zeros = parameter(PackedLayout::zero_points_input, chunk);
    return map_each(sequence(0, k_chunk_ * panel_columns), [&](int n) {
      const int k = n / panel_columns;
      const int column = n % panel_columns;
      const int start = (has_fields ? k : column) * bits;
      const Value word = lane_of(words, has_fields ? column : k);
      const int place = start % 16;
      const float leading = std::ldexp(1.0F, 23 - place);
      // With all bits of the exponent set, one mask takes both the code and its exponent.
      const Value half = (start < 16 ? word : word >> 16) | 0xff << 23;
      const Value code =
          bitcast(half & (std::bit_cast<uint32_t>(leading) | mask << place), DType::Float32);
      const double excess = leading + static_cast<double>(sign);
      const Value zero = lane_of(zeros, column);
      return has_whole_zeros() ? code - (zero + excess) : code - excess - zero;
    });
  }

  /// Whether adding a zero point to a leading one is exact.
  bool has_whole_zeros() const {
    const Tensor& zeros = node.inputs[PackedLayout::zero_points_input];
    const std::optional<Scalar> zero = repeated_constant(zeros);
    if (zero) return zero->real() == zero->cast(DType::Int16).real();
    return is_integer(zeros.dtype()) && byte_width(zeros.dtype()) == 1;
  }

  /// Each of the team's first members takes one of the sums through the epilogue.
  void store(const Values& totals, Value panel) {
    const Value member = team_.member();
    Value own = totals[0];
    for (int n = 1; n < count(totals); ++n) own = select(equal(member, n), totals[n], own);
    const Value row = first_row_ + member / panel_columns;
    const Value column = panel * panel_columns + member % panel_columns;
    space.bind(axes.row, row);
    space.bind(axes.column, column);
    builder.when((member < count(totals)) & is_below(row, axes.rows, rows_) &
                     is_below(column, axes.columns, int64_t{panel_columns} * team_.per_block()),
                 [&] { write_epilogue(own); });
  }

  const int rows_;
  const int k_chunk_;
  const int64_t chunks_;
  const Expr panels_;
  const Expr panel_ = space.variable(panels_);
  const Team team_;
  Value first_row_;
};

}  // namespace

KernelStages schedule_gemv(const Request& request, const Target& target) {
  const ProductWriter survey(request, target);
  KernelStages program{.floating_point_operations = survey.results() * survey.axes.depth * 2};
  const Expr has_several = flag_of(survey.axes.rows - 1);
  for (const auto& [rows, flag] : {std::pair(1, 1 - has_several), {row_tile, has_several}}) {
    if (flag != 0) GemvWriter(request, target, rows).finish(program, flag);
  }
  return program;
}

}  // namespace plait::gpu
