#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "plait/tensor.h"

namespace plait {

/// A constant matrix [rows, columns], or a stack of them, in the layout that its products read.
///
/// Its format is one of GGUF's, such as "q4_0" or "q6_k", or else "float32", "float16" or
/// "bfloat16". It takes about as much memory as it does in a file, and no other copy is made of it.
class PLAIT_API PackedMatrix {
 public:
  struct Storage;
  explicit PackedMatrix(std::shared_ptr<const Storage> storage) : storage_(std::move(storage)) {}

  /// `blocks` holds each row as a GGUF file does.
  static PackedMatrix from_blocks(std::span<const std::byte> blocks, std::string_view format,
                                  const std::vector<int64_t>& shape);

  const std::vector<int64_t>& shape() const;
  std::string format() const;
  int64_t byte_count() const;

  /// All its values, as float32.
  Tensor dequantize() const;
  /// The rows that `indices` name, as float32 [indices..., columns]. Only those are decoded.
  Tensor rows(const Tensor& indices) const;

  /// x times the transposed matrix, for float32 `x` [..., columns]. On the CPU, a quantised format
  /// takes `x` as int8, with a scale for every 32 elements, and a row of the result has the same
  /// bits whatever the other rows are.
  ///
  /// For a stack, `choices` names the matrix for each row of `x`. It broadcasts with the leading
  /// axes of `x`, and a matrix that no row chooses is not read.
  Tensor multiply(const Tensor& x, const std::optional<Tensor>& choices = {}) const;

 private:
  std::shared_ptr<const Storage> storage_;
};

/// Packs matrices of floats as they are, or quantises them to "q4_0", "q4_1", "q5_0", "q5_1" or
/// "q8_0". Each tensor is let go as soon as it is packed, so moving them in keeps the peak low.
PLAIT_API std::vector<PackedMatrix> pack_matrices(Tensors matrices,
                                                  const std::optional<std::string>& format = {},
                                                  std::optional<int> threads = {});

}  // namespace plait
