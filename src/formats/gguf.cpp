#include "formats/gguf.h"

#include <cstring>

#include "base/containers.h"
#include "base/text.h"
#include "formats/file_kinds.h"
#include "runtime/memory/array.h"

namespace plait {
namespace {

/// The types of tensors, by their numbers. The gaps are types that no longer exist.
constexpr auto gguf_tensor_types = std::to_array<std::string_view>(
    {"float32", "float16", "q4_0",   "q4_1",     "",      "",       "q5_0", "q5_1",    "q8_0",
     "q8_1",    "q2_k",    "q3_k",   "q4_k",     "q5_k",  "q6_k",   "q8_k", "iq2_xxs", "iq2_xs",
     "iq3_xxs", "iq1_s",   "iq4_nl", "iq3_s",    "iq2_s", "iq4_xs", "int8", "int16",   "int32",
     "int64",   "float64", "iq1_m",  "bfloat16", "",      "",       "",     "tq1_0",   "tq2_0",
     "",        "",        "",       "mxfp4",    "nvfp4", "q1_0",   "q2_0"});

enum class GgufType : uint8_t {
  U8,
  I8,
  U16,
  I16,
  U32,
  I32,
  F32,
  Bool,
  String,
  List,
  U64,
  I64,
  F64
};

/// Every count is checked against what is left of the file before anything is allocated for it.
class GgufHeaderReader {
 public:
  explicit GgufHeaderReader(const std::filesystem::path& path)
      : file_{quote(path.string()), std::make_shared<InputFile>(path), {}, {}} {}

  GgufFile read() && {
    refuse_other_kinds(file_.input->read_start(file_kind_bytes), file_.name, "a GGUF file",
                       FileKind::Gguf);
    if (take(4) != "GGUF") file_.refuse("it does not begin with \"GGUF\"");
    check_version(number<uint32_t>());
    const int64_t tensors = count_of(24);
    for (int64_t keys = count_of(13); keys > 0; --keys) {
      const std::string key = string();
      if (!file_.metadata.emplace(key, value(key)).second) {
        file_.refuse(text("the key {} appears twice", quote(key)));
      }
    }
    for (int64_t n = 0; n < tensors; ++n) file_.entries.push_back(entry());
    const int64_t data_start = align_up(position_, alignment());
    for (GgufEntry& entry : file_.entries) entry.offset += data_start;
    std::ranges::stable_sort(file_.entries, {}, &GgufEntry::offset);
    return std::move(file_);
  }

 private:
  void check_version(uint32_t version) const {
    if (version == 2 || version == 3) return;
    if (version != 0 && version % 65536 == 0) {
      fail<UnsupportedError>("{} is a big-endian GGUF file, and Plait reads little-endian ones",
                             file_.name);
    }
    fail<UnsupportedError>("{} is in version {} of GGUF, and Plait reads 2 and 3", file_.name,
                           version);
  }

  int64_t alignment() const {
    const auto found = file_.metadata.find("general.alignment");
    if (found == file_.metadata.end()) return 32;
    const auto* bytes = std::get_if<int64_t>(&found->second);
    if (bytes == nullptr || *bytes < 1 || *bytes > (1 << 30) || (*bytes & (*bytes - 1)) != 0) {
      file_.refuse("its alignment is not a power of 2");
    }
    return *bytes;
  }

  /// The view lasts until the next call.
  std::string_view take(int64_t bytes) {
    const int64_t left = file_.input->size() - position_;
    if (bytes > left) file_.refuse("it is truncated within its header");
    if (position_ + bytes > buffer_start_ + std::ssize(buffer_)) {
      buffer_start_ = position_;
      buffer_.resize(std::min(std::max<int64_t>(bytes, 1 << 18), left));
      file_.input->read(position_, std::as_writable_bytes(std::span(buffer_)));
    }
    position_ += bytes;
    return std::string_view(buffer_).substr(position_ - bytes - buffer_start_, bytes);
  }

  template <class T>
  T number() {
    T value;
    take(sizeof(T)).copy(reinterpret_cast<char*>(&value), sizeof(T));
    return value;
  }

  /// Reads the number of some items that take at least `bytes_each`.
  int64_t count_of(int bytes_each) {
    const auto items = number<uint64_t>();
    if (std::cmp_greater(items, (file_.input->size() - position_) / bytes_each)) {
      file_.refuse("it is truncated within its header, or a count there is damaged");
    }
    return static_cast<int64_t>(items);
  }

  std::string string() { return std::string(take(count_of(1))); }

