#include "backends/cpu/backend.h"

#include "backends/cpu/machine_code.h"
#include "backends/cpu/register_tile.h"
#include "backends/cpu/schedules.h"
#include "base/text.h"
#include "ops/attention.h"
#include "passes/passes.h"

namespace plait::cpu {
namespace {

ScheduledKernel schedule_group(const kernel::Request& request, const Target& target) {
  switch (request.group.schedule) {
    case Schedule::Contraction: return schedule_contraction(request, target);
    case Schedule::Attention: return schedule_attention(request, target);
    case Schedule::Scan: return schedule_scan(request, target);
    case Schedule::Scatter: return schedule_scatter(request, target);
    default: return schedule_rows(request, target);
  }
}

class CpuKernel : public KernelSource {
 public:
  CpuKernel(ScheduledKernel scheduled, Target target)
      : scheduled_(std::move(scheduled)), target_(std::move(target)) {}

  Launch launch() const override { return scheduled_.launch; }

  std::string identity() const override {
    return text("{} {} {} {} {}\n{}", target_.triple, target_.processor, target_.features,
                target_.vector_bytes, target_.library_vector_bytes, scheduled_.code);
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

class CpuBackend : public Backend {
 public:
  explicit CpuBackend(Target target) : target_(std::move(target)) {}

  bool claims(const Composite& composite) const override {
    return composite.name == ops::attention_name || composite.name == ops::attention_backward_name;
  }

  Function lay_out(const Function& function) const override {
    return pack_weights(function, [&](DType dtype) { return TileShape::of(target_, dtype).width; });
  }

  std::unique_ptr<KernelSource> schedule(const kernel::Request& request) const override {
    if (request.group.schedule == Schedule::Sort) return schedule_sort(request);
    return std::make_unique<CpuKernel>(schedule_group(request, target_), target_);
  }

 private:
  Target target_;
};

}  // namespace

std::shared_ptr<const Backend> make_backend(Target target) {
  return std::make_shared<CpuBackend>(std::move(target));
}

}  // namespace plait::cpu
