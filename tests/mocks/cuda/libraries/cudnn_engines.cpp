// Decides which graphs have engines: a convolution or a product with pointwise functions, and
// attention.

#include "libraries/cudnn_backend.h"

namespace mock {
namespace {

void need(bool condition, const char* reason) {
  require(condition, CUDNN_STATUS_NOT_SUPPORTED, reason);
}

bool is_packed(const Tensor& tensor, bool channels_last) {
  Integers axes(tensor.sizes.size());
  std::iota(axes.rbegin(), axes.rend(), 0);
  if (channels_last) std::rotate(axes.begin(), axes.end() - 2, axes.end() - 1);
  int64_t stride = 1;
  for (const int64_t axis : axes) {
    if (tensor.sizes[axis] > 1 && tensor.strides[axis] != stride) return false;
    stride *= tensor.sizes[axis];
  }
  return true;
}

void need_convolution(const Operation& operation) {
  const Type type = operation.inputs[0].type;
  const Type compute = type_of(operation.settings.integer(CUDNN_ATTR_CONVOLUTION_COMP_TYPE));
  const size_t rank = operation.output.sizes.size();
  need(rank == 4 || rank == 5, "a convolution has two or three spatial axes");
  need(type <= Type::f64 && operation.inputs[1].type == type &&
           (operation.output.type == type || operation.output.is_virtual),
       "a convolution's tensors have one floating type");
  need(compute == (type == Type::f64 ? type : Type::f32) || (type == Type::f16 && compute == type),
       "the type of the arithmetic does not suit the tensors");
  need(is_packed(operation.filter(), false) || is_packed(operation.filter(), true),
       "a filter is packed, with its channels first or last");
}

void need_heads(const Tensor& tensor, const Tensor& query, int head_axis) {
  need(!tensor.is_virtual && is_16_bit(tensor.type) && tensor.type == query.type,
       "Q, K, V and O are in memory, and all half or all bfloat16");
  need(tensor.sizes.size() == 4 && tensor.sizes[0] == query.sizes[0] &&
           tensor.sizes[1] <= query.sizes[1],
       "Q, K, V and O have four axes and one batch, and no more heads than Q");
  need(tensor.sizes[head_axis] % 8 == 0 && tensor.sizes[head_axis] <= 256,
       "the size of a head is a multiple of 8, and at most 256");
  need(tensor.strides[head_axis] == 1, "the elements of a head are adjacent");
  need(tensor.alignment % 16 == 0, "Q, K, V and O are aligned to 16 bytes");
  for (int axis = 0; axis < 4; ++axis) {
    need(axis == head_axis || tensor.sizes[axis] == 1 || tensor.strides[axis] % 8 == 0,
         "each head is aligned to 16 bytes");
  }
}

/// Returns the operation's role in attention, or nothing if it only scales, masks or converts.
std::string role_of(const Operation& operation) {
  if (operation.is_matmul()) return "matmul ";
  if (operation.is_convolution()) return "convolution ";
  if (operation.is_reduction()) {
    Integers rows = operation.inputs[0].sizes;
    rows.back() = 1;
    need(operation.output.sizes == rows, "softmax reduces the last axis");
    return operation.settings.integer(CUDNN_ATTR_REDUCTION_OPERATOR) == CUDNN_REDUCE_TENSOR_MAX
               ? "max "
               : "sum ";
  }
  switch (operation.settings.integer(CUDNN_ATTR_POINTWISE_MODE)) {
    case CUDNN_POINTWISE_EXP: return "exp ";
    case CUDNN_POINTWISE_LOG: return "log ";
    case CUDNN_POINTWISE_DIV: return "div ";
    // The indices of a mask may be subtracted too.
    case CUDNN_POINTWISE_SUB: return operation.output.type <= Type::f64 ? "sub " : "";
    default: return "";
  }
}

void need_attention(const Graph& graph) {
  const Operation &first = *std::ranges::find_if(graph, &Operation::is_matmul),
                  &last = graph.back();
  std::string pattern;
  for (const Operation& operation : graph) {
    pattern += role_of(operation);
    need(operation.output.is_virtual || &operation == &last, "attention stores only its result");
    need(!operation.is_matmul() ||
             operation.settings.integer(CUDNN_ATTR_MATMUL_COMP_TYPE) == CUDNN_DATA_FLOAT,
         "attention's products sum in float");
    if (operation.settings.integer(CUDNN_ATTR_POINTWISE_MODE, -1) != CUDNN_POINTWISE_ADD) continue;
    for (const Tensor& bias : operation.inputs) {
      need(bias.is_virtual || bias.strides.back() == 1, "a bias is adjacent along the keys");
    }
  }
  need(last.is_matmul() && pattern == "matmul max sub exp sum log div matmul ",
       "two products are fused only with a softmax and its log-sum-exp between them");
  const Tensor& query = first.inputs[0];
  need_heads(query, query, 3);
  need_heads(first.inputs[1], query, 2);
  need_heads(last.inputs[1], query, 3);
  need_heads(last.output, query, 3);
}

bool is_attention(const Graph& graph) {
  return std::ranges::count_if(graph, &Operation::is_matmul) > 1;
}

}  // namespace

std::vector<Engine> engines_for(const Graph& graph, int64_t mode) {
  const auto convolution = std::ranges::find_if(graph, &Operation::is_convolution);
  try {
    need(!setting("MOCK_DECLINE", 0), "MOCK_DECLINE is set");
    if (is_attention(graph)) {
      need_attention(graph);
    } else if (convolution != graph.end()) {
      need(std::ranges::count_if(graph, &Operation::is_convolution) +
                   std::ranges::count_if(graph, &Operation::is_matmul) ==
               1,
           "a convolution is not fused with another, or with a product");
      need_convolution(*convolution);
    }
  } catch (const Refusal& refusal) {
    if (setting("MOCK_VERBOSE", 0))
      std::fprintf(stderr, "mock has no engine: %s\n", refusal.reason);
    return {};
  }
  if (convolution != graph.end() && convolution->inputs[0].type == Type::f32) {
    // As in the real cuDNN, the heuristics may suggest no engine that keeps float32 exact.
    if (mode == CUDNN_HEUR_MODE_FALLBACK) return {Engine::plain};
    return {Engine::nondeterministic, Engine::tf32};
  }
  return {Engine::nondeterministic, Engine::plain};
}

Integers notes_of(Engine engine, const Graph& graph) {
  Integers notes;
  // Fused attention exists only for tensor cores.
  if (engine == Engine::tf32 || is_attention(graph))
    notes.push_back(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  if (engine == Engine::nondeterministic) notes.push_back(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC);
  return notes;
}

}  // namespace mock
