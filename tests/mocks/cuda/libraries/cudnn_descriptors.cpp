// cuDNN's functions, and the attributes of its descriptors.

#include "libraries/cudnn_backend.h"

namespace mock {
namespace {

enum class Use : uint8_t { required, optional, read_only };

struct Rule {
  Kind owner;
  Name name;
  cudnnBackendAttributeType_t type;
  Use use;
  int64_t most_elements;
  /// The kind of the attribute's elements, if they are descriptors. An operation graph takes any
  /// operation.
  Kind element;
};

#define KIND(kind) CUDNN_BACKEND_##kind##_DESCRIPTOR
#define VALUE(owner, name, type, use, most)                                         \
  {                                                                                 \
    KIND(owner), CUDNN_ATTR_##owner##_##name, CUDNN_TYPE_##type, Use::use, most, {} \
  }
#define CHILD(owner, name, element, use, most)                                               \
  {KIND(owner),  CUDNN_ATTR_##owner##_##name, CUDNN_TYPE_BACKEND_DESCRIPTOR, Use::use, most, \
   KIND(element)}
// cuDNN spells this descriptor one way, and its attributes another.
#define CUDNN_BACKEND_OPERATION_CONVOLUTION_BWD_FILTER_DESCRIPTOR \
  CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR

constexpr int64_t any = INT64_MAX;

constexpr Rule rules[] = {
    VALUE(TENSOR, UNIQUE_ID, INT64, required, 1),
    VALUE(TENSOR, DATA_TYPE, DATA_TYPE, required, 1),
    VALUE(TENSOR, BYTE_ALIGNMENT, INT64, required, 1),
    VALUE(TENSOR, DIMENSIONS, INT64, required, CUDNN_DIM_MAX),
    VALUE(TENSOR, STRIDES, INT64, required, CUDNN_DIM_MAX),
    VALUE(TENSOR, IS_VIRTUAL, BOOLEAN, optional, 1),
    VALUE(TENSOR, IS_BY_VALUE, BOOLEAN, optional, 1),
    VALUE(CONVOLUTION, COMP_TYPE, DATA_TYPE, required, 1),
    VALUE(CONVOLUTION, CONV_MODE, CONVOLUTION_MODE, required, 1),
    VALUE(CONVOLUTION, SPATIAL_DIMS, INT64, required, 1),
    VALUE(CONVOLUTION, DILATIONS, INT64, required, CUDNN_DIM_MAX),
    VALUE(CONVOLUTION, FILTER_STRIDES, INT64, required, CUDNN_DIM_MAX),
    VALUE(CONVOLUTION, PRE_PADDINGS, INT64, required, CUDNN_DIM_MAX),
    VALUE(CONVOLUTION, POST_PADDINGS, INT64, required, CUDNN_DIM_MAX),
    VALUE(POINTWISE, MODE, POINTWISE_MODE, required, 1),
    VALUE(POINTWISE, MATH_PREC, DATA_TYPE, required, 1),
    VALUE(POINTWISE, AXIS, INT64, optional, 1),
    VALUE(REDUCTION, OPERATOR, REDUCTION_OPERATOR_TYPE, required, 1),
    VALUE(REDUCTION, COMP_TYPE, DATA_TYPE, required, 1),
    VALUE(MATMUL, COMP_TYPE, DATA_TYPE, required, 1),
    VALUE(OPERATION_CONVOLUTION_FORWARD, ALPHA, DOUBLE, required, 1),
    VALUE(OPERATION_CONVOLUTION_FORWARD, BETA, DOUBLE, required, 1),
    CHILD(OPERATION_CONVOLUTION_FORWARD, CONV_DESC, CONVOLUTION, required, 1),
    CHILD(OPERATION_CONVOLUTION_FORWARD, X, TENSOR, required, 1),
    CHILD(OPERATION_CONVOLUTION_FORWARD, W, TENSOR, required, 1),
    CHILD(OPERATION_CONVOLUTION_FORWARD, Y, TENSOR, required, 1),
    VALUE(OPERATION_CONVOLUTION_BWD_FILTER, ALPHA, DOUBLE, required, 1),
    VALUE(OPERATION_CONVOLUTION_BWD_FILTER, BETA, DOUBLE, required, 1),
    CHILD(OPERATION_CONVOLUTION_BWD_FILTER, CONV_DESC, CONVOLUTION, required, 1),
    CHILD(OPERATION_CONVOLUTION_BWD_FILTER, X, TENSOR, required, 1),
    CHILD(OPERATION_CONVOLUTION_BWD_FILTER, DY, TENSOR, required, 1),
    CHILD(OPERATION_CONVOLUTION_BWD_FILTER, DW, TENSOR, required, 1),
    CHILD(OPERATION_POINTWISE, PW_DESCRIPTOR, POINTWISE, required, 1),
    CHILD(OPERATION_POINTWISE, XDESC, TENSOR, required, 1),
    CHILD(OPERATION_POINTWISE, BDESC, TENSOR, optional, 1),
    CHILD(OPERATION_POINTWISE, TDESC, TENSOR, optional, 1),
    CHILD(OPERATION_POINTWISE, YDESC, TENSOR, required, 1),
    VALUE(OPERATION_POINTWISE, ALPHA1, DOUBLE, optional, 1),
    VALUE(OPERATION_POINTWISE, ALPHA2, DOUBLE, optional, 1),
    CHILD(OPERATION_REDUCTION, DESC, REDUCTION, required, 1),
    CHILD(OPERATION_REDUCTION, XDESC, TENSOR, required, 1),
    CHILD(OPERATION_REDUCTION, YDESC, TENSOR, required, 1),
    CHILD(OPERATION_MATMUL, DESC, MATMUL, required, 1),
    CHILD(OPERATION_MATMUL, ADESC, TENSOR, required, 1),
    CHILD(OPERATION_MATMUL, BDESC, TENSOR, required, 1),
    CHILD(OPERATION_MATMUL, CDESC, TENSOR, required, 1),
    VALUE(OPERATIONGRAPH, HANDLE, HANDLE, required, 1),
    CHILD(OPERATIONGRAPH, OPS, OPERATIONGRAPH, required, any),
    CHILD(ENGINEHEUR, OPERATION_GRAPH, OPERATIONGRAPH, required, 1),
    VALUE(ENGINEHEUR, MODE, HEUR_MODE, required, 1),
    CHILD(ENGINEHEUR, RESULTS, ENGINECFG, read_only, any),
    CHILD(ENGINE, OPERATION_GRAPH, OPERATIONGRAPH, required, 1),
    VALUE(ENGINE, GLOBAL_INDEX, INT64, required, 1),
    VALUE(ENGINE, NUMERICAL_NOTE, NUMERICAL_NOTE, read_only, any),
    CHILD(ENGINECFG, ENGINE, ENGINE, required, 1),
    VALUE(EXECUTION_PLAN, HANDLE, HANDLE, required, 1),
    CHILD(EXECUTION_PLAN, ENGINE_CONFIG, ENGINECFG, required, 1),
    VALUE(EXECUTION_PLAN, WORKSPACE_SIZE, INT64, read_only, 1),
    VALUE(VARIANT_PACK, UNIQUE_IDS, INT64, required, any),
    VALUE(VARIANT_PACK, DATA_POINTERS, VOID_PTR, required, any),
    VALUE(VARIANT_PACK, WORKSPACE, VOID_PTR, required, 1),
};

template <class Body>
cudnnStatus_t dnn_call(const char* name, const Body& body) {
  return call<cudnnStatus_t>(name, body);
}

const Rule& rule_for(const Descriptor& descriptor, Name name, cudnnBackendAttributeType_t type) {
  const Rule* rule = std::ranges::find(rules, name, &Rule::name);
  require(rule != std::end(rules) && rule->owner == descriptor.kind, bad_parameter,
          "the descriptor has no such attribute, or the mock lacks it");
  require(type == rule->type || (type == CUDNN_TYPE_FLOAT && rule->type == CUDNN_TYPE_DOUBLE),
          CUDNN_STATUS_BAD_PARAM_ATTRIBUTE_TYPE, "the attribute has another type");
  return *rule;
}

/// Handles and pointers are kept as integers.
int width_of(cudnnBackendAttributeType_t type) {
  if (type == CUDNN_TYPE_BOOLEAN) return 1;
  constexpr std::array wide{CUDNN_TYPE_INT64, CUDNN_TYPE_DOUBLE, CUDNN_TYPE_VOID_PTR,
                            CUDNN_TYPE_HANDLE};
  return std::ranges::count(wide, type) ? 8 : 4;
}

Descriptor& element_of(const Rule& rule, const void* elements, int64_t at) {
  Descriptor& element = *Descriptors::find(static_cast<void* const*>(elements)[at]);
  require(element.kind == rule.element || rule.name == CUDNN_ATTR_OPERATIONGRAPH_OPS,
          CUDNN_STATUS_BAD_PARAM_DESCRIPTOR_TYPE, "an element is another kind of descriptor");
  return element;
}

Attribute read_elements(const Rule& rule, cudnnBackendAttributeType_t type, int64_t count,
                        const void* elements) {
  const int width = width_of(type);
  Attribute value{.type = type,
                  .bytes = std::string(static_cast<const char*>(elements), count * width)};
  for (int64_t at = 0; at < count; ++at) {
    if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
      value.descriptors.push_back(element_of(rule, elements, at));
      require(value.descriptors.back().finalized, CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED,
              "an element is not finalized");
    } else if (type == CUDNN_TYPE_FLOAT) {
      value.reals.push_back(static_cast<const float*>(elements)[at]);
    } else if (type == CUDNN_TYPE_DOUBLE) {
      value.reals.push_back(static_cast<const double*>(elements)[at]);
    } else {
      std::memcpy(&value.integers.emplace_back(), static_cast<const char*>(elements) + at * width,
                  width);
    }
  }
  return value;
}

void finalize_heuristics(Descriptor& descriptor) {
  const Descriptor& graph = descriptor.child(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
  const int64_t mode = descriptor.integer(CUDNN_ATTR_ENGINEHEUR_MODE);
  require(mode < CUDNN_HEUR_MODES_COUNT, bad_parameter, "an unknown mode");
  Attribute results;
  const auto suggest = [&](Engine index, const Integers& notes, void* real_configuration) {
    Descriptor engine{KIND(ENGINE), true};
    engine.set(CUDNN_ATTR_ENGINE_OPERATION_GRAPH, {.descriptors = {graph}});
    engine.set(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, {{static_cast<int64_t>(index)}});
    engine.set(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, {notes});
    results.descriptors.push_back({KIND(ENGINECFG), true, {}, real_configuration});
    results.descriptors.back().set(CUDNN_ATTR_ENGINECFG_ENGINE, {.descriptors = {engine}});
  };
  if (real_architecture()) {
    for (const auto& [configuration, notes] : real_engines(descriptor))
      suggest(Engine::plain, notes, configuration);
  } else {
    const Graph operations = graph_of(graph);
    for (const Engine engine : engines_for(operations, mode))
      suggest(engine, notes_of(engine, operations), nullptr);
  }
  descriptor.set(CUDNN_ATTR_ENGINEHEUR_RESULTS, results);
}

int64_t workspace_of(const Descriptor& plan) {
  void* real = plan.child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).real_configuration;
  return real ? real_workspace_bytes(real) : workspace_bytes;
}

const Library& current_library(const void* handle) {
  const Library& library = *Libraries::find(handle);
  require(library.device == current_device(), bad_parameter, "the handle's context is not current");
  return library;
}

std::map<int64_t, void*> pointers_of(const Descriptor& pack) {
  const Integers& ids = pack.integers(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const Integers& addresses = pack.integers(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  require(ids.size() == addresses.size(), bad_parameter, "the IDs and pointers differ in number");
  std::map<int64_t, void*> pointers;
  for (size_t at = 0; at < ids.size(); ++at)
    pointers[ids[at]] = std::bit_cast<void*>(addresses[at]);
  require(pointers.size() == ids.size(), bad_parameter, "an ID is given twice");
  return pointers;
}

void finalize(Descriptor& descriptor) {
  switch (descriptor.kind) {
    case KIND(TENSOR): tensor_of(descriptor); break;
    case KIND(CONVOLUTION): check_convolution(descriptor); break;
    case KIND(POINTWISE):
    case KIND(REDUCTION):
    case KIND(MATMUL):
    case KIND(ENGINECFG): break;
    case KIND(OPERATIONGRAPH):
      current_library(std::bit_cast<void*>(descriptor.integer(CUDNN_ATTR_OPERATIONGRAPH_HANDLE)));
      graph_of(descriptor);
      break;
    case KIND(ENGINEHEUR): finalize_heuristics(descriptor); break;
    case KIND(ENGINE):
      throw Refusal{CUDNN_STATUS_NOT_SUPPORTED, "the mock only has the engines that it suggests"};
    case KIND(EXECUTION_PLAN):
      current_library(std::bit_cast<void*>(descriptor.integer(CUDNN_ATTR_EXECUTION_PLAN_HANDLE)));
      descriptor.set(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, {{workspace_of(descriptor)}});
      break;
    case KIND(VARIANT_PACK): pointers_of(descriptor); break;
    default: operation_of(descriptor);
  }
}

const Descriptor& finalized(cudnnBackendDescriptor_t handle, Kind kind) {
  const Descriptor& descriptor = *Descriptors::find(handle);
  require(descriptor.kind == kind && descriptor.finalized, bad_parameter,
          "a descriptor is of another kind or not finalized");
  return descriptor;
}

/// The memory of one execution.
struct Binding {
  std::map<int64_t, void*> pointers;
  std::vector<Region> regions = {};
  /// Tensors that are passed by value are read during the call, as a kernel's arguments are.
  std::map<int64_t, int64_t> scalars = {};

  void bind(const Tensor& tensor) {
    if (tensor.is_virtual || scalars.contains(tensor.id)) return;
    void*& pointer = pointers[tensor.id];
    require(pointer, CUDNN_STATUS_BAD_PARAM_NULL_POINTER, "the variant pack lacks a tensor");
    if (tensor.by_value) {
      require(!on_device(pointer, 1), bad_parameter, "a tensor by value must be on the host");
      pointer = std::memcpy(&scalars[tensor.id], pointer, bytes_of(tensor.type));
    } else {
      require(is_aligned(pointer, tensor.alignment), CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER,
              "a pointer is less aligned than its tensor promised");
      regions.push_back({pointer, tensor.span_bytes()});
    }
  }
};

Work work_of(const Descriptor& plan, const Descriptor& pack) {
  const Descriptor& engine =
      plan.child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).child(CUDNN_ATTR_ENGINECFG_ENGINE);
  const auto index = static_cast<Engine>(engine.integer(CUDNN_ATTR_ENGINE_GLOBAL_INDEX));
  const Graph graph = graph_of(engine.child(CUDNN_ATTR_ENGINE_OPERATION_GRAPH));
  auto* workspace = std::bit_cast<char*>(pack.integer(CUDNN_ATTR_VARIANT_PACK_WORKSPACE));
  require(is_aligned(workspace, 16), CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER,
          "the workspace is not aligned to 16 bytes");
  const int64_t needed = plan.integer(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
  const auto binding = std::make_shared<Binding>(Binding{pointers_of(pack), {{workspace, needed}}});
  for (const Operation& operation : graph) {
    for (const Tensor& input : operation.inputs) binding->bind(input);
    binding->bind(operation.output);
  }
  require_on_device(binding->regions, bad_parameter);
  // The sizes that are put to the real cuDNN would take the interpreter hours.
  if (real_architecture()) return [] {};
  return [=] {
    require_on_device(binding->regions, CUDA_ERROR_ILLEGAL_ADDRESS);
    // The workspace is filled before and after the graph, so that an overlap with any tensor shows.
    std::fill_n(workspace, workspace_bytes, '\xff');
    interpret(graph, index, binding->pointers);
    std::fill_n(workspace, workspace_bytes, '\xff');
  };
}

}  // namespace
}  // namespace mock

using namespace mock;

extern "C" {

size_t cudnnGetVersion() {
  count_call("cudnnGetVersion");
  return CUDNN_VERSION;
}

const char* cudnnGetErrorString(cudnnStatus_t status) {
  count_call("cudnnGetErrorString");
  switch (status) {
    MOCK_NAME(CUDNN_STATUS_SUCCESS);
    MOCK_NAME(CUDNN_STATUS_NOT_INITIALIZED);
    MOCK_NAME(CUDNN_STATUS_BAD_PARAM);
    MOCK_NAME(CUDNN_STATUS_BAD_PARAM_NULL_POINTER);
    MOCK_NAME(CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER);
    MOCK_NAME(CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED);
    MOCK_NAME(CUDNN_STATUS_BAD_PARAM_ATTRIBUTE_TYPE);
    MOCK_NAME(CUDNN_STATUS_BAD_PARAM_DESCRIPTOR_TYPE);
    MOCK_NAME(CUDNN_STATUS_NOT_SUPPORTED);
    MOCK_NAME(CUDNN_STATUS_EXECUTION_FAILED);
    default: return "an unknown status";
  }
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return dnn_call("cudnnCreate", [&] {
    ask_driver(CUDNN_STATUS_NOT_INITIALIZED, require_no_capture);
    Libraries::add(handle, {current_device()});
  });
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return dnn_call("cudnnDestroy", [&] { Libraries::remove(handle); });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return dnn_call("cudnnSetStream", [&] { Libraries::find(handle)->stream = stream; });
}

cudnnStatus_t cudnnBackendCreateDescriptor(Kind type, cudnnBackendDescriptor_t* descriptor) {
  return dnn_call("cudnnBackendCreateDescriptor", [&] {
    require(std::ranges::count(rules, type, &Rule::owner), CUDNN_STATUS_NOT_SUPPORTED,
            "the mock lacks this descriptor");
    Descriptors::add(descriptor, {type});
  });
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  return dnn_call("cudnnBackendDestroyDescriptor", [&] { Descriptors::remove(descriptor); });
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, Name name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* elements) {
  return dnn_call("cudnnBackendSetAttribute", [&] {
    Descriptor& target = *Descriptors::find(descriptor);
    const Rule& rule = rule_for(target, name, type);
    require(!target.finalized && rule.use != Use::read_only, bad_parameter,
            "the descriptor is finalized, or the attribute is read-only");
    require(elements && count > 0 && count <= rule.most_elements, bad_parameter,
            "a wrong number of elements");
    target.set(name, read_elements(rule, type, count, elements));
  });
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor, Name name,
                                       cudnnBackendAttributeType_t type, int64_t requested,
                                       int64_t* count, void* elements) {
  return dnn_call("cudnnBackendGetAttribute", [&] {
    const Descriptor& source = *Descriptors::find(descriptor);
    require(source.finalized, CUDNN_STATUS_NOT_INITIALIZED, "the descriptor is not finalized");
    const Rule& rule = rule_for(source, name, type);
    require(source.has(name) && rule.type != CUDNN_TYPE_DOUBLE, CUDNN_STATUS_NOT_SUPPORTED,
            "the mock does not give defaults or scales back");
    require(requested == 0 ? count != nullptr : requested > 0 && elements, bad_parameter,
            "nowhere to put the result");
    const Attribute& value = *source.attributes.at(name);
    const int64_t available = value.integers.size() + value.descriptors.size();
    const int64_t given = std::min(requested, available);
    if (count) *count = requested == 0 ? available : given;
    for (int64_t at = 0; at < given; ++at) {
      if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
        element_of(rule, elements, at) = value.descriptors[at];
      } else {
        std::memcpy(static_cast<char*>(elements) + at * width_of(type), &value.integers[at],
                    width_of(type));
      }
    }
  });
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  return dnn_call("cudnnBackendFinalize", [&] {
    Descriptor& target = *Descriptors::find(descriptor);
    require(!target.finalized, bad_parameter, "the descriptor is finalized already");
    for (const Rule& rule : rules) {
      if (rule.owner != target.kind || rule.use != Use::required || target.has(rule.name)) continue;
      static char reason[64];
      std::snprintf(reason, sizeof reason, "the required attribute %d is not set", rule.name);
      throw Refusal{bad_parameter, reason};
    }
    finalize(target);
    target.finalized = true;
  });
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t pack) {
  return dnn_call("cudnnBackendExecute", [&] {
    const Library& library = current_library(handle);
    require(!setting("MOCK_FAIL_LAUNCH", 0), CUDNN_STATUS_NOT_SUPPORTED, nullptr);
    const Work work =
        work_of(finalized(plan, KIND(EXECUTION_PLAN)), finalized(pack, KIND(VARIANT_PACK)));
    ask_driver(CUDNN_STATUS_EXECUTION_FAILED, [&] { enqueue(library.stream, work); });
  });
}

}  // extern "C"
