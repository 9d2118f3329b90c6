#include <gtest/gtest.h>

#include "backends/ascend/recipe.h"

// What needs no CANN. The rest of the backend is tested from Python, on a mock.

namespace plait::testing {
namespace {

TEST(Ascend, SeventeenTypesHaveACounterpart) {
  const std::map<std::string, int> numbers{
      {"float32", 0},     {"float16", 1},  {"int8", 2},    {"int32", 3}, {"uint8", 4},
      {"int16", 6},       {"uint16", 7},   {"uint32", 8},  {"int64", 9}, {"uint64", 10},
      {"float64", 11},    {"bool", 12},    {"string", 13}, {"int4", 29}, {"complex64", 16},
      {"complex128", 17}, {"bfloat16", 27}};
  std::map<std::string, int> found;
  for (int n = 0; n <= static_cast<int>(DType::Float4E2M1); ++n) {
    const auto dtype = static_cast<DType>(n);
    if (const auto type = ascend::data_type_of(dtype)) {
      found.emplace(dtype_name(dtype), static_cast<int>(*type));
    } else {
      EXPECT_THROW(ascend::OperatorCall::pass(dtype), Declined);
    }
  }
  EXPECT_EQ(found, numbers);
}

template <class... Arguments>
constexpr bool calls_softmax = requires(ascend::Writer writer, Arguments... arguments) {
  writer.call(ascend::aclnn::softmax, arguments...);
};

using ascend::View;
static_assert(calls_softmax<View, int64_t, View>);
static_assert(!calls_softmax<View, int32_t, View>);
static_assert(!calls_softmax<View, View, int64_t>);
static_assert(!calls_softmax<View, int64_t>);

}  // namespace
}  // namespace plait::testing
