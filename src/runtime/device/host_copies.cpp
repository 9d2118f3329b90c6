#include "runtime/device/host_copies.h"

#include "base/containers.h"

namespace plait {

HostCopies::HostCopies(const Plan& plan, Device* device) : plan_(plan), device_(device) {
  const auto is_on_device = [](const Step& step) { return step.fallback.empty(); };
  if (std::ranges::all_of(plan.steps, is_on_device)) return;
  entries_.resize(plan.buffers.size());
  for (const int buffer : plan.outputs) entries_[buffer].is_wanted_on_device = true;
  for (int position = 0; position < count(plan.steps); ++position) {
    const Step& step = plan.steps[position];
    for (const int buffer : joined(step.reads, step.writes)) {
      if (is_on_device(step)) {
        entries_[buffer].is_wanted_on_device = true;
      } else {
        entries_[buffer].last_use = position;
      }
    }
  }
}

void HostCopies::run(int position, std::byte* const* addresses, const Sizes& bytes,
                     const std::function<void(std::byte* const*)>& work) {
  const Step& step = plan_.steps[position];
  const std::vector<int> used = joined(step.reads, step.writes);
  const auto original = [&](int n) {
    return Array{DType::UInt8, {bytes[n]}, Memory(Memory(), addresses[n]), device_};
  };
  const std::vector<std::byte*> near = map_each(sequence(0, count(used)), [&](int n) {
    Array& copy = entries_[used[n]].copy;
    // A sub-buffer that is written is fetched too, since its gaps hold other values.
    const bool is_fetched = n < count(step.reads) || plan_.buffers[used[n]].parent;
    if (!copy.memory) {
      copy = is_fetched ? original(n).on(nullptr) : Array::uninitialized(DType::UInt8, {bytes[n]});
    }
    return copy.data();
  });
  work(near.data());
  for (int n = count(step.reads); n < count(used); ++n) {
    const Entry& written = entries_[used[n]];
    if (written.is_wanted_on_device) copy_elements(written.copy, original(n));
  }
}

void HostCopies::drop_spent(int position) {
  if (entries_.empty()) return;
  const Step& step = plan_.steps[position];
  for (const int buffer : joined(step.reads, step.writes)) {
    // A copy is stale once the device has overwritten its original.
    const bool is_stale = step.fallback.empty() && contains(step.writes, buffer);
    if (is_stale || entries_[buffer].last_use == position) entries_[buffer].copy = {};
  }
}

}  // namespace plait
