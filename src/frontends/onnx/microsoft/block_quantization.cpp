#include "base/narrow_types.h"
#include "frontends/onnx/operators/translations.h"
#include "ops/linalg/linear_algebra.h"
#include "ops/quantization/bit_fields.h"
#include "ops/quantization/dequantize.h"
#include "ops/quantization/packed_matrix.h"

namespace plait::onnx {
namespace {

using namespace ops;

int bits_per_code(Call& call) {
  const int64_t bits = call.integer("bits", 4);
  if (bits == 2 || bits == 4 || bits == 8) return static_cast<int>(bits);
  fail<UnsupportedError>("codes of {} bits are not supported, only 2, 4 and 8", bits);
}

int64_t checked_block_size(int64_t size) {
  if (size >= 16 && (size & (size - 1)) == 0) return size;
  fail<ArgumentError>("the block size {} is not a power of 2 of at least 16", size);
}

/// An input as a matrix. Older exports flatten it, and newer ones give the weight an axis of
/// blocks.
Tensor rows_of_input(const Call& call, int position, DType dtype, const Shape& shape) {
  const Tensor& x = call.input(position);
  if (x.dtype() == dtype && assume_equal(element_count(shape_of(x)), element_count(shape))) {
    return reshape(x, shape);
  }
  fail<ArgumentError>("input {} must hold {}, but is {}", position, TensorType{dtype, shape},
                      type_of(x));
}

/// The weight of MatMulNBits, which has a row for each of the `width` outputs.
struct BlockWeight {
  Expr blocks() const { return ceil_divide(Expr(depth), block_size); }

  Tensor bytes(int position, const Expr& length) const {
    return rows_of_input(call, position, DType::UInt8, {width, length});
  }

  Tensor reals(int position) const {
    return cast(rows_of_input(call, position, call.input(0).dtype(), {width, blocks()}),
                DType::Float32);
  }

  Tensor codes() const { return bytes(1, blocks() * (block_size / 8 * bits)); }

  std::optional<Tensor> zero_points() const {
    if (!call.has_input(3)) return std::nullopt;
    if (call.input(3).dtype() != DType::UInt8) return reals(3);
    return unpack_fields(bytes(3, ceil_divide(blocks() * bits, 8)), bits, blocks());
  }

  Tensor spread(const Tensor& parameter) const {
    if (!call.has_input(4)) return per_block(parameter, {width, depth}, 1, block_size);
    const Tensor groups = flatten(call.input(4));
    if (!assume_at_least(shape_of(groups)[0], depth)) {
      fail<ArgumentError>("g_idx needs {} elements, but is {}", depth, type_of(call.input(4)));
    }
    return take(parameter, narrow(groups, 0, 0, depth), 1);
  }

  Tensor multiply(const Tensor& x, bool may_take_int8) const {
    const std::optional<Tensor> zeros = zero_points();
    if (may_take_int8 && packs_fields(block_size) && !call.has_input(4) &&
        !(zeros && is_float(zeros->dtype())) && x.dtype() != DType::Float64) {
      return multiply_fields(x, codes(), bits, reals(2), zeros);
    }
    const Tensor centers = zeros ? spread(cast(*zeros, DType::Float32))
                                 : full({width, depth}, 1 << (bits - 1), DType::Float32);
    const Tensor rows = dequantize_fields(codes(), bits, spread(reals(2)), centers);
    return matmul(x, cast(matrix_transpose(rows), x.dtype()));
  }

  const Call& call;
  int64_t width;
  int64_t depth;
  int bits;
  int64_t block_size;
};

/// GatherBlockQuantized's table. Codes in uint8 are packed along the last axis.
struct BlockTable {
  explicit BlockTable(Call& call)
      : dtype(call.input(0).dtype()),
        shape(shape_of(call.input(0))),
        gather_axis(normalize_axis(call.integer("gather_axis", 0), count(shape), "gather_axis")),
        block_axis(normalize_axis(call.integer("quantize_axis", 1), count(shape), "quantize_axis")),
        block_size(call.integer("block_size", 128)),
        bits(dtype == DType::UInt8 ? bits_per_code(call) : 8) {
    call.ignore("bits");
    if (block_size != 0 || !is_narrow_float(dtype)) checked_block_size(block_size);
    if (bits == 8) return;
    if (block_axis != count(shape) - 1 || gather_axis == block_axis) {
      throw UnsupportedError("packed codes must be quantised, and not gathered, on the last axis");
    }
    shape.back() = shape.back() * (8 / bits);
  }

  /// A view of a scale or zero point for each element. Those of narrow floats may broadcast.
  Tensor spread(const Tensor& parameter) const {
    if (!is_narrow_float(dtype)) return per_block(parameter, shape, block_axis, block_size);
    Shape blocks = shape;
    blocks[block_axis] = block_size == 0 ? 1 : ceil_divide(shape[block_axis], block_size);
    const Tensor all = broadcast_operand(parameter, blocks, "the scales");
    return block_size == 0 ? broadcast_to(all, shape)
                           : per_block(all, shape, block_axis, block_size);
  }

