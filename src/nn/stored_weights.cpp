#include "nn/stored_weights.h"

#include <cstring>

#include "base/text.h"
#include "graph/primitives.h"
#include "ops/quantization/packed_matrix.h"
#include "platform/cores.h"

namespace plait {

Tensor load_tensor(const StoredArray& stored) { return constant(stored.load()); }

std::vector<PackedMatrix> pack_stored(std::vector<StoredArray> matrices,
                                      const std::optional<std::string>& format,
                                      std::optional<int> threads) {
  const std::vector<std::string> known{"q4_0", "q4_1", "q5_0", "q5_1", "q8_0"};
  if (format && !contains(known, *format)) {
    fail<UnsupportedError>("Plait quantises to {}, and not to {}", join(known), quote(*format));
  }
  const auto* blocks = format ? ops::QuantizationFormat::of_blocks(*format) : nullptr;
  std::vector<ops::MatrixSource> sources = map_each(
      matrices, [&](const StoredArray& matrix) { return ops::source_of_floats(matrix, blocks); });
  matrices.clear();
  return ops::pack_sources(std::move(sources), choose_thread_count(threads));
}

std::vector<PackedMatrix> pack_matrices(Tensors matrices, const std::optional<std::string>& format,
                                        std::optional<int> threads) {
  std::vector<StoredArray> stored = map_each(matrices, [](const Tensor& tensor) {
    return StoredArray{tensor.dtype(), tensor.shape(),
                       [tensor, bytes = tensor.bytes()](int64_t first, std::span<std::byte> into) {
                         std::memcpy(into.data(), &bytes[first], into.size());
                       }};
  });
  matrices.clear();
  return pack_stored(std::move(stored), format, threads);
}

}  // namespace plait
