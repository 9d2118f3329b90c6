#include "ops/core/core.h"
#include "plait/types.h"

namespace plait {
namespace {

thread_local std::optional<DType> scoped_default_dtype;

/// It is a Setting, so a compiled function is traced again when it changes.
const Setting& is_float64_the_default() {
  static const Setting setting(0);
  return setting;
}

DType checked_default(DType dtype) {
  if (dtype == DType::Float32 || dtype == DType::Float64) return dtype;
  fail<ArgumentError>("the default type can be float32 or float64, not {}", dtype_name(dtype));
}

}  // namespace

DType default_dtype() {
  if (scoped_default_dtype) return *scoped_default_dtype;
  return is_float64_the_default().get() != 0 ? DType::Float64 : DType::Float32;
}

void set_default_dtype(DType dtype) {
  is_float64_the_default().set(checked_default(dtype) == DType::Float64 ? 1 : 0);
}

DefaultDtypeScope::DefaultDtypeScope(DType dtype)
    : outer_(std::exchange(scoped_default_dtype, checked_default(dtype))) {}

DefaultDtypeScope::~DefaultDtypeScope() { scoped_default_dtype = outer_; }

}  // namespace plait
