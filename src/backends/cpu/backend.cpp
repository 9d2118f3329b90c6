#include "backends/cpu/backend.h"

#include "backends/cpu/gemm/microkernel.h"
#include "backends/cpu/library/searches.h"
#include "backends/cpu/llvm/machine_code.h"
#include "backends/cpu/schedules.h"
#include "backends/cpu/whole_loops/loop_nest.h"
#include "base/text.h"
#include "graph/winograd_transform.h"
#include "ops/attention/attention.h"
#include "ops/attention/paged_attention.h"
#include "ops/classical/trees.h"
#include "ops/linalg/factorizations.h"
#include "ops/quantization/packed_matrix.h"
#include "ops/signal/signal.h"
#include "passes/passes.h"
#include "runtime/builtins/sorting.h"

namespace plait::cpu {
namespace {

ScheduledKernel schedule_group(const kernel::Request& request, const Target& target) {
  switch (request.group.schedule) {
    case Schedule::Contraction: return schedule_contraction(request, target);
    case Schedule::Attention: return schedule_attention(request, target);
    case Schedule::PackedProduct: return schedule_packed_product(request, target);
    case Schedule::PagedAttention: return schedule_paged_attention(request, target);
    case Schedule::Scan: return schedule_scan(request, target);
    case Schedule::Scatter: return schedule_scatter(request, target);
    case Schedule::Loop: return schedule_loop(request, target);
    case Schedule::TreeWalk: return schedule_tree_walk(request, target);
    case Schedule::Fourier: return schedule_fourier(request, target);
    default: return schedule_rows(request, target);
  }
}

class CpuKernel : public KernelSource {
 public:
  CpuKernel(ScheduledKernel scheduled, Target target)
      : scheduled_(std::move(scheduled)), target_(std::move(target)) {}

  Launch launch() const override { return scheduled_.launch; }

  std::string identity() const override {
    return text("{} {} {} {} {} {}\n{}", target_.triple, target_.processor, target_.tuned_for,
                target_.features, target_.vector_bytes, target_.library_vector_bytes,
                scheduled_.code);
  }

  std::string compile(const DumpSink& dump) const override {
    if (dump) dump("kernel", to_string(scheduled_.code));
    return compile_object(scheduled_.code, target_, dump);
  }

  LoadedKernel load(const std::string& compiled) const override { return load_object(compiled); }

 private:
  ScheduledKernel scheduled_;
  Target target_;
};

/// An exported kernel stays kernel IR, so that all kernels of an export can be compiled into one
/// object file.
class ExportedKernel : public KernelSource {
 public:
  explicit ExportedKernel(ScheduledKernel scheduled) : scheduled_(std::move(scheduled)) {}

  Launch launch() const override { return scheduled_.launch; }
  LoadedKernel load(const std::string& /*compiled*/) const override {
    return {nullptr, std::make_shared<kernel::Kernel>(scheduled_.code)};
  }

 private:
  ScheduledKernel scheduled_;
};

class SortKernel : public KernelSource {
 public:
  explicit SortKernel(const Tensor& result)
      : shape_(shape_of(result)),
        rows_(std::make_shared<SortedRows>(
            SortedRows{input_of(result).dtype(), shape_.back(), as<Sort>(result)->descending})) {}

  Launch launch() const override {
    return {.kernel = {},
            .tasks = element_count(part(shape_, 0, count(shape_) - 1)),
            .scratch_bytes = rows_->scratch_bytes()};
  }

  LoadedKernel load(const std::string& /*compiled*/) const override { return {sort_rows, rows_}; }

 private:
  Shape shape_;
  std::shared_ptr<const SortedRows> rows_;
};

/// A task takes one result if the last axis is reduced, and otherwise a few vectors of them.
std::optional<ReductionBlocks> reduction_blocks(int64_t results, bool reduces_last) {
  // This many elements are a few microseconds of work.
  constexpr int64_t task_elements = 16384;
  if (results > (reduces_last ? 3 : 64)) return std::nullopt;
  return ReductionBlocks{task_elements / results, 4 * task_elements};
}

class CpuBackend : public Backend {
 public:
  CpuBackend(Target target, bool is_for_export, bool allow_bfloat16)
      : target_(std::move(target)),
        is_for_export_(is_for_export),
        allow_bfloat16_(allow_bfloat16) {}

