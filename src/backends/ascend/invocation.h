#pragma once

#include "backends/ascend/aclnn.h"
#include "backends/ascend/device.h"

namespace plait::ascend {

/// One run of a recipe, at particular sizes and addresses.
class Invocation {
 public:
  /// Without a `call` it is a rehearsal: operators check their arguments, but nothing is launched.
  Invocation(Npu& npu, const Sizes& symbols, std::vector<std::byte*> addresses,
             const DeviceCall* call)
      : device(npu),
        entered_(npu),
        symbols_(symbols),
        addresses_(std::move(addresses)),
        call_(call) {}

  bool is_rehearsal() const { return call_ == nullptr; }
  int64_t value(const Expr& formula) const { return evaluate(formula, symbols_); }
  Sizes values(const Shape& formulas) const { return evaluate(formulas, symbols_); }
  bool is_empty(const Shape& shape) const;
  std::byte* address(const View& view) const { return addresses_[view.buffer]; }
  std::string_view origin() const { return call_->origin; }
  std::byte* workspace(int64_t bytes) const { return call_->library_memory(bytes); }

  /// The first element of a view, for which it waits. A rehearsal gets `example`.
  Scalar fetch(const View& view, double example = 0) const;

  /// Does nothing if one of the tensors is empty.
  template <class... Parameters>
  void call(Operator<Parameters...> operation, const Parameters&... arguments) const;

  Npu& device;

 private:
  const Npu::Entered entered_;
  const Sizes& symbols_;
  const std::vector<std::byte*> addresses_;
  const DeviceCall* const call_;
};

/// The two phases of one operator. It owns the handles that it makes for their arguments.
class OperatorCall {
 public:
  /// Throws Declined if CANN lacks the operator.
  OperatorCall(const Invocation& invocation, const char* name);
  ~OperatorCall();
  OperatorCall(const OperatorCall&) = delete;
  OperatorCall& operator=(const OperatorCall&) = delete;

  opaque::Tensor* pass(const View& view);
  /// Leaves out the empty ones.
  opaque::TensorList* pass(const Views& views);
  opaque::Scalar* pass(const aclnn::Number& number);
  opaque::IntArray* pass(const Shape& integers);
  opaque::BoolArray* pass(const aclnn::OutputMask& truths);
  static DataType pass(DType dtype);
  static void* pass(Absent /*absent*/) { return nullptr; }
  static const char* pass(const char* word) { return word; }

  template <class Value>
    requires std::is_arithmetic_v<Value>
  static Value pass(Value value) {
    return value;
  }

  template <class Value>
    requires std::is_arithmetic_v<Value>
  Value pass(const Late<Value>& value) {
    return value(invocation_);
  }

  template <class... Passed>
  void run(Passed... arguments) {
    using Plan = Status(Passed..., uint64_t*, opaque::Executor**);
    uint64_t workspace_bytes = 0;
    opaque::Executor* executor = nullptr;
    const Status status = reinterpret_cast<Plan*>(plan_)(arguments..., &workspace_bytes, &executor);
    launch(status, workspace_bytes, executor);
  }

 private:
  template <class Handle>
  Handle* own(Handle* handle, const char* maker, const Entry<Status(Handle*)>& destroy);
  void launch(Status planned, uint64_t workspace_bytes, opaque::Executor* executor);

  const Invocation& invocation_;
  const Api& api_;
  const std::string name_;
  void* const plan_;
  void* const launch_;
  std::vector<std::function<void()>> releases_;
  /// Until it is launched, which frees it.
  opaque::Executor* executor_ = nullptr;
};

template <class... Parameters>
void Invocation::call(Operator<Parameters...> operation, const Parameters&... arguments) const {
  const auto is_empty_view = [&]<class Argument>(const Argument& argument) {
    if constexpr (std::is_same_v<Argument, View>) return is_empty(argument.sizes);
    return false;
  };
  OperatorCall phases(*this, operation.name);
  if (!(is_empty_view(arguments) || ...)) phases.run(phases.pass(arguments)...);
}

}  // namespace plait::ascend
