#include "backends/gpu/cuda/cudnn_graph.h"

#include "backends/gpu/cuda/api.h"
#include "base/text.h"

namespace plait::gpu::cuda {
namespace {

constexpr int64_t cudnn_alignment = 16;

void check_cudnn(int status) {
  if (status != 0) fail<Declined>("cuDNN failed: {}", cudnn().cudnnGetErrorString(status));
}

int cudnn_type(DType dtype) {
  switch (dtype) {
    case DType::Float16: return CUDNN_DATA_HALF;
    case DType::BFloat16: return CUDNN_DATA_BFLOAT16;
    case DType::Int32: return CUDNN_DATA_INT32;
    case DType::Bool: return CUDNN_DATA_BOOLEAN;
    default: return CUDNN_DATA_FLOAT;
  }
}

/// Fills the first of `values`, and gives how many.
template <class T>
int64_t read_attribute(void* descriptor, int name, int type, std::span<T> values) {
  int64_t found = 0;
  check_cudnn(cudnn().cudnnBackendGetAttribute(descriptor, name, type, std::ssize(values), &found,
                                               static_cast<void*>(values.data())));
  return std::min(found, std::ssize(values));
}

Handle create_descriptor(int kind) {
  void* made = nullptr;
  check_cudnn(cudnn().cudnnBackendCreateDescriptor(kind, &made));
  return {made, cudnn().cudnnBackendDestroyDescriptor};
}

Handle finalized(int kind, const std::vector<Attribute>& attributes) {
  Handle descriptor = create_descriptor(kind);
  for (const auto& [name, type, count, bytes] : attributes) {
    check_cudnn(
        cudnn().cudnnBackendSetAttribute(descriptor.get(), name, type, count, bytes.data()));
  }
  check_cudnn(cudnn().cudnnBackendFinalize(descriptor.get()));
  return descriptor;
}

std::vector<Handle> suggestions(void* graph, int mode) {
  const Handle heuristics = finalized(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
                                      {link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph),
                                       {CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode}});
  int64_t available = 0;
  check_cudnn(cudnn().cudnnBackendGetAttribute(heuristics.get(), CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                               CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, &available,
                                               nullptr));
  if (available == 0) return {};
  std::vector<Handle> found;
  std::vector<void*> places(available);
  for (void*& place : places)
    place = found.emplace_back(create_descriptor(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR)).get();
  const int64_t filled = read_attribute(heuristics.get(), CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                        CUDNN_TYPE_BACKEND_DESCRIPTOR, std::span(places));
  found.erase(found.begin() + filled, found.end());
  return found;
}

}  // namespace

Attribute link(int name, void* descriptor) {
  return {name, CUDNN_TYPE_BACKEND_DESCRIPTOR, descriptor};
}

void* CudnnGraph::describe(int kind, const std::vector<Attribute>& attributes) {
  return descriptors_.emplace_back(finalized(kind, attributes)).get();
}

void* CudnnGraph::tensor(const Strided& form, int64_t alignment, std::optional<int> flag) {
  std::vector<Attribute> attributes{
      {CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, cudnn_type(form.dtype)},
      {CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, form.sizes},
      {CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, form.strides},
      {CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, ++tensors_},
      {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, alignment}};
  if (flag) attributes.emplace_back(*flag, CUDNN_TYPE_BOOLEAN, uint8_t{1});
  return describe(CUDNN_BACKEND_TENSOR_DESCRIPTOR, attributes);
}

void* CudnnGraph::operand(const Strided& operand) {
  operand_ids_.push_back(tensors_ + 1);
  return tensor(operand, std::min(operand.alignment(), cudnn_alignment), std::nullopt);
}

void* CudnnGraph::inner(DType dtype, const Sizes& sizes, Sizes strides) {
  if (strides.empty()) strides = evaluate(row_major_strides(to_shape(sizes)), {});
  return tensor({dtype, sizes, strides, nullptr}, cudnn_alignment, CUDNN_ATTR_TENSOR_IS_VIRTUAL);
}

void* CudnnGraph::number(float value, int rank) {
  number_ids_.push_back(tensors_ + 1);
  numbers_.push_back(value);
  return tensor({DType::Float32, Sizes(rank, 1), Sizes(rank, 1), nullptr}, cudnn_alignment,
                CUDNN_ATTR_TENSOR_IS_BY_VALUE);
}

void CudnnGraph::add_operation(int kind, const std::vector<Attribute>& attributes) {
  operations_.push_back(describe(kind, attributes));
}

/// The engines that keep float32 exact come late among the suggestions, or only in the fallback
/// mode. None is timed, since the choice would then change from run to run, and the bits with it.
void CudnnGraph::choose_engine(const EngineDemands& demands) {
  void* graph =
      describe(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
               {{CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, library_},
                {CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, operations_}});
  int suggested = 0;
  for (const int mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (Handle& configuration : suggestions(graph, mode)) {
      ++suggested;
      if (try_engine(configuration.get(), demands))
        return descriptors_.push_back(std::move(configuration));
    }
  }
  if (suggested == 0) throw Declined("cuDNN has no engine for it");
  fail<Declined>("none of cuDNN's {} engines for it is deterministic, exact and within {}",
                 suggested, describe_bytes(static_cast<double>(demands.workspace_limit)));
}

bool CudnnGraph::try_engine(void* configuration, const EngineDemands& demands) {
  try {
    const Handle engine = create_descriptor(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    void* place = engine.get();
    read_attribute(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                   std::span(&place, 1));
    std::vector<int> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
    notes.resize(read_attribute(place, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                                std::span(notes)));
    if (std::ranges::find_first_of(notes, demands.unwanted_notes) != notes.end()) return false;
    plan_ = finalized(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
                      {{CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, library_},
                       link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration)});
    read_attribute(plan_.get(), CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64,
                   std::span(&workspace_bytes_, 1));
    return workspace_bytes_ <= demands.workspace_limit;
  } catch (const Declined&) {
    return false;  // A suggestion is not a promise.
  }
}

void CudnnGraph::enqueue(const std::vector<Strided>& operands, std::byte* workspace, void* stream) {
  std::vector<void*> addresses =
      map_each(operands, [](const Strided& operand) -> void* { return operand.address; });
  for (float& value : numbers_) addresses.push_back(&value);
  const Handle arguments = finalized(
      CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
      {{CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, joined(operand_ids_, number_ids_)},
       {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses},
       {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace}});
  check_cudnn(cudnn().cudnnSetStream(library_, stream));
  check_cudnn(cudnn().cudnnBackendExecute(library_, plan_.get(), arguments.get()));
}

}  // namespace plait::gpu::cuda
