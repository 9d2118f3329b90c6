#include <charconv>
#include <map>

#include "base/containers.h"
#include "base/narrow_types.h"
#include "base/text.h"
#include "formats/file_kinds.h"
#include "frontends/onnx/reader.h"
#include "graph/pending.h"
#include "graph/primitives.h"
#include "plait/creation.h"
#include "plait/indexing.h"
#include "plait/manipulation.h"
#include "runtime/builtins/strings.h"
#include "runtime/threads/thread_pool.h"

namespace plait::onnx {

namespace {

constexpr int64_t smallest_read_bytes = int64_t{128} << 10;

enum TensorField : uint8_t {
  Dims = 1,
  DataType = 2,
  FloatData = 4,
  Int32Data = 5,
  StringData = 6,
  Int64Data = 7,
  Name = 8,
  RawData = 9,
  DoubleData = 10,
  UInt64Data = 11,
  ExternalData = 13,
  DataLocation = 14,
};

struct NamedArray {
  std::string name;
  Array array;
};

/// Reads a TensorProto into memory of its own.
class TensorReader {
 public:
  TensorReader(Message message, const Source& source) : source_(source) {
    while (message.next()) read_field(message);
  }

  NamedArray finish() {
    try {
      dtype_ = element_type(type_code_);
      byte_count_ = checked_byte_count(dtype_, sizes_);
      if (dtype_ == DType::String) return {name_, from_strings()};
      if (is_external_) return {name_, from_external_file()};
      return {name_, raw_ ? from_raw_data(*raw_) : from_numbers()};
    } catch (const UnsupportedError& error) {
      fail<UnsupportedError>("tensor {}: {}", quote(name_), error.what());
    } catch (const Error& error) {
      fail<FormatError>("tensor {}: {}", quote(name_), error.what());
    }
  }

 private:
  void read_field(Message& message) {
    switch (message.field()) {
      case Dims: message.append_to<int64_t>(sizes_); break;
      case DataType: type_code_ = message.number<int64_t>(); break;
      case FloatData: message.append_to<float>(floats_); break;
      case DoubleData: message.append_to<double>(doubles_); break;
      case Int32Data:
      case Int64Data:
      case UInt64Data: message.append_to<int64_t>(integers_); break;
      case StringData: strings_.push_back(message.string()); break;
      case Name: name_ = message.string(); break;
      case RawData: raw_ = message.bytes(); break;
      case ExternalData: {
        const auto [key, value] = message.entry();
        external_[key] = value;
        break;
      }
      case DataLocation: is_external_ = message.number<int64_t>() == 1; break;
      default: message.skip();
    }
  }

  void check_length(int64_t bytes) const {
    if (bytes == byte_count_) return;
    fail<FormatError>("its data is {} than its shape: {}[{}] takes {} bytes, but there are {}",
                      bytes < byte_count_ ? "shorter" : "longer", dtype_, join(sizes_), byte_count_,
                      bytes);
  }

  Array from_file(const InputFile& file, int64_t offset) const {
    Array array = Array::uninitialized(dtype_, sizes_);
    parallel_for(byte_count_, smallest_read_bytes, source_.threads,
                 [&](int64_t begin, int64_t end, int) {
                   file.read(offset + begin, {array.data() + begin, array.data() + end});
                 });
    return array;
  }

  Array from_bytes(std::span<const std::byte> bytes) const {
    check_length(static_cast<int64_t>(bytes.size()));
    return Array::copy_of(dtype_, sizes_, bytes);
  }

  Array from_raw_data(std::string_view raw) const {
    if (source_.file == nullptr) return from_bytes(std::as_bytes(std::span(raw)));
    check_length(static_cast<int64_t>(raw.size()));
    return from_file(*source_.file, raw.data() - source_.bytes.data());
  }

  /// Strings are never raw: those bytes would be taken for addresses.
  Array from_strings() {
    check_length(std::ssize(strings_) * byte_width(dtype_));
    return string_array(sizes_, std::move(strings_));
  }

  /// The type of what each stored integer holds. For floats of up to 16 bits, that is their bits.
  /// Elements that divide a byte come a byte at a time.
  DType stored_unit() const { return is_half(dtype_) ? DType::UInt16 : unpacked_type(dtype_); }

  /// Six-bit floats come one at a time.
  Array from_six_bit_codes() const {
    Array array = Array::uninitialized(dtype_, {std::ssize(integers_)});
    for (int64_t n = 0; const int64_t value : integers_) {
      const auto code = static_cast<std::byte>(value & 63);
      Scalar::load(dtype_, &code, 0).store(array.data(), n++);
    }
    check_length(std::ssize(array.bytes()));
    array.sizes = sizes_;
    if (array.size() != std::ssize(integers_)) {
      fail<FormatError>("its data has {} elements, but its shape is [{}]", integers_.size(),
                        join(sizes_));
    }
    return array;
  }

