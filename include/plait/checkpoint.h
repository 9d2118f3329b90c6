#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "plait/model.h"
#include "plait/variable.h"

// Saving and restoring tensors and training state. A writer treats its file as plait/files.h says.

namespace plait {

using Metadata = std::map<std::string, std::string>;

struct Safetensors {
  NamedTensors tensors;
  Metadata metadata;
};

/// The format has every element type but complex128, string and the integers of less than a byte.
/// A tensor of 4- or 6-bit floats must fill whole bytes.
PLAIT_API void save_safetensors(const std::filesystem::path& path, const NamedTensors& tensors,
                                const Metadata& metadata = {});

/// `path` may also be the index of a sharded set of files, or a folder that holds one.
PLAIT_API Safetensors load_safetensors(const std::filesystem::path& path);

/// Assigns each variable the tensor of its name. If any is missing, left over, or of another type
/// or shape, it assigns nothing, and the error lists them all. Unless `strict`, names that only one
/// side has are passed over. A variable that has several names must get the same value under each.
PLAIT_API void load_state(const NamedVariables& state, const NamedTensors& tensors,
                          bool strict = true);

/// Writes the `state()` of a model and of its optimiser, and the global random state, as one
/// safetensors file. The `metadata` is the caller's own, such as a position in the data.
PLAIT_API void save_checkpoint(const std::filesystem::path& path, const NamedVariables& model,
                               const NamedVariables& optimizer = {}, const Metadata& metadata = {});

/// Restores all of that or none of it, and returns the metadata. Without an optimiser, the file's
/// entries for one are passed over.
PLAIT_API Metadata load_checkpoint(const std::filesystem::path& path, const NamedVariables& model,
                                   const NamedVariables& optimizer = {});

}  // namespace plait
