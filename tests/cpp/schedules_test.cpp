#include "autodiff/reverse.h"
#include "backends/cpu/backend.h"
#include "base/text.h"
#include "compiler/planner.h"
#include "ops/attention.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/linear_algebra.h"
#include "ops/reductions.h"
#include "ops/views.h"
#include "passes/passes.h"
#include "plait/activations.h"
#include "support.h"

// Sizes large enough to cross the schedules' block boundaries, which random graphs stay below.

namespace plait::testing::schedules_test {
namespace {

using namespace ops;

const Expr rows = Expr::symbol(0, "rows");
const Expr depth = Expr::symbol(1, "depth");
const Expr columns = Expr::symbol(2, "columns");

void check_on_every_target(const std::vector<TensorType>& types, const Definition& definition,
                           const std::vector<Sizes>& cases, double tolerance = 1e-5) {
  for (cpu::Target target : emulated_targets()) {
    target.level1_bytes = 4096;
    target.level2_bytes = 16384;
    CompiledFunction function = compile(types, definition, target);
    for (const Sizes& symbols : cases) {
      SCOPED_TRACE(text("{}-byte vectors, sizes {}", target.vector_bytes, join(symbols)));
      int seed = 0;
      const std::vector<Array> inputs = map_each(types, [&](const TensorType& type) {
        const Array floats = random_floats(evaluate(type.shape, symbols), ++seed);
        Array array = Array::uninitialized(type.dtype, floats.sizes);
        for (int64_t n = 0; n < array.size(); ++n) {
          floats.at(n).cast(type.dtype).store(array.data(), n);
        }
        return array;
      });
      expect_matches_reference(function, types, definition, inputs, tolerance);
    }
  }
}

TEST(Contraction, CoversEveryCountOfRowsWithPackedWeights) {
  const Tensor weights = constant(random_floats({101, 35}, 0));
  std::vector<Sizes> cases{{67}, {130}};
  for (int64_t count = 0; count <= 26; ++count) cases.push_back({count});
  check_on_every_target(
      {{DType::Float32, {rows, 101}}},
      [&](const Tensors& x) { return Tensors{relu(matmul(x[0], weights))}; }, cases);
}

TEST(Contraction, PacksARightOperandThatIsAnInput) {
  for (const DType dtype : {DType::Float32, DType::Float64, DType::Float16, DType::Int32}) {
    check_on_every_target(
        {{dtype, {2, rows, depth}}, {dtype, {2, columns, depth}}},
        [](const Tensors& x) { return Tensors{matmul(x[0], swapaxes(x[1], 1, 2))}; },
        {{1, 1, 1}, {3, 0, 2}, {31, 131, 33}, {7, 48, 64}}, is_half(dtype) ? 1e-3 : 1e-5);
  }
}

TEST(Contraction, PacksALeftOperandThatIsTransposedOrPadded) {
  const Tensor weights = constant(random_floats({70, 35}, 0));
  const Definition definition = [&](const Tensors& x) {
    const Tensor left = swapaxes(x[0], 0, 1);
    const Tensor padded = pad(narrow(left, 1, 0, 66), {1, 3}, {2, 1}, scalar_like(left, 2));
    return Tensors{matmul(left, x[1]), matmul(padded, weights)};
  };
  check_on_every_target({{DType::Float32, {depth, rows}}, {DType::Float32, {depth, columns}}},
                        definition, {{1, 66, 1}, {139, 71, 17}, {7, 66, 147}});
}

TEST(Contraction, StartsEverySliceOfAPackedOperandOnAWholeVector) {
  const std::vector<TensorType> types{{DType::Float16, {7, 48}}, {DType::Float16, {48, 5}}};
  const Definition definition = [](const Tensors& x) { return Tensors{matmul(x[0], x[1])}; };
  check_on_every_target(types, definition, {Sizes()}, 1e-3);
}

TEST(Attention, BackwardRunsOverSeveralBlocksOfKeysAndQueries) {
  for (const DType dtype : {DType::Float32, DType::Float64, DType::Float16}) {
    const Definition forward = [](const Tensors& x) {
      const auto score = [](const Tensor& products, const Tensors& extras) {
        const Shape& shape = shape_of(products);
        // The first queries see no key.
        const Tensor is_seen = less(iota(shape, Expr::index(2, shape[2]) + 1), positions(shape, 1));
        return where(is_seen, tanh(products * 0.5) + extras[0], scalar_like(products, -INFINITY));
      };
      return Tensors{attention({x[0], x[1], x[2], {x[3]}}, score, UndefinedRow::ZeroIfMasked)};
    };
    const std::vector<TensorType> types{{dtype, {2, rows, 7}},
                                        {dtype, {2, 7, depth}},
                                        {dtype, {2, depth, columns}},
                                        {dtype, {rows, depth}},
                                        {dtype, {2, rows, columns}}};
    const Definition backward = [&](const Tensors& x) {
      const Function function = trace(part(types, 0, 4), forward);
      return part(pull_back(function, part(x, 0, 4), {x[4]}, {true, true, true, false}), 0, 3);
    };
    check_on_every_target(types, backward, {{1, 1, 1}, {2, 0, 3}, {67, 53, 18}},
                          is_half(dtype) ? 1e-2 : 1e-5);
    if (!is_exhaustive()) break;
  }
}

TEST(Attention, SkipsTheKeysThatACausalMaskHides) {
  Array values = random_floats({200, 4}, 1);
  Scalar::from_real(NAN, DType::Float32).store(values.data(), values.size() - 1);
  CompiledFunction function = compile({values.type(), values.type()}, [](const Tensors& x) {
    return Tensors{scaled_dot_product_attention(x[0], x[0], x[1], {}, true)};
  });
  const std::vector<Array> inputs{random_floats({200, 4}, 2), values};
  const auto call = function.prepare_call(inputs);
  const Array mixed = call.executable->run(inputs, call.symbols, {})[0];
  EXPECT_FALSE(std::isnan(mixed.at(3).real()));
  EXPECT_TRUE(std::isnan(mixed.at(mixed.size() - 1).real()));
}

TEST(Attention, RunsOverSeveralBlocksOfKeysAndQueries) {
  for (const DType dtype : {DType::Float32, DType::Float64, DType::BFloat16}) {
    const Definition definition = [](const Tensors& x) {
      const auto score = [](const Tensor& products, const Tensors& extras) {
        return products * 0.5 + extras[0];
      };
      return Tensors{attention({x[0], x[1], x[2], {x[3]}}, score, UndefinedRow::NaN)};
    };
    check_on_every_target({{dtype, {2, rows, 7}},
                           {dtype, {2, 7, depth}},
                           {dtype, {depth, columns}},
                           {dtype, {rows, depth}}},
                          definition, {{1, 1, 1}, {2, 0, 3}, {35, 201, 13}, {16, 96, 32}},
                          is_half(dtype) ? 1e-2 : 1e-5);
  }
}

TEST(Attention, SharesAMaskThatIsStoredInItsOwnOrder) {
  const Definition definition = [](const Tensors& x) {
    const Tensor mask = exp(x[1]);
    const auto score = [](const Tensor& products, const Tensors& extras) {
      return products - extras[0];
    };
    const Tensor first =
        attention({x[0], swapaxes(x[0], 1, 2), x[0], {mask}}, score, UndefinedRow::NaN);
    return Tensors{
        attention({first, swapaxes(x[0], 1, 2), first, {mask}}, score, UndefinedRow::NaN)};
  };
  const std::vector<TensorType> types{{DType::Float32, {2, rows, 5}},
                                      {DType::Float32, {rows, rows}}};
  check_on_every_target(types, definition, {{1}, {37}});
  const Draft draft = draft_plan(fuse(simplify(trace(types, definition))));
  EXPECT_EQ(join(draft.requests.at(0).strides.back()), "1, rows");
}

TEST(Attention, CompilesToTheSameAmountOfCodeAtAnyWidth) {
  const auto lines_of_code = [](int64_t width) {
    const Function function =
        trace({{DType::Float32, {8, 8}}, {DType::Float32, {8, width}}}, [](const Tensors& x) {
          const auto score = [](const Tensor& products, const Tensors&) { return products; };
          return Tensors{attention({x[0], x[0], x[1], {}}, score, UndefinedRow::NaN)};
        });
    const auto source =
        cpu::make_backend(cpu::host_target())->schedule(draft_plan(fuse(function)).requests.at(0));
    return std::ranges::count(source->identity(), '\n');
  };
  EXPECT_LT(lines_of_code(int64_t{3} << 40), 2 * lines_of_code(48));
}

TEST(Rows, SumsLongRowsAndColumnsInBlocks) {
  check_on_every_target({{DType::Float32, {rows, depth}}},
                        [](const Tensors& x) {
                          return Tensors{sum_over(x[0], {0}), x[0] - mean_over(x[0], {1}),
                                         sum_over(abs(x[0]), {0, 1})};
                        },
                        {{3, 9001}, {700, 19}});
}

TEST(Rows, SumsWideColumnsSeveralVectorsAtATime) {
  check_on_every_target({{DType::Float32, {rows, 1031}}},
                        [](const Tensors& x) { return Tensors{sum_over(x[0], {0})}; }, {{0}, {9}});
}

TEST(Rows, ReduceALargeTensorInSeveralTasks) {
  const std::vector<TensorType> types{{DType::Float32, {rows}}, {DType::Float32, {9001, 9}}};
  const Definition definition = [](const Tensors& x) {
    return Tensors{sum_over(abs(x[0]), {0}), max_over(x[1], {0, 1}), sum_over(abs(x[1]), {0})};
  };
  check_on_every_target(types, definition, {{0}, {17}, {40001}});
  const Function split = split_reductions(simplify(trace(types, definition)));
  EXPECT_EQ(draft_plan(fuse(split)).requests.size(), 6U);
}

std::string assembly_for(const cpu::Target& target) {
  const std::shared_ptr<const Backend> backend = cpu::make_backend(target);
  const Function function =
      trace({{DType::Float32, {rows, 256}}, {DType::Float32, {256, 256}}},
            [](const Tensors& x) { return Tensors{gelu(matmul(x[0], x[1]))}; });
  std::string assembly;
  backend->schedule(draft_plan(fuse(simplify(function))).requests.at(0))
      ->compile([&](std::string_view extension, std::string_view contents) {
        if (extension == "s") assembly = contents;
      });
  return assembly;
}

int lines_with(const std::string& assembly, std::string_view instruction,
               std::string_view operand) {
  std::istringstream lines(assembly);
  int found = 0;
  for (std::string line; std::getline(lines, line);) {
    if (line.find(instruction) != std::string::npos && line.find(operand) != std::string::npos) {
      ++found;
    }
  }
  return found;
}

TEST(Targets, GetTheirOwnVectorInstructionsAndNoCalls) {
  const std::string avx2 = assembly_for(foreign_targets()[0]);
  EXPECT_GE(lines_with(avx2, "vfmadd", "%ymm"), 12 * 4);
  EXPECT_EQ(lines_with(avx2, "\tcall", ""), 0);
  const std::string avx512 = assembly_for(foreign_targets()[1]);
  EXPECT_GE(lines_with(avx512, "vfmadd", "%zmm"), 24 * 4);
  EXPECT_EQ(lines_with(avx512, "\tcall", ""), 0);
  const std::string neon = assembly_for(foreign_targets()[2]);
  EXPECT_GE(lines_with(neon, "fmla", ".4s"), 24 * 4);
  EXPECT_EQ(lines_with(neon, "\tbl\t", ""), 0);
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
}  // namespace plait::testing::schedules_test
