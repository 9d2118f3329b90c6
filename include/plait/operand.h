#pragma once

#include <complex>
#include <concepts>
#include <cstdint>
#include <variant>

#include "plait/variable.h"

// NOLINTBEGIN(google-explicit-constructor): operators take tensors and plain numbers alike.

namespace plait {

/// A tensor or a plain number. A number has a kind but no width: beside a tensor of the same kind
/// or a higher one, it takes that tensor's element type.
class Operand {
 public:
  /// A number whose value is known only at run time, in a tensor of rank 0.
  struct Deferred {
    Tensor value;
  };
  using Contents =
      std::variant<Tensor, bool, int64_t, uint64_t, double, std::complex<double>, Size, Deferred>;

  Operand(Tensor tensor) : contents_(std::move(tensor)) {}
  Operand(const Variable& variable) : contents_(variable.value()) {}
  Operand(std::same_as<bool> auto truth) : contents_(truth) {}
  Operand(std::signed_integral auto number) : contents_(int64_t{number}) {}
  template <std::unsigned_integral T>
    requires(!std::same_as<T, bool>)
  Operand(T number) : contents_(uint64_t{number}) {}
  Operand(std::floating_point auto number) : contents_(static_cast<double>(number)) {}
  template <class T>
  Operand(std::complex<T> number) : contents_(std::complex<double>(number)) {}
  Operand(Size size) : contents_(std::move(size)) {}
  Operand(Deferred number) : contents_(std::move(number)) {}

  const Contents& contents() const { return contents_; }

 private:
  Contents contents_;
};

}  // namespace plait

// NOLINTEND(google-explicit-constructor)
