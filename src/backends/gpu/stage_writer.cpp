#include "backends/gpu/stage_writer.h"

#include <utility>

#include "graph/rows.h"
#include "kernel/elements.h"

namespace plait::gpu {

using namespace kernel;

Expr KernelStages::reserve_scratch(DType dtype, const Expr& elements) {
  const Expr lines = ceil_divide(elements * byte_width(dtype), buffer_alignment);
  return std::exchange(scratch_bytes, scratch_bytes + lines * buffer_alignment);
}

StageWriter::StageWriter(const Request& request, const Target& gpu)
    : target(gpu), space(builder), evaluator(space, request) {}

Value StageWriter::scratch(const Expr& offset) {
  return builder.pure(Opcode::Scratch, {}, {space.value(offset)});
}

Value StageWriter::shared(int number, DType dtype, int64_t elements) {
  const auto [entry, is_new] =
      shared_numbers_.emplace(std::pair(number, dtype), count(stage_.shared));
  if (is_new) stage_.shared.push_back({dtype});
  int64_t& size = stage_.shared[entry->second].elements;
  size = std::max(size, elements);
  return builder.pure(Opcode::Shared, {dtype}, {}, entry->second);
}

void StageWriter::for_each_item(const Expr& count, const std::function<void(Value)>& body) {
  stage_.blocks = ceil_divide(count, block_threads);
  const Value item = block() * block_threads + thread();
  builder.when(is_below(item, count, block_threads), [&] { body(item); });
}

void StageWriter::spread_over_blocks(const Indices& variables) {
  stage_.blocks = element_count(extents_of(variables));
  space.bind_all(variables, block());
}

Value StageWriter::is_below(Value position, const Expr& extent, int64_t multiple) {
  return modulo(extent, multiple) == 0 ? builder.boolean(true) : position < space.value(extent);
}

void StageWriter::only_where(Value condition, const Body& body) {
  if (condition.constant() == 1) return body();
  space.only_where(condition, body);
}

void StageWriter::finish(KernelStages& program, const Expr& flag) {
  stage_.code = std::move(builder).finish();
  stage_.blocks = stage_.blocks * flag;
  program.stages.push_back(std::move(stage_));
}

Team::Team(StageWriter& stage, int size, bool is_adjacent)
    : stage_(stage), size_(size), is_adjacent_(is_adjacent) {}

Value Team::number() const {
  if (per_block() == 1) return stage_.builder.integer(0);
  return is_adjacent_ ? stage_.thread() / size_ : stage_.thread() % per_block();
}

Value Team::member() const {
  if (size_ == 1) return stage_.builder.integer(0);
  return is_adjacent_ ? stage_.thread() % size_ : stage_.thread() / per_block();
}

Values Team::combine(Values values, const Combine& operation) const {
  constexpr int most_partners = 16;
  int stride = 1;
  const bool exchanges = is_adjacent_ && stage_.target.has_exchange;
  for (; exchanges && stride < std::min(size_, warp_threads); stride *= 2) {
    for (Value& value : values)
      value = operation(value, stage_.builder.warp_shuffle(value, stride));
  }
  for (; stride < size_; stride *= most_partners) {
    values = combine_in_memory(values, stride, std::min(size_ / stride, most_partners), operation);
  }
  return values;
}

/// Combines among the `partners` members that lie `stride` apart.
Values Team::combine_in_memory(const Values& values, int stride, int partners,
                               const Combine& operation) const {
  Builder& builder = stage_.builder;
  const DType dtype = values[0].dtype();
  const Value slots = stage_.shared(0, memory_type(dtype), block_threads * count(values));
  builder.barrier();
  for (int n = 0; n < count(values); ++n) {
    builder.store({slots, stage_.thread() + n * block_threads}, to_memory(values[n], dtype));
  }
  builder.barrier();
  const int gap = stride * (is_adjacent_ ? 1 : per_block());
  const Value first = stage_.thread() - member() / stride % partners * gap;
  return map_each(sequence(0, count(values)), [&](int n) {
    const auto of_partner = [&](int partner) {
      const Value slot = first + (partner * gap + n * block_threads);
      return from_memory(builder.reload({memory_type(dtype)}, {slots, slot}), dtype);
    };
    Value total = of_partner(0);
    for (int partner = 1; partner < partners; ++partner)
      total = operation(total, of_partner(partner));
    return total;
  });
}

}  // namespace plait::gpu
