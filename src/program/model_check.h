#pragma once

#include "program/model.h"

namespace plait {

/// As Model::check.
std::optional<std::string> check_model(Model::Implementation& model, const Feed& feed);

}  // namespace plait
