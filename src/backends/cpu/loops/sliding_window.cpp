#include "backends/cpu/loops/sliding_window.h"

#include "backends/cpu/indirection.h"
#include "graph/rows.h"
#include "kernel/elements.h"

// The rows schedule for depthwise convolution and pooling, with the lanes along the channels. A
// strip of neighbouring results stays in registers, so that one load serves every window that has
// it, and their chains of additions overlap:
//
//   for each strip along a line           fill the indirection table
//     for each vector of channels
//       for each row of the window        load each column once, and add it to the results it is in
//     run the epilogue on each result

namespace plait::cpu {
namespace {

using namespace kernel;

/// This many sums hide the latency of FMA, and leave 16 registers room for a row of weights.
constexpr int64_t longest_strip = 8;
/// A row of the window is unrolled for each result of a strip.
constexpr int64_t widest_window = 64;
/// A longer sum is left to a schedule that adds it up in blocks.
constexpr int64_t most_taps = 1024;
/// The weights of this many channels stay in the first cache.
constexpr int64_t widest_channel_block = 128;

class SlidingWindowWriter : KernelWriter {
 public:
  SlidingWindowWriter(const Request& request, const Target& target, const Node& reduction)
      : KernelWriter(request, target),
        reduction_(reduction),
        op_(reduction.as<Reduce>()->op),
        dtype_(reduction.types[0].dtype),
        rows_{shape_of(body_.outputs[0]), request.group.row_axes},
        term_(rows_.sweep_indices(reduction)),
        positions_(rows_.row_variables()),
        channel_(positions_.back()),
        window_rows_(rows_.sweep_variables(reduction)),
        lanes_(fit_lanes(target.lanes(dtype_), rows_.shape.back())) {
    positions_.pop_back();
    std::erase(window_rows_, 0);
    row_tile_ = request.row_tile.value_or(RowTile{0, element_count(extents_of(positions_))});
  }

  std::optional<ScheduledKernel> write() {
    if (!find_operands() || !find_columns()) return std::nullopt;
    reserve_buffers();
    write_tasks();
    const Expr all_positions = element_count(extents_of(positions_));
    return finish(floor_divide(operation_count(body_), all_positions) * row_tile_.rows);
  }

 private:
  /// One load of a row of the window, with each result of the strip and tap that it is for.
  struct Column {
    PaddedRead read;
    std::vector<std::pair<int, int>> uses = {};
  };

  const Expr& along_line() const { return positions_.back(); }
  const Expr& line_length() const { return along_line().atom()->left; }

  /// Each term must be an element of an image, perhaps times a weight that a line shares.
  bool find_operands() {
    const std::optional<int64_t> taps = element_count(extents_of(window_rows_)).constant();
    if (window_rows_.empty() || taps.value_or(0) == 0 || taps > most_taps) return false;
    tap_ = window_rows_.back();
    window_rows_.pop_back();
    const Tensor& terms = reduction_.inputs[0];
    if (op_ != MapOp::Add || !is_map(terms, MapOp::Multiply)) return find_image(terms);
    return std::ranges::any_of(std::array{0, 1}, [&](int side) {
      weights_ = input_of(terms, 1 - side);
      const std::optional<PaddedRead> weight = PaddedRead::of(evaluator_, *weights_, term_);
      return weight && !weight->depends_on(along_line()) && find_image(input_of(terms, side));
    });
  }

  bool find_image(const Tensor& windows) {
    const std::optional<PaddedRead> read = PaddedRead::of(evaluator_, windows, term_);
    const int channel = channel_.atom()->id;
    if (!read || stride_of(read->offset, channel) != 1 || uses_index(read->conditions, channel)) {
      return false;
    }
    image_ = read->with(channel_, 0);
    return tap_.atom()->left.offset() <= widest_window;
  }

