#include "frontends/onnx/importer.h"
#include "frontends/paddle/importer.h"
#include "platform/cores.h"

// Chooses the front end for a file.

namespace plait {

ModelSummary read_summary(const std::filesystem::path& path) {
  return reporting_exhaustion([&] {
    const std::optional<std::filesystem::path> program = paddle::find_program(path);
    return program ? paddle::summarize(*program) : onnx::summarize(path);
  });
}

Model load(const std::filesystem::path& path, const LoadOptions& options) {
  return reporting_exhaustion([&] {
    const int threads = choose_thread_count(options.threads);
    const std::optional<std::filesystem::path> program = paddle::find_program(path);
    return Model(std::make_shared<Model::Implementation>(
        program ? paddle::define_model(*program) : onnx::define_model(path, threads), options));
  });
}

Model load(std::span<const std::byte> bytes, const LoadOptions& options) {
  return reporting_exhaustion([&] {
    return Model(std::make_shared<Model::Implementation>(onnx::define_model(bytes), options));
  });
}

}  // namespace plait