  Array from_numbers() const {
    if (real_type(dtype_) == DType::Float32) return from_bytes(std::as_bytes(std::span(floats_)));
    if (real_type(dtype_) == DType::Float64) return from_bytes(std::as_bytes(std::span(doubles_)));
    if (bit_width(dtype_) == 6) return from_six_bit_codes();
    check_length(static_cast<int64_t>(integers_.size()) * byte_width(dtype_));
    Array array = Array::uninitialized(dtype_, sizes_);
    for (int64_t n = 0; const int64_t value : integers_) {
      Scalar::from_integer(value, stored_unit()).store(array.data(), n++);
    }
    return array;
  }

  int64_t external_number(const std::string& key, int64_t otherwise) const {
    const auto found = external_.find(key);
    if (found == external_.end()) return otherwise;
    const std::string& digits = found->second;
    int64_t number = -1;
    const char* end = digits.data() + digits.size();
    if (std::from_chars(digits.data(), end, number).ptr == end && number >= 0) return number;
    fail<FormatError>("its external data has the {} {}", key, quote(digits));
  }

  /// Symbolic links are followed, because the caches of model hubs are made of them.
  std::filesystem::path external_path() {
    const std::string& location = external_["location"];
    const std::filesystem::path path(location);
    if (location.empty()) throw FormatError("its external data has no location");
    if (path.is_absolute() || contains(path, "..") || location.find('\0') != std::string::npos) {
      fail<FormatError>(
          "its external data path {} is absolute or has \"..\", and so could lead out "
          "of the model's folder",
          quote(location));
    }
    if (!source_.folder) {
      fail<FormatError>("it has external data in {}, so the model must be loaded by its path",
                        quote(location));
    }
    std::error_code ignored;
    if (!std::filesystem::exists(*source_.folder / path, ignored)) {
      fail<FormatError>("its external data file {} is missing",
                        quote((*source_.folder / path).string()));
    }
    return *source_.folder / path;
  }

  Array from_external_file() {
    const std::filesystem::path path = external_path();
    InputFile file(path);
    const std::string start = file.read_start(file_kind_bytes);
    const auto refuse_kind = [&] {
      refuse_other_kinds(start, quote(path.string()), "the model's external data");
    };
    // Weights may begin with any short signature, and may lie inside a file of another format.
    if (contains(std::array{FileKind::LfsPointer, FileKind::Html}, file_kind(start))) refuse_kind();
    const int64_t offset = external_number("offset", 0);
    check_length(external_number("length", byte_count_));
    if (offset > file.size() || byte_count_ > file.size() - offset) {
      if (contains(std::array{FileKind::Gzip, FileKind::Zip}, file_kind(start))) refuse_kind();
      fail<FormatError>(
          "its external data, {} bytes at offset {}, runs past the end of {}, which has {} "
          "bytes and may be truncated",
          byte_count_, offset, quote(path.string()), file.size());
    }
    return from_file(file, offset);
  }

  const Source& source_;
  std::string name_;
  Sizes sizes_;
  int64_t type_code_ = 0;
  DType dtype_ = DType::Float32;
  int64_t byte_count_ = 0;

  // The data is in one of these.
  std::optional<std::string_view> raw_;
  std::vector<float> floats_;
  std::vector<double> doubles_;
  std::vector<int64_t> integers_;
  std::vector<std::string> strings_;
  bool is_external_ = false;
  std::map<std::string, std::string> external_;
};

}  // namespace

NamedTensor read_dense_tensor(Message message, const Source& source) {
  NamedArray read = TensorReader(message, source).finish();
  return {read.name, constant(std::move(read.array), /*is_releasable=*/true)};
}

NamedTensor read_sparse_tensor(Message message, const Source& source) {
  std::optional<NamedArray> values;
  std::optional<NamedArray> indices;
  Sizes sizes;
  while (message.next()) {
    switch (message.field()) {
      case 1: values = TensorReader(message.message(), source).finish(); break;
      case 2: indices = TensorReader(message.message(), source).finish(); break;
      case 3: message.append_to<int64_t>(sizes); break;
      default: message.skip();
    }
  }
  if (!values || !indices) throw FormatError("a sparse tensor lacks its values or its indices");
  try {
    const NoAutoEvalScope allowed;
    checked_byte_count(values->array.dtype, sizes);
    const Tensor places = constant(indices->array);
    // Each place is a row of coordinates, or one position in row-major order.
    const bool has_coordinates = rank_of(places) == 2;
    const Tensors subscripts = has_coordinates ? unstack(places, 1) : Tensors{places};
    const Tensor empty = zeros(sizes, values->array.dtype);
    const Tensor dense = index_put(has_coordinates ? empty : reshape(empty, {-1}),
                                   {subscripts.begin(), subscripts.end()}, constant(values->array));
    return {values->name, reshape(dense, sizes)};
  } catch (const ArgumentError& error) {
    fail<FormatError>("sparse tensor {}: {}", quote(values->name), error.what());
  }
}

}  // namespace plait::onnx
