#include <array>

#include "base/containers.h"
#include "base/shape.h"
#include "base/text.h"
#include "frontends/onnx/reader.h"

// The numbers in the switches are the field numbers of onnx.proto.

namespace plait::onnx {

namespace {

/// The last occurrence of one field of a message.
std::optional<Message> find_message(Message parent, uint32_t field) {
  std::optional<Message> found;
  parent.for_each(field, [&](Message message) { found = message; });
  return found;
}

Dimension read_dimension(Message message) {
  Dimension dimension;
  while (message.next()) {
    switch (message.field()) {
      case 1: dimension.size = message.number<int64_t>(); break;
      case 2: dimension.name = message.string(); break;
      default: message.skip();
    }
  }
  // Some exporters write these for "any size", and do not mean the sizes to be equal.
  if (dimension.size < 0) dimension.size.reset();
  if (dimension.name == "?" || dimension.name == "-1" || dimension.name == "None") {
    dimension.name.clear();
  }
  return dimension;
}

std::vector<Dimension> read_shape(Message message) {
  std::vector<Dimension> shape;
  message.for_each(1, [&](Message dimension) { shape.push_back(read_dimension(dimension)); });
  check_rank(shape.size());
  return shape;
}

void read_tensor_type(Message message, TensorInfo& info, bool needs_type) {
  int64_t code = 0;
  while (message.next()) {
    switch (message.field()) {
      case 1: code = message.number<int64_t>(); break;
      case 2: info.shape = read_shape(message.message()); break;
      default: message.skip();
    }
  }
  info.has_dtype = code != 0 || needs_type;
  if (info.has_dtype) info.dtype = element_type(code);
}

/// A tensor, a sequence of tensors, or an optional of either.
void read_type(std::optional<Message> type, TensorInfo& info, bool needs_type) {
  const auto unwrap = [&](uint32_t field) {
    const std::optional<Message> wrapper = type ? find_message(*type, field) : std::nullopt;
    if (wrapper) type = find_message(*wrapper, 1);
    return wrapper.has_value();
  };
  info.is_optional = unwrap(9);
  info.is_sequence = unwrap(4);
  if (const std::optional<Message> tensor = type ? find_message(*type, 1) : std::nullopt) {
    read_tensor_type(*tensor, info, needs_type);
  } else if (needs_type) {
    throw UnsupportedError("only tensors, and sequences and optionals of them, are supported");
  }
}

}  // namespace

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

TensorInfo read_value_info(Message message, bool needs_type) {
  TensorInfo info;
  info.has_dtype = false;
  std::optional<Message> type;
  while (message.next()) {
    switch (message.field()) {
      case 1: info.name = message.string(); break;
      case 2: type = message.message(); break;
      default: message.skip();
    }
  }
  try {
    read_type(type, info, needs_type);
  } catch (const UnsupportedError& error) {
    fail<UnsupportedError>("value {}: {}", quote(info.name), error.what());
  }
  return info;
}

}  // namespace plait::onnx