  /// The columns come in the order of memory, so each result takes its taps in the same order.
  bool find_columns() {
    const std::optional<Expr> step = stride_of(image_.offset, along_line().atom()->id);
    const std::optional<Expr> dilation = stride_of(image_.offset, tap_.atom()->id);
    if (!step || !dilation || step->has_indices() || dilation->has_indices()) return false;
    const int64_t length = std::max<int64_t>(line_length().constant().value_or(longest_strip), 1);
    const int64_t strips = (length + longest_strip - 1) / longest_strip;
    strip_ = static_cast<int>((length + strips - 1) / strips);
    const auto width = static_cast<int>(tap_.atom()->left.offset());
    std::map<std::pair<double, Indices>, Column> found;
    for (int result = 0; result < strip_; ++result) {
      const PaddedRead window = image_.with(along_line(), along_line() + result);
      for (int tap = 0; tap < width; ++tap) {
        const PaddedRead read = window.with(tap_, tap);
        const std::pair place(estimate(*step * result + *dilation * tap),
                              joined({read.offset}, read.conditions));
        found.try_emplace(place, Column{read}).first->second.uses.emplace_back(result, tap);
      }
    }
    columns_ = map_each(found, [](const auto& entry) { return entry.second; });
    return count(columns_) < strip_ * width || !image_.conditions.empty();
  }

  void reserve_buffers() {
    const Value fill = image_.conditions.empty() ? builder_.splat(0, {dtype_})
                                                 : evaluator_.element(image_.fill, {});
    fill_offset_ =
        reserve_fill(*this, space_, evaluator_.pointer(image_.input), fill, rows_.shape.back());
    table_ =
        reserve_scratch(DType::Int64, element_count(extents_of(window_rows_)) * count(columns_));
    totals_ = reserve_scratch(dtype_, strip_ * widest_channel_block);
  }

  Address table_place(int column) {
    const Expr row = flatten_index(window_rows_, extents_of(window_rows_));
    return {table_, space_.value(row * count(columns_) + column)};
  }

  /// A task takes a block of the channels at whole lines, or at a part of a very long line.
  void write_tasks() {
    constexpr int64_t task_elements = 4096;
    constexpr int64_t most_positions = 32 * longest_strip;
    const Expr& channels = rows_.shape.back();
    const Expr block =
        ceil_divide(channels, ceil_divide(channels, widest_channel_block) * epilogue_lanes()) *
        epilogue_lanes();
    const Expr lines = maximum(floor_divide(task_elements, block * line_length()), 1);
    const Expr per_task = minimum(lines * line_length(), most_positions);
    const Expr share = space_.variable(ceil_divide(row_tile_.rows, per_task));
    const Expr block_number = space_.variable(ceil_divide(channels, block));
    for_each_task({share, block_number}, [&] {
      const Value begin = space_.value(row_tile_.first + share * per_task);
      const Value end =
          at_most(begin + space_.value(per_task), space_.value(row_tile_.first + row_tile_.rows));
      first_channel_ = space_.value(block_number * block);
      const Value end_channel =
          at_most(first_channel_ + space_.value(block), space_.value(channels));
      const auto for_each_vector = [&](int lanes, const IndexSpace::Body& body) {
        space_.for_each_vector(channel_, first_channel_, end_channel, lanes, body);
      };
      for_each_strip(begin, end, [&](Value first, Value results) {
        fill_table(first, results);
        for_each_vector(lanes_, [&] { reduce_strip(); });
        builder_.loop(results, [&](Value result) {
          space_.bind(along_line(), first + result);
          for_each_vector(epilogue_lanes(), [&] { write_epilogue(result); });
        });
      });
    });
  }

  /// An activation is a long chain of operations, and two registers make two that overlap.
  int epilogue_lanes() const {
    return modulo(rows_.shape.back(), 2 * lanes_) == 0 ? 2 * lanes_ : lanes_;
  }

  /// The place of the current channel among the totals of one result of the strip.
  Expr total_place(Value result) {
    return channel_past(result * widest_channel_block - first_channel_);
  }