  GgufType type_for(const std::string& key) {
    const auto type = number<uint32_t>();
    if (type > static_cast<uint32_t>(GgufType::F64)) {
      file_.refuse(text("{} has the unknown type {}", quote(key), type));
    }
    return static_cast<GgufType>(type);
  }

  double real(GgufType type) { return type == GgufType::F32 ? number<float>() : number<double>(); }

  /// A uint64 keeps its bits.
  int64_t integer(GgufType type) {
    using enum GgufType;
    switch (type) {
      case I8: return number<int8_t>();
      case U16: return number<uint16_t>();
      case I16: return number<int16_t>();
      case U32: return number<uint32_t>();
      case I32: return number<int32_t>();
      case U64:
      case I64: return number<int64_t>();
      default: return number<uint8_t>();
    }
  }

  template <class Read>
  GgufValue list_of(int bytes_each, const Read& read) {
    std::vector<decltype(read())> items(count_of(bytes_each));
    std::ranges::generate(items, read);
    return items;
  }

  GgufValue value(const std::string& key) {
    using enum GgufType;
    GgufType type = type_for(key);
    const bool is_list = type == List;
    if (is_list) type = type_for(key);
    if (type == List) {
      fail<UnsupportedError>("{}: {} is a list of lists, which Plait does not read", file_.name,
                             quote(key));
    }
    if (type == String) return is_list ? list_of(8, [&] { return string(); }) : string();
    if (type == F32 || type == F64) {
      return is_list ? list_of(4, [&] { return real(type); }) : real(type);
    }
    if (is_list) return list_of(1, [&] { return integer(type); });
    return type == Bool ? GgufValue(integer(type) != 0) : integer(type);
  }

  GgufEntry entry() {
    GgufEntry entry{string(), {}, {}, 0};
    const auto rank = number<uint32_t>();
    if (rank > 4) file_.refuse(text("{} has {} axes, and the limit is 4", quote(entry.name), rank));
    for (uint32_t axis = 0; axis < rank; ++axis) {
      entry.sizes.insert(entry.sizes.begin(), number<int64_t>());
    }
    const auto type = number<uint32_t>();
    if (type >= gguf_tensor_types.size() || gguf_tensor_types[type].empty()) {
      fail<UnsupportedError>("{}: {} has the type number {}, which Plait does not know", file_.name,
                             quote(entry.name), type);
    }
    entry.type = gguf_tensor_types[type];
    const auto offset = number<uint64_t>();
    if (std::cmp_greater(offset, file_.input->size())) {
      file_.refuse(text("it is truncated before {}", quote(entry.name)));
    }
    entry.offset = static_cast<int64_t>(offset);
    return entry;
  }

  GgufFile file_;
  int64_t position_ = 0;
  std::string buffer_;
  int64_t buffer_start_ = 0;
};

int64_t split_field(const GgufFile& file, const std::string& key, int64_t otherwise) {
  const auto found = file.metadata.find(key);
  if (found == file.metadata.end()) return otherwise;
  const auto* value = std::get_if<int64_t>(&found->second);
  if (value == nullptr || *value < 0 || *value > (1 << 30)) file.refuse(key + " is not a count");
  return *value;
}

std::string split_suffix(int64_t number, int64_t splits) {
  return text("-{:05}-of-{:05}.gguf", number + 1, splits);
}

}  // namespace

void GgufFile::refuse(const std::string& why) const {
  fail<FormatError>("{} is not a valid GGUF file: {}", name, why);
}

std::vector<GgufFile> open_gguf(const std::filesystem::path& path) {
  std::vector<GgufFile> files;
  files.push_back(GgufHeaderReader(path).read());
  const int64_t splits = split_field(files[0], "split.count", 1);
  if (splits <= 1) return files;
  const std::string suffix = split_suffix(split_field(files[0], "split.no", 0), splits);
  if (!path.native().ends_with(suffix)) {
    fail<FormatError>(
        "{} is one of {} files, and its name must end in {} for Plait to find the "
        "others",
        files[0].name, splits, quote(suffix));
  }
  const std::string stem = path.native().substr(0, path.native().size() - suffix.size());
  files.clear();
  int64_t tensors = 0;
  for (int64_t number = 0; number < splits; ++number) {
    files.push_back(GgufHeaderReader(stem + split_suffix(number, splits)).read());
    if (split_field(files.back(), "split.no", -1) != number) {
      files.back().refuse("its name and its contents give it different places among the splits");
    }
    tensors += std::ssize(files.back().entries);
  }
  if (const int64_t stated = split_field(files[0], "split.tensors.count", tensors);
      stated != tensors) {
    files[0].refuse(text("its splits have {} tensors, and it says {}", tensors, stated));
  }
  return files;
}

}  // namespace plait
