#include "base/dtype.h"

#include <array>

#include "base/narrow_types.h"
#include "base/text.h"

namespace plait {
namespace {

struct Description {
  std::string_view name;
  std::string_view short_name;
  int bits;
  TypeKind kind;
  bool is_signed_integer = false;
};

/// The rows are in the order of DType.
constexpr auto descriptions = std::to_array<Description>({
    {"bool", "bool", 8, TypeKind::Bool},
    {"int8", "i8", 8, TypeKind::Integer, true},
    {"int16", "i16", 16, TypeKind::Integer, true},
    {"int32", "i32", 32, TypeKind::Integer, true},
    {"int64", "i64", 64, TypeKind::Integer, true},
    {"uint8", "u8", 8, TypeKind::Integer},
    {"uint16", "u16", 16, TypeKind::Integer},
    {"uint32", "u32", 32, TypeKind::Integer},
    {"uint64", "u64", 64, TypeKind::Integer},
    {"float16", "f16", 16, TypeKind::Float},
    {"bfloat16", "bf16", 16, TypeKind::Float},
    {"float32", "f32", 32, TypeKind::Float},
    {"float64", "f64", 64, TypeKind::Float},
    {"complex64", "c64", 64, TypeKind::Complex},
    {"complex128", "c128", 128, TypeKind::Complex},
    {"int4", "i4", 4, TypeKind::Integer, true},
    {"string", "string", 64, TypeKind::String},
    {"uint4", "u4", 4, TypeKind::Integer},
    {"int2", "i2", 2, TypeKind::Integer, true},
    {"uint2", "u2", 2, TypeKind::Integer},
    {"float8_e4m3fn", "f8e4m3fn", 8, TypeKind::NarrowFloat},
    {"float8_e4m3fnuz", "f8e4m3fnuz", 8, TypeKind::NarrowFloat},
    {"float8_e5m2", "f8e5m2", 8, TypeKind::NarrowFloat},
    {"float8_e5m2fnuz", "f8e5m2fnuz", 8, TypeKind::NarrowFloat},
    {"float8_e8m0fnu", "f8e8m0", 8, TypeKind::NarrowFloat},
    {"float6_e2m3fn", "f6e2m3", 6, TypeKind::NarrowFloat},
    {"float6_e3m2fn", "f6e3m2", 6, TypeKind::NarrowFloat},
    {"float4_e2m1fn", "f4e2m1", 4, TypeKind::NarrowFloat},
});

const Description& describe(DType dtype) {
  const auto position = static_cast<size_t>(dtype);
  if (position >= descriptions.size()) fail<ArgumentError>("{} is not an element type", position);
  return descriptions[position];
}

}  // namespace

std::string_view dtype_name(DType dtype) { return describe(dtype).name; }

DType dtype_from_name(std::string_view name) {
  for (size_t position = 0; position < descriptions.size(); ++position) {
    if (descriptions[position].name == name) return static_cast<DType>(position);
  }
  fail<UnsupportedError>("the element type {} is not supported", quote(name));
}

TypeKind kind_of(DType dtype) { return describe(dtype).kind; }
int bit_width(DType dtype) { return describe(dtype).bits; }
int byte_width(DType dtype) { return (bit_width(dtype) + 7) / 8; }
bool is_float(DType dtype) { return kind_of(dtype) == TypeKind::Float; }
bool is_narrow_float(DType dtype) { return kind_of(dtype) == TypeKind::NarrowFloat; }
bool is_half(DType dtype) { return is_float(dtype) && bit_width(dtype) == 16; }
bool is_complex(DType dtype) { return kind_of(dtype) == TypeKind::Complex; }
bool is_integer(DType dtype) { return kind_of(dtype) == TypeKind::Integer; }
bool is_signed_integer(DType dtype) { return describe(dtype).is_signed_integer; }
DType arithmetic_type(DType dtype) { return is_half(dtype) ? DType::Float32 : dtype; }
DType real_type(DType dtype) {
  if (!is_complex(dtype)) return dtype;
  return dtype == DType::Complex64 ? DType::Float32 : DType::Float64;
}
DType complex_type(DType dtype) {
  return real_type(dtype) == DType::Float64 ? DType::Complex128 : DType::Complex64;
}
std::string to_string(DType dtype) { return std::string(describe(dtype).short_name); }

}  // namespace plait
