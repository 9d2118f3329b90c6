#include "base/text.h"
#include "compiler/devices.h"
#include "gpu_support.h"
#include "ops/core/core.h"
#include "ops/quantization/bit_fields.h"
#include "plait/plait.h"

// Narrow weights stay packed on a GPU, and their products match the CPU's at any number of rows.

namespace plait::testing::gpu_gemv_test {
namespace {

Tensor drawn(DType dtype, const Sizes& sizes) { return constant(random_values(dtype, sizes, 0)); }
Tensor wide(const Tensor& x) { return ops::cast(x, DType::Float32); }

/// As MatMulNBits stores them: a row of bytes for each column.
Tensor fields(int bits, int64_t depth, int64_t columns) {
  const Tensor bytes = drawn(DType::UInt8, {columns, depth * bits / 8});
  return swapaxes(ops::unpack_fields(bytes, bits, depth), 0, 1);
}

/// A view with the shape of `codes`, of values that each serve `block` steps.
Tensor per_block(const Tensor& codes, int64_t block, DType dtype) {
  Sizes sizes = evaluate(shape_of(codes), {});
  Indices at = identity_indices(shape_of(codes));
  sizes.rbegin()[1] = (sizes.rbegin()[1] + block - 1) / block;
  at.rbegin()[1] = floor_divide(at.rbegin()[1], block);
  return reindex(wide(drawn(dtype, sizes)), shape_of(codes), at);
}

class GpuGemv : public GpuTest {
 protected:
  /// With the device's libraries, which take over from the GEMV at 17 rows.
  void expect_packed(const Tensor& weights, int most_bits) const {
    const DType dtype = weights.dtype();
    Shape shape = shape_of(weights);
    shape.back() = shape.rbegin()[1];
    shape.rbegin()[1] = Expr::symbol(0, "rows");
    const std::vector<TensorType> types{{dtype, shape}, {dtype, {shape_of(weights).back()}}};
    const Definition definition = [&](const Tensors& x) {
      return Tensors{relu(matmul(x[0], weights) + x[1])};
    };
    CompiledFunction function(
        signature_of(types), [&](Tracer& tracer) { return definition(tracer.inputs()); },
        backend_for({GetParam(), {.strict = true}}), 2);
    CompiledFunction oracle = compile(types, definition);
    for (const int64_t rows : {1, 0, 3, 16, 17}) {
      SCOPED_TRACE(text("{}, {} rows", type_of(weights), rows));
      const std::vector<Array> inputs = map_each(types, [&](const TensorType& type) {
        return random_values(type.dtype, evaluate(type.shape, Sizes{rows}), 1);
      });
      expect_matches(function, inputs, oracle(inputs), is_half(dtype) ? 1e-2 : 1e-4);
      EXPECT_LE(weight_bytes(function.prepare_call(inputs).executable->plan()) * 8,
                element_count(shape_of(weights)).offset() * most_bits);
    }
  }
};

TEST_P(GpuGemv, FieldsWithAConstantZeroPoint) {
  const Tensor codes = fields(4, 1056, 35);
  expect_packed(ops::cast((wide(codes) - 8) * per_block(codes, 32, DType::Float16), DType::Float16),
                5);
}

TEST_P(GpuGemv, FieldsWithAZeroPointForEachBlock) {
  for (const auto& [bits, zero_type] : {std::pair(2, DType::UInt8), {4, DType::Float32}}) {
    const Tensor codes = fields(bits, 384, 68);
    const Tensor centred = wide(codes) - per_block(codes, 64, zero_type);
    expect_packed(centred * per_block(codes, 64, DType::Float32), bits + 1);
  }
}

TEST_P(GpuGemv, SignedFieldsInABatch) {
  const Tensor codes = drawn(DType::Int8, {2, 256, 40}) >> 4;
  expect_packed(wide(codes) * per_block(codes, 32, DType::Float32), 5);
}

TEST_P(GpuGemv, BytesOfEitherSign) {
  for (const auto& [dtype, depth] : {std::pair(DType::Int8, 512), {DType::UInt8, 301}}) {
    const Tensor codes = drawn(dtype, {depth, 67});
    const Tensor centred = wide(codes) - per_block(codes, depth, dtype);
    expect_packed(centred * per_block(codes, depth, DType::Float32), 9);
  }
}

TEST_P(GpuGemv, HalvesInAProductOfFloats) {
  expect_packed(wide(drawn(DType::Float16, {4098, 9})), 22);
  expect_packed(wide(drawn(DType::BFloat16, {131, 132})), 16);
}

INSTANTIATE_TEST_SUITE_P(On, GpuGemv, gpu_kinds(), kind_name);

}  // namespace
}  // namespace plait::testing::gpu_gemv_test
