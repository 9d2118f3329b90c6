#include "backends/cpu/schedules.h"

#include <bit>

#include "graph/rows.h"

namespace plait::cpu {

using kernel::Opcode;
using kernel::Value;

KernelWriter::KernelWriter(const kernel::Request& request, const Target& target)
    : target_(target),
      body_(request.group.body),
      threads_(request.threads),
      space_(builder_),
      evaluator_(space_, request) {}

Value KernelWriter::reserve_scratch(DType dtype, const Expr& elements) {
  const Value pointer = builder_.pure(Opcode::Scratch, {}, {space_.value(launch_.scratch_bytes)});
  const Expr lines = ceil_divide(elements * byte_width(dtype), buffer_alignment);
  launch_.scratch_bytes = launch_.scratch_bytes + lines * buffer_alignment;
  return pointer;
}

void KernelWriter::for_each_task(const Indices& variables, const kernel::IndexSpace::Body& body) {
  launch_.tasks = element_count(extents_of(variables));
  const Value first = builder_.pure(Opcode::FirstTask, {});
  builder_.loop(first, builder_.pure(Opcode::EndTask, {}), 1, [&](Value task) {
    space_.bind_all(variables, task);
    body();
  });
}

void KernelWriter::for_each_polling(const Indices& variables,
                                    const kernel::IndexSpace::Body& body) {
  constexpr int64_t rounds_per_poll = 4096;
  if (variables.empty()) return body();
  const auto inner = [&] { for_each_polling(part(variables, 1, count(variables)), body); };
  const Expr extent = extents_of(variables)[0];
  if (extent.bounds().high <= rounds_per_poll) return space_.for_each({variables[0]}, inner);
  const Value end = space_.value(extent);
  builder_.loop(builder_.integer(0), end, rounds_per_poll, [&](Value first) {
    builder_.when(first > 0, [&] { builder_.poll(); });
    builder_.loop(first, at_most(first + rounds_per_poll, end), 1, [&](Value position) {
      space_.bind(variables[0], position);
      inner();
    });
  });
}

void KernelWriter::either(const Expr& flag, const kernel::IndexSpace::Body& first,
                          const kernel::IndexSpace::Body& second) {
  builder_.when(space_.value(flag) > 0, first);
  const Expr first_tasks = launch_.tasks;
  builder_.when(equal(space_.value(flag), 0), second);
  launch_.tasks = flag * first_tasks + (1 - flag) * launch_.tasks;
}

ScheduledKernel KernelWriter::finish(const Expr& floating_point_operations) {
  launch_.floating_point_operations = floating_point_operations;
  return {std::move(builder_).finish(), launch_};
}

int fit_lanes(int lanes, const Expr& extent) {
  const int64_t longest = std::clamp<int64_t>(extent.bounds().high, 1, lanes);
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(longest)));
}

}  // namespace plait::cpu
