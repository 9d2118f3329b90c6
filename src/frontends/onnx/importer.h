#pragma once

#include "program/model.h"

namespace plait::onnx {

ModelSummary summarize(const std::filesystem::path& path);
/// `threads` read the weights.
ModelDefinition define_model(const std::filesystem::path& path, int threads);
ModelDefinition define_model(std::span<const std::byte> bytes);

}  // namespace plait::onnx
