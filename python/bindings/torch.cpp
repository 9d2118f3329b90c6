#include <algorithm>
#include <bit>

#include "binding.h"
#include "plait/attention.h"
#include "plait/framework.h"

// What plait.torch needs besides the operators, and does for each tensor of each call.

namespace plait::python {
namespace {

using Lent = nb::ndarray<nb::ro, nb::device::cpu>;

/// The elements must be row-major.
Tensor borrow_capsule(const Lent& array) {
  return detail::borrow_argument(
      type_from_dlpack(array.dtype()), {array.shape_ptr(), array.shape_ptr() + array.ndim()},
      {static_cast<const std::byte*>(array.data()), array.nbytes()}, std::make_shared<Lent>(array));
}

/// Axis n of the tensor becomes axis `order[n]` of the array.
nb::ndarray<> lend_capsule(const Tensor& tensor, const std::vector<int>& order) {
  const std::vector<int64_t> sizes = tensor.shape();
  std::vector<size_t> shape(sizes.size());
  std::vector<int64_t> strides(sizes.size());
  int64_t stride = 1;
  for (size_t n = sizes.size(); n-- > 0; stride *= std::max<int64_t>(sizes[n], 1)) {
    shape.at(order.at(n)) = sizes[n];
    strides.at(order.at(n)) = stride;
  }
  return {const_cast<std::byte*>(tensor.bytes().data()),
          shape.size(),
          shape.data(),
          owner_of(tensor),
          strides.data(),
          dlpack_type(tensor.dtype())};
}

/// A trace takes this for a constant, where it would take Python's tensor for a state.
struct Fixed {
  /// Unlike an argument, a constant must be aligned, which borrowing it again sees to.
  explicit Fixed(const Tensor& tensor)
      : value(Tensor::borrow(tensor.dtype(), tensor.shape(), tensor.bytes(),
                             std::make_shared<Tensor>(tensor))) {}

  Tensor value;
};

/// Has this thread compute on the threads of an OpenMP library, given two of its functions.
class OpenMpScope {
 public:
  OpenMpScope(uintptr_t gomp_parallel, uintptr_t omp_get_thread_num, unsigned threads)
      : scope_([=](const std::function<void(int)>& member) {
          std::function<void()> body = [&] {
            member(std::bit_cast<int (*)()>(omp_get_thread_num)());
          };
          const auto enter = [](void* data) { (*static_cast<std::function<void()>*>(data))(); };
          // Always the whole team, since the library ends the threads that a smaller one leaves
          // out.
          using Parallel = void (*)(void (*)(void*), void*, unsigned threads, unsigned flags);
          std::bit_cast<Parallel>(gomp_parallel)(enter, &body, threads, 0);
        }) {}

 private:
  ThreadTeamScope scope_;
};

}  // namespace

void bind_torch(nb::module_& module) {
  module.def("_borrow_capsule", &borrow_capsule, "array"_a.noconvert());
  module.def("_lend_capsule", &lend_capsule,
             nb::sig("def _lend_capsule(tensor: Tensor, order: Sequence[int], /) -> typing.Any"));
  nb::class_<Fixed>(module, "_Fixed").def(nb::init<Tensor>()).def("value", [](const Fixed& self) {
    return self.value;
  });
  module.def("_attention_with_log_sum_exp", &detail::attention_with_log_sum_exp, "operands"_a,
             "is_causal"_a, "scale"_a.none());
  module.def("_attention_gradients", &detail::attention_gradients, "operands"_a, "is_causal"_a,
             "scale"_a.none(), "result"_a, "log_sum_exp"_a, "cotangent"_a);
  module.def("_standardize", &detail::standardize_with_statistics);
  module.def("_standardize_backward", &detail::standardize_backward);
  module.def("_softmax_backward", &detail::softmax_backward);
  module.def("_log_softmax_backward", &detail::log_softmax_backward);
  module.def("_distances", &detail::distances);
  module.def("_distances_backward", &detail::distances_backward);
  module.def("_cumulative_logsumexp", &detail::cumulative_logsumexp);
  module.def("_cumulative_extreme", &detail::cumulative_extreme);
  module.def("_distinct_rows", &detail::group_equal_rows);
  module.def("_matmul_by_group", &detail::matmul_by_group);
  bind_scope<OpenMpScope, uintptr_t, uintptr_t, unsigned>(module, "_OpenMpScope");
}

}  // namespace plait::python
