#include "backends/gpu/cuda/api.h"
#include "backends/gpu/cuda/cudnn_graph.h"

// Convolutions and attention as cuDNN's graphs.

namespace plait::gpu::cuda {
namespace {

Attribute float_arithmetic(int name) { return {name, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT}; }

/// The padding after each axis is whatever gives the result's size, and equal to that before it if
/// it can be, since fewer engines take any other.
void* describe_window(CudnnGraph& graph, const ops::Window& window, const Sizes& input,
                      const Sizes& output) {
  Sizes after;
  for (int axis = 0; axis < count(window); ++axis) {
    const ops::Slide& slide = window[axis];
    const int64_t least =
        (output[axis + 2] - 1) * slide.stride + slide.span() - input[axis + 2] - slide.before;
    after.push_back(std::clamp(slide.before, least, least + slide.stride - 1));
  }
  if (std::ranges::min(after) < 0) throw Declined("the convolution crops its input");
  const auto each = [&](int64_t ops::Slide::* member) {
    return map_each(window, std::mem_fn(member));
  };
  return graph.describe(
      CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
      {float_arithmetic(CUDNN_ATTR_CONVOLUTION_COMP_TYPE),
       {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION},
       {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, std::ssize(window)},
       {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, each(&ops::Slide::before)},
       {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, after},
       {CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, each(&ops::Slide::dilation)},
       {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, each(&ops::Slide::stride)}});
}

std::vector<Attribute> pointwise_function(int mode, DType result = DType::Float32) {
  const int arithmetic = result == DType::Bool    ? CUDNN_DATA_BOOLEAN
                         : result == DType::Int32 ? CUDNN_DATA_INT32
                                                  : CUDNN_DATA_FLOAT;
  return {{CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode},
          {CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, arithmetic}};
}

void add_pointwise(CudnnGraph& graph, const std::vector<Attribute>& function,
                   const std::vector<void*>& operands, void* result) {
  constexpr std::array roles{CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                             CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                             CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  std::vector<Attribute> links{link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR,
                                    graph.describe(CUDNN_BACKEND_POINTWISE_DESCRIPTOR, function)),
                               link(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result)};
  for (int n = 0; n < count(operands); ++n) links.push_back(link(roles[n], operands[n]));
  graph.add_operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR, links);
}

void describe_convolution(CudnnGraph& graph, const LibraryCall& call,
                          const std::vector<Strided>& operands) {
  void* input = graph.operand(operands[0]);
  void* weight = graph.operand(operands[1]);
  void* output = graph.operand(operands[2]);
  void* window = describe_window(graph, call.window, operands[0].sizes, operands[2].sizes);
  if (call.kind == LibraryCall::Kind::Convolution) {
    void* sums = call.has_bias ? graph.inner(DType::Float32, operands[2].sizes, operands[2].strides)
                               : output;
    graph.add_operation(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                        {{CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F},
                         {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F},
                         link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, window),
                         link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, input),
                         link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, weight),
                         link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, sums)});
    if (!call.has_bias) return;
    return add_pointwise(graph, pointwise_function(CUDNN_POINTWISE_ADD),
                         {sums, graph.operand(operands[3])}, output);
  }
  graph.add_operation(CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                      {{CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, CUDNN_TYPE_FLOAT, 1.0F},
                       {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA, CUDNN_TYPE_FLOAT, 0.0F},
                       link(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, window),
                       link(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, input),
                       link(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW, weight),
                       link(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, output)});
}

/// Spells attention out in the one order in which cuDNN recognises it, and fuses it.
class AttentionGraph {
 public:
  AttentionGraph(CudnnGraph& graph, const LibraryCall& call, const std::vector<Strided>& operands)
      : graph_(graph), scores_(joined(part(operands[0].sizes, 0, 3), {operands[1].sizes[3]})) {
    const auto given =
        map_each(operands, [&](const Strided& operand) { return graph.operand(operand); });
    void* scores = graph.inner(DType::Float32, scores_);
    multiply(given[0], given[1], scores);
    scores = map(CUDNN_POINTWISE_MUL, {scores, graph.number(call.scale, rank)});
    if (call.has_bias) scores = map(CUDNN_POINTWISE_ADD, {scores, given[3]});
    if (call.is_causal) scores = hide_future(scores);
    void* largest = reduce(CUDNN_REDUCE_TENSOR_MAX, scores);
    void* shares = map(CUDNN_POINTWISE_EXP, {map(CUDNN_POINTWISE_SUB, {scores, largest})});
    void* total = reduce(CUDNN_REDUCE_TENSOR_ADD, shares);
    // Nothing reads the log-sum-exp, but cuDNN's pattern has it.
    map_rows(CUDNN_POINTWISE_ADD, {largest, map_rows(CUDNN_POINTWISE_LOG, {total})});
    void* weights = map(CUDNN_POINTWISE_DIV, {shares, total}, operands[0].dtype);
    multiply(weights, given[2], given.back());
  }

