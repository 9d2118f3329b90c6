#include "ops/core/core.h"
#include "ops/quantization/bit_fields.h"
#include "ops/quantization/packed_matrix.h"

// Products with weights whose codes, scales and zero points are tensors of their own, as ONNX has
// them. The parts of a PackedMatrix are made from those by operators, which constant folding runs.

namespace plait::ops {
namespace {

constexpr int longest_block = 256;

/// Codes of eight bits are kept signed, since not every processor multiplies large unsigned ones.
const QuantizationFormat& format_of_fields(int bits, int64_t block, bool has_zero_points) {
  using Key = std::tuple<int, int64_t, bool>;
  // The rows are never destroyed, since other threads may still be compiling at exit.
  static const auto* const formats = [] {
    auto* rows = new std::map<Key, std::pair<std::string, QuantizationFormat>>;
    for (const int width : {2, 4, 8}) {
      for (int size = run_length; size <= longest_block; size *= 2) {
        for (const bool has_own : {false, true}) {
          auto& [name, format] = (*rows)[{width, size, has_own}];
          name = text("int{} in blocks of {}{}", width, size, has_own ? " with zero points" : "");
          format = {.name = name,
                    .block = size,
                    .fields = {{0, width}},
                    .scales = {0, DType::Float32},
                    .offset = has_own || width == 8 ? 0 : 1 << (width - 1),
                    .code_type = width == 8 ? DType::Int8 : DType::UInt8,
                    .has_zero_points = has_own};
        }
      }
    }
    return rows;
  }();
  return formats->at({bits, block, has_zero_points}).second;
}

/// Turns [rows, items] into a part.
Tensor in_panels(const Tensor& rows) {
  const Expr& height = shape_of(rows)[0];
  const Shape shape{1, ceil_divide(height, panel_rows), shape_of(rows)[1], panel_rows};
  const Indices at = identity_indices(shape);
  // The last row also fills up the last panel.
  return reindex(rows, shape, {minimum(at[1] * panel_rows + at[3], height - 1), at[2]});
}

Tensor items_of_codes(const Tensor& bytes, int bits) {
  const Shape shape{shape_of(bytes)[0], floor_divide(shape_of(bytes)[1], 4)};
  const Indices at = identity_indices(shape);
  const int quads = 8 / bits;
  Tensor items;
  for (int code = 0; code < 4 * quads; ++code) {
    const Tensor field = read_fields(bytes, bits, shape, {at[0], at[1] * (4 * quads) + code});
    const Tensor placed = cast(field, DType::UInt32) << (code % 4 * 8 + code / 4 * bits);
    items = code == 0 ? placed : items | placed;
  }
  return items;
}

}  // namespace

bool packs_fields(int64_t block) { return block >= run_length && block <= longest_block; }

Tensor multiply_fields(const Tensor& x, const Tensor& bytes, int bits, const Tensor& scales,
                       const std::optional<Tensor>& zero_points) {
  const int64_t depth = shape_of(bytes)[1].offset() * 8 / bits;
  const QuantizationFormat& format =
      format_of_fields(bits, depth / shape_of(scales)[1].offset(), zero_points.has_value());
  const auto recentered = [&](const Tensor& codes) { return bits == 8 ? codes ^ 128 : codes; };
  PackedMatrix::Storage storage{&format, {shape_of(bytes)[0].offset(), depth}, {}};
  storage.parts[Codes] = in_panels(items_of_codes(recentered(bytes), bits));
  storage.parts[Scales] = in_panels(cast(scales, DType::Float32));
  if (zero_points)
    storage.parts[ZeroPoints] = in_panels(cast(recentered(*zero_points), DType::Int8));
  const Tensor rows = cast(x, DType::Float32);
  const Tensor padded =
      pad_axis(rows, rank_of(x) - 1, 0, depth - shape_of(x).back(), scalar_like(rows, 0));
  const PackedMatrix matrix(std::make_shared<const PackedMatrix::Storage>(std::move(storage)));
  return cast(matrix.multiply(padded), x.dtype());
}

}  // namespace plait::ops
