#pragma once

#include <array>

#include "ops/quantization/formats.h"
#include "plait/packed_matrix.h"
#include "runtime/memory/stored_array.h"

// The layout of a PackedMatrix, which is the same for every processor.
//
// Sixteen rows make a *panel*, and lie side by side, so that a SIMD vector has a lane for each. A
// matrix is a few *parts*, each of the shape [matrices, panels, items, 16]. An item of the codes is
// 32 bits: four bytes, for four consecutive codes, which is what an integer dot product takes. A
// *run* of 32 codes is eight such *quads*. Each CodeField of b bits fills b items of a run, with
// 8 / b quads in the bit fields of each.

namespace plait::ops {

constexpr std::string_view packed_product_name = "packed_product";

constexpr int panel_rows = 16;
constexpr int run_length = 32;
constexpr int quads_per_run = run_length / 4;

/// The parts of a matrix, in the order of a product's operands. A matrix of floats has only the
/// first, whose items are its elements, with zeros up to a whole run.
enum PackedPart : uint8_t {
  Codes,
  Scales,
  ScaleFactors,
  Minimums,
  MinimumFactors,
  ZeroPoints,
  PartCount
};

/// Where one field of a quad lies: its item, counted from the run's first, and its lowest bit.
struct QuadPlace {
  int item;
  int shift;
};
QuadPlace place_of_quad(const QuantizationFormat& format, int field, int quad);

/// Factors of four bits lie two to an item, lowest first, and without their sign.
int factors_per_item(const BlockScale& scale);

/// Whether a PackedMatrix can have this format.
bool is_packable(const QuantizationFormat& format);
/// The element type of a part, if the format has that part.
std::optional<DType> part_type(const QuantizationFormat& format, PackedPart part);

/// The parts that a format lacks are unset.
using PackedParts = std::array<Tensor, PartCount>;
/// Picks the parts out of a product's operands.
PackedParts parts_among(const Tensors& operands, const QuantizationFormat& format);

/// The attributes of the composite, whose operands are the float32 rows [rows, columns], the parts
/// that exist, and for a stack each row's choice, which is in range.
struct PackedProductAttributes {
  const QuantizationFormat* format;
  Sizes sizes;
};
std::string to_string(const PackedProductAttributes& attributes);

/// A matrix to be packed.
struct MatrixSource {
  const QuantizationFormat* format;
  Sizes sizes;
  /// Fills the span with whole rows as a file has them, from this row of the stack on. Several
  /// threads call it at once.
  std::function<void(int64_t first_row, std::span<std::byte>)> read;
};

/// Rounds the floats to a format with one scale for 32 codes, or without one leaves them as they
/// are.
MatrixSource source_of_floats(const StoredArray& matrix, const QuantizationFormat* format);

/// The bytes of one row, as a file has it.
int64_t row_bytes(const QuantizationFormat& format, int64_t columns);

/// The matrices share one allocation, which can lie on huge pages. Each source is destroyed as soon
/// as it has been read.
std::vector<PackedMatrix> pack_sources(std::vector<MatrixSource> sources, int threads);

/// x times the transposed matrix that `dequantize_fields` gives, as a PackedMatrix multiplies.
/// `scales` and any integer `zero_points` are [rows, blocks], and a row of `bytes` is whole blocks.
/// Without zero points, each is the middle code. The block must be one that `packs_fields` takes.
Tensor multiply_fields(const Tensor& x, const Tensor& bytes, int bits, const Tensor& scales,
                       const std::optional<Tensor>& zero_points);
bool packs_fields(int64_t block);

}  // namespace plait::ops

struct plait::PackedMatrix::Storage {
  const ops::QuantizationFormat* format;
  Sizes sizes;
  ops::PackedParts parts;
};
