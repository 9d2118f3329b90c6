#include "base/text.h"
#include "frontends/onnx/importer.h"
#include "frontends/onnx/model_checks.h"
#include "frontends/onnx/reader.h"
#include "platform/cores.h"

namespace plait {
namespace {

onnx::ModelProto read_file(const std::filesystem::path& path, int threads) {
  InputFile file(path);
  return onnx::read_model({file.map(), &file, path.parent_path(), threads}, quote(path.string()));
}

Model compile(onnx::ModelProto read, const LoadOptions& options) {
  const bool draws_numbers = onnx::check_support(read);
  const auto model = std::make_shared<const onnx::ModelProto>(std::move(read));
  const auto build = [model](Tracer& tracer, const ModelTrace& trace) {
    return onnx::import_model(*model, tracer, trace);
  };
  const onnx::GraphProto& graph = model->graph;
  return Model(std::make_shared<Model::Implementation>(
      ModelDefinition{graph.inputs, graph.overridable, graph.outputs, model->metadata,
                      draws_numbers, build},
      options));
}

}  // namespace

Model load(const std::filesystem::path& path, const LoadOptions& options) {
  return reporting_exhaustion(
      [&] { return compile(read_file(path, choose_thread_count(options.threads)), options); });
}

Model load(std::span<const std::byte> bytes, const LoadOptions& options) {
  return reporting_exhaustion(
      [&] { return compile(onnx::read_model({as_text(bytes)}, "the model"), options); });
}

}  // namespace plait