  bool is_for_export() const override { return is_for_export_; }

  std::optional<Schedule> claims(const Composite& composite) const override {
    if (composite.name == winograd_transform_name) return Schedule::Rows;
    if (composite.name == ops::packed_product_name) return Schedule::PackedProduct;
    if (composite.name == ops::paged_attention_name) return Schedule::PagedAttention;
    if (composite.name == ops::tree_walk_name) return Schedule::TreeWalk;
    if (composite.name == ops::fourier_name) return Schedule::Fourier;
    return ops::is_attention(composite) ? std::optional(Schedule::Attention) : std::nullopt;
  }

  BackendPasses passes() const override {
    const auto panel_width = [this](DType accumulator, const Expr& columns) {
      return TileShape::of(target_, accumulator, columns).width;
    };
    const auto float_panel_width = [=](const Node& product) {
      return panel_width(DType::Float32, product.types[0].shape.back());
    };
    const ProductLayout layout{panel_width, target_.dot_product_type};
    // An export's runtime has neither of these libraries.
    const Passes libraries{{"call_factorizations", call_factorizations, /*only_large=*/false},
                           {"call_searches", call_searches}};
    BackendPasses passes{
        .libraries = is_for_export_ ? Passes() : libraries,
        .convolutions = {{"use_winograd", use_winograd},
                         {"pad_quantized_channels", pad_quantized_channels}},
        .layout_selection = {{"order_axes", order_axes},
                             {"split_k", split_k},
                             {"simplify", simplify},
                             {"split_reductions", split_reductions, reduction_blocks}},
        .weight_packing = {{"use_integer_products", use_integer_products, layout},
                           {"pack_codes", pack_codes, float_panel_width},
                           {"merge_contractions", merge_contractions},
                           {"pack_weights", pack_weights, layout}},
        .before_fusion = {{"claim_whole_loops", claim_whole_loops, target_},
                          {"pack_invariants", pack_invariants, layout}},
        .scatters_in_place = true,
        .has_byte_tables = true};
    if (!target_.has_bfloat16_dot_product) return passes;
    passes.weight_packing = joined(Passes{{"use_bfloat16_products", use_bfloat16_products, layout}},
                                   passes.weight_packing);
    if (allow_bfloat16_) passes.precision = {{"round_products", round_products}};
    return passes;
  }

  /// Other cores, and the steps' other operands, have a claim on the cache too.
  int64_t row_tile_bytes() const override { return target_.level3_bytes / 4; }

  std::string identity() const override {
    return is_for_export_ ? "" : text("{} {}", target_, allow_bfloat16_);
  }

  LoadedKernel load(const std::string& compiled) const override { return load_object(compiled); }

  std::unique_ptr<KernelSource> schedule(const kernel::Request& request) const override {
    if (request.group.schedule == Schedule::Sort)
      return std::make_unique<SortKernel>(request.group.body.outputs[0]);
    if (is_for_export_) return std::make_unique<ExportedKernel>(schedule_group(request, target_));
    return std::make_unique<CpuKernel>(schedule_group(request, target_), target_);
  }

 private:
  Target target_;
  bool is_for_export_;
  bool allow_bfloat16_;
};

}  // namespace

std::shared_ptr<const Backend> make_backend(Target target, bool allow_bfloat16) {
  // A cached plan calls them without any pass having run.
  register_search_routines();
  ops::register_factorization_routines();
  return std::make_shared<CpuBackend>(std::move(target), /*is_for_export=*/false, allow_bfloat16);
}

std::shared_ptr<const Backend> make_export_backend(Target target) {
  return std::make_shared<CpuBackend>(std::move(target), /*is_for_export=*/true,
                                      /*allow_bfloat16=*/false);
}

}  // namespace plait::cpu
