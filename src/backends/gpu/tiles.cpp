#include "backends/gpu/tiles.h"

#include "graph/rows.h"

namespace plait::gpu {
namespace {

using namespace kernel;

constexpr int k_slice = 16;

/// Padding makes neighbouring rows of a matrix in shared memory start in different banks.
int padded(int row_length) { return row_length + tile_lanes; }

/// Moves slices of an operand to shared memory, where they lie as [k, line]. Threads run along
/// whichever of the two is adjacent in the operand's own memory.
class SliceLoader {
 public:
  SliceLoader(StageWriter& stage, const TileOperand& operand, int lines, const KRange& k_range,
              DType dtype, int array)
      : stage_(stage),
        operand_(operand),
        lines_(lines),
        k_range_(k_range),
        dtype_(dtype),
        memory_(stage.shared(array, dtype, k_slice * padded(lines))),
        is_along_k_(!is_adjacent(operand.line, 1) && !k_range.variable.constant()),
        lanes_(choose_lanes()) {}

  /// Loads a slice into registers, with zeros past the ends.
  Values fetch(Value first_k) const {
    return map_each(sequence(0, lines_ * k_slice / (block_threads * lanes_)), [&](int piece) {
      const auto [k_within, line_within] = place_of(piece);
      const Value k = first_k + k_within;
      const Value line = operand_.first + line_within;
      const Value is_inside =
          (k < k_range_.end) & stage_.is_below(line, extents_of({operand_.line})[0], lines_);
      stage_.space.bind(k_range_.variable, k);
      stage_.space.bind(operand_.line, line);
      Value element;
      stage_.only_where(is_inside, [&] {
        stage_.space.with_lanes(fast_variable(), is_along_k_ ? k : line, lanes_, false, [&] {
          element = convert(stage_.evaluator.element(operand_.tensor, operand_.at), dtype_);
        });
      });
      return broadcast(select(is_inside, element, like(element, 0)), lanes_);
    });
  }

  void deposit(const Values& pieces) const {
    const Value stride = stage_.builder.integer(is_along_k_ ? padded(lines_) : 1);
    for (int piece = 0; piece < count(pieces); ++piece) {
      const auto [k, line] = place_of(piece);
      stage_.builder.store({memory_, k * padded(lines_) + line, stride}, pieces[piece]);
    }
  }

 private:
  const Expr& fast_variable() const { return is_along_k_ ? k_range_.variable : operand_.line; }

  /// Whether some memory is read along `variable`, and all of that in order.
  bool is_adjacent(const Expr& variable, int lanes) const {
    if (variable.constant()) return false;
    auto reads = stage_.evaluator.reads(operand_.tensor, operand_.at);
    std::erase_if(reads,
                  [&](const auto& read) { return !uses_index(read.offset, variable.atom()->id); });
    return !reads.empty() && std::ranges::all_of(reads, [&](const auto& read) {
      return stage_.space.is_contiguous(read.offset, variable, std::max(lanes, 2));
    });
  }

  int choose_lanes() const {
    const bool fits = lines_ * k_slice >= block_threads * tile_lanes &&
                      modulo(extents_of({fast_variable()})[0], tile_lanes) == 0;
    return fits && is_adjacent(fast_variable(), tile_lanes) ? tile_lanes : 1;
  }

  /// The k and the line, within the slice, where one of this thread's pieces starts.
  std::pair<Value, Value> place_of(int piece) const {
    const int run = (is_along_k_ ? k_slice : lines_) / lanes_;
    const Value fast = stage_.thread() % run * lanes_;
    const Value slow = stage_.thread() / run + piece * (block_threads / run);
    return is_along_k_ ? std::pair(fast, slow) : std::pair(slow, fast);
  }

