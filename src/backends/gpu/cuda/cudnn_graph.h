#pragma once

#include <deque>

#include "backends/gpu/cuda/libraries.h"

namespace plait::gpu::cuda {

/// An attribute of one of cuDNN's descriptors.
struct Attribute {
  template <class T>
  Attribute(int attribute_name, int value_type, const std::vector<T>& values)
      : name(attribute_name),
        type(value_type),
        count(std::ssize(values)),
        bytes(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)) {}
  template <class T>
  Attribute(int attribute_name, int value_type, T value)
      : Attribute(attribute_name, value_type, std::vector{value}) {}

  int name;
  int type;
  int64_t count;
  std::string bytes;
};

/// The attribute that names another descriptor.
Attribute link(int name, void* descriptor);

struct EngineDemands {
  std::vector<int> unwanted_notes;
  int64_t workspace_limit = 0;
};

/// A graph of operations, which owns its descriptors, and then the plan that runs it.
class CudnnGraph : public LibraryPlan {
 public:
  explicit CudnnGraph(void* library) : library_(library) {}

  void* describe(int kind, const std::vector<Attribute>& attributes);
  /// The operands of the call, which are declared in their order.
  void* operand(const Strided& operand);
  /// A value that stays inside a kernel. Without strides, it counts as row-major.
  void* inner(DType dtype, const Sizes& sizes, Sizes strides = {});
  /// A float32 with as many axes as the rest.
  void* number(float value, int rank);
  void add_operation(int kind, const std::vector<Attribute>& attributes);

  /// Takes the first engine that cuDNN suggests and that meets the demands, or throws Declined.
  void choose_engine(const EngineDemands& demands);

  int64_t workspace_bytes() const override { return workspace_bytes_; }
  void enqueue(const std::vector<Strided>& operands, std::byte* workspace, void* stream) override;

 private:
  void* tensor(const Strided& form, int64_t alignment, std::optional<int> flag);
  bool try_engine(void* configuration, const EngineDemands& demands);

  void* library_;
  std::vector<Handle> descriptors_;
  std::vector<void*> operations_;
  int64_t tensors_ = 0;
  Sizes operand_ids_;
  Sizes number_ids_;
  std::deque<float> numbers_;
  Handle plan_{nullptr, nullptr};
  int64_t workspace_bytes_ = 0;
};

}  // namespace plait::gpu::cuda
