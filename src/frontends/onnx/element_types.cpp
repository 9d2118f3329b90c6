#include <array>

#include "base/containers.h"
#include "base/dtype.h"
#include "base/text.h"
#include "frontends/onnx/reader.h"

namespace plait::onnx {

DType element_type(int64_t code) {
  static constexpr auto names = std::to_array<std::string_view>({
      "undefined",
      "float32",
      "uint8",
      "int8",
      "uint16",
      "int16",
      "int32",
      "int64",
      "string",
      "bool",
      "float16",
      "float64",
      "uint32",
      "uint64",
      "complex64",
      "complex128",
      "bfloat16",
      "float8_e4m3fn",
      "float8_e4m3fnuz",
      "float8_e5m2",
      "float8_e5m2fnuz",
      "uint4",
      "int4",
      "float4_e2m1fn",
      "float8_e8m0fnu",
      "uint2",
      "int2",
      "float6_e2m3fn",
      "float6_e3m2fn",
  });
  if (code < 0 || code >= count(names)) {
    fail<UnsupportedError>("the element type number {} is not supported", code);
  }
  return dtype_from_name(names[code]);
}

}  // namespace plait::onnx