  /// The current channel, as an offset from `start`. The algebra only adds that, so its extent is
  /// of no account.
  Expr channel_past(Value start) {
    const Expr variable = space_.variable(widest_channel_block);
    space_.bind(variable, start);
    return variable + channel_;
  }

  /// `body` gets a strip's first position in its line, and its number of results.
  void for_each_strip(Value begin, Value end, const std::function<void(Value, Value)>& body) {
    builder_.loop_while_below(begin, end, [&](Value position) {
      space_.bind_all(positions_, position);
      const Value start = space_.value(along_line());
      const Value length = at_most(space_.value(line_length()) - start, end - position);
      builder_.loop(start, start + length, strip_,
                    [&](Value first) { body(first, at_most(start + length - first, strip_)); });
      return position + length;
    });
  }

  /// A strip that is cut short computes its other results too, from the fill where it must.
  void fill_table(Value first, Value results) {
    space_.bind(along_line(), first);
    space_.for_each(window_rows_, [&] {
      for (int n = 0; n < count(columns_); ++n) {
        const Value entry = table_entry(space_, columns_[n].read, fill_offset_);
        const int first_user = columns_[n].uses[0].first;
        builder_.store(table_place(n),
                       first_user == 0 ? entry : select(results > first_user, entry, fill_offset_));
      }
    });
  }

  void reduce_strip() {
    const Value identity = broadcast(builder_.constant(identity_of(op_, dtype_)), lanes_);
    const Values totals =
        map_each(sequence(0, strip_), [&](int) { return builder_.variable(identity); });
    space_.for_each(window_rows_, [&] {
      for (int n = 0; n < count(columns_); ++n) {
        const Value element = space_.reload(dtype_, evaluator_.pointer(image_.input),
                                            channel_past(builder_.reload({}, table_place(n))));
        for (const auto& [result, tap] : columns_[n].uses) {
          builder_.write(totals[result], combine(builder_.read(totals[result]), element, tap));
        }
      }
    });
    for (int result = 0; result < strip_; ++result) {
      space_.store(totals_, total_place(builder_.integer(result)), builder_.read(totals[result]));
    }
  }

  Value combine(Value total, Value element, int tap) {
    if (!weights_) return apply_map(op_, {total, element}, dtype_);
    space_.bind(tap_, builder_.integer(tap));
    return multiply_add(element, evaluator_.element(*weights_, term_), total);
  }

  void write_epilogue(Value result) {
    evaluator_.supply(reduction_.result(), space_.reload(dtype_, totals_, total_place(result)));
    evaluator_.store_results(identity_indices(rows_.shape));
  }

  const Node& reduction_;
  const MapOp op_;
  const DType dtype_;
  const RowSpace rows_;
  RowTile row_tile_;

  // Index variables. `term_` is the position in the reduction's operand in terms of the others.
  const Indices term_;
  Indices positions_;
  const Expr channel_;
  Indices window_rows_;
  Expr tap_;

  const int lanes_;
  int strip_ = 0;
  /// The read of the first channel.
  PaddedRead image_;
  std::optional<Tensor> weights_;
  std::vector<Column> columns_;

  Value first_channel_;
  Value fill_offset_;
  // Scratch: [rows of the window, columns], and [strip, channels of a block].
  Value table_;
  Value totals_;
};

}  // namespace

std::optional<ScheduledKernel> schedule_sliding_window(const Request& request, const Target& target,
                                                       const Node& reduction) {
  const Group& group = request.group;
  const Shape& shape = shape_of(group.body.outputs[0]);
  const DType dtype = reduction.types[0].dtype;
  if (!group.unrolling.empty() || group.row_axes != varying_axes(shape) ||
      count(group.row_axes) < 2 || shape.back() == 1 || dtype == DType::Bool || is_half(dtype)) {
    return std::nullopt;
  }
  return SlidingWindowWriter(request, target, reduction).write();
}

}  // namespace plait::cpu