  StageWriter& stage_;
  const TileOperand& operand_;
  const int lines_;
  const KRange& k_range_;
  const DType dtype_;
  const Value memory_;
  const bool is_along_k_;
  const int lanes_;
};

}  // namespace

TileSums::TileSums(StageWriter& stage, TileShape shape, DType dtype)
    : stage_(stage), shape_(shape), dtype_(dtype) {
  for (int n = 0; n < shape.own_rows * shape.own_vectors; ++n) {
    sums_.push_back(stage.builder.variable(stage.builder.splat(0, {dtype, tile_lanes})));
  }
}

Value TileSums::row(Value own) const { return stage_.thread() / tile_side * shape_.own_rows + own; }

Value TileSums::column(Value own) const {
  return (stage_.thread() % tile_side + own * tile_side) * tile_lanes;
}

Value TileSums::get(int own_row, int own_vector) const {
  return stage_.builder.read(sums_[own_row * shape_.own_vectors + own_vector]);
}

void TileSums::set(int own_row, int own_vector, Value value) const {
  stage_.builder.write(sums_[own_row * shape_.own_vectors + own_vector], value);
}

void TileSums::add_product(const TileOperand& left, const TileOperand& right,
                           const KRange& k_range) const {
  const int pitch = padded(shape_.rows());
  const Value memory = stage_.shared(0, dtype_, k_slice * pitch);
  const auto left_column = [&](Value /*slice*/, Value k) {
    const Value all =
        stage_.builder.reload({dtype_, shape_.own_rows}, {memory, k * pitch + row(0)});
    return map_each(sequence(0, shape_.own_rows), [&](int n) { return lane_of(all, n); });
  };
  add_slices(left, left_column, right, k_range);
}

void TileSums::add_product(const TileSums& left, const TileOperand& right,
                           const KRange& k_range) const {
  const int pitch = padded(left.shape_.columns());
  const Value memory = stage_.shared(2, dtype_, shape_.rows() * pitch);
  // The barriers between the slices come after these stores, and after the last reads of the old.
  for (int n = 0; n < shape_.own_rows; ++n) {
    stage_.builder.store({memory, row(n) * pitch + column(0)}, left.get(n));
  }
  const auto left_column = [&](Value slice, Value k) {
    return map_each(sequence(0, shape_.own_rows), [&](int n) {
      return stage_.builder.reload({dtype_}, {memory, row(n) * pitch + slice - k_range.begin + k});
    });
  };
  add_slices(std::nullopt, left_column, right, k_range);
}

/// Each round starts the loads of one slice, and multiplies the one before while they arrive.
void TileSums::add_slices(const std::optional<TileOperand>& left, const LeftColumn& left_column,
                          const TileOperand& right, const KRange& k_range) const {
  Builder& builder = stage_.builder;
  std::vector<SliceLoader> loaders{{stage_, right, shape_.columns(), k_range, dtype_, 1}};
  if (left) loaders.emplace_back(stage_, *left, shape_.rows(), k_range, dtype_, 0);
  const Value right_memory = stage_.shared(1, dtype_, 0);
  const auto add_outer_product = [&](Value slice, Value k) {
    const Values factors = left_column(slice, k);
    for (int vector = 0; vector < shape_.own_vectors; ++vector) {
      const Value place = k * padded(shape_.columns()) + column(vector);
      const Value others = builder.reload({dtype_, tile_lanes}, {right_memory, place});
      for (int n = 0; n < shape_.own_rows; ++n) {
        set(n, vector, multiply_add(factors[n], others, get(n, vector)));
      }
    }
  };
  builder.loop(k_range.begin, k_range.end + k_slice, k_slice, [&](Value next) {
    const auto fetched = map_each(loaders, [&](const auto& loader) { return loader.fetch(next); });
    builder.when(next > k_range.begin, [&] {
      builder.loop(builder.integer(k_slice),
                   [&](Value k) { add_outer_product(next - k_slice, k); });
    });
    builder.barrier();
    for (int n = 0; n < count(loaders); ++n) loaders[n].deposit(fetched[n]);
    builder.barrier();
  });
}

void TileSums::for_each_vector(const Expr& row_variable, Value first_row,
                               const Expr& column_variable, Value first_column,
                               const std::function<void(Value)>& body) const {
  Builder& builder = stage_.builder;
  const Shape extents = extents_of({row_variable, column_variable});
  builder.loop(builder.integer(count(sums_)), [&](Value n) {
    const Value down = first_row + row(n / shape_.own_vectors);
    const Value across = first_column + column(n % shape_.own_vectors);
    const Value sums = builder.read(sums_[0]);
    // Registers cannot be indexed, so all move up by one.
    for (int next = 1; next < count(sums_); ++next) {
      builder.write(sums_[next - 1], builder.read(sums_[next]));
    }
    stage_.space.bind(row_variable, down);
    builder.when(stage_.is_below(down, extents[0], shape_.rows()) &
                     stage_.is_below(across, extents[1], shape_.columns()),
                 [&] {
                   stage_.space.with_lanes(
                       column_variable, across, tile_lanes, modulo(extents[1], tile_lanes) != 0,
                       [&] { body(column_variable.constant() ? lane_of(sums, 0) : sums); });
                 });
  });
}

}  // namespace plait::gpu
