#pragma once

#include <string_view>

#include "graph/reading.h"

// The table of quantised formats. In every format, a code stands for
//
//   (level - zero_point) * scale + minimum
//
// where the level is the code itself, or its entry in a code table.

namespace plait::ops {

/// Some bits of one byte of a block.
struct BitField {
  int byte;
  int shift;
  int bits;
};

/// Where some bits of each code lie in a block. From the byte at `start` on, the lowest fields of
/// `run` bytes come first, then the next fields of those bytes, and so on.
struct CodeField {
  BitField of(int position) const;

  int start;
  int bits;
  int run = 1;
};

/// Where a block keeps its scales, or its minimums. Each is one float of the block, which in some
/// formats is multiplied by a *factor*: a small integer for each group of codes.
struct BlockScale {
  bool exists() const { return start >= 0; }

  int start = -1;
  DType type = DType::Float16;
  /// The pieces of a group's factor, lowest bits first.
  std::vector<BitField> (*factor)(int group) = nullptr;
  /// The factor is the int8 (pieces - offset) * sign.
  int offset = 0;
  int sign = 1;
};

struct BlockReader;

/// A row of the table. A *plain* format is an element type, whose scales and zero points are
/// tensors of their own. A *block* format, as in GGUF files, keeps everything in runs of bytes.
struct QuantizationFormat {
  /// Throws ArgumentError for a type that has no plain format.
  static const QuantizationFormat& of(DType code_type);
  /// Float32 quantises nothing, so only a PackedMatrix has this format.
  static const QuantizationFormat& of_float32();
  /// The plain format of integers of 2, 4 or 8 bits.
  static const QuantizationFormat& of_integers(int bits, bool is_signed);
  /// The block format with GGUF's name for it in lower case, or null.
  static const QuantizationFormat* of_blocks(std::string_view name);

  int code_bits() const;
  int group_size() const { return group > 0 ? group : block; }

  std::string_view name;
  /// How many elements and how many bytes a block has. Both are 0 for a plain format.
  int block = 0;
  int block_bytes = 0;
  /// The pieces of a code, lowest bits first.
  std::vector<CodeField> fields = {};
  BlockScale scales = {};
  /// How many codes share a scale, or 0 for the whole block.
  int group = 0;
  /// The zero point of every block.
  int offset = 0;
  BlockScale minimums = {};
  std::vector<Expr> code_table = {};
  DType code_type = DType::UInt8;
  /// Gives the codes of a format in which they are not bit fields.
  Tensor (*codes)(const BlockReader&) = nullptr;
  /// Whether each block has a zero point of its own, in place of the offset. No file has these.
  bool has_zero_points = false;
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
