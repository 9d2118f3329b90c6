#pragma once

#include <stdexcept>

/// Marks what the shared library exports. Everything else, LLVM included, stays hidden.
#define PLAIT_API __attribute__((visibility("default")))

namespace plait {

/// The base of every failure that Plait reports.
class PLAIT_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A file or model that cannot be read, or that breaks the rules of its format.
class PLAIT_API FormatError : public Error {
 public:
  using Error::Error;
};

/// Something valid that Plait does not implement, or that is past one of its limits.
class PLAIT_API UnsupportedError : public Error {
 public:
  using Error::Error;
};

/// An argument with the wrong name, element type, shape or value.
class PLAIT_API ArgumentError : public Error {
 public:
  using Error::Error;
};

/// An axis that a tensor does not have.
class PLAIT_API AxisError : public ArgumentError {
 public:
  using ArgumentError::ArgumentError;
};

/// A call that was stopped through a Cancellation.
class PLAIT_API CancelledError : public Error {
 public:
  using Error::Error;
};

}  // namespace plait
