#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "plait/elementwise.h"

// Elementwise functions on flat arrays in a device's memory:
//
//   math::exp(n, x, y);                          // y = exp(x)
//   math::axpy(n, 0.5F, x, y, math::Context());  // y += 0.5 x
//
// Each means what the tensor operator of its name does. Its first call for an element type compiles
// a kernel, or finds it in the cache. A result may be written over an operand of the same width;
// any other overlap is an error.

namespace plait::math {

/// The bits of the two 16-bit floats, which C++ has no types for.
enum class Float16 : uint16_t {};
enum class BFloat16 : uint16_t {};

/// Where a call runs. On the host's devices it has finished when it returns, and on a GPU it is
/// queued. Only CUDA has streams: there a call takes its turn on `stream`, or on the default one.
class PLAIT_API Context {
 public:
  /// Without a count, `threads` is PLAIT_THREADS or else the cores that the process may use.
  explicit Context(std::string_view device = "cpu", void* stream = nullptr,
                   std::optional<int> threads = std::nullopt);

  std::string_view device() const { return device_; }
  void* stream() const { return stream_; }
  int threads() const { return threads_; }

  /// Memory of the device. CUDA's own allocators serve too, but OpenCL has no other addresses.
  std::shared_ptr<std::byte> allocate(int64_t bytes) const;
  void copy_to_device(void* to, const void* from, int64_t bytes) const;
  /// Waits for the calls before it.
  void copy_to_host(void* to, const void* from, int64_t bytes) const;

 private:
  std::string_view device_;
  void* stream_;
  int threads_;
};

PLAIT_API const Context& default_context();

namespace detail {

template <class T>
constexpr DType element_type() {
  if constexpr (std::same_as<T, Float16>) {
    return DType::Float16;
  } else if constexpr (std::same_as<T, BFloat16>) {
    return DType::BFloat16;
  } else {
    return dtype_of<T>();
  }
}

/// A coefficient comes by value, or as a pointer into the device's memory.
template <class T>
using Pointee = std::remove_cv_t<std::remove_pointer_t<T>>;

template <class T>
const void* address_of(const T& coefficient) {
  if constexpr (std::is_pointer_v<T>) {
    return coefficient;
  } else {
    return &coefficient;
  }
}

struct CoefficientType {
  DType dtype;
  bool is_pointer;
};

template <class T>
constexpr CoefficientType coefficient_type() {
  return {element_type<Pointee<T>>(), std::is_pointer_v<T>};
}

/// One function for one choice of element types. It is safe to call from several threads.
class PLAIT_API Kernel {
 public:
  /// Gets the arrays and then the coefficients.
  using Formula = Tensor (*)(const Tensors&);

  Kernel(Formula formula, DType data, DType result, std::vector<CoefficientType> coefficients = {});
  ~Kernel();
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;

