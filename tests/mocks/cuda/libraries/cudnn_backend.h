#pragma once

#pragma GCC visibility push(default)
#include <cudnn.h>
#pragma GCC visibility pop

#include "libraries/arrays.h"

namespace mock {

constexpr int bad_parameter = CUDNN_STATUS_BAD_PARAM;

using Name = cudnnBackendAttributeName_t;
using Kind = cudnnBackendDescriptorType_t;

struct Descriptor {
  /// An attribute keeps its elements in whichever member suits their type. Descriptors are copies.
  struct Attribute {
    Integers integers = {};
    Values reals = {};
    std::vector<Descriptor> descriptors = {};
    /// `type` and `bytes` are as the caller gave them.
    cudnnBackendAttributeType_t type = {};
    std::string bytes = {};
  };

  Kind kind;
  bool finalized = false;
  std::map<Name, std::shared_ptr<const Attribute>> attributes = {};
  /// The real cuDNN's own descriptor, for a configuration that it has suggested.
  void* real_configuration = nullptr;

  bool has(Name name) const { return attributes.contains(name); }
  const Integers& integers(Name name) const { return attributes.at(name)->integers; }
  int64_t integer(Name name, int64_t unset = 0) const {
    return has(name) ? integers(name)[0] : unset;
  }
  double real(Name name, double unset) const {
    return has(name) ? attributes.at(name)->reals[0] : unset;
  }
  const Descriptor& child(Name name) const { return attributes.at(name)->descriptors[0]; }
  void set(Name name, Attribute value) {
    attributes[name] = std::make_shared<Attribute>(std::move(value));
  }
};

using Attribute = Descriptor::Attribute;

struct Tensor : Array {
  int64_t id, alignment;
  bool is_virtual, by_value;

  bool operator==(const Tensor&) const = default;
};

struct Operation {
  Kind kind;
  /// The operation's descriptor of a convolution, pointwise function, reduction or product.
  Descriptor settings;
  /// A convolution reads X and then W or DY, and a pointwise function X, B and T.
  std::vector<Tensor> inputs;
  Tensor output;
  /// Convolutions scale their result and the old output, and pointwise functions X and B.
  double first_scale = 1, second_scale = 1;

  bool is_forward() const { return kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR; }
  bool is_convolution() const { return settings.kind == CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR; }
  bool is_matmul() const { return settings.kind == CUDNN_BACKEND_MATMUL_DESCRIPTOR; }
  bool is_reduction() const { return settings.kind == CUDNN_BACKEND_REDUCTION_DESCRIPTOR; }
  const Tensor& filter() const { return is_forward() ? inputs[1] : output; }
  const Tensor& response() const { return is_forward() ? output : inputs[1]; }
};

/// Each operation comes after those that it reads.
using Graph = std::vector<Operation>;

/// The values are the engines' global indices.
enum class Engine : uint8_t { nondeterministic, tf32, plain };

struct Library {
  int device;
  cudaStream_t stream = nullptr;
};

using Libraries = Handles<Library, bad_parameter>;
using Descriptors = Handles<Descriptor, bad_parameter>;

// These functions check a descriptor that has all its required attributes, and say what it means.
Type type_of(int64_t data_type);
Tensor tensor_of(const Descriptor& tensor);
void check_convolution(const Descriptor& convolution);
Operation operation_of(const Descriptor& operation);
Graph graph_of(const Descriptor& graph);

/// Returns the engines that can run the graph, in the order of the heuristics.
std::vector<Engine> engines_for(const Graph& graph, int64_t mode);
Integers notes_of(Engine engine, const Graph& graph);
constexpr int64_t workspace_bytes = 4096;

/// Returns 80 or 90 if the real cuDNN chooses the engines, and else 0.
inline int64_t real_architecture() { return setting("MOCK_REAL_CUDNN", 0); }

struct RealEngine {
  void* configuration;
  Integers notes;
};

/// Returns the engines that the real cuDNN suggests, in its order.
std::vector<RealEngine> real_engines(const Descriptor& heuristics);
/// Has the real cuDNN make a plan, and refuses if it does.
int64_t real_workspace_bytes(void* configuration);

/// Runs the graph on memory that is given by the tensors' IDs.
void interpret(const Graph& graph, Engine engine, const std::map<int64_t, void*>& memory);

}  // namespace mock
