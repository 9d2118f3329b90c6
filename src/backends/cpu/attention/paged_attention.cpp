#include "ops/attention/paged_attention.h"

#include <set>

#include "backends/attention.h"
#include "backends/cpu/gemm/microkernel.h"
#include "backends/cpu/schedules.h"
#include "kernel/vector_math.h"
#include "ops/core/core.h"

// Attention over a paged KV cache. A task takes a few tokens of one text, the query heads that
// share one key head, and one split of the pages. Each query of each head is a *row*:
//
//   for each page of the split
//     for each tile of rows
//       multiply by the keys, whose positions are in the lanes
//       for each row, take one step of an online softmax
//       add the weighted values, whose features are in the lanes
//
// Both products add their terms one after another, so a row's bits do not depend on its tile. The
// softmax is kept normalised, so its mean of the values cannot overflow.

namespace plait::cpu {
namespace {

using namespace kernel;

constexpr int page_size = kv_page_size;
/// This many rows repay bringing a page into the first cache.
constexpr int64_t rows_per_page = 48;
/// A weight below e to this power is taken for 0, since subnormal numbers are slow on some CPUs.
constexpr double faintest_score = -76;

class PagedAttentionWriter : KernelWriter {
 public:
  PagedAttentionWriter(const Request& request, const Target& target)
      : KernelWriter(request, target),
        node_(Node::of(body_.outputs[0])),
        options_(attributes_of<ops::PagedAttentionAttributes>(node_)),
        shape_(node_.types[0].shape),
        tile_(TileShape::of(target, DType::Float32)),
        depth_(shape_of(node_.inputs[0])[3].offset()),
        width_(shape_[4].offset()),
        group_(shape_[3].offset() / shape_of(node_.inputs[1])[1].offset()),
        tokens_(std::max<int64_t>(rows_per_page / group_, 1)),
        split_(space_.variable(shape_[0])),
        text_(space_.variable(shape_[1])),
        key_head_(space_.variable(shape_of(node_.inputs[1])[1])),
        token_(space_.variable(shape_[2])),
        member_(space_.variable(group_)),
        page_(space_.variable(shape_of(node_.inputs[1])[0])),
        step_(space_.variable(depth_)),
        key_(space_.variable(page_size)),
        feature_(space_.variable(width_)),
        queries_(reserve_scratch(DType::Float32, tokens_ * group_ * depth_)),
        mixed_(reserve_scratch(DType::Float32, tokens_ * group_ * mixed_stride())),
        maxima_(reserve_scratch(DType::Float32, tokens_ * group_)),
        totals_(reserve_scratch(DType::Float32, tokens_ * group_)),
        weights_(reserve_scratch(DType::Float32, int64_t{tile_.rows} * page_size)),
        kept_shares_(reserve_scratch(DType::Float32, tile_.rows)) {}

  ScheduledKernel write() {
    const Expr chunk = space_.variable(ceil_divide(shape_[2], tokens_));
    for_each_task({text_, key_head_, chunk, split_}, [&] {
      first_token_ = space_.value(chunk * tokens_);
      const Value tokens = at_most(space_.value(shape_[2]) - first_token_, tokens_);
      first_position_ = evaluator_.element(node_.inputs[4], {text_}) + first_token_;
      for_each_row(tokens, [&](Value row) { start_row(row); });
      for_each_page(tokens, [&](Value first_key) { attend_page(first_key, tokens * group_); });
      for_each_row(tokens, [&](Value row) { finish_row(row); });
    });
    const Expr keys = shape_of(node_.inputs[3])[1] * page_size;
    return finish(shape_[1] * shape_[2] * shape_[3] * keys * (depth_ + width_) * 2);
  }

 private:
  /// A row of results has room for the widest vector at its end.
  int64_t mixed_stride() const { return align_up(width_, int64_t{2} * tile_.width); }

  Expr head() const { return key_head_ * group_ + member_; }

  void for_each_row(Value tokens, const std::function<void(Value)>& body) {
    builder_.loop(tokens, [&](Value token) {
      space_.bind(token_, first_token_ + token);
      space_.for_each({member_}, [&] { body(token * group_ + space_.value(member_)); });
    });
  }

  void start_row(Value row) {
    const Value own = builder_.pure(Opcode::PointerAdd, {DType::Float32}, {queries_, row * depth_});
    space_.for_each_vector(step_, fit_lanes(tile_.width, depth_), [&] {
      space_.store(own, step_, evaluator_.element(node_.inputs[0], {text_, token_, head(), step_}));
    });
    builder_.loop(builder_.integer(0), builder_.integer(mixed_stride()), tile_.width, [&](Value n) {
      builder_.store({mixed_, row * mixed_stride() + n},
                     builder_.splat(0, {DType::Float32, tile_.width}));
    });
    builder_.store({maxima_, row}, builder_.splat(-ops::infinity, {DType::Float32}));
    builder_.store({totals_, row}, builder_.splat(0, {DType::Float32}));
  }

