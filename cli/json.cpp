#include <nlohmann/json.hpp>

#include "commands.h"

// What the commands print for --json.

namespace plait::cli {
namespace {

using Document = nlohmann::ordered_json;

std::string to_text(const Document& document) {
  return document.dump(2, ' ', false, Document::error_handler_t::replace) + '\n';
}

Document to_json(const TensorInfo& info) {
  Document shape = info.shape ? Document::array() : Document();
  for (const Dimension& axis : info.shape.value_or(std::vector<Dimension>())) {
    const Document name = axis.name.empty() ? Document() : Document(axis.name);
    shape.push_back(axis.size ? Document(*axis.size) : name);
  }
  return {{"name", info.name},
          {"dtype", info.has_dtype ? Document(dtype_name(info.dtype)) : Document()},
          {"shape", shape},
          {"is_sequence", info.is_sequence},
          {"is_optional", info.is_optional},
          {"key_dtype", info.key_dtype ? Document(dtype_name(*info.key_dtype)) : Document()}};
}

Document to_json(const NamedTensors::value_type& input) {
  return {{"name", input.first},
          {"dtype", dtype_name(input.second.dtype())},
          {"shape", input.second.shape()}};
}

Document to_json(const Total& kernel) {
  return {{"kernel", kernel.name},     {"launches", kernel.launches},
          {"seconds", kernel.seconds}, {"flops", kernel.floating_point_operations},
          {"bytes", kernel.bytes},     {"operations", kernel.operations},
          {"nodes", kernel.nodes}};
}

Document to_json(const KernelProfile& step) {
  Document values = Document::array();
  for (const KernelProfile::Value& value : step.stores) {
    values.push_back({{"name", value.name},
                      {"type", value.type},
                      {"reason", value.reason},
                      {"bytes", value.bytes}});
  }
  return {{"kernel", step.name},
          {"operations", step.operations},
          {"nodes", step.nodes},
          {"flops", step.floating_point_operations},
          {"bytes", step.bytes},
          {"stores", values},
          {"fallback", step.fallback.empty() ? Document() : Document(step.fallback)}};
}

template <class Items>
Document list_of(const Items& items) {
  Document list = Document::array();
  for (const auto& item : items) list.push_back(to_json(item));
  return list;
}

}  // namespace

std::string summary_json(const ModelSummary& summary) {
  return to_text({{"producer", summary.metadata.producer_name},
                  {"metadata", summary.metadata.properties},
                  {"opsets", summary.opsets},
                  {"inputs", list_of(summary.inputs)},
                  {"outputs", list_of(summary.outputs)},
                  {"operators", summary.operators},
                  {"unsupported", summary.unsupported}});
}

std::string times_json(const NamedTensors& inputs, const Measurement& measurement) {
  const std::vector<double>& calls = measurement.calls;
  return to_text({{"inputs", list_of(inputs)},
                  {"runs", calls.size()},
                  {"seconds",
                   {{"median", quantile(calls, 0.5)},
                    {"p10", quantile(calls, 0.1)},
                    {"p90", quantile(calls, 0.9)}}},
                  {"kernels", list_of(measurement.kernels)}});
}

std::string explanation_json(const Model& model, const NamedTensors& inputs) {
  Document peak;
  try {
    peak = model.peak_memory(inputs);
  } catch (const UnsupportedError&) {
    // The memory depends on the inputs' values.
    peak = nullptr;
  }
  return to_text({{"inputs", list_of(inputs)},
                  {"peak_memory", peak},
                  {"steps", list_of(model.profile(inputs))},
                  {"text", model.explain(inputs)}});
}

}  // namespace plait::cli
