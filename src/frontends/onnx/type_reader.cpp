#include <array>

#include "base/containers.h"
#include "base/shape.h"
#include "base/text.h"
#include "frontends/onnx/reader.h"

// The field numbers are those of onnx.proto.

namespace plait::onnx {

namespace {

Dimension read_dimension(Message message) {
  Dimension dimension;
  dimension.size = message.find<int64_t>(1);
  dimension.name = message.find<std::string>(2).value_or("");
  // Some exporters write these for "any size", and do not mean the sizes to be equal.
  if (dimension.size < 0) dimension.size.reset();
  if (dimension.name == "?" || dimension.name == "-1" || dimension.name == "None") {
    std::swap(dimension.name, dimension.placeholder);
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
  const int64_t code = message.find<int64_t>(1).value_or(0);
  message.for_each(2, [&](Message shape) { info.shape = read_shape(shape); });
  info.has_dtype = code != 0 || needs_type;
  if (info.has_dtype) info.dtype = element_type(code);
}

/// A tensor or a map, a sequence of either, or an optional of any of those.
void read_type(std::optional<Message> type, TensorInfo& info, bool needs_type) {
  const auto unwrap = [&](uint32_t field) {
    const std::optional<Message> wrapper = type ? type->find<Message>(field) : std::nullopt;
    if (wrapper) type = wrapper->find<Message>(1);
    return wrapper.has_value();
  };
  info.is_optional = unwrap(9);
  info.is_sequence = unwrap(4);
  if (const std::optional<Message> map = type ? type->find<Message>(5) : std::nullopt) {
    if (needs_type && info.is_sequence)
      throw UnsupportedError("no operator takes a sequence of maps");
    info.key_dtype = element_type(map->find<int64_t>(1).value_or(0));
    type = map->find<Message>(2);
  }
  if (const std::optional<Message> tensor = type ? type->find<Message>(1) : std::nullopt) {
    read_tensor_type(*tensor, info, needs_type);
  } else if (needs_type) {
    throw UnsupportedError(
        "only tensors, and sequences, maps and optionals of them, are supported");
  }
}

}  // namespace

DType element_type(int64_t code) {
  using enum DType;
  // ONNX numbers these from 1.
  static constexpr std::array types{
      Float32,    UInt8,      Int8,         UInt16,         Int16,      Int32,          Int64,
      String,     Bool,       Float16,      Float64,        UInt32,     UInt64,         Complex64,
      Complex128, BFloat16,   Float8E4M3FN, Float8E4M3FNUZ, Float8E5M2, Float8E5M2FNUZ, UInt4,
      Int4,       Float4E2M1, Float8E8M0,   UInt2,          Int2,       Float6E2M3,     Float6E3M2};
  if (code >= 1 && code <= count(types)) return types[code - 1];
  if (code == 0) throw UnsupportedError("the element type \"undefined\" is not supported");
  fail<UnsupportedError>("the element type number {} is not supported", code);
}

TensorInfo read_value_info(Message message, bool needs_type) {
  TensorInfo info;
  info.has_dtype = false;
  info.name = message.find<std::string>(1).value_or("");
  try {
    read_type(message.find<Message>(2), info, needs_type);
  } catch (const UnsupportedError& error) {
    fail<UnsupportedError>("value {}: {}", quote(info.name), error.what());
  }
  return info;
}

}  // namespace plait::onnx
