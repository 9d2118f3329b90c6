#include "backends/cpu/gemm/quantized_run.h"
#include "kernel/elements.h"

// The schedule of a product with a PackedMatrix. A task takes a tile of rows and a range of panels:
//
//   for each row, and each run of it     write a record to scratch: its floats, or their int8 codes
//   for each panel
//     for each run
//       decode the weights into registers
//       for each few rows                add the products to its sums, in the first cache
//
// The weights are the stationary operand, so decoding them is paid once for a tile of any height,
// and one row is a GEMV that reads them in order. A row's terms are added in the same order however
// many rows there are. For a stack of matrices, a tile is the rows that chose the task's matrix.

namespace plait::cpu {
namespace {

using namespace kernel;

/// How far ahead of the multiplications the weights are fetched.
constexpr int64_t weights_ahead_bytes = 2048;
/// So many rows pass by the weights together, whose work can then overlap.
constexpr int rows_at_once = 4;

class PackedProductWriter : KernelWriter {
 public:
  PackedProductWriter(const Request& request, const Target& target)
      : KernelWriter(request, target),
        node_(Node::of(body_.outputs[0])),
        format_(*attributes_of<ops::PackedProductAttributes>(node_).format),
        parts_(ops::parts_among(node_.inputs, format_)),
        is_stack_(attributes_of<ops::PackedProductAttributes>(node_).sizes.size() == 3),
        rows_(node_.types[0].shape[0]),
        depth_(shape_of(node_.inputs[0])[1]),
        panels_(shape_of(parts_[ops::Codes])[1].offset()),
        runs_(ceil_divide(depth_, ops::run_length).offset()),
        record_bytes_(format_.block > 0 ? QuantizedRun::record_bytes : ops::run_length * 4),
        tallest_(
            align_up(std::clamp<int64_t>(target.level2_bytes / 2 / (runs_ * record_bytes_), 8, 48),
                     rows_at_once)),
        row_(space_.variable(rows_)),
        k_(space_.variable(depth_)),
        column_(space_.variable(node_.types[0].shape[1])),
        records_(reserve_scratch(DType::UInt8, runs_ * tallest_ * record_bytes_)),
        sums_(reserve_scratch(DType::Float32, tallest_ * ops::panel_rows)),
        tile_rows_(reserve_scratch(DType::Int64, tallest_)) {
    if (format_.block > 0) quantized_.emplace(evaluator_, target, format_, parts_, records_);
  }

  ScheduledKernel write() {
    is_stack_ ? write_chosen_tiles() : write_even_tiles();
    return finish(element_count(node_.types[0].shape) * depth_ * 2);
  }

 private:
  /// Each range of panels prepares its rows again, so there are only as many as balance the
  /// threads.
  void write_even_tiles() {
    const Expr tiles = ceil_divide(rows_, tallest_);
    const Expr sharing = ceil_divide(threads_, maximum(tiles, 1));
    const Expr wanted = minimum(ceil_divide(threads_ * 8, maximum(tiles, 1)), panels_ / 16 + 1);
    const Expr ranges = minimum(ceil_divide(wanted, sharing) * sharing, panels_);
    const Expr tile = space_.variable(tiles);
    const Expr range = space_.variable(ranges);
    const Value prepared = builder_.variable(builder_.integer(-1));
    for_each_task({tile, range}, [&] {
      const Value number = space_.value(tile);
      const auto start_of = [&](Value n) {
        const Value groups = space_.value(ceil_divide(rows_, rows_at_once));
        return at_most(n * groups / space_.value(tiles) * rows_at_once, space_.value(rows_));
      };
      const Value first = start_of(number);
      const Value height = start_of(number + 1) - first;
      builder_.when(!equal(builder_.read(prepared), number), [&] {
        builder_.loop(height, [&](Value n) { builder_.store({tile_rows_, n}, first + n); });
        write_records(height);
        builder_.write(prepared, number);
      });
      multiply_range(builder_.integer(0), range, ranges, height);
    });
  }

