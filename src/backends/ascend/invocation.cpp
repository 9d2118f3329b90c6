#include "backends/ascend/invocation.h"

#include <utility>

#include "base/containers.h"
#include "base/text.h"

namespace plait::ascend {
namespace {

/// What a tensor's address must be a multiple of.
constexpr int64_t tensor_alignment = 32;

}  // namespace

bool Invocation::is_empty(const Shape& shape) const {
  return std::ranges::any_of(shape, [&](const Expr& size) { return value(size) <= 0; });
}

Scalar Invocation::fetch(const View& view, double example) const {
  if (is_rehearsal()) return Scalar::from_real(example, view.dtype);
  const int width = byte_width(view.dtype);
  std::array<std::byte, sizeof(int64_t)> bytes{};
  device.download(std::span(bytes).first(width), address(view) + value(view.offset) * width);
  return Scalar::load(view.dtype, bytes.data(), 0);
}

OperatorCall::OperatorCall(const Invocation& invocation, const char* name)
    : invocation_(invocation),
      api_(invocation.device.api),
      name_(std::string("aclnn") + name),
      plan_(api_.find_operator(name_ + "GetWorkspaceSize")),
      launch_(api_.find_operator(name_)) {
  if (plan_ == nullptr || launch_ == nullptr) fail<Declined>("this CANN has no {}", name_);
}

/// Destroying is documented only for an executor that was made repeatable. CANN's source deletes
/// any other too, and if some release does not, a leak is better than failing a later call.
OperatorCall::~OperatorCall() {
  if (executor_ != nullptr) {
    const bool is_kept = api_.keep_executor.call(executor_) == 0;
    const Status destroyed = api_.destroy_executor.call(executor_);
    if (is_kept) {
      invocation_.device.check_later(api_.destroy_executor.name, destroyed);
    } else {
      api_.recent_message.call();
    }
  }
  for (const auto& release : releases_) release();
}

template <class Handle>
Handle* OperatorCall::own(Handle* handle, const char* maker,
                          const Entry<Status(Handle*)>& destroy) {
  if (handle == nullptr) fail<Error>("CANN's {} gave no handle{}", maker, api_.recent_words());
  releases_.emplace_back([handle, &destroy, &device = invocation_.device] {
    device.check_later(destroy.name, destroy.call(handle));
  });
  return handle;
}

DataType OperatorCall::pass(DType dtype) {
  const std::optional<DataType> type = data_type_of(dtype);
  if (!type) fail<Declined>("CANN has no type for {}", dtype_name(dtype));
  return *type;
}

/// A buffer may start anywhere, as a slice of a loop's stack does, so the offset takes the rest.
opaque::Tensor* OperatorCall::pass(const View& view) {
  if (view.rank() > rank_limit) fail<Declined>("{} takes at most {} axes", name_, rank_limit);
  const int64_t lead = reinterpret_cast<intptr_t>(invocation_.address(view)) % tensor_alignment;
  // The made-up symbols of a rehearsal may put a slice before its tensor.
  const int64_t start = invocation_.value(view.offset);
  const int64_t offset = (invocation_.is_rehearsal() ? std::max<int64_t>(start, 0) : start) +
                         lead / byte_width(view.dtype);
  const Sizes sizes = invocation_.values(view.sizes);
  Sizes strides = invocation_.values(view.strides);
  bool is_whole = offset == 0;
  int64_t span = 1;
  for (int axis = view.rank() - 1; axis >= 0; --axis) {
    if (sizes[axis] == 1) strides[axis] = span;
    is_whole &= strides[axis] == span;
    span += (sizes[axis] - 1) * strides[axis];
  }
  const Sizes storage = is_whole ? sizes : Sizes{offset + span};
  return own(api_.create_tensor.call(sizes.data(), sizes.size(), pass(view.dtype), strides.data(),
                                     offset, view.format, storage.data(), storage.size(),
                                     invocation_.address(view) - lead),
             api_.create_tensor.name, api_.destroy_tensor);
}

/// A list that exists owns its tensors.
opaque::TensorList* OperatorCall::pass(const Views& views) {
  const int earlier = count(releases_);
  std::vector<opaque::Tensor*> tensors;
  for (const View& view : views) {
    if (!invocation_.is_empty(view.sizes)) tensors.push_back(pass(view));
  }
  opaque::TensorList* list = api_.create_list.call(tensors.data(), tensors.size());
  if (list != nullptr) releases_.resize(earlier);
  return own(list, api_.create_list.name, api_.destroy_list);
}

opaque::Scalar* OperatorCall::pass(const aclnn::Number& number) {
  const Scalar value = number(invocation_);
  int64_t bits = 0;
  value.store(reinterpret_cast<std::byte*>(&bits), 0);
  return own(api_.create_scalar.call(&bits, pass(value.dtype())), api_.create_scalar.name,
             api_.destroy_scalar);
}

opaque::IntArray* OperatorCall::pass(const Shape& integers) {
  const Sizes values = invocation_.values(integers);
  return own(api_.create_integers.call(values.data(), values.size()), api_.create_integers.name,
             api_.destroy_integers);
}

opaque::BoolArray* OperatorCall::pass(const aclnn::OutputMask& truths) {
  return own(api_.create_truths.call(truths.data(), truths.size()), api_.create_truths.name,
             api_.destroy_truths);
}

void OperatorCall::launch(Status planned, uint64_t workspace_bytes, opaque::Executor* executor) {
  if (is_rejection(planned)) throw Declined(api_.describe(name_, planned));
  api_.check(name_, planned);
  executor_ = executor;
  if (invocation_.is_rehearsal()) return;
  void* workspace =
      workspace_bytes > 0 ? invocation_.workspace(static_cast<int64_t>(workspace_bytes)) : nullptr;
  using Launch = Status(void*, uint64_t, opaque::Executor*, opaque::Stream*);
  api_.check(name_, reinterpret_cast<Launch*>(launch_)(workspace, workspace_bytes,
                                                       std::exchange(executor_, nullptr),
                                                       invocation_.device.queue()));
}

}  // namespace plait::ascend
