#include <regex>

#include "backends/cpu/backend.h"
#include "base/text.h"
#include "compiler/planner.h"
#include "graph/traversal.h"
#include "ops/core/core.h"
#include "ops/linalg/linear_algebra.h"
#include "passes/passes.h"
#include "plait/activations.h"
#include "plait/attention.h"
#include "plait/convolution.h"
#include "support.h"

// What is emitted for AVX2, AVX-512 and NEON, whichever of them the host has.

namespace plait::testing::instructions_test {
namespace {

using namespace ops;
using Lines = std::vector<std::string>;

const Expr rows = Expr::symbol(0, "rows");

/// Of the last kernel that has this schedule.
Lines assembly_for(const cpu::Target& target, const TensorType& type,
                   const std::function<Tensor(const Tensor&)>& definition,
                   Schedule schedule = Schedule::Contraction) {
  const std::shared_ptr<const Backend> backend = cpu::make_backend(target);
  const Assumptions assumptions(std::nullopt);
  const Function traced =
      trace({type}, [&](const Tensors& x) { return Tensors{definition(x[0])}; });
  const Function laid_out = with_packed_weights(*backend, simplify(traced));
  const Claims claims = std::bind_front(&Backend::claims, backend);
  const Function lowered = simplify(
      decompose(laid_out, [&](const Composite& whole) { return claims(whole).has_value(); }));
  // Packing is left to constant folding, so its results stand as inputs.
  const TensorSet fixed = independent_of_inputs(lowered);
  Tensors inputs = lowered.inputs;
  const Function rest =
      rewrite(lowered, [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
        if (node.as<Contract>() == nullptr || !fixed.contains(node.inputs[1])) return std::nullopt;
        Tensors operands = renamed(node.inputs);
        for (int n = 1; n < count(operands); ++n)
          operands[n] = inputs.emplace_back(input("", type_of(operands[n])));
        return node.with_inputs(operands);
      });
  Lines lines;
  for (const kernel::Request& request : draft_plan(fuse({inputs, rest.outputs}, claims)).requests) {
    if (request.group.schedule != schedule) continue;
    backend->schedule(request)->compile([&](std::string_view extension, std::string_view contents) {
      if (extension != "s") return;
      lines.clear();
      std::istringstream stream{std::string(contents)};
      for (std::string line; std::getline(stream, line);) lines.push_back(line);
    });
  }
  return lines;
}

int matches(const Lines& lines, const std::string& pattern) {
  const std::regex expression(pattern);
  return static_cast<int>(std::ranges::count_if(
      lines, [&](const std::string& line) { return std::regex_search(line, expression); }));
}

/// The loops that hold no other: each runs from a label to a branch back to it.
std::vector<Lines> inner_loops(const Lines& lines) {
  std::vector<Lines> loops;
  std::string label;
  Lines block;
  for (const std::string& line : lines) {
    if (line.starts_with(".LBB")) {
      label = line.substr(0, line.find(':'));
      block.clear();
    }
    block.push_back(line);
    if (!label.empty() && line.ends_with("\t" + label)) loops.push_back(block);
  }
  return loops;
}

/// `instructions` has a pattern for each foreign target.
void expect_full_tiles(const TensorType& type,
                       const std::function<Tensor(const Tensor&)>& definition,
                       const std::array<std::string, 3>& instructions,
                       Schedule schedule = Schedule::Contraction) {
  // The steps of a pass times the sums of a tile.
  constexpr std::array passes{4 * 12, 4 * 16, 2 * 24};
  for (int n = 0; n < count(instructions); ++n) {
    const cpu::Target target = foreign_targets()[n];
    SCOPED_TRACE(target.processor);
    const Lines assembly = assembly_for(target, type, definition, schedule);
    // Only a poll for a cancellation calls anything, and it does so through a pointer.
    EXPECT_EQ(matches(assembly, "\t(callq?|bl)\t[^*]"), 0);
    const std::vector<Lines> loops = inner_loops(assembly);
    const auto multiplications = [&](const Lines& loop) { return matches(loop, instructions[n]); };
    // An epilogue or a decoding may have as many by chance, but has plain multiplications too.
    const auto is_tile = [&](const Lines& loop) {
      return multiplications(loop) == passes[n] && matches(loop, "vmulps|fmul") == 0;
    };
    ASSERT_TRUE(std::ranges::any_of(loops, is_tile));
    for (const Lines& loop : loops) {
      if (!is_tile(loop)) continue;
      EXPECT_EQ(matches(loop, R"(%[xyz]mm.*\(%rsp\)|\(%rsp\).*%[xyz]mm|\t[qds]\d+,.*\[sp)"), 0)
          << join(loop, "\n");
    }
  }
}

const std::array<std::string, 3> float_instructions{"vfmadd.*%ymm", "vfmadd.*%zmm", "fmla.*4s"};

Tensor weights(DType dtype, const Sizes& sizes) { return constant(random_values(dtype, sizes, 1)); }

TEST(Instructions, OfAProductFillTheRegistersAndDoNotSpill) {
  expect_full_tiles(
      {DType::Float32, {rows, 256}},
      [](const Tensor& x) { return gelu(matmul(x, weights(DType::Float32, {256, 256}))); },
      float_instructions);
  expect_full_tiles(
      {DType::Float32, {rows, 256}}, [](const Tensor& x) { return matmul(x, swapaxes(x, 0, 1)); },
      float_instructions);
}

TEST(Instructions, OfAConvolutionFillTheRegistersAndDoNotSpill) {
  const auto convolve = [](const Tensor& x) {
    return conv2d(x, weights(DType::Float32, {64, 32, 3, 3}), {},
                  {.stride = {2}, .padding = {{1}}});
  };
  expect_full_tiles({DType::Float32, {1, 32, rows, rows}}, convolve, float_instructions);
}

TEST(Instructions, OfAttentionFillTheRegistersAndDoNotSpill) {
  expect_full_tiles(
      {DType::Float32, {4, rows, 64}},
      [](const Tensor& x) { return scaled_dot_product_attention(x, x, x); }, float_instructions,
      Schedule::Attention);
}

TEST(Instructions, OfHalfAndQuantisedWeightsFillTheRegistersAndDoNotSpill) {
  for (const DType dtype : {DType::Float16, DType::Int8}) {
    const auto multiply = [&](const Tensor& x) {
      return matmul(x, cast(weights(dtype, {256, 256}), DType::Float32));
    };
    expect_full_tiles({DType::Float32, {rows, 256}}, multiply, float_instructions);
  }
}

TEST(Instructions, OfAnIntegerProductAreDotProductsThatDoNotSaturate) {
  const auto multiply = [](const Tensor& x) {
    return matmul(x, weights(DType::Int8, {256, 256}), DType::Int32);
  };
  expect_full_tiles({DType::UInt8, {rows, 256}}, multiply,
                    {"vpmaddwd.*%ymm", "vpdpbusd\t.*%zmm", "sdot.*4s"});
  cpu::Target narrow_vnni = foreign_targets()[0];
  narrow_vnni.processor = "alderlake";
  narrow_vnni.dot_product_type = DType::UInt8;
  EXPECT_GE(
      matches(assembly_for(narrow_vnni, {DType::UInt8, {rows, 256}}, multiply), "vpdpbusd\t.*%ymm"),
      12 * 4);
}

TEST(Instructions, OfABFloat16ProductAreDotProductsWhereThoseAreFaster) {
  const auto multiply = [](const Tensor& x) {
    return matmul(x, weights(DType::BFloat16, {256, 256}));
  };
  const auto dot_products = [&](const std::string& name, bool is_amd) {
    const cpu::Target target = cpu::native_target(
        "x86_64-linux-gnu", name, {{"avx512f", true}, {"avx512bf16", true}, {"sse4a", is_amd}});
    return matches(assembly_for(target, {DType::BFloat16, {rows, 256}}, multiply),
                   "vdpbf16ps.*%zmm");
  };
  EXPECT_GE(dot_products("znver4", true), 16 * 4);
  EXPECT_EQ(dot_products("sapphirerapids", false), 0);
}

TEST(Targets, UseNothingThatOnlyTheNameOfAnArmProcessorImplies) {
  const auto uses = [](const cpu::Target& target, const std::string& pattern) {
    const auto mixed = [](const Tensor& x) { return (x * x) ^ x ^ (x + x); };
    return matches(assembly_for(target, {DType::Int64, {rows}}, mixed, Schedule::Rows), pattern) >
           0;
  };
  const std::string triple = "aarch64-linux-gnu";
  const std::string sve = R"(\bz\d+\.)";
  for (const std::string name : {"neoverse-v1", "neoverse-v2"}) {
    EXPECT_TRUE(uses({triple, name, "+neon", 16, 32}, sve));
    const cpu::Target plain = cpu::native_target(triple, name, {{"neon", true}});
    EXPECT_FALSE(uses(plain, sve + "|eor3"));
    EXPECT_EQ(plain.name(), name);
    EXPECT_TRUE(uses(cpu::native_target(triple, name, {{"neon", true}, {"sve", true}}), sve));
  }
  const auto multiply = [](const Tensor& x) {
    return matmul(x, weights(DType::Int8, {64, 64}), DType::Int32);
  };
  const cpu::Target with_dot = cpu::native_target(triple, "neoverse-n1", {{"dotprod", true}});
  EXPECT_GT(matches(assembly_for(with_dot, {DType::UInt8, {rows, 64}}, multiply), "sdot"), 0);
}

#if defined(__x86_64__)
TEST(Targets, TheOldestX86Works) {
  const std::vector<TensorType> types{{DType::Float32, {rows, 19}}};
  const Definition definition = [](const Tensors& x) {
    return Tensors{gelu(matmul(x[0], swapaxes(x[0], 0, 1))),
                   cast(cast(x[0], DType::Float16), DType::Float32),
                   elementwise(MapOp::Round, {x[0]})};
  };
  CompiledFunction function =
      compile(types, definition, {cpu::host_target().triple, "x86-64", "", 16, 16});
  expect_matches_reference(function, types, definition, {random_floats({17, 19}, 1)}, 1e-5);
}
#endif

}  // namespace
}  // namespace plait::testing::instructions_test