  void finish_row(Value row) {
    const Value own =
        builder_.pure(Opcode::PointerAdd, {DType::Float32}, {mixed_, row * mixed_stride()});
    const auto at = [&](const Expr& last) { return Indices{split_, text_, token_, head(), last}; };
    space_.for_each_vector(feature_, fit_lanes(tile_.width, width_), [&] {
      evaluator_.store(0, at(feature_), space_.reload(DType::Float32, own, feature_));
    });
    evaluator_.store(1, at(0), builder_.reload({DType::Float32}, {maxima_, row}));
    evaluator_.store(2, at(0), builder_.reload({DType::Float32}, {totals_, row}));
  }

  Value page_at(Value number) {
    const Expr entry = space_.variable(shape_of(node_.inputs[3])[1]);
    space_.bind(entry, number);
    return evaluator_.element(node_.inputs[3], {text_, entry});
  }

  /// `body` gets the position of the page's first key.
  void for_each_page(Value tokens, const std::function<void(Value)>& body) {
    const Value splits = space_.value(shape_[0]);
    const Value end = (first_position_ + tokens + (page_size - 1)) / page_size;
    Value begin = space_.value(split_);
    if (options_.left_window) {
      const Value earliest = at_least(first_position_ - *options_.left_window, 0) / page_size;
      begin = begin + at_least(earliest - begin + splits - 1, 0) / splits * splits;
    }
    builder_.loop_while_below(begin, end, [&](Value number) {
      builder_.rarely(equal(number & 63, 63), [&] { builder_.poll(); });
      next_page_ = page_at(at_most(number + splits, end - 1));
      this_page_ = page_at(number);
      space_.bind(page_, this_page_);
      body(number * page_size);
      return number + splits;
    });
  }

  /// Writes `body` for each height that a tile can have. A low tile is twice as wide, so that it
  /// still has enough sums to hide the latency of a multiply-add.
  void for_each_height(Value height, const std::function<void(int height, int lanes)>& body) {
    std::set<int> heights;
    for (int64_t tokens = 1; tokens <= std::min(tokens_, shape_[2].bounds().high); ++tokens) {
      if (tokens * group_ >= tile_.rows) heights.insert(tile_.rows);
      heights.insert(static_cast<int>((tokens * group_ - 1) % tile_.rows) + 1);
    }
    for (const int rows : heights) {
      const int lanes = 2 * rows <= tile_.rows ? 2 * tile_.width : tile_.width;
      builder_.when(equal(height, rows), [&] { body(rows, lanes); });
    }
  }

  void attend_page(Value first_key, Value rows) {
    builder_.loop(builder_.integer(0), rows, tile_.rows, [&](Value first) {
      const Value height = at_most(rows - first, tile_.rows);
      const Value last_position = first_position_ + (first + height - 1) / group_;
      const Value keys = at_most(last_position + 1 - first_key, page_size);
      builder_.when(keys > 0, [&] {
        for_each_height(height, [&](int n, int lanes) { multiply_keys(first, n, lanes, keys); });
        builder_.loop(height, [&](Value n) { weigh_row(first + n, n, first_key); });
        for_each_height(height, [&](int n, int lanes) { mix_values(first, n, lanes, keys); });
      });
    });
  }

  /// Each step of one product fetches as many elements of the page that the next product reads.
  void prefetch_page(int operand, Value page, Value element, int lanes) {
    const Tensor& pool = node_.inputs[operand];
    if (as<Input>(pool) == nullptr) return;
    const Shape& shape = shape_of(pool);
    const int bytes = byte_width(pool.dtype());
    const Value head = page * shape[1].offset() + space_.value(key_head_);
    const Value start = (head * (shape[2] * shape[3]).offset() + element) * bytes;
    for (int line = 0; line < lanes * bytes; line += buffer_alignment) {
      builder_.prefetch(evaluator_.pointer(pool), start + line);
    }
  }

  void multiply_keys(Value first_row, int height, int lanes, Value keys) {
    const Value own =
        builder_.pure(Opcode::PointerAdd, {DType::Float32}, {queries_, first_row * depth_});
    builder_.loop(builder_.integer(0), keys, lanes, [&](Value first) {
      const TileSums sums(Values(height, builder_.splat(0, {DType::Float32, lanes})));
      const KLoop loop{builder_.integer(0), builder_.integer(depth_), depth_ % 2 == 0, 1, 2};
      for_each_k_unrolled(loop, [&](Value step) {
        if (lanes > tile_.width) prefetch_page(2, this_page_, first * depth_ + step * lanes, lanes);
        space_.bind(step_, step);
        space_.with_lanes(key_, first, lanes, /*is_partial=*/false, [&] {
          sums.add(
              [&](int n) { return builder_.reload({DType::Float32}, {own, step + n * depth_}); },
              evaluator_.element(node_.inputs[1], {page_, key_head_, step_, key_}));
        });
      });
      const Values products = sums.values();
      for (int n = 0; n < height; ++n)
        builder_.store({weights_, first + n * page_size}, products[n]);
    });
  }

