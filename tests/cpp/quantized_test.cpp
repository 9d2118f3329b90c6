#include "base/text.h"
#include "ops/core/core.h"
#include "ops/linalg/linear_algebra.h"
#include "ops/quantization/bit_fields.h"
#include "plait/plait.h"
#include "support.h"

namespace plait::testing::quantized_test {
namespace {

using namespace ops;

const Expr rows = Expr::symbol(0, "rows");
const std::vector<Sizes> row_counts{{0}, {1}, {3}, {5}, {31}};

Tensor values(DType dtype, const Sizes& sizes, int seed = 0) {
  return constant(random_values(dtype, sizes, seed));
}
Tensor as_floats(const Tensor& x) { return cast(x, DType::Float32); }
Tensor as_integers(const Tensor& x) { return cast(x, DType::Int32); }

TEST(IntegerProducts, AreExactForEachSignAndKindOfZeroPoint) {
  for (const DType left : {DType::UInt8, DType::Int8}) {
    for (const DType right : {DType::UInt8, DType::Int8}) {
      if (left == right && !is_exhaustive()) continue;
      const Tensor weights = as_integers(values(right, {404, 35}));
      const Tensor zeros = as_integers(values(right, {35}));
      const Definition definition = [&](const Tensors& x) {
        return Tensors{matmul(as_integers(x[0]), weights),
                       matmul(as_integers(x[0]) - as_integers(x[1]), weights - zeros)};
      };
      const std::vector<TensorType> types{{left, {rows, 404}}, {left, {rows, 1}}};
      check_on_every_target(types, definition, {{1}, {7}}, 0);
      EXPECT_LT(weight_bytes(plan_of(types, definition)), 2 * 404 * 64);
    }
  }
}

TEST(IntegerProducts, DoNotSaturateAtTheEndsOfTheRange) {
  const Definition definition = [](const Tensors& x) {
    return Tensors{matmul(x[0] | 255, full({64, 40}, 127, DType::Int8), DType::Int32),
                   matmul(x[0] | 255, values(DType::Int8, {64, 40}) & -128, DType::Int32)};
  };
  check_on_every_target({{DType::UInt8, {rows, 64}}}, definition, {{1}, {13}}, 0);
}

TEST(IntegerProducts, AreNotUsedForFloatsThatWouldOverflowThem) {
  constexpr int64_t depth = 16384;
  const Array zeros = Array::uninitialized(DType::Int8, {2});
  std::fill_n(zeros.data(), 2, std::byte{0x80});
  const Tensor lowest = as_floats(constant(zeros));
  const Tensor weights = as_floats(values(DType::UInt8, {depth, 2}) | 255) - lowest;
  const Definition definition = [&](const Tensors& x) {
    return Tensors{matmul(as_floats(x[0] | 255) - as_floats((x[1] & 0) | -128), weights)};
  };
  check_on_every_target({{DType::UInt8, {1, depth}}, {DType::Int8, {}}}, definition, {Sizes()});
}

TEST(IntegerProducts, ServeAConvolutionOfDequantisedOperandsWithPadding) {
  const Tensor filters =
      as_floats(values(DType::Int8, {20, 8, 3, 3})) * abs(values(DType::Float32, {20, 1, 1, 1}));
  const Definition definition = [&](const Tensors& x) {
    const Tensor image = (as_floats(x[0]) - as_floats(x[1])) * 0.03;
    return Tensors{conv2d(image, filters, {}, {.padding = {{1}}})};
  };
  const std::vector<TensorType> types{{DType::UInt8, {1, 8, rows, 5}}, {DType::UInt8, {}}};
  check_on_every_target(types, definition, {{1}, {6}});
  const Plan plan = plan_of(types, definition);
  const auto is_wide = [](const PlanBuffer& buffer) {
    return buffer.type.dtype == DType::Float32 &&
           element_count(buffer.type.shape).bounds().high > 32;
  };
  // The result, before and after it is put in order.
  EXPECT_LE(std::ranges::count_if(plan.buffers, is_wide), 2);
}

/// A [depth, columns] view of a parameter with a row for each block.
Tensor spread(const Tensor& parameter, int64_t depth, int64_t block) {
  const Shape shape{depth, shape_of(parameter)[1]};
  const Indices at = identity_indices(shape);
  return reindex(parameter, shape, {floor_divide(at[0], block), at[1]});
}

void expect_packed(const Tensor& codes, int bits, int64_t block, DType dtype = DType::Float32) {
  const int64_t depth = shape_of(codes)[0].offset();
  const int64_t columns = shape_of(codes)[1].offset();
  const Sizes blocks{(depth + block - 1) / block, columns};
  const Tensor zeros = spread(as_floats(values(DType::UInt8, blocks) & 3), depth, block);
  const Tensor weights =
      cast((as_floats(codes) - zeros) * spread(values(DType::Float32, blocks) / 64, depth, block),
           dtype);
  const std::vector<TensorType> types{{dtype, {rows, depth}}};
  const Definition definition = [&](const Tensors& x) { return Tensors{matmul(x[0], weights)}; };
  SCOPED_TRACE(text("{} bits in blocks of {}", bits, block));
  check_on_every_target(types, definition, row_counts, is_half(dtype) ? 1e-3 : 1e-5);
  EXPECT_LE(weight_bytes(plan_of(types, definition)), 64 * (depth * bits / 8 + blocks[0] * 5));
}

TEST(QuantisedWeights, StayPackedInFieldsAlongEitherAxis) {
  expect_packed(swapaxes(unpack_fields(values(DType::UInt8, {35, 72}), 4, 144), 0, 1), 4, 32);
  expect_packed(swapaxes(unpack_fields(values(DType::UInt8, {35, 32}), 2, 128), 0, 1), 2, 16,
                DType::Float16);
  expect_packed(unpack_fields(values(DType::UInt8, {96, 18}), 4, 35), 4, 96);
  expect_packed(values(DType::Int8, {96, 35}) >> 4, 4, 16);
}

TEST(QuantisedWeights, StayBytesWhereFieldsDoNotFit) {
  expect_packed(values(DType::Int8, {101, 35}), 8, 101);
  expect_packed(values(DType::UInt8, {101, 35}) & 15, 8, 20);
}

TEST(QuantisedWeights, StayPackedWhenJitCapturesThem) {
  const Tensor original = values(DType::Float32, {48, 256});
  const Tensor scales = abs(values(DType::Float32, {48, 8})) + 0.1;
  const Tensor codes = quantize(original, scales, {}, DType::Int4, -1, 32);
  const auto weights = [&] { return matrix_transpose(dequantize(codes, scales, {}, -1, 32)); };
  const Compiled layer = jit([&](const Tensors& x) { return Tensors{matmul(x[0], weights())}; });
  const Tensor x = values(DType::Float32, {5, 256});
  const Tensor expected = matmul(x, weights());
  EXPECT_LT((max(abs(layer({x})[0] - expected)) / max(abs(expected))).item<float>(), 1e-5);
  EXPECT_EQ(layer.explain({x}).find("expanded"), std::string::npos);
  const Definition definition = [&](const Tensors& all) {
    return Tensors{matmul(all[0], weights())};
  };
  EXPECT_LE(weight_bytes(plan_of({type_of(x)}, definition)), 64 * (256 / 2 + 8 * 4));
}

TEST(HalfWeights, StayHalfInAProductOfFloats) {
  for (const DType dtype : {DType::Float16, DType::BFloat16}) {
    const Tensor weights = as_floats(values(dtype, {101, 35}));
    const Definition definition = [&](const Tensors& x) { return Tensors{matmul(x[0], weights)}; };
    check_on_every_target({{DType::Float32, {rows, 101}}}, definition, row_counts);
    EXPECT_LE(weight_bytes(plan_of({{DType::Float32, {rows, 101}}}, definition)), 101 * 64 * 2);
  }
}

}  // namespace
}  // namespace plait::testing::quantized_test
