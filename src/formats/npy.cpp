#include <array>
#include <charconv>
#include <cstring>
#include <utility>

#include "base/containers.h"
#include "base/text.h"
#include "formats/file_kinds.h"
#include "formats/numpy.h"
#include "graph/evaluation.h"
#include "graph/primitives.h"
#include "plait/numpy_files.h"
#include "platform/input_file.h"
#include "platform/output_file.h"

namespace plait {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

constexpr auto type_codes = std::to_array<std::pair<std::string_view, DType>>({
    {"b1", DType::Bool},
    {"i1", DType::Int8},
    {"i2", DType::Int16},
    {"i4", DType::Int32},
    {"i8", DType::Int64},
    {"u1", DType::UInt8},
    {"u2", DType::UInt16},
    {"u4", DType::UInt32},
    {"u8", DType::UInt64},
    {"f2", DType::Float16},
    {"f4", DType::Float32},
    {"f8", DType::Float64},
    {"c8", DType::Complex64},
    {"c16", DType::Complex128},
});

/// Reads the header, which is the text of a Python dictionary.
struct Header {
  [[noreturn]] void malformed() const {
    fail<FormatError>("{} has a malformed .npy header: {}", name, quote(source.substr(0, 200)));
  }

  /// Gives the header's text from the start of the key's value on.
  std::string_view value_of(std::string_view key) const {
    const size_t colon = source.find(':', source.find(key));
    const size_t start = source.find_first_not_of(": ", colon);
    if (start == std::string_view::npos) malformed();
    return source.substr(start);
  }

  std::string_view type_code() const {
    const std::string_view value = value_of("descr");
    if (value[0] == '[') fail<UnsupportedError>("{} holds records, not numbers", name);
    return value.substr(1, value.find(value[0], 1) - 1);
  }

  DType dtype() const {
    const std::string_view code = type_code();
    for (const auto& [known, dtype] : type_codes) {
      if (code.size() <= known.size() + 1 && code.ends_with(known)) return dtype;
    }
    fail<UnsupportedError>("{} has the element type {}, which is not supported", name, quote(code));
  }

  Sizes sizes() const {
    const std::string_view value = value_of("shape");
    const size_t end = value.find(')');
    if (value[0] != '(' || end == std::string_view::npos) malformed();
    Sizes sizes;
    // Python 2 wrote an L after each number.
    for (size_t at = 1; (at = value.find_first_not_of(", L", at)) < end;) {
      const auto [next, error] =
          std::from_chars(value.data() + at, value.data() + end, sizes.emplace_back());
      if (error != std::errc()) malformed();
      at = next - value.data();
    }
    return sizes;
  }

  int64_t byte_count() const {
    try {
      return checked_byte_count(dtype(), sizes());
    } catch (const ArgumentError& error) {
      fail<FormatError>("{}: {}", name, error.what());
    }
  }

  std::string_view source;
  std::string_view name;
};

Array from_column_major(const Array& source) {
  Array result = Array::uninitialized(source.dtype, source.sizes);
  const int64_t width = byte_width(source.dtype);
  Sizes position(source.sizes.size());
  for (int64_t target = 0; target < result.size(); ++target, advance(position, source.sizes)) {
    int64_t offset = 0;
    for (int axis = count(position) - 1; axis >= 0; --axis) {
      offset = offset * source.sizes[axis] + position[axis];
    }
    std::memcpy(result.data() + target * width, source.data() + offset * width, width);
  }
  return result;
}

void swap_byte_order(const Array& array) {
  const int64_t width = byte_width(real_type(array.dtype));
  for (int64_t n = 0, size = std::ssize(array.bytes()) / width; n < size; ++n) {
    std::reverse(array.data() + n * width, array.data() + (n + 1) * width);
  }
}

std::string_view take(std::string_view& rest, size_t bytes, std::string_view name) {
  if (rest.size() < bytes) {
    fail<FormatError>("{} is truncated: {} more bytes were expected", name, bytes - rest.size());
  }
  return std::exchange(rest, rest.substr(bytes)).substr(0, bytes);
}

}  // namespace

Array parse_npy(std::string_view contents, std::string_view name) {
  refuse_other_kinds(contents, name, "a .npy file", FileKind::Npy);
  if (!magic.starts_with(contents.substr(0, magic.size()))) {
    fail<FormatError>("{} is not a .npy file", name);
  }
  const int version =
      static_cast<unsigned char>(take(contents, magic.size() + 2, name)[magic.size()]);
  if (version < 1 || version > 3) {
    fail<UnsupportedError>("{} has .npy version {}, and only 1 to 3 are known", name, version);
  }
  uint32_t header_size = 0;
  const std::string_view size_field = take(contents, version == 1 ? 2 : 4, name);
  std::memcpy(&header_size, size_field.data(), size_field.size());
  const Header header{take(contents, header_size, name), name};

  const DType dtype = header.dtype();
  const Sizes sizes = header.sizes();
  const std::string_view data = take(contents, header.byte_count(), name);
  const Array array = Array::copy_of(dtype, sizes, std::as_bytes(std::span(data)));
  if (header.type_code().starts_with('>')) swap_byte_order(array);
  return header.value_of("fortran_order").starts_with("True") ? from_column_major(array) : array;
}

std::string npy_header(const Array& array) {
  const auto* code =
      std::ranges::find(type_codes, array.dtype, &std::pair<std::string_view, DType>::second);
  if (code == type_codes.end()) {
    fail<UnsupportedError>("the .npy format has no {} type", dtype_name(array.dtype));
  }
  std::string fields = text("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{})}}",
                            code->first, join(array.sizes), array.sizes.size() == 1 ? "," : "");
  const int64_t prefix = count(magic) + 4;
  fields.resize(align_up(prefix + count(fields) + 1) - prefix, ' ');
  fields.back() = '\n';
  const std::string version_and_size{1, 0, static_cast<char>(fields.size() % 256),
                                     static_cast<char>(fields.size() / 256)};
  return std::string(magic) + version_and_size + fields;
}

Tensor load_npy(const std::filesystem::path& path) {
  return constant(parse_npy(InputFile(path).map(), quote(path.string())));
}

void save_npy(const std::filesystem::path& path, const Tensor& tensor) {
  write_file(path, {npy_header(elements_of(tensor)), as_text(tensor.bytes())});
}

}  // namespace plait