  Tensor unpacked_zero_points(const Tensor& stored) const {
    if (bits == 8) return stored;
    const Expr blocks = ceil_divide(shape.back(), block_size);
    if (stored.dtype() != dtype || rank_of(stored) != count(shape) ||
        !assume_equal(shape_of(stored).back(), ceil_divide(blocks * bits, 8))) {
      fail<ArgumentError>("{} does not pack the zero points of {} blocks in each row",
                          type_of(stored), blocks);
    }
    return unpack_fields(stored, bits, blocks);
  }

  DType dtype;
  Shape shape;
  int gather_axis;
  int block_axis;
  int64_t block_size;
  int bits;
};

}  // namespace

Results translate_matmul_nbits(Call& call) {
  const Tensor& x = call.input(0);
  if (!is_float(x.dtype())) refuse_type("MatMulNBits", x.dtype());
  const auto depth = call.required<int64_t>("K");
  const auto width = call.required<int64_t>("N");
  checked_byte_count(x.dtype(), {depth, width});
  const int bits = bits_per_code(call);
  const int64_t block_size = checked_block_size(call.required<int64_t>("block_size"));
  // The lower levels permit half-precision floats, which would be no faster.
  const bool may_take_int8 = call.integer("accuracy_level", 0) == 4;
  if (call.integer("weight_prepacked", 0) != 0) {
    throw UnsupportedError("weights that are prepacked for another runtime are not supported");
  }
  if (rank_of(x) == 0 || !assume_equal(shape_of(x).back(), depth)) {
    fail<ArgumentError>("the rows of {} must have {} elements", type_of(x), depth);
  }
  // An empty weight stands for a projection that is left out.
  const Tensor product =
      assume_at_least(element_count(shape_of(call.input(1))), 1)
          ? BlockWeight{call, width, depth, bits, block_size}.multiply(x, may_take_int8)
          : zeros_of({x.dtype(), joined(part(shape_of(x), 0, rank_of(x) - 1), {width})});
  return call.has_input(5) ? product + rows_of_input(call, 5, x.dtype(), {width}) : product;
}

/// The weight is one vector of codes for a table of 16 levels, with the first of two in the high
/// half of its byte. Each block has a scale.
Results translate_matmul_bnb4(Call& call) {
  static const std::vector<float> small_floats = [] {
    const std::vector<float> magnitudes{0, 0.0625, 8, 12, 4, 6, 2, 3};
    return joined(map_each(magnitudes, [](float x) { return x / 12; }),
                  map_each(magnitudes, [](float x) { return -x / 12; }));
  }();
  // These are the levels of NF4, from Dettmers and others, "QLoRA" (2023).
  static const std::vector<float> normal_quantiles{
      -1.0F,         -0.6961928F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F,
      -0.091050036F, 0.0F,        0.079580300F, 0.16093020F,  0.24611230F,  0.33791524F,
      0.44070983F,   0.56261700F, 0.72295684F,  1.0F};
  call.ignore("training_mode");
  const Tensor& x = float_input(call);
  const Shape shape{counting_attribute(call, "N"), counting_attribute(call, "K")};
  const Expr size = element_count(shape);
  const int64_t block_size = checked_block_size(call.required<int64_t>("block_size"));
  const Tensor bytes = rows_of_input(call, 1, DType::UInt8, {ceil_divide(size, 2)});
  const Tensor scales = rows_of_input(call, 2, x.dtype(), {ceil_divide(size, block_size)});
  const Tensor codes = unpack_fields((bytes >> 4) | (bytes << 4), 4, size);
  const Tensor levels =
      constant_list(call.required<int64_t>("quant_type") == 0 ? small_floats : normal_quantiles);
  const Tensor values = take(levels, codes, 0) * per_block(scales, {size}, 0, block_size);
  const Tensor rows = reshape(cast(values, x.dtype()), shape);
  return matmul(x, call.flag("transB", true) ? matrix_transpose(rows) : rows);
}

Results translate_gather_block_quantized(Call& call) {
  const BlockTable table(call);
  const Expr& rows = table.shape[table.gather_axis];
  const Tensor indices = as_int64(call.input(1), "the indices");
  const Tensor is_inside = (indices >= size_value(-rows)) & (indices < size_value(rows));
  const auto chosen = [&](const Tensor& x) {
    return take(x, where(is_inside, indices, 0), table.gather_axis);
  };
  Quantized found = quantized_input(call, 0, 2, 3);
  const DType value_type = found.scale.dtype();
  if (!is_float(value_type)) fail<ArgumentError>("a scale cannot be {}", dtype_name(value_type));
  found.codes = chosen(found.codes);
  if (table.bits < 8) found.codes = unpack_fields(found.codes, table.bits, table.shape.back());
  found.scale = chosen(table.spread(found.scale));
  if (found.zero_point) {
    found.zero_point = chosen(table.spread(table.unpacked_zero_points(*found.zero_point)));
  } else if (table.dtype == DType::UInt8) {
    found.zero_point = scalar_like(found.codes, 1 << (table.bits - 1));
  }
  const Shape trailing(count(table.shape) - 1 - table.gather_axis, 1);
  const Tensor is_kept = reshape(is_inside, joined(shape_of(indices), trailing));
  return cast(where(is_kept, found.values(), 0), value_type);
}

}  // namespace plait::onnx
