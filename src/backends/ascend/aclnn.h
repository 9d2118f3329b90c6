#pragma once

#include <array>
#include <functional>

#include "backends/ascend/view.h"
#include "base/scalar.h"

// The signatures of the aclnn operators, without the two parameters that all end in. A call through
// dlsym gets no conversions, so the types here decide both what a recipe may pass and how.

namespace plait::ascend {

class Invocation;

/// A value that is only known when the call is made.
template <class Value>
using Late = std::function<Value(const Invocation&)>;

/// A parameter that may be null, and always is.
struct Absent {};

template <class... Parameters>
struct Operator {
  const char* name;
};

namespace aclnn {

using T = View;
using Number = Late<Scalar>;
using Integers = Shape;
using OutputMask = std::array<bool, 3>;
using CubeMath = int8_t;

using Unary = Operator<T, T>;
constexpr Unary abs{"Abs"}, neg{"Neg"}, exp{"Exp"}, log{"Log"}, log1p{"Log1p"}, sqrt{"Sqrt"};
constexpr Unary ceil{"Ceil"}, floor{"Floor"}, round{"Round"}, erf{"Erf"}, erfinv{"Erfinv"};
constexpr Unary sin{"Sin"}, cos{"Cos"}, tan{"Tan"}, asin{"Asin"}, acos{"Acos"}, atan{"Atan"};
constexpr Unary sinh{"Sinh"}, cosh{"Cosh"}, tanh{"Tanh"};
constexpr Unary asinh{"Asinh"}, acosh{"Acosh"}, atanh{"Atanh"};
constexpr Unary logical_not{"LogicalNot"}, bitwise_not{"BitwiseNot"};
constexpr Unary sigmoid{"Sigmoid"}, relu{"Relu"}, silu{"Silu"}, nonzero{"Nonzero"};
/// The destination comes first.
constexpr Unary copy{"InplaceCopy"};

using Binary = Operator<T, T, T>;
constexpr Binary mul{"Mul"}, div{"Div"}, floor_divide{"FloorDivide"}, pow{"PowTensorTensor"};
constexpr Binary maximum{"Maximum"}, minimum{"Minimum"}, eq{"EqTensor"}, ne{"NeTensor"};
constexpr Binary le{"LeTensor"}, lt{"LtTensor"}, ge{"GeTensor"}, gt{"GtTensor"};
constexpr Binary logical_and{"LogicalAnd"}, logical_or{"LogicalOr"}, logical_xor{"LogicalXor"};
constexpr Binary bitwise_and{"BitwiseAndTensor"}, bitwise_or{"BitwiseOrTensor"};
constexpr Binary bitwise_xor{"BitwiseXorTensor"};
constexpr Binary sigmoid_backward{"SigmoidBackward"}, silu_backward{"SiluBackward"};
constexpr Binary embedding{"Embedding"}, masked_select{"MaskedSelect"};
constexpr Binary masked_scatter{"InplaceMaskedScatter"};

using Scaled = Operator<T, T, Number, T>;
constexpr Scaled add{"Add"}, sub{"Sub"};
constexpr Operator<T, T, int32_t, T> div_mod{"DivMod"};
constexpr Operator<T, DType, T> cast{"Cast"};
constexpr Operator<T, T, T, T> where{"SWhere"};
constexpr Operator<T, float, float, float, T> nan_to_num{"NanToNum"};
constexpr Operator<T, Number, T> leaky_relu{"LeakyRelu"};
constexpr Operator<T, T, Number, bool, T> leaky_relu_backward{"LeakyReluBackward"};

using Summing = Operator<T, Integers, bool, DType, T>;
using Extreme = Operator<T, Integers, bool, T>;
constexpr Summing reduce_sum{"ReduceSum"}, mean{"Mean"};
constexpr Extreme amax{"Amax"}, amin{"Amin"};
constexpr Operator<T, DType, T> prod{"Prod"};
constexpr Operator<T, int64_t, bool, DType, T> prod_dim{"ProdDim"};
constexpr Operator<T, int64_t, DType, T> cumsum{"Cumsum"};

constexpr Operator<T, Integers, T> expand{"Expand"}, permute{"Permute"}, flip{"Flip"};
constexpr Operator<T, int64_t, T> triu{"Triu"}, softmax{"Softmax"};
constexpr Operator<T, T, int64_t, T> softmax_backward{"SoftmaxBackward"};
constexpr Operator<Views, int64_t, T> cat{"Cat"}, stack{"Stack"};
constexpr Operator<T, Integers, int64_t, Views> split{"SplitWithSize"};
constexpr Operator<T, Integers, Integers, Integers, Integers, T> slice{"SliceV2"};
constexpr Operator<T, T, Integers, Integers, Integers, Integers> slice_assign{
    "StridedSliceAssignV2"};
constexpr Operator<T, Number> fill{"InplaceFillScalar"};
/// A range includes its end.
constexpr Operator<Number, Number, Number, T> range{"Range"};

constexpr Operator<T, int64_t, T, T> gather{"Gather"};
constexpr Operator<T, int64_t, T, T, int64_t, T> scatter{"Scatter"};
constexpr Operator<T, Views, T> index{"Index"};
constexpr Operator<T, Views, T, bool, bool> index_put{"IndexPutImpl"};
constexpr Operator<T, T, Late<uint64_t>, uint64_t, bool, T> embedding_backward{
    "EmbeddingDenseBackward"};

constexpr Operator<T, double, double, Late<uint64_t>, uint64_t> uniform{"InplaceUniform"};
constexpr Operator<T, float, float, Late<int64_t>, int64_t> normal{"InplaceNormal"};
constexpr Operator<T, Late<int64_t>, Late<int64_t>, Late<int64_t>, int64_t> random{"InplaceRandom"};
constexpr Operator<T, Late<double>, bool, Late<int64_t>, int64_t, T, T> dropout{"Dropout"};
constexpr Operator<T, T, double, T> dropout_backward{"DropoutBackward"};

constexpr Operator<T, T, T, CubeMath> matmul{"Matmul"}, batch_matmul{"BatchMatMul"};
constexpr Operator<T, T, T, Integers, Integers, Integers, bool, Integers, int64_t, T, CubeMath>
    convolution{"Convolution"};
constexpr Operator<T, T, T, Integers, Integers, Integers, Integers, bool, Integers, int32_t,
                   OutputMask, CubeMath, T, T, T>
    convolution_backward{"ConvolutionBackward"};
constexpr Operator<T, Integers, Integers, Integers, Integers, bool, T, T> max_pool{
    "MaxPool2dWithIndices"};
constexpr Operator<T, T, T, Integers, Integers, Integers, Integers, bool, T> max_pool_backward{
    "MaxPool2dWithIndicesBackward"};
constexpr Operator<T, Integers, Integers, Integers, bool, bool, int64_t, CubeMath, T> avg_pool{
    "AvgPool2d"};
constexpr Operator<T, T, Integers, Integers, Integers, bool, bool, int64_t, CubeMath, T>
    avg_pool_backward{"AvgPool2dBackward"};
constexpr Operator<T, T, T, T, T, bool, double, double, T, T, T> batch_norm{"BatchNorm"};
constexpr Operator<T, T, T, T, T, T, T, bool, double, OutputMask, T, T, T> batch_norm_backward{
    "BatchNormBackward"};
constexpr Operator<T, Integers, Absent, Absent, double, T, T, T> layer_norm{"LayerNorm"};

constexpr Operator<T, T, T, T, int64_t> rotary{"ApplyRotaryPosEmb"};
constexpr Operator<T, T, T, Absent, Absent, Absent, Absent, Absent, Absent, Absent, double, double,
                   int64_t, int64_t, Late<int64_t>, const char*, int64_t, int64_t, int64_t, T, T, T,
                   T>
    attention{"FlashAttentionScoreV2"};
constexpr Operator<T, T, T, T, Absent, Absent, Absent, Absent, T, T, Absent, T, Absent, Absent,
                   Absent, double, double, int64_t, int64_t, Late<int64_t>, const char*, int64_t,
                   int64_t, int64_t, T, T, T, T>
    attention_backward{"FlashAttentionScoreGradV2"};

}  // namespace aclnn
}  // namespace plait::ascend
