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

/// An absent optional, a tensor, or a sequence of tensors.
using ModelValue = std::variant<std::monostate, Tensor, Tensors>;
using NamedValues = std::map<std::string, ModelValue>;

/// One axis of a model's input or output: a fixed size, a named one, or neither.
struct Dimension {
  std::optional<int64_t> size;
  std::string name;
};

/// What a model declares about one of its inputs or outputs.
struct TensorInfo {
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
};

/// A compiled model. Copies share it, and any number of threads may call it at once.
class PLAIT_API Model {
 public:
  class Implementation;
  explicit Model(std::shared_ptr<Implementation> implementation);

  /// Runs the model. The outputs own their memory. On traced tensors, it becomes part of the trace.
  NamedTensors operator()(const NamedTensors& inputs) const;
  /// Runs a model that takes or gives sequences or optionals.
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

/// Reads and compiles an ONNX file. The model does not need its files afterwards.
PLAIT_API Model load(const std::filesystem::path& path, const LoadOptions& options = {});

/// Loads an ONNX model from memory, which cannot have external data.
PLAIT_API Model load(std::span<const std::byte> bytes, const LoadOptions& options = {});

}  // namespace plait
