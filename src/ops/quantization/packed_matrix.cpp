#include "ops/quantization/packed_matrix.h"

#include "ops/core/core.h"
#include "ops/linalg/linear_algebra.h"
#include "ops/quantization/dequantize.h"

// The operators on a PackedMatrix, and their definitions in primitives.

namespace plait {

using namespace ops;

namespace {

/// A view of a part as [matrices, rows, items], or as [rows, items] for a single matrix.
Tensor part_by_rows(const Tensor& part, const Sizes& sizes) {
  Shape shape = to_shape(sizes);
  shape.back() = shape_of(part)[2];
  const Indices at = identity_indices(shape);
  const Expr& row = at.rbegin()[1];
  return reindex(part, shape,
                 {count(at) == 3 ? at[0] : 0, floor_divide(row, panel_rows), at.back(),
                  modulo(row, panel_rows)});
}

/// Reads rows of items [..., items] into rows of values [..., columns].
struct RowDecoder {
  Tensor read(PackedPart which, const Expr& item) const {
    return reindex(parts[which], shape, joined(part(at, 0, count(at) - 1), {item}));
  }

  Tensor codes() const {
    const Expr& column = at.back();
    const Expr quad = modulo(floor_divide(column, 4), quads_per_run);
    Tensor code;
    for (int n = 0, place = 0; n < count(format.fields); place += format.fields[n++].bits) {
      const int bits = format.fields[n].bits;
      const Expr item = floor_divide(column, run_length) * format.code_bits() + place +
                        floor_divide(quad, 8 / bits);
      const Expr shift = modulo(column, 4) * 8 + modulo(quad, 8 / bits) * bits;
      const Tensor field =
          (read(Codes, item) >> cast(iota(shape, shift), DType::UInt32)) & ((1 << bits) - 1);
      code = n == 0 ? field : code | (field << place);
    }
    return cast(code, format.code_type);
  }

  Tensor factor(PackedPart which, const BlockScale& scale, const Expr& number) const {
    if (factors_per_item(scale) == 1) return read(which, number);
    const Tensor shift = cast(iota(shape, modulo(number, 2) * 4), DType::Int8);
    return ((read(which, floor_divide(number, 2)) >> shift) & 15) * scale.sign;
  }

  /// Gives the scale, the minimum or the zero point of each group, and shows it for each element.
  Tensor per_group(PackedPart shared, const BlockScale& scale = {}) const {
    const int group = format.group_size();
    Shape groups = shape;
    groups.back() = floor_divide(shape.back(), group);
    const RowDecoder each{format, parts, groups};
    const Expr& number = each.at.back();
    Tensor value =
        cast(each.read(shared, floor_divide(number, format.block / group)), DType::Float32);
    if (scale.factor != nullptr) {
      value = value * each.factor(static_cast<PackedPart>(shared + 1), scale, number);
    }
    return reindex(value, shape,
                   joined(part(at, 0, count(at) - 1), {floor_divide(at.back(), group)}));
  }

  /// By way of a `dequantize` composite, a backend without this layout can pack it in its own.
  Tensor values() const {
    if (format.block == 0) return widen(read(Codes, at.back()));
    QuantizedParts all{&format, codes(), per_group(Scales, format.scales)};
    if (format.offset != 0) all.zero_point = full(shape, format.offset, DType::Float32);
    if (format.has_zero_points) all.zero_point = per_group(ZeroPoints);
    if (const std::vector<Expr>& table = format.code_table; !table.empty()) {
      all.codes = take(literal(DType::Int8, {count(table)}, table), all.codes, 0);
    }
    const int bits = format.code_table.empty() ? format.code_bits() : 8;
    all.format = &QuantizationFormat::of_integers(bits <= 2   ? 2
                                                  : bits <= 4 ? 4
                                                              : 8,
                                                  is_signed_integer(all.codes.dtype()));
    const Tensor scaled = dequantize_parts(all);
    return format.minimums.exists() ? scaled + per_group(Minimums, format.minimums) : scaled;
  }

