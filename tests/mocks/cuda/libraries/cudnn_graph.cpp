// Checks that tensors, operations and graphs make sense, before any engine is asked to run them.

#include <set>

#include "libraries/cudnn_backend.h"

namespace mock {
namespace {

bool all_at_least(const Integers& values, int64_t least) {
  return std::ranges::all_of(values, [&](int64_t value) { return value >= least; });
}

void check_convolution_shapes(const Operation& operation) {
  const Descriptor& settings = operation.settings;
  const Integers &x = operation.inputs[0].sizes, &w = operation.filter().sizes,
                 &y = operation.response().sizes;
  const int64_t axes = settings.integer(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS);
  require(std::ssize(x) == axes + 2, bad_parameter, "the rank is not the spatial axes and two");
  require(x[0] == y[0] && w[0] == y[1] && x[1] % w[1] == 0 && w[0] % (x[1] / w[1]) == 0,
          bad_parameter, "the batches, channels or groups do not agree");
  for (int axis = 0; axis < axes; ++axis) {
    const auto at = [&](Name name) { return settings.integers(name)[axis]; };
    const int64_t padded = x[axis + 2] + at(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS) +
                           at(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS);
    const int64_t slack = padded - (w[axis + 2] - 1) * at(CUDNN_ATTR_CONVOLUTION_DILATIONS) - 1;
    require(slack >= 0 && y[axis + 2] == slack / at(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES) + 1,
            bad_parameter, "the spatial sizes do not agree");
  }
}

size_t arity_of(int64_t mode) {
  switch (mode) {
    case CUDNN_POINTWISE_EXP:
    case CUDNN_POINTWISE_LOG:
    case CUDNN_POINTWISE_IDENTITY:
    case CUDNN_POINTWISE_GEN_INDEX: return 1;
    case CUDNN_POINTWISE_ADD:
    case CUDNN_POINTWISE_SUB:
    case CUDNN_POINTWISE_MUL:
    case CUDNN_POINTWISE_DIV:
    case CUDNN_POINTWISE_CMP_GE: return 2;
    case CUDNN_POINTWISE_BINARY_SELECT: return 3;
    default: throw Refusal{CUDNN_STATUS_NOT_SUPPORTED, "the mock lacks this pointwise mode"};
  }
}

bool broadcasts(const Integers& from, const Integers& to) {
  return std::ranges::equal(
      from, to, [](int64_t small, int64_t large) { return small == 1 || small == large; });
}

void check_pointwise(const Operation& operation) {
  const int64_t mode = operation.settings.integer(CUDNN_ATTR_POINTWISE_MODE);
  require(operation.inputs.size() == arity_of(mode), bad_parameter, "a wrong number of inputs");
  for (const Tensor& input : operation.inputs) {
    require(broadcasts(input.sizes, operation.output.sizes), bad_parameter,
            "an input does not broadcast to the output");
  }
  const int64_t axis = operation.settings.integer(CUDNN_ATTR_POINTWISE_AXIS, -1);
  require(
      mode != CUDNN_POINTWISE_GEN_INDEX || (axis >= 0 && axis < std::ssize(operation.output.sizes)),
      bad_parameter, "an index needs an axis");
}

void check_reduction(const Operation& operation) {
  const int64_t function = operation.settings.integer(CUDNN_ATTR_REDUCTION_OPERATOR);
  require(function == CUDNN_REDUCE_TENSOR_ADD || function == CUDNN_REDUCE_TENSOR_MAX,
          CUDNN_STATUS_NOT_SUPPORTED, "the mock lacks this reduction");
  require(broadcasts(operation.output.sizes, operation.inputs[0].sizes), bad_parameter,
          "an axis is neither kept nor reduced to 1");
}

/// A batch axis may be any divisor of the other operand's, which is how heads share their keys.
void check_matmul(const Operation& operation) {
  const Integers &a = operation.inputs[0].sizes, &b = operation.inputs[1].sizes,
                 &c = operation.output.sizes;
  const int64_t row = std::ssize(c) - 2, column = row + 1;
  require(row >= 0 && a[row] == c[row] && b[column] == c[column] && a[column] == b[row],
          bad_parameter, "the shapes of the matrices do not agree");
  for (int axis = 0; axis < row; ++axis) {
    require(c[axis] == std::max(a[axis], b[axis]) && c[axis] % std::min(a[axis], b[axis]) == 0,
            bad_parameter, "the batches do not agree");
  }
}

Operation unchecked_operation(const Descriptor& source) {
  const auto read = [&](Name settings, std::initializer_list<Name> inputs, Name output) {
    Operation operation{source.kind, source.child(settings), {}, tensor_of(source.child(output))};
    for (const Name input : inputs) {
      if (!source.has(input)) break;
      operation.inputs.push_back(tensor_of(source.child(input)));
    }
    return operation;
  };
  const auto scaled = [&](Operation operation, Name first, Name second) {
    operation.first_scale = source.real(first, 1);
    operation.second_scale = source.real(second, 1);
    return operation;
  };
#define OF(name) CUDNN_ATTR_OPERATION_##name
  switch (source.kind) {
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
      return scaled(
          read(OF(CONVOLUTION_FORWARD_CONV_DESC),
               {OF(CONVOLUTION_FORWARD_X), OF(CONVOLUTION_FORWARD_W)}, OF(CONVOLUTION_FORWARD_Y)),
          OF(CONVOLUTION_FORWARD_ALPHA), OF(CONVOLUTION_FORWARD_BETA));
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
      return scaled(read(OF(CONVOLUTION_BWD_FILTER_CONV_DESC),
                         {OF(CONVOLUTION_BWD_FILTER_X), OF(CONVOLUTION_BWD_FILTER_DY)},
                         OF(CONVOLUTION_BWD_FILTER_DW)),
                    OF(CONVOLUTION_BWD_FILTER_ALPHA), OF(CONVOLUTION_BWD_FILTER_BETA));
    case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR:
      return scaled(read(OF(POINTWISE_PW_DESCRIPTOR),
                         {OF(POINTWISE_XDESC), OF(POINTWISE_BDESC), OF(POINTWISE_TDESC)},
                         OF(POINTWISE_YDESC)),
                    OF(POINTWISE_ALPHA1), OF(POINTWISE_ALPHA2));
    case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
      return read(OF(REDUCTION_DESC), {OF(REDUCTION_XDESC)}, OF(REDUCTION_YDESC));
    case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
      return read(OF(MATMUL_DESC), {OF(MATMUL_ADESC), OF(MATMUL_BDESC)}, OF(MATMUL_CDESC));
    default: throw Refusal{CUDNN_STATUS_BAD_PARAM_DESCRIPTOR_TYPE, "not an operation"};
  }
#undef OF
}

/// The caller may list the operations in any order.
Graph sorted(Graph waiting, std::set<int64_t> unwritten) {
  Graph graph;
  while (!waiting.empty()) {
    const auto next = std::ranges::find_if(waiting, [&](const Operation& operation) {
      return std::ranges::none_of(
          operation.inputs, [&](const Tensor& input) { return unwritten.contains(input.id); });
    });
    require(next != waiting.end(), bad_parameter, "the graph has a cycle");
    unwritten.erase(next->output.id);
    graph.push_back(*next);
    waiting.erase(next);
  }
  return graph;
}

}  // namespace

Type type_of(int64_t data_type) {
  switch (data_type) {
    case CUDNN_DATA_HALF: return Type::f16;
    case CUDNN_DATA_BFLOAT16: return Type::bf16;
    case CUDNN_DATA_FLOAT: return Type::f32;
    case CUDNN_DATA_DOUBLE: return Type::f64;
    case CUDNN_DATA_INT32: return Type::i32;
    case CUDNN_DATA_INT64: return Type::i64;
    case CUDNN_DATA_BOOLEAN: return Type::boolean;
    default: throw Refusal{CUDNN_STATUS_NOT_SUPPORTED, "the mock lacks this type"};
  }
}

Tensor tensor_of(const Descriptor& tensor) {
  Tensor result{
      {type_of(tensor.integer(CUDNN_ATTR_TENSOR_DATA_TYPE)),
       tensor.integers(CUDNN_ATTR_TENSOR_DIMENSIONS), tensor.integers(CUDNN_ATTR_TENSOR_STRIDES)},
      tensor.integer(CUDNN_ATTR_TENSOR_UNIQUE_ID),
      tensor.integer(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT),
      tensor.integer(CUDNN_ATTR_TENSOR_IS_VIRTUAL) != 0,
      tensor.integer(CUDNN_ATTR_TENSOR_IS_BY_VALUE) != 0};
  require(result.sizes.size() == result.strides.size(), bad_parameter,
          "the sizes and strides differ in number");
  require(all_at_least(result.sizes, 1) && all_at_least(result.strides, 1), bad_parameter,
          "a size or stride is not positive");
  require(result.alignment > 0 && result.alignment % bytes_of(result.type) == 0, bad_parameter,
          "the alignment is not a multiple of an element");
  require(!result.by_value || (product(result.sizes) == 1 && !result.is_virtual), bad_parameter,
          "only a scalar that is not virtual can be passed by value");
  return result;
}

void check_convolution(const Descriptor& convolution) {
  const auto check = [&](Name name, int64_t least) {
    const Integers& values = convolution.integers(name);
    require(std::ssize(values) == convolution.integer(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS) &&
                all_at_least(values, least),
            bad_parameter, "wrong dilations, strides or paddings");
  };
  check(CUDNN_ATTR_CONVOLUTION_DILATIONS, 1);
  check(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, 1);
  check(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, 0);
  check(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, 0);
}

Operation operation_of(const Descriptor& operation) {
  Operation result = unchecked_operation(operation);
  require(!result.output.by_value, bad_parameter, "an output is passed by value");
  for (const Tensor& input : result.inputs) {
    require(input.sizes.size() == result.output.sizes.size(), bad_parameter, "the ranks differ");
  }
  const auto check = result.is_convolution() ? check_convolution_shapes
                     : result.is_matmul()    ? check_matmul
                     : result.is_reduction() ? check_reduction
                                             : check_pointwise;
  check(result);
  return result;
}

Graph graph_of(const Descriptor& graph) {
  Graph operations;
  std::map<int64_t, Tensor> tensors;
  std::set<int64_t> written;
  const auto note = [&](const Tensor& tensor) {
    require(tensors.emplace(tensor.id, tensor).first->second == tensor, bad_parameter,
            "different tensors share an ID");
    return tensor.id;
  };
  for (const Descriptor& source : graph.attributes.at(CUDNN_ATTR_OPERATIONGRAPH_OPS)->descriptors) {
    const Operation& operation = operations.emplace_back(operation_of(source));
    for (const Tensor& input : operation.inputs) note(input);
    require(written.insert(note(operation.output)).second, bad_parameter,
            "a tensor is written twice");
  }
  for (const auto& [id, tensor] : tensors) {
    require(!tensor.is_virtual || written.contains(id), bad_parameter,
            "a virtual tensor is an input of the graph");
  }
  return sorted(operations, written);
}

}  // namespace mock
