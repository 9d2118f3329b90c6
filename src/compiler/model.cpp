#include "compiler/model.h"

#include <map>

#include "base/text.h"
#include "compiler/report.h"
#include "graph/staging.h"
#include "runtime/cores.h"

namespace plait {
namespace {

/// Dimensions with one name share a symbol, and each unnamed one has its own.
Signature signature_of(const std::vector<TensorInfo>& inputs) {
  std::map<std::string, Expr> named;
  int symbols = 0;
  return map_each(inputs, [&](const TensorInfo& input) {
    Parameter parameter{input.name, {input.dtype, {}}, !input.shape};
    Shape& shape = parameter.type.shape;
    for (const Dimension& dimension : input.shape.value_or(std::vector<Dimension>())) {
      if (dimension.size) {
        shape.emplace_back(*dimension.size);
      } else if (dimension.name.empty()) {
        shape.push_back(axis_symbol(symbols++, input.name, count(shape)));
      } else {
        if (!named.contains(dimension.name)) {
          named[dimension.name] = Expr::symbol(symbols++, quote_unless_plain(dimension.name));
        }
        shape.push_back(named[dimension.name]);
      }
    }
    return parameter;
  });
}

std::string list_names(const std::vector<TensorInfo>& infos) {
  return join(map_each(infos, [](const TensorInfo& info) { return quote(info.name); }));
}

}  // namespace

Model::Implementation::Implementation(std::vector<TensorInfo> declared_inputs,
                                      std::vector<TensorInfo> declared_outputs, GraphBuilder build,
                                      const LoadOptions& options)
    : inputs(std::move(declared_inputs)),
      outputs(std::move(declared_outputs)),
      function(signature_of(inputs), std::move(build), backend_for(options.device),
               choose_thread_count(options.threads)) {
  const std::shared_ptr<const Executable> executable = function.compile_ahead();
  if (!executable) return;
  const Plan& plan = executable->plan();
  for (int n = 0; n < count(outputs); ++n) {
    outputs[n].dtype = plan.output_types[count(plan.outputs) - count(outputs) + n].dtype;
  }
}

std::vector<Array> Model::Implementation::arrange(const NamedTensors& given) const {
  const Tensors tensors = order(given);
  eval(tensors);
  return map_each(tensors, array_of);
}

Tensors Model::Implementation::order(const NamedTensors& given) const {
  for (const auto& entry : given) {
    if (std::ranges::find(inputs, entry.first, &TensorInfo::name) != inputs.end()) continue;
    fail<ArgumentError>("the model has no input {}: its inputs are {}", quote(entry.first),
                        inputs.empty() ? "none" : list_names(inputs));
  }
  return map_each(inputs, [&](const TensorInfo& input) {
    const auto found = given.find(input.name);
    if (found != given.end()) return found->second;
    fail<ArgumentError>("the input {} is missing: the model takes {}", quote(input.name),
                        list_names(inputs));
  });
}

Model::Model(std::shared_ptr<Implementation> implementation)
    : implementation_(std::move(implementation)) {}

const std::vector<TensorInfo>& Model::inputs() const { return implementation_->inputs; }
const std::vector<TensorInfo>& Model::outputs() const { return implementation_->outputs; }
int Model::compile_count() const { return implementation_->function.compile_count(); }

NamedTensors Model::operator()(const NamedTensors& inputs) const {
  return reporting_exhaustion([&] {
    CompiledFunction& function = implementation_->function;
    const Tensors results = is_staging()
                                ? function.call_inline(implementation_->order(inputs))
                                : map_each(function(implementation_->arrange(inputs)),
                                           [](const Array& array) { return constant(array); });
    NamedTensors named;
    const int first = count(results) - count(outputs());
    for (int n = 0; n < count(outputs()); ++n) named.emplace(outputs()[n].name, results[first + n]);
    return named;
  });
}

std::string Model::explain(const NamedTensors& inputs) const {
  return reporting_exhaustion([&] {
    CompiledFunction& function = implementation_->function;
    const auto [executable, symbols] = function.prepare_call(implementation_->arrange(inputs));
    return describe(*executable, symbols, function.threads());
  });
}

std::vector<KernelProfile> Model::profile(const NamedTensors& inputs) const {
  return reporting_exhaustion([&] {
    const std::vector<Array> arrays = implementation_->arrange(inputs);
    const auto [executable, symbols] = implementation_->function.prepare_call(arrays);
    return profile_steps(*executable, arrays, symbols, implementation_->function.threads());
  });
}

}  // namespace plait
