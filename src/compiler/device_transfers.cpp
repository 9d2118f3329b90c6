#include "base/narrow_types.h"
#include "base/terms.h"
#include "base/text.h"
#include "compiler/devices.h"
#include "graph/pending.h"
#include "trace/staging.h"

// These functions say where tensors lie, and move them to a GPU and to other libraries there.

namespace plait {
namespace {

Device& device_with_streams(const std::string& name) {
  Device* device = device_named(name);
  if (device == nullptr || device->stream() == nullptr)
    fail<ArgumentError>("{} is not a CUDA device", quote(name));
  return *device;
}

/// The owner may reuse lent memory as soon as it is given back, so giving it back waits for the
/// queue.
Memory lent_memory(Device& device, const std::byte* start, std::shared_ptr<const void> owner) {
  return {const_cast<std::byte*>(start), [&device, owner = std::move(owner)](std::byte*) mutable {
            try {
              device.synchronize();
            } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
              // A device that has failed runs nothing more.
            }
            owner.reset();
          }};
}

}  // namespace

Device* device_holding(const Tensors& tensors) {
  if (!is_any_gpu_open()) return nullptr;
  const auto lock = lock_graph();
  for (const Node* node : topological_order(tensors)) {
    const auto* stored = node->as<Constant>();
    if (stored != nullptr && stored->weight->array.device != nullptr)
      return stored->weight->array.device;
  }
  return nullptr;
}

std::string device_of(const Tensor& tensor) { return name_of(device_holding({tensor})); }

Tensor to_device(const Tensor& tensor, const std::string& device) {
  Device* place = device_named(device);
  if (is_staging() || tensor.is_traced() || tensor.dtype() == DType::String) return tensor;
  // A tensor that would be computed there anyway stays lazy.
  const bool is_sent_elsewhere = scoped_device() && device_named(scoped_device()->name) != place;
  if (!is_sent_elsewhere && device_holding({tensor}) == place) return tensor;
  eval({tensor});
  const Array& stored = stored_array_of(tensor);
  return stored.device == place ? tensor : constant(stored.on(place));
}

Tensor borrow_cuda(const std::string& device, DType dtype, const std::vector<int64_t>& shape,
                   const std::vector<int64_t>& strides, const void* address,
                   const std::shared_ptr<const void>& owner) {
  Device& place = device_with_streams(device);
  if (dtype == DType::String || is_packed(dtype) || strides.size() != shape.size()) {
    fail<ArgumentError>("cannot borrow {}[{}] with strides [{}]", dtype, join(shape),
                        join(strides));
  }
  if (checked_byte_count(dtype, shape) == 0)
    return constant(Array::uninitialized(dtype, shape).on(&place));
  if (address == nullptr ||
      reinterpret_cast<uintptr_t>(address) % byte_width(real_type(dtype)) != 0) {
    fail<ArgumentError>("cannot borrow {}[{}]: its address is null or not aligned", dtype,
                        join(shape));
  }
  const Indices at = identity_indices(to_shape(shape));
  const Expr offset = offset_of(at, to_shape(strides));
  const auto [lowest, highest] = offset.bounds();
  const bool is_row_major = offset == flatten_index(at, to_shape(shape));
  const std::byte* start =
      static_cast<const std::byte*>(address) + checked_multiply(lowest, byte_width(dtype));
  const Tensor stored =
      constant(Array{dtype, is_row_major ? shape : Sizes{checked_add(highest, 1 - lowest)},
                     lent_memory(place, start, owner), &place});
  as<Constant>(stored)->weight->is_borrowed = true;
  return is_row_major ? stored : reindex(stored, to_shape(shape), {offset - lowest});
}

std::shared_ptr<const void> share_cuda(const Tensor& tensor, void* stream) {
  Device& device = device_with_streams(device_of(tensor));
  eval({tensor});
  // A scope may have had the tensor computed elsewhere.
  const Tensor held = to_device(tensor, device.name());
  device.order_streams(device.stream(), stream);
  return {stored_array_of(held).data(),
          [&device, stream, held](const void*) { device.outwait(stream); }};
}

void* cuda_stream(const std::string& device) { return device_with_streams(device).stream(); }

}  // namespace plait
