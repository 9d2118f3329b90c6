#include <mutex>

#include "backends/gpu/backend.h"
#include "backends/gpu/schedules.h"
#include "backends/gpu/source.h"
#include "base/text.h"
#include "runtime/builtins/externs.h"

namespace plait::gpu {
namespace {

KernelStages schedule_group(const kernel::Request& request, const Target& target) {
  switch (request.group.schedule) {
    case Schedule::Contraction: return schedule_contraction(request, target);
    case Schedule::Attention: return schedule_attention(request, target);
    case Schedule::Scan: return schedule_scan(request, target);
    case Schedule::Sort: return schedule_sort(request, target);
    case Schedule::Scatter: return schedule_scatter(request, target);
    default: return schedule_rows(request, target);
  }
}

void check_fit(const Stage& stage, const StageForm& form, const Target& target) {
  int64_t shared_bytes = 0;
  for (const auto& [dtype, elements] : stage.shared) shared_bytes += elements * byte_width(dtype);
  if (shared_bytes > target.shared_bytes)
    throw UnsupportedError("it needs more shared memory than the device has");
  if (count(form.parameters) > target.argument_limit) {
    throw UnsupportedError("it has more operands than the device's kernels can take");
  }
  for (int id = 0; id < count(form.is_live); ++id) {
    const kernel::Instruction& instruction = stage.code.instructions[id];
    if (!form.is_live[id]) continue;
    if (instruction.name.starts_with(scalar_symbol_prefix))
      throw UnsupportedError("it calls a registered scalar function");
    if (instruction.type.dtype == DType::Float64 && !target.has_float64) {
      throw UnsupportedError("it computes in float64, which the device lacks");
    }
  }
}

/// A program as source, in the usual form or in the one that takes nothing for granted.
struct Printed {
  Printed(const KernelStages& program, bool is_usual, bool yields, const Dialect& dialect)
      : source(dialect.prelude) {
    for (const Stage& stage : program.stages) {
      forms.emplace_back(stage, is_usual, yields);
      source += "\n" + print_stage(stage, forms.back(), count(forms) - 1, dialect);
    }
  }

  std::vector<StageForm> forms;
  std::string source;
};

int64_t value_of(const Parameter& parameter, const DeviceCall& call, int64_t repetition) {
  switch (parameter.kind) {
    case Parameter::Kind::Buffer: return reinterpret_cast<intptr_t>(call.buffers[parameter.number]);
    case Parameter::Kind::Scratch: return reinterpret_cast<intptr_t>(call.scratch);
    case Parameter::Kind::Status: return reinterpret_cast<intptr_t>(call.status);
    case Parameter::Kind::EarlierChecks: return call.earlier_checks;
    case Parameter::Kind::Symbol: return call.symbols[parameter.number];
    default: return repetition;
  }
}

class LoadedProgram : public DeviceKernel {
 public:
  LoadedProgram(std::shared_ptr<const KernelStages> program, std::vector<StageForm> forms, Gpu& gpu,
                const std::string& compiled)
      : program_(std::move(program)),
        forms_(std::move(forms)),
        gpu_(gpu),
        usual_(gpu.load(compiled, count(forms_))) {}

  void enqueue(const DeviceCall& call) const override {
    for (int number = 0; number < count(forms_); ++number) {
      const Stage& stage = program_->stages[number];
      const int64_t blocks = evaluate(stage.blocks, call.symbols);
      if (blocks <= 0) continue;
      if (stage.copied_argument && call.buffers[*stage.copied_argument] == call.buffers.back())
        continue;
      const Module& module = is_usual(number, call) ? *usual_ : general();
      const int64_t reach = evaluate(stage.doubles_up_to.value_or(2), call.symbols);
      for (int64_t repetition = 0; int64_t{1} << repetition < reach; ++repetition) {
        module.launch(
            number, blocks, map_each(forms_[number].parameters, [&](const Parameter& parameter) {
              return Argument{parameter.is_address(), value_of(parameter, call, repetition)};
            }));
      }
    }
  }

 private:
  bool is_usual(int number, const DeviceCall& call) const {
    const StageForm& form = forms_[number];
    const Stage& stage = program_->stages[number];
    bool is_sized = !stage.blocks.constant();
    for (const Parameter& parameter : form.parameters) {
      is_sized |= parameter.kind == Parameter::Kind::Symbol;
      if (parameter.is_address() && value_of(parameter, call, 0) % vector_bytes != 0) return false;
    }
    return !is_sized || std::ranges::equal(form.is_narrow, find_narrow(stage, call.symbols),
                                           std::less_equal<>());
  }

  /// Few programs ever need it, so it is compiled when one does.
  const Module& general() const {
    const std::scoped_lock lock(mutex_);
    if (!general_) {
      const Printed printed(*program_, false, forms_[0].yields_to_failure, gpu_.dialect());
      general_ = gpu_.load(gpu_.compile(printed.source), count(forms_));
    }
    return *general_;
  }

  const std::shared_ptr<const KernelStages> program_;
  const std::vector<StageForm> forms_;
  Gpu& gpu_;
  const std::unique_ptr<Module> usual_;
  mutable std::mutex mutex_;
  mutable std::unique_ptr<Module> general_;
};

class GeneratedKernel : public KernelSource {
 public:
  GeneratedKernel(const kernel::Request& request, Gpu& gpu, const Target& target)
      : program_(std::make_shared<KernelStages>(schedule_group(request, target))),
        printed_(*program_, true, request.yields_to_failure, gpu.dialect()),
        gpu_(gpu) {
    for (int n = 0; n < count(printed_.forms); ++n)
      check_fit(program_->stages[n], printed_.forms[n], target);
  }

  Launch launch() const override {
    return {{}, 1, program_->scratch_bytes, program_->floating_point_operations};
  }

  std::string identity() const override {
    return gpu_.compiler_identity() + "\n" + printed_.source;
  }

  std::string compile(const DumpSink& dump) const override {
    if (dump) {
      dump("kernel", join(map_each(program_->stages,
                                   [](const Stage& stage) { return to_string(stage.code); }),
                          "\n"));
      dump(gpu_.dialect().file_extension, printed_.source);
    }
    return gpu_.compile(printed_.source);
  }

  LoadedKernel load(const std::string& compiled) const override {
    return {nullptr, nullptr,
            std::make_shared<LoadedProgram>(program_, printed_.forms, gpu_, compiled)};
  }

 private:
  const std::shared_ptr<const KernelStages> program_;
  const Printed printed_;
  Gpu& gpu_;
};

}  // namespace

std::unique_ptr<KernelSource> generate_kernel(const kernel::Request& request, Gpu& gpu,
                                              const Target& target) {
  return std::make_unique<GeneratedKernel>(request, gpu, target);
}

}  // namespace plait::gpu
