#include "plait/export.h"

#include "backends/cpu/backend.h"
#include "base/text.h"
#include "export/loader/format.h"
#include "export/writer/export_files.h"
#include "graph/traversal.h"
#include "plait/plait.h"
#include "platform/cores.h"
#include "platform/float_mode.h"
#include "program/model.h"
#include "trace/staging.h"

// An export is one specialisation, traced without an example. Failing its guards is an error.

namespace plait {
namespace {

/// The function's inputs end with the state, and its outputs with the results and the next state.
struct ExportedTrace {
  Signature inputs;
  Trace trace;
  std::vector<std::string> output_names;
  std::vector<Array> state = {};
};

void require_plain(const TensorInfo& info) {
  if (info.is_plain_tensor()) return;
  fail<UnsupportedError>("an export takes and gives plain tensors, and {} is none",
                         quote(info.name));
}

Signature export_signature(std::vector<TensorInfo> inputs, const ExportOptions& options) {
  std::set<std::string> unused;
  for (const auto& [name, size] : options.dimensions) unused.insert(name);
  for (TensorInfo& input : inputs) {
    require_plain(input);
    if (!input.shape)
      fail<UnsupportedError>("an export needs the rank of the input {}", quote(input.name));
    check_rank(input.shape->size());
    for (int axis = 0; axis < count(*input.shape); ++axis) {
      auto& [size, own_name, placeholder] = input.shape->at(axis);
      const std::string name = own_name.empty() ? text("{}[{}]", input.name, axis) : own_name;
      if (const auto given = options.dimensions.find(name); given != options.dimensions.end()) {
        if (size && size != given->second) {
          fail<ArgumentError>("the dimension {} is fixed at {}, and cannot be {}", quote(name),
                              *size, given->second);
        }
        size = given->second;
      }
      unused.erase(name);
      if (size && *size < 0)
        fail<ArgumentError>("the input {} has a negative size", quote(input.name));
    }
  }
  if (!unused.empty()) fail<ArgumentError>("no input has a dimension {}", quote(*unused.begin()));
  return signature_of(inputs);
}

/// A string is an address in this process.
void refuse_strings(const Function& function) {
  for (const Node* node : topological_order(joined(function.inputs, function.outputs))) {
    if (std::ranges::count(node->types, DType::String, &TensorType::dtype) > 0) {
      throw UnsupportedError("an export cannot hold strings");
    }
    for (const Function* nested : nested_functions(*node)) refuse_strings(*nested);
  }
}

std::string choose_target(const std::string& asked) {
  const auto& names = exports::target_names;
  if (contains(names, asked)) return asked;
  for (auto name = names.rbegin(); asked.empty() && name != names.rend(); ++name) {
    if (exports::missing_features(*name).empty()) return std::string(*name);
  }
  fail<ArgumentError>("there is no target {}: the targets are {}", quote(asked), join(names));
}

/// Checks what it can before the work of tracing.
void export_traced(const std::function<ExportedTrace()>& trace, const std::filesystem::path& stem,
                   const ExportOptions& options) {
  const std::string name = choose_target(options.target);
  check_export_paths(stem);
  if (is_staging()) throw ArgumentError("a function that is being traced cannot export");
  const DefaultFloatMode mode;
  auto [inputs, traced, output_names, state] = trace();
  if (!options.output_names.empty() && options.output_names.size() != output_names.size()) {
    fail<ArgumentError>("there are {} outputs, but {} names", output_names.size(),
                        options.output_names.size());
  }
  refuse_strings(traced.function);
  const cpu::Target target =
      cpu::portable_target(name, /*has_these_caches=*/options.target.empty());
  Pipeline pipeline(cpu::make_export_backend(target), choose_thread_count(std::nullopt));
  write_export(
      {name, target, inputs, options.output_names.empty() ? output_names : options.output_names,
       state, pipeline.compile(traced.function, traced.guards, {traced.requirements})},
      stem);
}

/// The count of calls that a random model draws from is its state.
ExportedTrace trace_model(Model::Implementation& model, const ExportOptions& options) {
  const ModelDefinition& definition = model.definition;
  std::ranges::for_each(definition.outputs, require_plain);
  const Signature inputs = export_signature(definition.inputs, options);
  const Tensors draw = definition.is_random ? Tensors{Tensor({2}, Sizes{0, 0})} : Tensors();
  const GraphBuilder build = with_effects_first([&](Tracer& tracer) {
    Tensors results =
        definition.build(tracer, model.trace_for(Feed::Counts(inputs.size(), 1), tracer.inputs()));
    if (definition.is_random) results.push_back(tracer.inputs().back() + Tensor({2}, Sizes{1, 0}));
    return results;
  });
  const auto parameter = [](const Tensor& x) { return Parameter{"draw", type_of(x)}; };
  const Program::CompileLock lock(model.program);
  Trace trace = trace_sole_specialization(joined(inputs, map_each(draw, parameter)), build);
  trace.function = with_own_weights(trace.function);
  return {inputs, trace, map_each(definition.outputs, std::mem_fn(&TensorInfo::name)),
          map_each(draw, array_of)};
}

ExportedTrace trace_function(const TensorFunction& function, const Signature& inputs) {
  Staged staged;
  Trace trace = trace_sole_specialization(inputs, [&](Tracer& tracer) {
    staged = stage_function(tracer, function);
    return staged.function.outputs;
  });
  bind_constants(staged, /*freezes_state=*/true);
  // The export's next state comes in the order of its state.
  const int first_assigned = staged.effect_count + staged.result_count;
  trace.function = {staged.function.inputs, part(staged.function.outputs, 0, first_assigned)};
  std::vector<Array> state;
  for (const Variable& variable : staged.read) {
    const int position = first_assigned + position_among(staged.assigned, variable);
    trace.function.outputs.push_back(staged.function.outputs[position]);
    state.push_back(array_of(variable.value()));
  }
  const auto name = [](int position) { return text("output{}", position); };
  return {inputs, trace, map_each(sequence(0, staged.result_count), name), state};
}

}  // namespace

void export_model(const Model& model, const std::filesystem::path& stem,
                  const ExportOptions& options) {
  reporting_exhaustion([&] {
    export_traced([&] { return trace_model(Model::Implementation::of(model), options); }, stem,
                  options);
  });
}

void export_function(const TensorFunction& function, const std::vector<TensorInfo>& inputs,
                     const std::filesystem::path& stem, const ExportOptions& options) {
  if (!function) throw ArgumentError("export: the function is empty");
  reporting_exhaustion([&] {
    export_traced([&] { return trace_function(function, export_signature(inputs, options)); }, stem,
                  options);
  });
}

}  // namespace plait
