#pragma once

#include "program/model.h"

namespace plait::paddle {

/// The JSON file that `path` is or stands for, if that is one of Paddle's. Refuses its old format.
std::optional<std::filesystem::path> find_program(const std::filesystem::path& path);

ModelSummary summarize(const std::filesystem::path& program);
ModelDefinition define_model(const std::filesystem::path& program);

}  // namespace plait::paddle
