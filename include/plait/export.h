#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "plait/model.h"

// Ahead-of-time compilation, for programs that link only the small runtime. An export is three
// files: `stem` with .o, .h and .safetensors appended. It replaces only the files of another
// export.

namespace plait {

struct ExportOptions {
  /// "x86-64-v2", "x86-64-v3", "x86-64-v4" or "aarch64". Empty means the best that this CPU has.
  std::string target = {};
  /// Sizes for dimensions of the inputs, by their names or else as "x[0]". The others stay open.
  std::map<std::string, int64_t> dimensions = {};
  /// In place of the model's own, or of "output0" and so on.
  std::vector<std::string> output_names = {};
};

PLAIT_API void export_model(const Model& model, const std::filesystem::path& stem,
                            const ExportOptions& options = {});

/// The Variables that `function` only reads become weights. Those that it assigns become a state of
/// the loaded export, which starts from their present values.
PLAIT_API void export_function(const TensorFunction& function,
                               const std::vector<TensorInfo>& inputs,
                               const std::filesystem::path& stem,
                               const ExportOptions& options = {});

}  // namespace plait
