#include "ops/quantization/packed_matrix.h"

#include <random>

#include "backends/cpu/backend.h"
#include "compiler/planner.h"
#include "ops/core/core.h"
#include "passes/passes.h"
#include "plait/plait.h"
#include "support.h"

namespace plait::testing::packed_matrix_test {
namespace {

using namespace ops;

const Expr rows = Expr::symbol(0, "rows");

/// Every field is random, but for the block's own floats, which must be finite.
PackedMatrix random_matrix(std::string_view name, const Sizes& sizes) {
  const QuantizationFormat& format = *QuantizationFormat::of_blocks(name);
  std::vector<std::byte> blocks(row_bytes(format, checked_byte_count(DType::UInt8, sizes)));
  std::mt19937 random(sizes[0]);
  std::ranges::generate(blocks, [&] { return static_cast<std::byte>(random()); });
  for (size_t start = 0; start < blocks.size(); start += format.block_bytes) {
    for (const BlockScale& scale : {format.scales, format.minimums}) {
      if (!scale.exists()) continue;
      const bool is_half = scale.type == DType::Float16;
      blocks[start + scale.start + (is_half ? 1 : 0)] = is_half ? std::byte{0x30} : std::byte{125};
    }
  }
  return PackedMatrix::from_blocks(blocks, name, sizes);
}

/// Whole numbers with 127 in each run are their own int8 codes, so the reference agrees.
Tensor exact_activations(const Tensor& x) {
  return where(remainder(positions(shape_of(x), 1), 32) == 3, 127, clip(round(x * 90), -127, 127));
}

TEST(PackedProducts, AgreeWithTheirDefinitionForEachKindOfDotProduct) {
  std::vector<std::string_view> names{"q5_0", "q8_0", "q2_k", "iq4_nl"};
  if (is_exhaustive()) names = joined(names, {"q4_0", "q4_k", "q6_k", "iq4_xs", "mxfp4", "q1_0"});
  for (const std::string_view name : names) {
    SCOPED_TRACE(name);
    const PackedMatrix matrix = random_matrix(name, {19, 256});
    const Definition definition = [&](const Tensors& x) {
      return Tensors{matrix.multiply(exact_activations(x[0]))};
    };
    check_on_every_target({{DType::Float32, {rows, 256}}}, definition, {{1}, {11}});
  }
}

/// The instruction is spelled out on other processors, so this checks what is built around it.
TEST(PackedProducts, HaveTheSameBitsFromProductsOfSmallMatrices) {
  cpu::Target with_matrices = emulated_targets()[2];
  with_matrices.has_matrix_product = true;
  for (const std::string_view name : {"q8_0", "q6_k"}) {
    const PackedMatrix matrix = random_matrix(name, {19, 256});
    const Definition definition = [&](const Tensors& x) { return Tensors{matrix.multiply(x[0])}; };
    const auto results =
        map_each(std::array{emulated_targets()[2], with_matrices}, [&](const cpu::Target& target) {
          return compile({{DType::Float32, {rows, 256}}}, definition,
                         target)(std::array{random_floats({5, 256}, 0)})[0];
        });
    EXPECT_TRUE(std::ranges::equal(results[0].bytes(), results[1].bytes())) << name;
  }
}

TEST(PackedProducts, TakeFloatsAndChoicesOfMatrices) {
  const PackedMatrix stack = pack_matrices({constant(random_floats({3, 17, 37}, 0))})[0];
  const Definition definition = [&](const Tensors& x) {
    return Tensors{stack.multiply(x[0], remainder(x[1], 3))};
  };
  check_on_every_target({{DType::Float32, {rows, 37}}, {DType::Int64, {rows}}}, definition,
                        {{0}, {1}, {30}});
}

TEST(PackedProducts, UseEachProcessorsOwnInstructions) {
  const PackedMatrix matrix = random_matrix("iq4_nl", {16, 32});
  const Tensor x = input("x", {DType::Float32, {5, 32}});
  const Function product = simplify({{x}, {matrix.multiply(x)}});
  const std::array<std::array<const char*, 2>, 4> expected{
      {{"vpmaddubsw", "vpshufb"}, {"vpdpbusd", "vpshufb"}, {"sdot", "tbl"}, {"smmla", "sdot"}}};
  const std::vector<cpu::Target> targets = joined(
      foreign_targets(), {cpu::native_target("aarch64-linux-gnu", "neoverse-v1",
                                             {{"neon", true}, {"dotprod", true}, {"i8mm", true}})});
  for (int n = 0; n < count(expected); ++n) {
    const std::shared_ptr<const Backend> backend = cpu::make_backend(targets[n]);
    const Draft draft = draft_plan(fuse(product, std::bind_front(&Backend::claims, backend)));
    std::string assembly;
    backend->schedule(draft.requests[0])->compile([&](std::string_view kind, std::string_view all) {
      if (kind == "s") assembly = all;
    });
    for (const char* name : expected[n]) EXPECT_NE(assembly.find(name), std::string::npos) << name;
  }
}

TEST(PagedAttention, AgreesWithItsDefinitionOnEveryTarget) {
  const Tensor table({1, 2}, std::vector<int64_t>{2, 0});
  const Tensor starts({1}, std::vector<int64_t>{59});
  const Definition definition = [&](const Tensors& x) {
    return Tensors{paged_attention(x[0], x[1], x[1], {x[2], x[3]}, table, starts).first};
  };
  check_on_every_target({{DType::Float32, {1, rows, 3, 5}},
                         {DType::Float32, {1, rows, 1, 5}},
                         {DType::Float16, {3, 1, 5, kv_page_size}},
                         {DType::Float16, {3, 1, kv_page_size, 5}}},
                        definition, {{1}, {19}});
}

}  // namespace
}  // namespace plait::testing::packed_matrix_test
