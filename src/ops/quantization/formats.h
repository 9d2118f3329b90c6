#pragma once

#include <string_view>

#include "graph/reading.h"

// The table of quantised formats. In every format, a code stands for
//
//   (level - zero_point) * scale + minimum
//
// where the level is the code itself, or its entry in a code table.

namespace plait::ops {

/// Where some bits of each code lie in a block. From the byte at `start` on, the lowest fields of
/// `run` bytes come first, then the next fields of those bytes, and so on.
struct CodeField {
  int start;
  int bits;
  int run = 1;
};

struct BlockReader;
using BlockDecoder = Tensor (*)(const BlockReader&);

/// A row of the table. A *plain* format is an element type, whose scales and zero points are
/// tensors of their own. A *block* format, as in GGUF files, keeps everything in runs of bytes.
struct QuantizationFormat {
  /// Throws ArgumentError for a type that has no plain format.
  static const QuantizationFormat& of(DType code_type);
  /// The plain format of integers of 2, 4 or 8 bits.
  static const QuantizationFormat& of_integers(int bits, bool is_signed);
  /// The block format with GGUF's name for it in lower case, or null.
  static const QuantizationFormat* of_blocks(std::string_view name);

  int code_bits() const;

  std::string_view name;
  /// How many elements and how many bytes a block has. Both are 0 for a plain format.
  int block = 0;
  int block_bytes = 0;
  /// The pieces of a code, lowest bits first.
  std::vector<CodeField> fields = {};
  /// Gives a float32 scale for every `group` elements of a block, or for the block if that is 0.
  BlockDecoder scales = nullptr;
  int group = 0;
  /// The zero point of every block.
  int offset = 0;
  /// Gives a minimum beside each scale, in a format that has them.
  BlockDecoder minimums = nullptr;
  std::vector<Expr> code_table = {};
  DType code_type = DType::UInt8;
  /// Gives the codes of a format in which they are not bit fields.
  BlockDecoder codes = nullptr;
  /// The type in which a product with the packed weights takes its other operand.
  DType activation_type = DType::Float32;
};

/// A quantised tensor, taken apart. All parts have its shape, so those that elements share are
/// views. Any part but the codes may be unset.
struct QuantizedParts {
  /// The parts of `bytes`, whose rows are whole blocks of a block format.
  static QuantizedParts of_blocks(const Tensor& bytes, const QuantizationFormat& format);

  /// level - zero_point, in the type of the scale or else in float32.
  Tensor centered() const;
  Tensor values() const;

  const QuantizationFormat* format;
  /// The codes of a packed integer type are bytes here, and those of a narrow float are float32.
  Tensor codes;
  Tensor scale = {};
  Tensor zero_point = {};
  Tensor minimum = {};
  /// The bytes that hold the codes as consecutive bit fields, if any do. The last index counts
  /// fields.
  std::optional<Reading> stored_fields = std::nullopt;
};

}  // namespace plait::ops
