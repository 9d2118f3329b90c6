#include "autodiff/reverse.h"
#include "backends/cpu/backend.h"
#include "backends/cpu/gemm/microkernel.h"
#include "base/text.h"
#include "compiler/planner.h"
#include "ops/attention/attention.h"
#include "ops/core/core.h"
#include "ops/linalg/linear_algebra.h"
#include "passes/passes.h"
#include "plait/activations.h"
#include "plait/convolution.h"
#include "plait/creation.h"
#include "support.h"

// Sizes large enough to cross the schedules' block boundaries, which random graphs stay below.

namespace plait::testing::schedules_test {
namespace {

using namespace ops;

const Expr rows = Expr::symbol(0, "rows");
const Expr depth = Expr::symbol(1, "depth");
const Expr columns = Expr::symbol(2, "columns");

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

TEST(Contraction, ReadsTheOperandOfAFewRowsInEitherOrder) {
  const Definition definition = [](const Tensors& x) {
    return Tensors{relu(matmul(x[0], x[1])), relu(matmul(x[0], swapaxes(x[2], 0, 1)))};
  };
  const auto types = [](DType dtype, const Expr& height) -> std::vector<TensorType> {
    return {{dtype, {height, depth}}, {dtype, {depth, columns}}, {dtype, {columns, depth}}};
  };
  check_on_every_target(
      types(DType::Float32, rows), definition,
      {{1, 1, 1}, {2, 0, 9}, {3, 67, 17}, {4, 4101, 33}, {1, 261, 2051}, {5, 9, 9}});
  check_on_every_target(types(DType::Float64, 2), definition, {{2, 67, 17}});
  check_on_every_target(types(DType::Float16, 3), definition, {{3, 67, 17}}, 1e-3);
}

TEST(Contraction, MultipliesPairsOfBFloat16HoweverTheyLie) {
  constexpr DType half = DType::BFloat16;
  const Tensor weights = constant(random_values(half, {202, 35}, 0));
  const Tensor filters = constant(random_values(half, {9, 6, 3, 3}, 1));
  const Definition definition = [&](const Tensors& x) {
    const auto wide = [](const Tensor& narrow) { return cast(narrow, DType::Float32); };
    return Tensors{matmul(wide(x[0]), wide(weights)),
                   matmul(x[0], x[1]),
                   matmul(x[0], swapaxes(x[2], 0, 1)),
                   matmul(swapaxes(x[1], 0, 1), x[1]),
                   matmul(x[0], narrow(x[1], 1, 0, 1)),
                   conv2d(x[3], filters, {}, {.padding = {.before = {1}}})};
  };
  const std::vector<TensorType> types{
      {half, {rows, 202}}, {half, {202, depth}}, {half, {depth, 202}}, {half, {1, 6, 5, depth}}};
  // Where the host lacks the instruction, it is spelled out.
  cpu::Target target = with_tiny_caches(cpu::host_target());
  target.has_bfloat16_dot_product = true;
  CompiledFunction function = compile(types, definition, target);
  for (const Sizes& symbols : {Sizes{1, 1}, Sizes{9, 17}, Sizes{53, 67}}) {
    const auto inputs = map_each(sequence(0, 4), [&](int n) {
      return random_values(half, evaluate(types[n].shape, symbols), n);
    });
    expect_matches_reference(function, types, definition, inputs, 1e-2);
  }
}

TEST(Contraction, OfBFloat16KeepsSubnormalOperandsAndSums) {
  const auto filled = [](const Sizes& shape, double last) {
    Array array = Array::uninitialized(DType::BFloat16, shape);
    for (int64_t n = 0; n < array.size(); ++n)
      Scalar::from_real(n == array.size() - 1 ? last : 0, DType::BFloat16).store(array.data(), n);
    return array;
  };
  for (const auto& [left, right] : {std::pair{-130, 100}, {100, -130}, {-65, -65}}) {
    const Array weights = filled({70, 35}, std::ldexp(1, right));
    const GraphBuilder build = [&](Tracer& tracer) {
      const Tensors& x = tracer.inputs();
      return Tensors{matmul(x[0], constant(weights)), matmul(x[0], x[1])};
    };
    CompiledFunction function(signature_of({{DType::BFloat16, {rows, 70}}, weights.type()}), build,
                              cpu::make_backend(cpu::host_target()), 1);
    for (const int64_t height : {1, 4, 16, 19}) {
      const std::array inputs{filled({height, 70}, std::ldexp(1, left)), weights};
      for (const Array& product : function(inputs))
        EXPECT_EQ(product.at(product.size() - 1).real(), std::ldexp(1, left + right));
    }
  }
}

TEST(Contraction, RoundsFloat32ToBFloat16OnlyOnRequest) {
  const TensorType type{DType::Float32, {16, 16}};
  const GraphBuilder build = [](Tracer& tracer) {
    return Tensors{matmul(tracer.inputs()[0], eye(16, 16, 0, DType::Float32) + tracer.inputs()[1])};
  };
  Array zero = Array::uninitialized(DType::Float32, {});
  Scalar::from_real(0, DType::Float32).store(zero.data(), 0);
  const std::vector<Array> inputs{random_floats({16, 16}, 0), zero};
  const Scalar first = inputs[0].at(0);
  for (const bool has_instruction : {false, true}) {
    for (const bool is_allowed : {false, true}) {
      cpu::Target target = cpu::host_target();
      target.has_bfloat16_dot_product = has_instruction;
      CompiledFunction function(signature_of({type, zero.type()}), build,
                                cpu::make_backend(target, is_allowed), 1);
      EXPECT_EQ(function(inputs)[0].at(0).real(),
                (has_instruction && is_allowed ? first.cast(DType::BFloat16) : first).real());
    }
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

TEST(Contraction, SumsADeepProductWithASmallResultInParts) {
  const Definition definition = [](const Tensors& x) {
    return Tensors{relu(matmul(swapaxes(x[0], -1, -2), x[1]))};
  };
  const std::vector<TensorType> types{{DType::Float32, {2, 3605, 19}},
                                      {DType::Float32, {3605, 33}}};
  EXPECT_EQ(schedules_in(plan_of(types, definition)), "contraction rows");
  check_on_every_target(types, definition, {Sizes()});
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

TEST(Attention, BackwardDividesALongHeadAndKeepsItsBits) {
  const Definition forward = [](const Tensors& x) {
    const auto causal = [](const Tensor& products, const Tensors& /*extras*/) {
      const Shape& shape = shape_of(products);
      return where(positions(shape, 2) <= positions(shape, 1), products,
                   scalar_like(products, -INFINITY));
    };
    return Tensors{attention({x[0], x[1], x[2], {}}, causal, UndefinedRow::ZeroIfMasked)};
  };
  const std::vector<TensorType> types{{DType::Float32, {1, rows, 7}},
                                      {DType::Float32, {1, 7, depth}},
                                      {DType::Float32, {1, depth, 9}},
                                      {DType::Float32, {1, rows, 9}}};
  const Definition backward = [&](const Tensors& x) {
    return pull_back(trace(part(types, 0, 3), forward), part(x, 0, 3), {x[3]}, {true, true, true});
  };
  CompiledFunction alone = compile(types, backward, cpu::host_target(), 1);
  CompiledFunction shared = compile(types, backward, cpu::host_target(), 3);
  for (const Sizes& symbols : {Sizes{300, 300}, Sizes{5, 200}, Sizes{210, 100}}) {
    const auto inputs = map_each(
        sequence(0, 4), [&](int n) { return random_floats(evaluate(types[n].shape, symbols), n); });
    expect_matches_reference(shared, types, backward, inputs, 1e-5);
    const std::vector<Array> expected = alone(inputs);
    const std::vector<Array> found = shared(inputs);
    for (int n = 0; n < 3; ++n) EXPECT_TRUE(agree(found[n], expected[n], 0));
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

std::optional<Schedule> claims_attention(const Composite& /*whole*/) { return Schedule::Attention; }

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
  const Draft draft = draft_plan(fuse(simplify(trace(types, definition)), claims_attention));
  EXPECT_EQ(join(draft.requests.at(0).strides.back()), "1, rows");
}

TEST(Attention, CompilesToTheSameAmountOfCodeAtAnyWidth) {
  const auto lines_of_code = [](int64_t width) {
    const Function function =
        trace({{DType::Float32, {8, 8}}, {DType::Float32, {8, width}}}, [](const Tensors& x) {
          const auto score = [](const Tensor& products, const Tensors&) { return products; };
          return Tensors{attention({x[0], x[0], x[1], {}}, score, UndefinedRow::NaN)};
        });
    const auto source = cpu::make_backend(cpu::host_target())
                            ->schedule(draft_plan(fuse(function, claims_attention)).requests.at(0));
    return std::ranges::count(source->identity(), '\n');
  };
  EXPECT_LT(lines_of_code(int64_t{3} << 40), 2 * lines_of_code(48));
}

TEST(Attention, TakesFewQueriesWithKeysEitherWayRound) {
  const auto score = [](const Tensor& products, const Tensors& extras) {
    return products * 0.5 + extras[0];
  };
  for (const DType dtype : {DType::Float32, DType::Float16}) {
    const Definition definition = [&](const Tensors& x) {
      const Tensor keys = swapaxes(x[1], 2, 3);
      return Tensors{attention({x[0], keys, x[1], {x[3]}}, score, UndefinedRow::NaN),
                     attention({x[0], x[2], x[1] + 1, {x[3]}}, score, UndefinedRow::Zero)};
    };
    check_on_every_target({{dtype, {2, 3, rows, 19}},
                           {dtype, {2, 1, depth, 19}},
                           {dtype, {2, 3, 19, depth}},
                           {dtype, {rows, depth}}},
                          definition, {{1, 0}, {1, 1}, {1, 131}, {3, 48}, {4, 17}, {9, 50}},
                          is_half(dtype) ? 1e-2 : 1e-5);
  }
}

TEST(Attention, SkipsWhatAStoredMaskHidesInTheFutureAndNothingElse) {
  constexpr int64_t length = 200;
  Array values = random_floats({length, 4}, 1);
  Scalar::from_real(NAN, DType::Float32).store(values.data(), values.size() - 1);
  CompiledFunction function = compile(
      {values.type(), values.type(), {DType::Float32, {length, length}}}, [](const Tensors& x) {
        return Tensors{matmul(softmax(matmul(x[0], swapaxes(x[0], 0, 1)) + x[2], -1), x[1])};
      });
  const auto first_row_is_nan = [&](double hidden, int64_t lookahead) {
    const Array mask = Array::uninitialized(DType::Float32, {length, length});
    for (int64_t n = 0; n < mask.size(); ++n) {
      Scalar::from_real(n % length > n / length + lookahead ? hidden : 0, mask.dtype)
          .store(mask.data(), n);
    }
    const std::vector<Array> inputs{random_floats({length, 4}, 2), values, mask};
    return std::isnan(function(inputs)[0].at(3).real());
  };
  const double lowest = std::numeric_limits<float>::lowest();
  EXPECT_FALSE(first_row_is_nan(-INFINITY, 0));
  EXPECT_FALSE(first_row_is_nan(lowest, 0));
  EXPECT_TRUE(first_row_is_nan(-50, 0));
  EXPECT_TRUE(first_row_is_nan(lowest, length - 8));
  // The first row sees no key, and so is the mean of all values.
  EXPECT_TRUE(first_row_is_nan(lowest, -1));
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

TEST(Rows, SumShortRowsAVectorOfThemAtATime) {
  for (const int64_t length : {2, 16, 37, 256}) {
    const Definition distances = [&](const Tensors& x) {
      const Tensor differences = reshape(x[0], {rows, 1, length}) - x[1];
      return Tensors{exp(sum(abs(differences), {2}) * -0.01)};
    };
    check_on_every_target({{DType::Float32, {rows, length}}, {DType::Float32, {columns, length}}},
                          distances, {{1, 0, 1}, {2, 0, 0}, {3, 0, 16}, {5, 0, 43}});
  }
}

TEST(Rows, ReduceALargeTensorInSeveralTasks) {
  const std::vector<TensorType> types{{DType::Float32, {rows}}, {DType::Float32, {9001, 9}}};
  const Definition definition = [](const Tensors& x) {
    return Tensors{sum_over(abs(x[0]), {0}), max_over(x[1], {0, 1}), sum_over(abs(x[1]), {0})};
  };
  check_on_every_target(types, definition, {{0}, {17}, {40001}});
  EXPECT_EQ(plan_of(types, definition).steps.size(), 6U);
}

Tensor encoder_layer(const Tensor& x) {
  const auto weights = [](int64_t inputs, int64_t outputs) {
    return constant(random_floats({inputs, outputs}, outputs)) * 0.05;
  };
  const Tensor heads = swapaxes(reshape(matmul(x, weights(384, 384)), {rows, 12, 32}), 0, 1);
  const Tensor mixed =
      reshape(swapaxes(scaled_dot_product_attention(heads, heads, heads), 0, 1), {rows, 384});
  return softmax(matmul(gelu(matmul(mixed, weights(384, 1536))), weights(1536, 384)), -1);
}

Tensor residual_block(const Tensor& x) {
  const auto layer = [](const Tensor& source, const Sizes& filters, int64_t groups = 1) {
    return relu(conv2d(source, constant(random_floats(filters, 1)) * 0.1, {},
                       {.padding = Padding::same(), .groups = groups}));
  };
  return layer(layer(layer(layer(layer(x, {64, 3, 3, 3}), {64, 64, 3, 3}), {256, 64, 1, 1}),
                     {256, 1, 3, 3}, 256),
               {64, 256, 1, 1});
}

const std::vector<TensorType> model_inputs{{DType::Float32, {rows, 384}},
                                           {DType::Float32, {1, 3, depth, depth}}};
Tensors two_models(const Tensors& x) { return {encoder_layer(x[0]), residual_block(x[1])}; }

TEST(Tasks, AreEnoughFor64Cores) {
  for (const cpu::Target& target : emulated_targets()) {
    const Plan plan = plan_of(model_inputs, two_models, target);
    // Part of a query block would take as long as all of it.
    const int64_t query_blocks = 12 * 128 / cpu::TileShape::of(target, DType::Float32).width;
    for (const auto& [step, work, tile] : place(plan, {128, 56}, 64).launches) {
      if (work.floating_point_operations == 0) continue;
      const std::string& operations = plan.steps[step].operations;
      EXPECT_GE(work.tasks, operations == "attention" ? std::min<int64_t>(query_blocks, 64) : 64)
          << operations << " with vectors of " << target.vector_bytes << " bytes";
    }
  }
}

TEST(Tasks, GiveTheSameBitsHoweverManyThreadsShareThem) {
  const std::vector<Array> inputs{random_floats({67, 384}, 1), random_floats({1, 3, 23, 23}, 2)};
  CompiledFunction function = compile(model_inputs, two_models);
  const auto [executable, symbols] = function.prepare_call(inputs);
  const std::vector<Array> alone = executable->run(inputs, symbols, {1});
  for (const int threads : {2, 7, 64}) {
    const std::vector<Array> shared = executable->run(inputs, symbols, {threads});
    for (int n = 0; n < count(alone); ++n)
      EXPECT_TRUE(std::ranges::equal(alone[n].bytes(), shared[n].bytes()));
  }
}

}  // namespace
}  // namespace plait::testing::schedules_test
