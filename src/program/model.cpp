#include "program/model.h"

#include <random>

#include "base/text.h"
#include "inspect/report.h"
#include "platform/cores.h"
#include "program/model_check.h"
#include "program/model_types.h"
#include "trace/staging.h"

namespace plait {
namespace {

/// Past this, the function for the oldest form of feed is dropped.
constexpr size_t feed_form_limit = 64;

NamedValues as_values(const NamedTensors& tensors) { return {tensors.begin(), tensors.end()}; }

bool is_plain_tensor(const TensorInfo& info) { return !info.is_sequence && !info.is_optional; }

/// Gives `inspect` the program that would serve `inputs`, their arrays, and the count of threads.
template <class Inspect>
auto inspect_call(Model::Implementation& model, const NamedTensors& inputs,
                  const Inspect& inspect) {
  return reporting_exhaustion([&] {
    const Feed feed = model.feed_of(as_values(inputs));
    const std::vector<Array> arrays = feed.arrays();
    const auto function = model.function_for(feed.form);
    return inspect(function->prepare_call(arrays), arrays, function->threads());
  });
}

}  // namespace

Model::Implementation::Implementation(ModelDefinition given, const LoadOptions& options)
    : definition(std::move(given)),
      device{options.device, options.device_options},
      compiler(std::make_shared<SharedCompiler>(device, choose_thread_count(options.threads))),
      feedable_(joined(definition.inputs, definition.overridable)),
      seed_(definition.is_random ? std::random_device()() : 0) {
  Feed::Form usual(definition.inputs.size(), 1);
  usual.resize(feedable_.size(), -1);
  const std::shared_ptr<const Executable> executable =
      std::ranges::all_of(definition.inputs, is_plain_tensor) ? function_for(usual)->compile_ahead()
                                                              : nullptr;
  if (executable) {
    take_element_types(definition.outputs, executable->plan().output_types);
  } else if (!std::ranges::all_of(definition.outputs, &TensorInfo::has_dtype)) {
    const auto types = infer_result_types(signature_for(usual), builder_for(usual));
    if (types) take_element_types(definition.outputs, *types);
  }
}

GraphBuilder Model::Implementation::builder_for(const Feed::Form& form) const {
  return [this, form](Tracer& tracer) {
    return definition.build(tracer, trace_for(form, tracer.inputs()));
  };
}

std::shared_ptr<CompiledFunction> Model::Implementation::function_for(const Feed::Form& form) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [known, function] : functions_) {
    if (known == form) return function;
  }
  if (functions_.size() == feed_form_limit) functions_.pop_front();
  functions_.emplace_back(
      form, std::make_shared<CompiledFunction>(signature_for(form), builder_for(form), compiler));
  return functions_.back().second;
}

std::optional<Tensor> cache_storage(const Tensor& output) { return storage_of_cache(output); }

Model::Model(std::shared_ptr<Implementation> implementation)
    : implementation_(std::move(implementation)) {}

const std::vector<TensorInfo>& Model::inputs() const { return implementation_->definition.inputs; }
const std::vector<TensorInfo>& Model::outputs() const {
  return implementation_->definition.outputs;
}
const std::vector<TensorInfo>& Model::overridable() const {
  return implementation_->definition.overridable;
}
const ModelMetadata& Model::metadata() const { return implementation_->definition.metadata; }
int Model::compile_count() const { return implementation_->compiler->compile_count; }

NamedValues Model::run(const NamedValues& inputs) const {
  return reporting_exhaustion([&] {
    const Feed feed = implementation_->feed_of(inputs);
    const auto function = implementation_->function_for(feed.form);
    return implementation_->outputs_from(
        is_staging() ? function->call_inline(feed.tensors)
                     : implementation_->caches.call(*function, feed.tensors));
  });
}

NamedTensors Model::operator()(const NamedTensors& inputs) const {
  NamedTensors tensors;
  for (const auto& [name, value] : run(as_values(inputs))) {
    if (std::holds_alternative<Tensors>(value)) {
      fail<ArgumentError>("the output {} is a sequence, which only Model::run can give",
                          quote(name));
    }
    if (const auto* tensor = std::get_if<Tensor>(&value)) tensors.emplace(name, *tensor);
  }
  return tensors;
}

std::string Model::explain(const NamedTensors& inputs) const {
  return inspect_call(*implementation_, inputs, [](const auto& call, const auto&, int threads) {
    return describe(*call.executable, call.symbols, threads);
  });
}

int64_t Model::peak_memory(const NamedTensors& inputs) const {
  return inspect_call(*implementation_, inputs, [](const auto& call, const auto&, int threads) {
    return call.executable->peak_memory(call.symbols, threads);
  });
}

std::vector<KernelProfile> Model::profile(const NamedTensors& inputs) const {
  const auto time = [](const auto& call, const auto& arrays, int threads) {
    return profile_steps(*call.executable, arrays, call.symbols, threads);
  };
  return inspect_call(*implementation_, inputs, time);
}

std::optional<std::string> Model::check(const NamedTensors& inputs) const {
  return reporting_exhaustion(
      [&] { return check_model(*implementation_, implementation_->feed_of(as_values(inputs))); });
}

}  // namespace plait
