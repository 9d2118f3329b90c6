#include "program/compiled_function.h"

#include <mutex>

#include "base/narrow_types.h"
#include "base/text.h"
#include "graph/traversal.h"
#include "platform/float_mode.h"
#include "trace/staging.h"

namespace plait {
namespace {

/// Past this, the oldest variant is dropped.
constexpr size_t variant_limit = 64;

bool has_open_rank(const Signature& signature) {
  return std::ranges::any_of(signature,
                             [](const Parameter& parameter) { return parameter.has_any_rank; });
}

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

/// A cache has gaps, which no guard on its values would know about, and special types are
/// stored in other shapes.
bool may_grow_caches(const Trace& trace) {
  const Tensors& inputs = trace.function.inputs;
  const auto is_special = [](const Tensor& input) {
    return is_complex(input.dtype()) || input.dtype() == DType::String || is_packed(input.dtype());
  };
  const auto reads_open_sizes = [](const ValueGuard& guard) {
    return std::ranges::any_of(topological_order(guard.function.outputs), [](const Node* node) {
      return node->as<Input>() != nullptr && !is_static(node->types[0].shape);
    });
  };
  return std::ranges::none_of(inputs, is_special) &&
         std::ranges::none_of(trace.value_guards, reads_open_sizes);
}

}  // namespace

CompiledFunction::CompiledFunction(Signature signature, GraphBuilder build,
                                   std::shared_ptr<SharedCompiler> compiler)
    : signature_(std::move(signature)), build_(std::move(build)), compiler_(std::move(compiler)) {}

CompiledFunction::CompiledFunction(Signature signature, GraphBuilder build,
                                   std::shared_ptr<const Backend> backend, int threads)
    : CompiledFunction(std::move(signature), std::move(build),
                       std::make_shared<SharedCompiler>(std::move(backend), threads)) {}

std::shared_ptr<const Executable> CompiledFunction::compile_ahead() {
  if (has_open_rank(signature_)) return nullptr;
  const std::unique_lock lock(compiler_->mutex);
  try {
    return add_variant(signature_, nullptr);
  } catch (const NeedsExample&) {
    return nullptr;
  }
}

CompiledFunction::Call CompiledFunction::prepare_call(std::span<const Array> inputs) {
  const Signature with_ranks =
      has_open_rank(signature_) ? fill_in_ranks(signature_, inputs) : Signature();
  const Signature& signature = with_ranks.empty() ? signature_ : with_ranks;
  const Example call{inputs, bind_symbols(signature, inputs)};
  compiler_->compiling_thread.refuse_reentry(called_while_compiling);
  {
    const std::shared_lock lock(compiler_->mutex);
    if (auto executable = find_variant(call)) return {executable, call.symbols};
  }
  const std::unique_lock lock(compiler_->mutex);
  const std::shared_ptr<const Executable> added_meanwhile = find_variant(call);
  return {added_meanwhile ? added_meanwhile : add_variant(signature, &call), call.symbols};
}

std::vector<Array> CompiledFunction::operator()(std::span<const Array> inputs) {
  const Call call = prepare_call(inputs);
  return map_each(call.executable->run(inputs, call.symbols, {threads()}),
                  [](const Array& output) { return output.on(nullptr); });
}

Tensors CompiledFunction::call_inline(const Tensors& arguments) {
  for (int n = 0; n < count(arguments); ++n) check_argument(signature_[n], arguments[n]);
  compiler_->compiling_thread.refuse_reentry(called_while_compiling);
  const std::shared_lock lock(compiler_->mutex);
  // Outside `jit` all sizes are numbers, so nothing that is assumed here needs a guard.
  std::optional<Assumptions> own;
  if (!Assumptions::is_active()) own.emplace(std::nullopt);
  Tracer tracer(placeholders_like(arguments), nullptr);
  try {
    Tensors results;
    const Tensors effects = collect_effects([&] { results = build_(tracer); });
    const Tensors outputs =
        call(with_own_weights({tracer.inputs(), joined(effects, results)}), arguments);
    for (const Tensor& effect : part(outputs, 0, count(effects))) add_effect(effect);
    return outputs;
  } catch (const NeedsExample&) {
    throw UnsupportedError(
        "the values of this model's inputs decide a shape or a branch, so it cannot be called on "
        "traced tensors");
  }
}

std::shared_ptr<const Executable> CompiledFunction::find_variant(const Example& call) const {
  const auto rank = [](const Array& input) { return count(input.sizes); };
  const auto holds = [&](const Guard& guard) { return guard.holds(call.symbols); };
  const auto value_holds = [&](const ValueGuard& guard) {
    return guard.holds(call.inputs, call.symbols);
  };
  for (const Variant& variant : variants_) {
    if (std::ranges::equal(variant.ranks, call.inputs, {}, {}, rank) &&
        std::ranges::all_of(variant.executable->plan().guards, holds) &&
        std::ranges::all_of(variant.value_guards, value_holds)) {
      return variant.executable;
    }
  }
  return nullptr;
}

std::shared_ptr<const Executable> CompiledFunction::add_variant(const Signature& signature,
                                                                const Example* example) {
  const DefaultFloatMode mode;
  const LockOwner::Scope compiling(compiler_->compiling_thread);
  const Trace trace = trace_graph(signature, with_effects_first(build_), example);
  variants_.push_back({compiler_->pipeline.compile(trace.function, trace.guards,
                                                   {.requirements = trace.requirements,
                                                    .grows_caches = may_grow_caches(trace)}),
                       trace.value_guards, map_each(trace.function.inputs, rank_of)});
  if (variants_.size() > variant_limit) variants_.pop_front();
  ++compiler_->compile_count;
  return variants_.back().executable;
}

}  // namespace plait