 private:
  static constexpr int rank = 4;

  void multiply(void* left, void* right, void* result) {
    void* product = graph_.describe(CUDNN_BACKEND_MATMUL_DESCRIPTOR,
                                    {float_arithmetic(CUDNN_ATTR_MATMUL_COMP_TYPE)});
    graph_.add_operation(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
                         {link(CUDNN_ATTR_OPERATION_MATMUL_DESC, product),
                          link(CUDNN_ATTR_OPERATION_MATMUL_ADESC, left),
                          link(CUDNN_ATTR_OPERATION_MATMUL_BDESC, right),
                          link(CUDNN_ATTR_OPERATION_MATMUL_CDESC, result)});
  }

  void* map(int mode, const std::vector<void*>& operands, DType dtype = DType::Float32,
            std::optional<int64_t> axis = std::nullopt) {
    std::vector<Attribute> function = pointwise_function(mode, dtype);
    if (axis) function.emplace_back(CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, *axis);
    void* result = graph_.inner(dtype, scores_);
    add_pointwise(graph_, function, operands, result);
    return result;
  }

  void* row_values() {
    return graph_.inner(DType::Float32, joined(part(scores_, 0, rank - 1), {1}));
  }

  void* map_rows(int mode, const std::vector<void*>& operands) {
    void* result = row_values();
    add_pointwise(graph_, pointwise_function(mode), operands, result);
    return result;
  }

  void* reduce(int operation, void* operand) {
    void* result = row_values();
    void* reduction = graph_.describe(
        CUDNN_BACKEND_REDUCTION_DESCRIPTOR,
        {{CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, operation},
         float_arithmetic(CUDNN_ATTR_REDUCTION_COMP_TYPE)});
    graph_.add_operation(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR,
                         {link(CUDNN_ATTR_OPERATION_REDUCTION_DESC, reduction),
                          link(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, operand),
                          link(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result)});
    return result;
  }

  void* hide_future(void* scores) {
    void* queries = map(CUDNN_POINTWISE_GEN_INDEX, {scores}, DType::Int32, rank - 2);
    void* keys = map(CUDNN_POINTWISE_GEN_INDEX, {scores}, DType::Int32, rank - 1);
    void* is_visible = map(CUDNN_POINTWISE_CMP_GE, {queries, keys}, DType::Bool);
    void* hidden = graph_.number(-std::numeric_limits<float>::infinity(), rank);
    return map(CUDNN_POINTWISE_BINARY_SELECT, {scores, hidden, is_visible});
  }

  CudnnGraph& graph_;
  const Sizes scores_;
};

/// cuDNN wants a stride for an axis of size 1 too, which must not be 0.
std::vector<Strided> with_all_strides(std::vector<Strided> operands) {
  for (auto& [dtype, sizes, strides, address] : operands) {
    int64_t span = 1;
    for (int axis = 0; axis < count(sizes); ++axis)
      span = std::max(span, sizes[axis] * strides[axis]);
    for (int axis = 0; axis < count(sizes); ++axis) {
      if (sizes[axis] == 1 && strides[axis] == 0) strides[axis] = span;
    }
  }
  return operands;
}

EngineDemands demands_for(const std::vector<Strided>& operands, bool allows_tf32) {
  // The transforms of the last two would spread a NaN or a huge value outside its window.
  EngineDemands demands{
      {CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
       CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION, CUDNN_NUMERICAL_NOTE_FFT,
       CUDNN_NUMERICAL_NOTE_WINOGRAD},
      int64_t{256} << 20};
  if (operands[0].dtype == DType::Float32 && !allows_tf32)
    demands.unwanted_notes.push_back(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  // Many engines work on copies of the operands, in another order or with padded channels.
  for (const Strided& operand : operands)
    demands.workspace_limit += 2 * checked_byte_count(operand.dtype, operand.sizes);
  return demands;
}

}  // namespace

Planner open_cudnn() {
  void* handle = nullptr;
  if (cudnn().cudnnCreate(&handle) != 0) throw Error("cuDNN did not start");
  return [handle](const LibraryCall& call, const std::vector<Strided>& operands, bool allows_tf32) {
    auto graph = std::make_unique<CudnnGraph>(handle);
    if (call.kind == LibraryCall::Kind::Attention) {
      AttentionGraph(*graph, call, with_all_strides(operands));
    } else {
      describe_convolution(*graph, call, operands);
    }
    graph->choose_engine(demands_for(operands, allows_tf32));
    return graph;
  };
}

}  // namespace plait::gpu::cuda
