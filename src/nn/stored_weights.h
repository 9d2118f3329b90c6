#pragma once

#include "formats/gguf.h"
#include "runtime/memory/stored_array.h"

// Weights that wait in their files until it is known in which form they are wanted.

namespace plait {

using StoredArrays = std::map<std::string, StoredArray>;

/// As load_gguf, but leaves the tensors of plain element types unread, and gives those apart.
std::pair<Gguf, StoredArrays> load_quantized_gguf_tensors(std::vector<GgufFile> files,
                                                          std::optional<int> threads);

bool has_quantized_tensors(const std::vector<GgufFile>& files);

Tensor load_tensor(const StoredArray& stored);

/// As pack_matrices, for floats that need never be in memory all at once.
std::vector<PackedMatrix> pack_stored(std::vector<StoredArray> matrices,
                                      const std::optional<std::string>& format,
                                      std::optional<int> threads);

}  // namespace plait
