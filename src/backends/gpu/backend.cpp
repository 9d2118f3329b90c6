#include "backends/gpu/backend.h"

#include "backends/gpu/packed_weights.h"
#include "ops/attention/attention.h"

namespace plait::gpu {

/// Tiles of float64 would not fit the shared memory.
std::optional<Schedule> GpuBackend::claims(const Composite& composite) const {
  const bool fits = ops::is_attention(composite) &&
                    arithmetic_type(composite.body.outputs[0].dtype()) == DType::Float32;
  return fits ? std::optional(Schedule::Attention) : std::nullopt;
}

BackendPasses GpuBackend::passes() const {
  // A block takes one row, or a warp's width of columns.
  const auto blocks = [busy = target_.busy_blocks](
                          int64_t results, bool reduces_last) -> std::optional<ReductionBlocks> {
    if (results >= int64_t{busy} * (reduces_last ? 1 : warp_threads)) return std::nullopt;
    const int64_t terms =
        reduces_last ? 32 * block_threads : 8 * block_threads / std::min<int64_t>(results, 8);
    return ReductionBlocks{terms, 4 * terms * results};
  };
  return {.libraries = {{"call_factorizations", call_factorizations, /*only_large=*/true}},
          .layout_selection = {{"order_axes", order_axes},
                               {"simplify", simplify},
                               {"split_reductions", split_reductions, blocks}},
          .weight_packing = {{"pack_narrow_weights", pack_narrow_weights},
                             {"merge_contractions", merge_contractions}},
          .scatters_in_place = true};
}

std::unique_ptr<KernelSource> GpuBackend::schedule(const kernel::Request& request) const {
  return generate_kernel(request, gpu_, target_);
}

}  // namespace plait::gpu