  const QuantizationFormat& format;
  const PackedParts& parts;
  const Shape shape;
  const Indices at = identity_indices(shape);
};

/// Decodes the rows that `choose` picks from each part.
Tensor decode_rows(const QuantizationFormat& format, PackedParts parts, const Sizes& sizes,
                   const std::function<Tensor(const Tensor&)>& choose = std::identity()) {
  for (Tensor& part : parts) {
    if (Node::is_set(part)) part = choose(part_by_rows(part, sizes));
  }
  Shape shape = shape_of(parts[Codes]);
  shape.back() = sizes.back();
  return RowDecoder{format, parts, shape}.values();
}

Tensor define_packed_product(const PackedProductAttributes& attributes, const Tensors& operands) {
  const auto& [format, sizes] = attributes;
  const Tensor weights = decode_rows(*format, parts_among(operands, *format), sizes);
  if (sizes.size() == 2) return matmul(operands[0], matrix_transpose(weights));
  const Tensor choices = expand_dims(operands.back(), 1);
  return squeeze(grouped_matmul(operands[0], weights, choices, {}, /*is_transposed=*/true), 1);
}

/// The cotangent of the rows that a constant matrix multiplies. The matrix is decoded for each
/// call, a panel's rows side by side as they lie, so that its floats are never all there at once.
Tensors pull_back_rows(const PackedProductAttributes& attributes, const Backward& backward) {
  const auto& [format, sizes] = attributes;
  PackedParts parts = parts_among(backward.inputs, *format);
  for (Tensor& part : parts) {
    if (Node::is_set(part)) part = matrix_transpose(squeeze(transient(part), 0));
  }
  const Tensor panels =
      RowDecoder{*format, parts, {shape_of(parts[Codes])[0], panel_rows, sizes[1]}}.values();
  const Tensor transposed = flatten(stored_copy(permute(panels, {2, 0, 1})), 1);
  Tensors cotangents(backward.inputs.size());
  cotangents[0] =
      matmul(backward.cotangents[0], matrix_transpose(narrow(transposed, 1, 0, sizes[0])));
  return cotangents;
}

}  // namespace

std::string ops::to_string(const PackedProductAttributes& attributes) {
  return text("{}[{}]", attributes.format->name, join(attributes.sizes));
}

PackedParts ops::parts_among(const Tensors& operands, const QuantizationFormat& format) {
  PackedParts parts;
  for (int n = 0, next = 1; n < PartCount; ++n) {
    if (part_type(format, static_cast<PackedPart>(n))) parts[n] = operands[next++];
  }
  return parts;
}

const std::vector<int64_t>& PackedMatrix::shape() const { return storage_->sizes; }

std::string PackedMatrix::format() const { return std::string(storage_->format->name); }

int64_t PackedMatrix::byte_count() const {
  int64_t bytes = 0;
  for (const Tensor& part : storage_->parts) {
    if (Node::is_set(part)) bytes += plait::byte_count(type_of(part)).offset();
  }
  return bytes;
}

Tensor PackedMatrix::dequantize() const {
  return decode_rows(*storage_->format, storage_->parts, shape());
}

Tensor PackedMatrix::rows(const Tensor& indices) const {
  if (shape().size() != 2) {
    fail<ArgumentError>("rows: expected one matrix, got a stack [{}]", join(shape()));
  }
  const Tensor places = without_wrapping(indices, shape()[0]);
  return decode_rows(*storage_->format, storage_->parts, shape(),
                     [&](const Tensor& part) { return take(part, places, 0); });
}

Tensor PackedMatrix::multiply(const Tensor& x, const std::optional<Tensor>& choices) const {
  const Sizes& sizes = shape();
  if (x.dtype() != DType::Float32 || rank_of(x) == 0 ||
      !assume_equal(shape_of(x).back(), sizes.back())) {
    fail<ArgumentError>("multiply: a matrix [{}] takes float32 rows of {} elements, not {}",
                        join(sizes), sizes.back(), type_of(x));
  }
  if (choices.has_value() != (sizes.size() == 3)) {
    fail<ArgumentError>("multiply: a stack takes choices and a matrix none, and this is [{}]",
                        join(sizes));
  }
  std::optional<Shape> leading = part(shape_of(x), 0, rank_of(x) - 1);
  if (choices) leading = ops::broadcast_shapes(*leading, shape_of(*choices));
  if (!leading) {
    fail<ArgumentError>("multiply: the choices {} do not broadcast with the rows of {}",
                        type_of(choices.value()), type_of(x));
  }
  const Expr rows = element_count(*leading);
  Tensors operands{
      reshape(broadcast_to(x, joined(*leading, {sizes.back()})), {rows, sizes.back()})};
  std::ranges::copy_if(storage_->parts, std::back_inserter(operands), Node::is_set);
  if (choices) {
    operands.push_back(integers_below(reshape(broadcast_to(*choices, *leading), {rows}), sizes[0]));
  }
  const PackedProductAttributes attributes{storage_->format, sizes};
  const bool is_constant_matrix = !choices && std::ranges::all_of(part(operands, 1), as<Constant>);
  const Tensor product = composite(
      std::string(packed_product_name), attributes, operands,
      [&](const Tensors& inside) { return Tensors{define_packed_product(attributes, inside)}; }, {},
      is_constant_matrix ? std::bind_front(pull_back_rows, attributes) : Derivative())[0];
  return reshape(product, joined(*leading, {sizes.rbegin()[1]}));
}

}  // namespace plait
