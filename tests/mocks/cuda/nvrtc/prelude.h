// CUDA's built-ins for the host's compiler, which reads this before each source. It includes no
// standard header, since those would take most of the time of a compile.

#include "../kernel_interface.h"

extern "C" {
mock::Machine mock_machine;
}

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
// Each kernel has a section of its own, which the driver fills with garbage before each block.
#define __shared__ static __attribute__((used, section(MOCK_SECTION)))
// The keyword may not follow `static`, but it may follow `__shared__`.
#define alignas(...) __attribute__((aligned(__VA_ARGS__)))
#define threadIdx mock_machine.thread
#define blockIdx mock_machine.block
#define blockDim mock_machine.threads
#define gridDim mock_machine.blocks
#define __syncthreads() mock_machine.barrier(__COUNTER__)

#define __float_as_int(value) mock::cast_bits<int, float>(value)
#define __int_as_float(value) mock::cast_bits<float, int>(value)
#define __double_as_longlong(value) mock::cast_bits<long long, double>(value)
#define __longlong_as_double(value) mock::cast_bits<double, long long>(value)

namespace mock {

template <class To, class From>
static inline To cast_bits(From value) {
  return __builtin_bit_cast(To, value);
}

/// Clang checks no alignment in a trivial copy, so each aligned struct gets one of these.
struct CheckedCopy {
  CheckedCopy() = default;
  CheckedCopy(const CheckedCopy&) {}
  CheckedCopy& operator=(const CheckedCopy&) { return *this; }
};

template <class Parameter>
constexpr char letter = 'i';
template <class Target>
constexpr char letter<Target*> = 'p';

template <auto kernel>
struct Entry;

template <class... Parameters, void (*kernel)(Parameters...)>
struct Entry<kernel> {
  static constexpr char signature[] = {letter<Parameters>..., 0};

  explicit Entry(Parameters... arguments) { kernel(arguments...); }

  /// Braces, unlike parentheses, evaluate from left to right.
  static void run(const unsigned long long* words) { Entry{cast_bits<Parameters>(*words++)...}; }
};

}  // namespace mock

/// Narrow integers are promoted, as by CUDA's overloads.
template <class Value>
static inline auto __shfl_xor_sync(unsigned members, Value narrow, int mask) {
  auto value = +narrow;
  unsigned long long word = 0;
  __builtin_memcpy(&word, &value, sizeof value);
  word = mock_machine.shuffle(members, word, mask);
  __builtin_memcpy(&value, &word, sizeof value);
  return value;
}

static inline int atomicCAS(int* address, int expected, int value) {
  const int old = *address;
  if (old == expected) *address = value;
  return old;
}

// CUDA also overloads the names of the double functions for floats.
#define MOCK_MATH(name, doubles, floats, arguments) \
  extern "C" double name doubles noexcept;          \
  extern "C" float name##f floats noexcept;         \
  static inline float name floats { return name##f arguments; }
#define MOCK_UNARY(name) MOCK_MATH(name, (double), (float x), (x))
#define MOCK_BINARY(name) MOCK_MATH(name, (double, double), (float x, float y), (x, y))
#define MOCK_FOUR(each, a, b, c, d) each(a) each(b) each(c) each(d)

// clang-format off
MOCK_FOUR(MOCK_UNARY, sin, cos, tan, sqrt)
MOCK_FOUR(MOCK_UNARY, asin, acos, atan, cbrt)
MOCK_FOUR(MOCK_UNARY, sinh, cosh, tanh, fabs)
MOCK_FOUR(MOCK_UNARY, asinh, acosh, atanh, nearbyint)
MOCK_FOUR(MOCK_UNARY, exp, exp2, exp10, expm1)
MOCK_FOUR(MOCK_UNARY, log, log2, log10, log1p)
MOCK_FOUR(MOCK_UNARY, erf, erfc, lgamma, tgamma)
MOCK_FOUR(MOCK_UNARY, floor, ceil, trunc, round)
MOCK_FOUR(MOCK_BINARY, pow, atan2, hypot, copysign)
MOCK_FOUR(MOCK_BINARY, fmin, fmax, fmod, remainder)
MOCK_UNARY(rint)
MOCK_BINARY(nextafter)
MOCK_MATH(ldexp, (double, int), (float x, int y), (x, y))
MOCK_MATH(fma, (double, double, double), (float x, float y, float z), (x, y, z))
// clang-format on

static inline float rsqrtf(float x) { return 1 / sqrt(double{x}); }
static inline double rsqrt(double x) { return 1 / sqrt(x); }

#define isnan(x) (__builtin_isnan(x) != 0)
#define isinf(x) (__builtin_isinf(x) != 0)
#define isfinite(x) (__builtin_isfinite(x) != 0)
#define signbit(x) (__builtin_signbit(x) != 0)
