#include "ops/attention/paged_attention.h"

#include <cmath>

#include "ops/core/core.h"
#include "plait/linear_algebra.h"

namespace plait {

using namespace ops;

namespace {

/// Several tokens of a text are tasks enough, so only a single one has splits. A text with fewer
/// pages than splits leaves the rest empty, so its results do not depend on the table's width.
Expr split_count_for(const Expr& length, const Expr& table_width) {
  constexpr int64_t most_splits = 8;
  return maximum(minimum(table_width, most_splits) - maximum(length - 1, 0) * most_splits, 1);
}

Tensors define_paged_attention(const PagedAttentionAttributes& options, const Tensors& operands) {
  const Tensor& table = operands[3];
  const Shape& shape = shape_of(operands[0]);
  const Expr& texts = shape[0];
  const Expr& length = shape[1];
  const Expr& key_heads = shape_of(operands[1])[1];
  const Expr group = floor_divide(shape[2], key_heads);
  const Expr keys = shape_of(table)[1] * kv_page_size;
  const Expr splits = split_count_for(length, shape_of(table)[1]);
  const Expr& width = shape_of(operands[2])[3];

  // The scores are [splits, texts, key heads, group, length, keys].
  const Tensor query =
      permute(reshape(operands[0], {texts, length, key_heads, group, shape[3]}), {0, 2, 3, 1, 4});
  const Tensor key = reshape(permute(widen(take(operands[1], table, 0)), {0, 2, 3, 1, 4}),
                             {texts, key_heads, 1, shape[3], keys});
  const Tensor value = reshape(permute(widen(take(operands[2], table, 0)), {0, 2, 1, 3, 4}),
                               {texts, key_heads, 1, keys, width});
  Tensor scores = matmul(query, key) * options.scale;
  if (const std::optional<double> cap = options.soft_cap) scores = tanh(scores * (1 / *cap)) * *cap;
  const Tensor starts = reshape(operands[4], {texts, 1, 1, 1, 1});
  const Tensor distance = starts + positions({length, 1}, 0) - positions({keys}, 0);
  const Tensor page = floor_divide(positions({keys}, 0), kv_page_size);
  Tensor is_seen = (distance >= 0) &
                   (remainder(page, size_value(splits)) == positions({splits, 1, 1, 1, 1, 1}, 0));
  if (options.left_window) is_seen = is_seen & (distance <= *options.left_window);
  scores = where(is_seen, scores, -infinity);

  const Tensor largest = max_over(scores, {-1});
  const Tensor weights = exp(scores - where(largest == -infinity, 0, largest));
  const Tensor total = sum_over(weights, {-1});
  const Tensor is_written = positions({keys, 1}, 0) < starts + size_value(length);
  const Tensor mixed = matmul(weights / where(total == 0, 1, total), where(is_written, value, 0));
  return map_each(Tensors{mixed, largest, total}, [&](const Tensor& x) {
    return reshape(permute(x, {0, 1, 4, 2, 3, 5}),
                   {splits, texts, length, shape[2], shape_of(x).back()});
  });
}

void check_paged_operands(const Tensor& query, const Tensor& key, const Tensor& value,
                          const KvPages& pages, const Tensor& table, const Tensor& starts) {
  constexpr std::string_view name = paged_attention_name;
  for (const Tensor& x : {query, key, value}) {
    if (x.dtype() == DType::Float32 && rank_of(x) == 4) continue;
    fail<ArgumentError>("{}: expected float32 [texts, length, heads, depth], got {}", name,
                        type_of(x));
  }
  const DType dtype = pages.keys.dtype();
  if (!is_float(dtype) || dtype == DType::Float64 || pages.values.dtype() != dtype ||
      rank_of(pages.keys) != 4 || rank_of(table) != 2) {
    fail<ArgumentError>(
        "{}: expected pages of float32 or a half type and a matrix of their "
        "numbers, got {}, {} and {}",
        name, type_of(pages.keys), type_of(pages.values), type_of(table));
  }
  const Shape& shape = shape_of(query);
  const int64_t heads = specialize(shape_of(key)[2]);
  const int64_t depth = specialize(shape[3]);
  const int64_t width = specialize(shape_of(value)[3]);
  if (heads * depth * width * specialize(shape[2]) == 0 || specialize(shape[2]) % heads != 0) {
    fail<ArgumentError>(
        "{}: the heads of the queries {} are empty, or do not divide among those "
        "of the keys {}",
        name, type_of(query), type_of(key));
  }
  const Expr& pool = shape_of(pages.keys)[0];
  check_shape(key, {shape[0], shape[1], heads, depth}, name, "key");
  check_shape(value, {shape[0], shape[1], heads, width}, name, "value");
  check_shape(pages.keys, {pool, heads, depth, kv_page_size}, name, "pool of keys");
  check_shape(pages.values, {pool, heads, kv_page_size, width}, name, "pool of values");
  check_shape(table, {shape[0], shape_of(table)[1]}, name, "page table");
  check_shape(starts, {shape[0]}, name, "list of starts");
}

/// `x` with each size as a number, from axis `first` on.
Tensor with_fixed_sizes(const Tensor& x, int first) {
  Shape shape = shape_of(x);
  for (int axis = first; axis < count(shape); ++axis) shape[axis] = specialize(shape[axis]);
  return reindex(x, shape, identity_indices(shape));
}

}  // namespace

std::string ops::to_string(const PagedAttentionAttributes& attributes) {
  const auto& [scale, cap, window] = attributes;
  return text("scale {}, cap {}, window {}", scale, cap.value_or(0), window.value_or(-1));
}

std::pair<Tensor, KvPages> paged_attention(const Tensor& query, const Tensor& key,
                                           const Tensor& value, const KvPages& pages,
                                           const Tensor& page_table, const Tensor& starts,
                                           const PagedAttentionOptions& options) {
  check_paged_operands(query, key, value, pages, page_table, starts);
  if (const double cap = options.soft_cap.value_or(1);
      !(cap > 0) || std::isinf(cap) || options.left_window.value_or(0) < 0) {
    throw ArgumentError(
        "paged_attention: the soft cap must be positive and finite, and the window not negative");
  }
  const Expr& texts = shape_of(query)[0];
  const Expr& length = shape_of(query)[1];
  const Expr& table_width = shape_of(page_table)[1];
  const Tensor table = integers_below(
      with_shape(page_table, {texts, table_width}, paged_attention_name, "page table"),
      shape_of(pages.keys)[0]);
  const Tensor first =
      integers_below(with_shape(starts, {texts}, paged_attention_name, "list of starts"),
                     maximum(table_width * kv_page_size - length + 1, 0));

  const Tensor places = expand_dims(first, 1) + positions({length}, 0);
  const Tensor page = stored_copy(take_along_axis(table, floor_divide(places, kv_page_size), 1));
  const Tensor slot = stored_copy(places & (kv_page_size - 1));
  const DType dtype = pages.keys.dtype();
  // The keys are scattered one by one, which is cheap only if they are ready in memory.
  const KvPages written{
      index_put(pages.keys, {page, Slice{}, Slice{}, slot}, stored_copy(cast(key, dtype))),
      index_put(pages.values, {page, Slice{}, slot}, cast(value, dtype))};

  const double usual_scale = 1 / std::sqrt(specialize(shape_of(query)[3]));
  const PagedAttentionAttributes attributes{options.scale.value_or(usual_scale), options.soft_cap,
                                            options.left_window};
  const Tensors splits = composite(
      std::string(paged_attention_name), attributes,
      {with_fixed_sizes(query, 2), with_fixed_sizes(written.keys, 1),
       with_fixed_sizes(written.values, 1), table, first},
      [&](const Tensors& operands) { return define_paged_attention(attributes, operands); });
  const Tensor shares = exp(splits[1] - max_over(splits[1], {0})) * splits[2];
  return {squeeze(sum_over(shares / sum_over(shares, {0}) * splits[0], {0}), 0), written};
}

}  // namespace plait
