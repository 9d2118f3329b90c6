#include "program/model.h"

#include "base/text.h"
#include "graph/traversal.h"
#include "platform/input_file.h"

namespace plait {
namespace {

NamedValues as_values(const NamedTensors& tensors) { return {tensors.begin(), tensors.end()}; }

void check_argument(const Parameter& parameter, const Tensor& argument) {
  const auto fits = [](const Expr& declared, const Expr& given) {
    return !declared.constant() || assume_equal(declared, given);
  };
  if (argument.dtype() != parameter.type.dtype ||
      !(parameter.has_any_rank ||
        std::ranges::equal(parameter.type.shape, shape_of(argument), fits))) {
    fail<ArgumentError>("input {}: expected {}, got {}", quote(parameter.name), parameter.type,
                        type_of(argument));
  }
}

template <class Result>
Result inspect_call(Model::Implementation& model, const NamedTensors& inputs,
                    Result (Program::*inspect)(const Source&, const Tensors&)) {
  const Feed feed = model.feed_of(as_values(inputs));
  return (model.program.*inspect)(model.source_for(feed.counts), feed.tensors);
}

}  // namespace

GraphBuilder Model::Implementation::builder_for(const Feed::Counts& counts) const {
  return [this, counts](Tracer& tracer) {
    return definition.build(tracer, trace_for(counts, tracer.inputs()));
  };
}

Source Model::Implementation::source_for(const Feed::Counts& counts) const {
  return {
      as_text(std::as_bytes(std::span(counts))),
      [&](Tracer& tracer) -> SourceTrace { return {stage_closed(tracer, builder_for(counts))}; },
      [&] { return signature_for(counts); }, /*may_restart=*/true};
}

Tensors Model::Implementation::call_inline(const Feed& feed) {
  const Signature signature = signature_for(feed.counts);
  for (int n = 0; n < count(signature); ++n) check_argument(signature[n], feed.tensors[n]);
  const Program::CompileLock lock(program);
  // Outside `jit` all sizes are numbers, so nothing that is assumed here needs a guard.
  std::optional<Assumptions> own;
  if (!Assumptions::is_active()) own.emplace(std::nullopt);
  Tracer tracer(placeholders_like(feed.tensors), nullptr);
  try {
    const Staged staged = stage_closed(tracer, builder_for(feed.counts));
    return staged.commit(call(with_own_weights(staged.function), feed.tensors));
  } catch (const NeedsExample&) {
    throw UnsupportedError(
        "the values of this model's inputs decide a shape or a branch, so it cannot be called on "
        "traced tensors");
  }
}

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
int Model::compile_count() const { return implementation_->program.compile_count(); }

NamedValues Model::run(const NamedValues& inputs) const {
  return reporting_exhaustion([&] {
    Implementation& model = *implementation_;
    const Feed feed = model.feed_of(inputs, /*is_run=*/true);
    if (is_staging()) return model.outputs_from(model.call_inline(feed));
    return model.outputs_from(
        model.program.run(model.source_for(feed.counts), feed.tensors).tensors);
  });
}

NamedTensors Model::operator()(const NamedTensors& inputs) const {
  NamedTensors tensors;
  for (const auto& [name, value] : run(as_values(inputs))) {
    if (std::holds_alternative<Tensors>(value) || std::holds_alternative<Mapping>(value)) {
      fail<ArgumentError>("the output {} is a sequence or a map, which only Model::run can give",
                          quote(name));
    }
    if (const auto* tensor = std::get_if<Tensor>(&value)) tensors.emplace(name, *tensor);
  }
  return tensors;
}

std::string Model::explain(const NamedTensors& inputs) const {
  return inspect_call(*implementation_, inputs, &Program::explain);
}

int64_t Model::peak_memory(const NamedTensors& inputs) const {
  return inspect_call(*implementation_, inputs, &Program::peak_memory);
}

std::vector<KernelProfile> Model::profile(const NamedTensors& inputs) const {
  return inspect_call(*implementation_, inputs, &Program::profile);
}

}  // namespace plait