  void operator()(int64_t length, std::initializer_list<const void*> arrays,
                  std::initializer_list<const void*> coefficients, void* result,
                  const Context& context) const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

PLAIT_API void check_apart(int64_t bytes, const void* first, const void* second);

PLAIT_API Tensor cube(const Tensor& x);
PLAIT_API Tensor normal_cdf(const Tensor& x);
PLAIT_API Tensor quotient(const Operand& x, const Operand& y);
PLAIT_API Tensor raised(const Tensors& operands);
/// The sum of each array times its coefficient, or times 1 if it has none.
PLAIT_API Tensor combination(const Tensors& operands);

template <Tensor (*Function)(const Tensor&)>
struct Unary {
  template <class T>
  void operator()(int64_t n, const T* x, T* y, const Context& context = default_context()) const {
    static const Kernel kernel([](const Tensors& in) { return Function(in[0]); }, element_type<T>(),
                               element_type<T>());
    kernel(n, {x}, {}, y, context);
  }
};

template <Tensor (*Function)(const Operand&, const Operand&), bool IsComparison = false>
struct Binary {
  template <class T>
  void operator()(int64_t n, const T* a, const T* b, std::conditional_t<IsComparison, bool, T>* y,
                  const Context& context = default_context()) const {
    static const Kernel kernel([](const Tensors& in) { return Function(in[0], in[1]); },
                               element_type<T>(), IsComparison ? DType::Bool : element_type<T>());
    kernel(n, {a, b}, {}, y, context);
  }
};

}  // namespace detail

/// f(n, x, y, context) sets y = f(x).
inline constexpr detail::Unary<plait::abs> abs;
inline constexpr detail::Unary<plait::acos> acos;
inline constexpr detail::Unary<plait::asin> asin;
inline constexpr detail::Unary<plait::atan> atan;
inline constexpr detail::Unary<plait::cbrt> cbrt;
inline constexpr detail::Unary<plait::cos> cos;
inline constexpr detail::Unary<plait::cosh> cosh;
inline constexpr detail::Unary<detail::cube> cube;
inline constexpr detail::Unary<plait::erf> erf;
inline constexpr detail::Unary<plait::exp> exp;
inline constexpr detail::Unary<plait::log> log;
inline constexpr detail::Unary<plait::log1p> log1p;
inline constexpr detail::Unary<plait::logical_not> logical_not;
inline constexpr detail::Unary<plait::negative> negative;
/// The standard normal distribution function.
inline constexpr detail::Unary<detail::normal_cdf> normal_cdf;
inline constexpr detail::Unary<plait::reciprocal> reciprocal;
inline constexpr detail::Unary<plait::rsqrt> rsqrt;
inline constexpr detail::Unary<plait::sign> sign;
inline constexpr detail::Unary<plait::sin> sin;
inline constexpr detail::Unary<plait::sinh> sinh;
inline constexpr detail::Unary<plait::sqrt> sqrt;
inline constexpr detail::Unary<plait::square> square;
inline constexpr detail::Unary<plait::tan> tan;
inline constexpr detail::Unary<plait::tanh> tanh;

/// f(n, a, b, y, context) sets y = f(a, b).
inline constexpr detail::Binary<plait::add> add;
inline constexpr detail::Binary<plait::subtract> subtract;
inline constexpr detail::Binary<plait::multiply> multiply;
/// Integers stay integers, rounded toward zero.
inline constexpr detail::Binary<detail::quotient> divide;
inline constexpr detail::Binary<plait::minimum> minimum;
inline constexpr detail::Binary<plait::maximum> maximum;
inline constexpr detail::Binary<plait::bitwise_and> bitwise_and;
inline constexpr detail::Binary<plait::bitwise_or> bitwise_or;
inline constexpr detail::Binary<plait::bitwise_xor> bitwise_xor;

/// The same, where y is an array of bool.
inline constexpr detail::Binary<plait::logical_and, true> logical_and;
inline constexpr detail::Binary<plait::logical_or, true> logical_or;
inline constexpr detail::Binary<plait::logical_xor, true> logical_xor;
inline constexpr detail::Binary<plait::equal, true> equal;
inline constexpr detail::Binary<plait::not_equal, true> not_equal;
inline constexpr detail::Binary<plait::less, true> less;
inline constexpr detail::Binary<plait::less_equal, true> less_equal;
inline constexpr detail::Binary<plait::greater, true> greater;
inline constexpr detail::Binary<plait::greater_equal, true> greater_equal;

template <class T>
void sincos(int64_t n, const T* x, T* sine, T* cosine, const Context& context = default_context()) {
  detail::check_apart(n * static_cast<int64_t>(sizeof(T)), sine, cosine);
  // The one that may replace x comes last.
  if (sine == x) math::cos(n, x, cosine, context);
  math::sin(n, x, sine, context);
  if (sine != x) math::cos(n, x, cosine, context);
}

// Below, a coefficient is a number of any type or a pointer to one. It is read before anything is
// written. Floats are worked on in their own precision, and at least that of float32; integers with
// a float coefficient in float64.

/// y = value
template <class T, class A>
void fill(int64_t n, A value, T* y, const Context& context = default_context()) {
  using namespace detail;
  static const Kernel kernel([](const Tensors& in) { return in[0]; }, element_type<T>(),
                             element_type<T>(), {coefficient_type<A>()});
  kernel(n, {}, {address_of(value)}, y, context);
}

/// y = x ^ exponent
template <class T, class A>
void pow(int64_t n, const T* x, A exponent, T* y, const Context& context = default_context()) {
  using namespace detail;
  if constexpr (std::is_arithmetic_v<A>) {
    if (exponent == 2) return math::square(n, x, y, context);
    if (exponent == 3) return math::cube(n, x, y, context);
  }
  static const Kernel kernel(raised, element_type<T>(), element_type<T>(), {coefficient_type<A>()});
  kernel(n, {x}, {address_of(exponent)}, y, context);
}

/// y = a x
template <class T, class A>
void scale(int64_t n, A a, const T* x, T* y, const Context& context = default_context()) {
  using namespace detail;
  static const Kernel kernel(combination, element_type<T>(), element_type<T>(),
                             {coefficient_type<A>()});
  kernel(n, {x}, {address_of(a)}, y, context);
}

/// y = a x + y
template <class T, class A>
void axpy(int64_t n, A a, const T* x, T* y, const Context& context = default_context()) {
  using namespace detail;
  static const Kernel kernel(combination, element_type<T>(), element_type<T>(),
                             {coefficient_type<A>()});
  kernel(n, {x, y}, {address_of(a)}, y, context);
}

/// y = a x + b y
template <class T, class A, class B>
void axpby(int64_t n, A a, const T* x, B b, T* y, const Context& context = default_context()) {
  using namespace detail;
  static const Kernel kernel(combination, element_type<T>(), element_type<T>(),
                             {coefficient_type<A>(), coefficient_type<B>()});
  kernel(n, {x, y}, {address_of(a), address_of(b)}, y, context);
}

}  // namespace plait::math
