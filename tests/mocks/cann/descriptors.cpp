#include "operators.h"

namespace cann {
namespace {

template <class Object>
Object* create(const char* function, Handles<Object>& handles,
               const std::function<Object()>& make) {
  Object* handle = nullptr;
  guarded(function, [&] { handle = handles.add(make()); });
  return handle;
}

template <class Object>
int32_t destroy(const char* function, Handles<Object>& handles, const Object* handle) {
  return guarded(function, [&] { handles.destroy(handle); }, /*cleans_up=*/true);
}

}  // namespace

Descriptors& Descriptors::get() {
  static auto* const all = new Descriptors;
  return *all;
}

extern "C" {

Tensor* aclCreateTensor(const int64_t* extents, uint64_t rank, int type, const int64_t* strides,
                        int64_t offset, int format, const int64_t* storage, uint64_t storage_rank,
                        void* address) {
  return create<Tensor>(__func__, Descriptors::get().tensors, [&] {
    const auto start = reinterpret_cast<uintptr_t>(address);
    if (start % 32 != 0) violate("a tensor's address is not a multiple of 32");
    if (width_of(type) == 0) violate("a tensor has a type that cannot be computed in");
    Tensor tensor{type,
                  {extents, extents + rank},
                  {strides, strides + rank},
                  format,
                  start + offset * width_of(type)};
    if (offset < 0 || std::ranges::any_of(tensor.strides, [](int64_t step) { return step < 0; })) {
      violate("a stride or an offset is negative");
    }
    const size_t room = product({storage, storage + storage_rank}) * width_of(type);
    if (tensor.address + tensor.range().bytes > start + room) violate("a view leaves its storage");
    return tensor;
  });
}

std::vector<T>* aclCreateTensorList(const T* tensors, uint64_t count) {
  return create<std::vector<T>>(__func__, Descriptors::get().lists,
                                [&] { return std::vector<T>(tensors, tensors + count); });
}

Scalar* aclCreateScalar(void* value, int type) {
  return create<Scalar>(__func__, Descriptors::get().scalars,
                        [&] { return Scalar{type, load(type, static_cast<std::byte*>(value))}; });
}

Ints* aclCreateIntArray(const int64_t* values, uint64_t count) {
  return create<Ints>(__func__, Descriptors::get().integers,
                      [&] { return Ints(values, values + count); });
}

std::vector<bool>* aclCreateBoolArray(const bool* values, uint64_t count) {
  return create<std::vector<bool>>(__func__, Descriptors::get().truths,
                                   [&] { return std::vector<bool>(values, values + count); });
}

int32_t aclDestroyTensor(T tensor) { return destroy(__func__, Descriptors::get().tensors, tensor); }
int32_t aclDestroyScalar(S scalar) { return destroy(__func__, Descriptors::get().scalars, scalar); }
int32_t aclDestroyIntArray(IA array) {
  return destroy(__func__, Descriptors::get().integers, array);
}
int32_t aclDestroyBoolArray(BA array) {
  return destroy(__func__, Descriptors::get().truths, array);
}

int32_t aclDestroyTensorList(TL list) {
  const auto with_its_tensors = [&] {
    Descriptors& all = Descriptors::get();
    if (list == nullptr) return;
    for (const T tensor : all.lists.at(list, "a handle is freed twice"))
      all.tensors.destroy(tensor);
    all.lists.destroy(list);
  };
  return guarded(__func__, with_its_tensors, /*cleans_up=*/true);
}

}  // extern "C"
}  // namespace cann