  /// Turns the products of row `in_tile` into its weights, and notes what the earlier ones keep.
  void weigh_row(Value row, Value in_tile, Value first_key) {
    const Type type{DType::Float32, tile_.width};
    const auto for_each_vector = [&](const std::function<void(const Address&, Value)>& body) {
      builder_.loop(builder_.integer(0), builder_.integer(page_size), type.lanes,
                    [&](Value first) { body({weights_, in_tile * page_size + first}, first); });
    };
    // Positions within the page are compared as int32, of which a vector holds as many as scores.
    const auto within_page = [&](Value position) {
      return convert(at_most(at_least(position - first_key, -1), page_size), DType::Int32);
    };
    const Value position = first_position_ + row / group_;
    const Value earlier_largest = builder_.reload({type.dtype}, {maxima_, row});
    const Value running = builder_.variable(broadcast(earlier_largest, type.lanes));
    for_each_vector([&](const Address& place, Value first) {
      Value scores = builder_.reload(type, place) * options_.scale;
      if (const auto cap = options_.soft_cap) scores = kernel::tanh(scores * (1 / *cap)) * *cap;
      const Value key = builder_.pure(Opcode::LaneNumbers, {DType::Int32, type.lanes}) +
                        convert(first, DType::Int32);
      Value is_hidden = key > within_page(position);
      if (const auto window = options_.left_window) {
        is_hidden = is_hidden | (key < within_page(position - *window));
      }
      scores = select(is_hidden, like(scores, -ops::infinity), scores);
      builder_.store(place, scores);
      builder_.write(running, at_least(builder_.read(running), scores));
    });
    const Value largest =
        fold_lanes(builder_.read(running), [](Value x, Value y) { return at_least(x, y); });
    const auto weight_of = [&](Value score) {
      const Value below = score - OnlineSoftmax::shift_for(largest);
      return kernel::exp(select(below < faintest_score, like(below, -ops::infinity), below));
    };
    const Value sum = builder_.variable(builder_.splat(0, type));
    for_each_vector([&](const Address& place, Value /*first*/) {
      const Value weights = weight_of(builder_.reload(type, place));
      builder_.store(place, weights);
      builder_.write(sum, builder_.read(sum) + weights);
    });
    const Value kept = builder_.reload({type.dtype}, {totals_, row}) * weight_of(earlier_largest);
    const Value total =
        kept + fold_lanes(builder_.read(sum), [](Value x, Value y) { return x + y; });
    const Value divisor = select(equal(total, 0), like(total, 1), total);
    for_each_vector([&](const Address& place, Value /*first*/) {
      builder_.store(place, builder_.reload(type, place) * (like(total, 1) / divisor));
    });
    builder_.store({maxima_, row}, largest);
    builder_.store({totals_, row}, total);
    builder_.store({kept_shares_, in_tile}, kept / divisor);
  }

  void mix_values(Value first_row, int height, int widest, Value keys) {
    const Type type{DType::Float32, fit_lanes(widest, width_)};
    builder_.loop(builder_.integer(0), builder_.integer(width_), type.lanes, [&](Value first) {
      const auto place = [&](int n) -> Address {
        return {mixed_, (first_row + n) * mixed_stride() + first};
      };
      space_.for_one_vector(feature_, first, type.lanes, [&] {
        const TileSums sums(map_each(sequence(0, height), [&](int n) {
          return builder_.reload(type, place(n)) *
                 builder_.reload({type.dtype}, {kept_shares_, builder_.integer(n)});
        }));
        builder_.loop(keys, [&](Value key) {
          if (widest > tile_.width) {
            prefetch_page(1, next_page_, first * page_size + key * type.lanes, type.lanes);
          }
          space_.bind(key_, key);
          sums.add(
              [&](int n) { return builder_.reload({type.dtype}, {weights_, key + n * page_size}); },
              evaluator_.element(node_.inputs[2], {page_, key_head_, key_, feature_}));
        });
        const Values results = sums.values();
        for (int n = 0; n < height; ++n) builder_.store(place(n), results[n]);
      });
    });
  }

  const Node& node_;
  const ops::PagedAttentionAttributes& options_;
  /// [splits, texts, length, heads, width]
  const Shape& shape_;
  const TileShape tile_;
  const int64_t depth_;
  const int64_t width_;
  /// How many query heads share a key head, and how many tokens a task takes.
  const int64_t group_;
  const int64_t tokens_;

  // Index variables. `member_` counts within a group, and `key_` within a page.
  const Expr split_;
  const Expr text_;
  const Expr key_head_;
  const Expr token_;
  const Expr member_;
  const Expr page_;
  const Expr step_;
  const Expr key_;
  const Expr feature_;

  // Scratch for each row of the task: its query, its mean of the values, and its online softmax.
  const Value queries_;
  const Value mixed_;
  const Value maxima_;
  const Value totals_;
  // Scratch for each row of a tile: its weights in this page, and the share of all earlier pages.
  const Value weights_;
  const Value kept_shares_;

  /// The task's first token among the new ones, and in its text.
  Value first_token_;
  Value first_position_;
  Value this_page_;
  Value next_page_;
};

}  // namespace

ScheduledKernel schedule_paged_attention(const Request& request, const Target& target) {
  return PagedAttentionWriter(request, target).write();
}

}  // namespace plait::cpu
