#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "plait/jit.h"
#include "plait/tensor.h"

namespace plait {

using NamedTensors = std::map<std::string, Tensor>;

/// A map from a vector of distinct `keys` to a vector of `values`. In a sequence of maps, which all
/// have the same keys, `values` has a row for each.
struct Mapping {
  Tensor keys;
  Tensor values;
};

/// An absent optional, a tensor, a sequence of tensors, or a map or a sequence of maps.
using ModelValue = std::variant<std::monostate, Tensor, Tensors, Mapping>;
using NamedValues = std::map<std::string, ModelValue>;

/// One axis of a model's input or output: a fixed size, a named one, or neither.
struct Dimension {
  std::optional<int64_t> size;
  std::string name;
  /// What the file has in place of a name for an axis that is free, such as "?".
  std::string placeholder = {};
};

/// What a model declares about one of its inputs or outputs.
struct TensorInfo {
  bool is_plain_tensor() const { return !is_sequence && !is_optional && !key_dtype; }

  std::string name;
  DType dtype = DType::Float32;
  /// Empty when the model does not state the rank.
  std::optional<std::vector<Dimension>> shape;
  /// For a sequence, the element type and the shape describe each tensor.
  bool is_sequence = false;
  bool is_optional = false;
  /// False for an output whose element type the model neither declares nor shows without real
  /// inputs. Then `dtype` means nothing, and the result of a call has the type.
  bool has_dtype = true;
  /// Set for a map or a sequence of maps, whose values then have `dtype`.
  std::optional<DType> key_dtype = std::nullopt;
};

/// What a model's file says about it.
struct ModelMetadata {
  std::string producer_name;
  std::string graph_name;
  std::string domain;
  std::string description;
  std::string graph_description;
  int64_t version = 0;
  std::map<std::string, std::string> properties;
};

struct LoadOptions {
  /// One of those in plait/device.h. Inputs may lie anywhere, and a GPU keeps the outputs.
  std::string device = "cpu";
  /// Unset means PLAIT_THREADS, or else every core that the process may use.
  std::optional<int> threads = std::nullopt;
  DeviceOptions device_options = {};
  /// A call that would take `Model::compile_count` past this throws UnsupportedError, with the
  /// reason.
  std::optional<int> max_compiles = std::nullopt;
  /// The seed of the random operators that have none of their own. Unset means a new one.
  std::optional<int64_t> seed = std::nullopt;
};

/// A compiled model. Copies share it, and any number of threads may call it at once.
class PLAIT_API Model {
 public:
  class Implementation;
  explicit Model(std::shared_ptr<Implementation> implementation);

  /// Runs the model. The outputs own their memory. On traced tensors, it becomes part of the trace.
  NamedTensors operator()(const NamedTensors& inputs) const;
  /// Runs a model that takes or gives sequences, maps or optionals.
  NamedValues run(const NamedValues& inputs) const;

  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  /// The weights that a call may replace, by giving them as inputs.
  const std::vector<TensorInfo>& overridable() const;
  const ModelMetadata& metadata() const;

  /// For inputs like these: the kernels, what each fused, why each value is stored, peak memory.
  std::string explain(const NamedTensors& inputs) const;

  /// The bytes of working memory and outputs that a call on such inputs takes. Throws
  /// UnsupportedError if that depends on their values.
  int64_t peak_memory(const NamedTensors& inputs) const;

  /// Runs the model once and times each kernel, in order of launch.
  std::vector<KernelProfile> profile(const NamedTensors& inputs) const;

  /// Runs the model beside the reference interpreter, which is slow, and names the first node
  /// where the two part or a NaN appears. Gives nothing if all is well.
  std::optional<std::string> check(const NamedTensors& inputs) const;

  /// How often the model has been compiled. A new batch size or length does not add to it.
  int compile_count() const;

 private:
  std::shared_ptr<Implementation> implementation_;
};

/// A decoder's keys and values grow in place once they are fed back. For such an output, this gives
/// the tensor that it is the first part of along one axis, so that it can be shown without a copy.
/// The other elements are undefined.
PLAIT_API std::optional<Tensor> cache_storage(const Tensor& tensor);

/// What a model's file holds, whether or not Plait can run it.
struct ModelSummary {
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  ModelMetadata metadata;
  /// The version of each domain. The default one is "".
  std::map<std::string, int64_t> opsets;
  /// The number of nodes of each operator.
  std::map<std::string, int64_t> operators;
  /// The operators that Plait lacks, each with its opset, and the names of their nodes.
  std::map<std::string, std::vector<std::string>> unsupported;
};

/// Reads what `load` takes, and compiles nothing.
PLAIT_API ModelSummary read_summary(const std::filesystem::path& path);

/// Reads and compiles an ONNX file, or a program of Paddle 3 by its JSON file or its folder. The
/// model does not need its files afterwards.
PLAIT_API Model load(const std::filesystem::path& path, const LoadOptions& options = {});

/// Loads an ONNX model from memory, which cannot have external data.
PLAIT_API Model load(std::span<const std::byte> bytes, const LoadOptions& options = {});

}  // namespace plait
