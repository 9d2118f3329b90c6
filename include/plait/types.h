#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "plait/operand.h"

// Conversions between element types, and facts about them.

namespace plait {

/// Converts each element. A complex tensor does not convert to real numbers: use `real`.
PLAIT_API Tensor astype(const Tensor& x, DType dtype);

/// The type that operands are promoted to: by the array API standard's rules, and by PyTorch's
/// between kinds. Throws ArgumentError if there is none, as for int64 with uint64.
PLAIT_API DType result_type(DType first, DType second);
PLAIT_API DType result_type(const std::vector<Operand>& operands);

/// Whether `to` is of the same kind and holds every value of `from`. Real numbers count as complex.
PLAIT_API bool can_cast(DType from, DType to);

/// `kind` is "bool", "signed integer", "unsigned integer", "integral", "real floating",
/// "complex floating" or "numeric".
PLAIT_API bool isdtype(DType dtype, std::string_view kind);

struct FloatInfo {
  int bits;
  /// The step from 1 to the next number.
  double eps;
  double max;
  double min;
  double smallest_normal;
  DType dtype;
};

struct IntegerInfo {
  int bits;
  uint64_t max;
  int64_t min;
  DType dtype;
};

/// For a complex type, the limits of each part.
PLAIT_API FloatInfo finfo(DType dtype);
PLAIT_API IntegerInfo iinfo(DType dtype);

/// The type of a plain float where nothing else decides, of new tensors and layers, and of the
/// floats that integers turn into. It is float32 at first, and may be set to float64. It holds for
/// all threads, but not inside ONNX models, PyTorch's graphs or language models.
PLAIT_API DType default_dtype();
PLAIT_API void set_default_dtype(DType dtype);

/// While this object lives, this thread has a default type of its own.
class PLAIT_API DefaultDtypeScope {
 public:
  explicit DefaultDtypeScope(DType dtype);
  ~DefaultDtypeScope();
  DefaultDtypeScope(const DefaultDtypeScope&) = delete;
  DefaultDtypeScope& operator=(const DefaultDtypeScope&) = delete;

 private:
  std::optional<DType> outer_;
};

}  // namespace plait
