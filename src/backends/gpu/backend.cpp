#include "backends/gpu/backend.h"

#include "backends/gpu/generated_kernel.h"
#include "backends/gpu/packed_weights.h"
#include "base/text.h"
#include "ops/attention/attention.h"

namespace plait::gpu {

/// Tiles of float64 would not fit the shared memory.
std::optional<Schedule> GpuBackend::claims(const Composite& composite) const {
  const bool fits = ops::is_attention(composite) &&
                    arithmetic_type(composite.body.outputs[0].dtype()) == DType::Float32;
  return fits ? std::optional(Schedule::Attention) : std::nullopt;
}

Function GpuBackend::arrange(const Function& function) const {
  const auto is_claimed = [&](const Composite& whole) { return claims(whole).has_value(); };
  return order_axes(simplify(decompose(function, is_claimed)));
}

/// A block takes one row, or a warp's width of columns.
ReductionSplit GpuBackend::reduction_split() const {
  return [busy = target_.busy_blocks](int64_t results,
                                      bool reduces_last) -> std::optional<ReductionBlocks> {
    if (results >= int64_t{busy} * (reduces_last ? 1 : warp_threads)) return std::nullopt;
    const int64_t terms =
        reduces_last ? 32 * block_threads : 8 * block_threads / std::min<int64_t>(results, 8);
    return ReductionBlocks{terms, 4 * terms * results};
  };
}

Function GpuBackend::lay_out(const Function& function) const {
  return merge_contractions(pack_narrow_weights(function));
}

std::unique_ptr<KernelSource> GpuBackend::schedule(const kernel::Request& request) const {
  return generate_kernel(request, gpu_, target_);
}

}  // namespace plait::gpu
