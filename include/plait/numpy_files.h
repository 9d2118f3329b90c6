#pragma once

#include <filesystem>

#include "plait/model.h"
#include "plait/tensor.h"

namespace plait {

/// Reads a `.npy` file of version 1 to 3, in either byte order and either axis order.
PLAIT_API Tensor load_npy(const std::filesystem::path& path);

/// Reads every array of a `.npz` file, compressed or not.
PLAIT_API NamedTensors load_npz(const std::filesystem::path& path);

/// The writers treat `path` as plait/files.h says: a failure leaves an existing file as it was.
PLAIT_API void save_npy(const std::filesystem::path& path, const Tensor& tensor);
PLAIT_API void save_npz(const std::filesystem::path& path, const NamedTensors& tensors);

}  // namespace plait