  void write_chosen_tiles() {
    const Expr matrix = space_.variable(shape_of(parts_[ops::Codes])[0]);
    const Expr ranges = minimum(threads_, panels_);
    const Expr range = space_.variable(ranges);
    for_each_task({matrix, range}, [&] {
      const Value rows = space_.value(rows_);
      const Value found = builder_.variable(builder_.integer(0));
      builder_.loop(rows, [&](Value row) {
        space_.bind(row_, row);
        builder_.store({tile_rows_, builder_.read(found)}, row);
        const Value choice = evaluator_.element(node_.inputs.back(), {row_});
        const Value height =
            builder_.read(found) + convert(equal(choice, space_.value(matrix)), DType::Int64);
        builder_.write(found, height);
        builder_.when(equal(height, tallest_) | ((height > 0) & equal(row + 1, rows)), [&] {
          write_records(height);
          multiply_range(space_.value(matrix), range, ranges, height);
          builder_.write(found, builder_.integer(0));
        });
      });
    });
  }

  void bind_row(Value n) { space_.bind(row_, builder_.reload({}, {tile_rows_, n})); }

  /// The records lie as [runs, rows], which is the order in which they are read.
  void write_records(Value height) {
    builder_.loop(height, [&](Value n) {
      bind_row(n);
      builder_.loop(builder_.integer(runs_), [&](Value run) {
        space_.for_one_vector(k_, run * ops::run_length, ops::run_length, [&] {
          const Value element = evaluator_.element(node_.inputs[0], {row_, k_});
          const Value lane = builder_.pure(Opcode::LaneNumbers, {DType::Int32, ops::run_length});
          const Value activations =
              k_.constant() ? select(equal(lane, 0), element, like(element, 0))
                            : broadcast(space_.masked(element, like(element, 0)), ops::run_length);
          const Value record = (run * height + n) * record_bytes_;
          if (quantized_) return quantized_->write_record(activations, record);
          builder_.store({floats_of(record), builder_.integer(0)}, activations);
        });
      });
    });
  }

  Value floats_of(Value record) {
    return builder_.pure(Opcode::PointerAdd, {DType::UInt8}, {records_, record});
  }

  void multiply_range(Value matrix, const Expr& range, const Expr& ranges, Value height) {
    const Value begin = space_.value(range) * panels_ / space_.value(ranges);
    const Value end = (space_.value(range) + 1) * panels_ / space_.value(ranges);
    builder_.loop(begin, end, 1, [&](Value panel) {
      builder_.rarely(equal(panel & 255, 255), [&] { builder_.poll(); });
      const Value stacked = matrix * panels_ + panel;
      builder_.when(equal(height, 1), [&] { multiply_one_row(stacked); });
      if (rows_ != 1) builder_.when(height > 1, [&] { multiply_tile(stacked, height); });
      builder_.loop(height, [&](Value n) {
        bind_row(n);
        space_.for_one_vector(column_, panel * ops::panel_rows, ops::panel_rows, [&] {
          const Type type{DType::Float32, column_.constant() ? 1 : ops::panel_rows};
          evaluator_.store(0, {row_, column_}, builder_.reload(type, {sums_, n * ops::panel_rows}));
        });
      });
    });
  }

  /// How many lanes of a run's eight quads fit in half of the registers.
  int lanes_at_once() const {
    if (!quantized_) return ops::panel_rows;
    return std::min(ops::panel_rows, target_.vector_bytes / 4 * target_.vector_registers / 16);
  }

  /// Calls `visit` for each part of a run whose weights fit in the registers.
  void for_each_piece(const RunPlace& place,
                      const std::function<void(const RunMultiplier&)>& visit) {
    if (quantized_) return visit(quantized_->load(place));
    const Tensor& weights = parts_[ops::Codes];
    const int columns = target_.vector_registers / 2 * target_.vector_bytes / 4 / ops::panel_rows;
    builder_.loop(builder_.integer(0), builder_.integer(ops::run_length), columns, [&](Value k) {
      const Value first = (place.panel * runs_ + place.run) * ops::run_length + k;
      const Values factors = map_each(sequence(0, columns), [&](int n) {
        const Address address{evaluator_.pointer(weights), (first + n) * ops::panel_rows};
        return from_memory(builder_.load({memory_type(weights.dtype()), place.lanes}, address),
                           weights.dtype());
      });
      visit([&](Values sums, const Values& records) {
        for (int row = 0; row < count(sums); ++row) {
          for (int n = 0; n < columns; ++n) {
            const Address own{floats_of(records[row] + k * 4), builder_.integer(n)};
            sums[row] = multiply_add(builder_.reload({DType::Float32}, own), factors[n], sums[row]);
          }
        }
        return sums;
      });
    });
  }

  void prefetch_weights(Value panel, Value run) {
    for (const Tensor& part : parts_) {
      if (!Node::is_set(part)) continue;
      const int64_t run_bytes =
          shape_of(part)[2].offset() * ops::panel_rows * byte_width(part.dtype()) / runs_;
      const int64_t code_bytes = byte_count(type_of(parts_[ops::Codes])).offset();
      const int64_t ahead = weights_ahead_bytes * byte_count(type_of(part)).offset() / code_bytes;
      for (int64_t line = 0; line < run_bytes; line += buffer_alignment) {
        builder_.prefetch(evaluator_.pointer(part),
                          (panel * runs_ + run) * run_bytes + (ahead + buffer_alignment + line));
      }
    }
  }

  /// Each weight is used once, so none need stay in a register.
  void multiply_one_row(Value panel) {
    const Value zero = builder_.integer(0);
    const Value sums = builder_.variable(builder_.splat(0, {DType::Float32, ops::panel_rows}));
    builder_.loop(builder_.integer(runs_), [&](Value run) {
      prefetch_weights(panel, run);
      for_each_piece({panel, run, zero, ops::panel_rows}, [&](const RunMultiplier& multiply) {
        builder_.write(sums, multiply({builder_.read(sums)}, {run * record_bytes_})[0]);
      });
    });
    builder_.store({sums_, zero}, builder_.read(sums));
  }

  /// Multiplies the rows from `begin` to `end`, `together` at a time.
  void pass_rows(const RunMultiplier& multiply, const RunPlace& place, Value height, Value begin,
                 Value end, int together) {
    const std::vector<int> rows = sequence(0, together);
    // Two running offsets cost less than two multiplications of the row's number.
    const auto record_of = [&](Value row) { return (place.run * height + row) * record_bytes_; };
    const Value next = builder_.variable(begin * ops::panel_rows + place.first_lane);
    builder_.loop(record_of(begin), record_of(end), together * record_bytes_, [&](Value record) {
      const Value first = builder_.read(next);
      const auto sums_of = [&](int n) { return Address{sums_, first + n * ops::panel_rows}; };
      const Values sums = multiply(
          map_each(
              rows,
              [&](int n) { return builder_.reload({DType::Float32, place.lanes}, sums_of(n)); }),
          map_each(rows, [&](int n) { return record + n * record_bytes_; }));
      for (const int n : rows) builder_.store(sums_of(n), sums[n]);
      builder_.write(next, first + together * ops::panel_rows);
    });
  }

  void multiply_tile(Value panel, Value height) {
    const int lanes = lanes_at_once();
    const Value zero = builder_.integer(0);
    builder_.loop(height, [&](Value n) {
      builder_.store({sums_, n * ops::panel_rows},
                     builder_.splat(0, {DType::Float32, ops::panel_rows}));
    });
    const Value grouped = height / rows_at_once * rows_at_once;
    builder_.loop(builder_.integer(runs_), [&](Value run) {
      prefetch_weights(panel, run);
      builder_.loop(zero, builder_.integer(ops::panel_rows), lanes, [&](Value lane) {
        const RunPlace place{panel, run, lane, lanes};
        for_each_piece(place, [&](const RunMultiplier& multiply) {
          pass_rows(multiply, place, height, zero, grouped, rows_at_once);
          pass_rows(multiply, place, height, grouped, height, 1);
        });
      });
    });
  }

  const Node& node_;
  const ops::QuantizationFormat& format_;
  const ops::PackedParts parts_;
  const bool is_stack_;
  const Expr rows_;
  const Expr depth_;
  /// The numbers of panels in one matrix, and of runs in one row.
  const int64_t panels_;
  const int64_t runs_;
  const int64_t record_bytes_;
  /// The most rows of a tile, whose records must stay in the second cache.
  const int64_t tallest_;
  const Expr row_;
  const Expr k_;
  const Expr column_;

  // Scratch: the records, the sums [rows, 16], and the number of each row of the tile.
  const Value records_;
  const Value sums_;
  const Value tile_rows_;
  std::optional<QuantizedRun> quantized_;
};

}  // namespace

ScheduledKernel schedule_packed_product(const Request& request, const Target& target) {
  return PackedProductWriter(request, target).write();
}

}  // namespace plait::cpu
