#include "formats/safetensors.h"

#include <bit>
#include <nlohmann/json.hpp>
#include <set>

#include "base/containers.h"
#include "base/text.h"
#include "formats/file_kinds.h"
#include "platform/input_file.h"
#include "platform/output_file.h"

namespace plait {
namespace {

using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

constexpr std::string_view metadata_key = "__metadata__";
constexpr int64_t length_bytes = 8;
/// The safetensors format sets this limit itself.
constexpr uint64_t header_limit = 100'000'000;
/// The entry of a valid tensor has fewer JSON values than this.
constexpr int entry_value_limit = 64;

constexpr std::array<std::pair<DType, std::string_view>, 22> type_names{{
    {DType::Bool, "BOOL"},
    {DType::Int8, "I8"},
    {DType::Int16, "I16"},
    {DType::Int32, "I32"},
    {DType::Int64, "I64"},
    {DType::UInt8, "U8"},
    {DType::UInt16, "U16"},
    {DType::UInt32, "U32"},
    {DType::UInt64, "U64"},
    {DType::Float16, "F16"},
    {DType::BFloat16, "BF16"},
    {DType::Float32, "F32"},
    {DType::Float64, "F64"},
    {DType::Complex64, "C64"},
    {DType::Float8E4M3FN, "F8_E4M3"},
    {DType::Float8E4M3FNUZ, "F8_E4M3FNUZ"},
    {DType::Float8E5M2, "F8_E5M2"},
    {DType::Float8E5M2FNUZ, "F8_E5M2FNUZ"},
    {DType::Float8E8M0, "F8_E8M0"},
    {DType::Float6E2M3, "F6_E2M3"},
    {DType::Float6E3M2, "F6_E3M2"},
    {DType::Float4E2M1, "F4"},
}};

/// The format packs elements of less than a byte, but has no padding for a last byte.
bool fills_whole_bytes(DType dtype, const Sizes& sizes) {
  int64_t spare_bits = bit_width(dtype) % 8;
  for (const int64_t size : sizes) spare_bits = spare_bits * (size % 8) % 8;
  return spare_bits == 0;
}

/// The place that the header gives for a tensor, counting from the header's end.
struct Entry {
  std::string name;
  DType dtype;
  Sizes sizes;
  int64_t begin;
  int64_t end;
};

struct Header {
  std::vector<Entry> entries;
  std::map<std::string, std::string> metadata;
  int64_t data_start;
};

/// Checks the whole header against the file's size.
class Reader {
 public:
  Reader(const InputFile& file, const std::filesystem::path& path)
      : file_(file), name_(quote(path.string())) {}

  Header read() && {
    const std::string header = read_header();
    const int64_t data_start = length_bytes + std::ssize(header);
    parse(header);
    check_layout(file_.size() - data_start);
    return {std::move(entries_), std::move(metadata_), data_start};
  }

 private:
  [[noreturn]] void refuse(const std::string& why) const {
    fail<FormatError>("{} is not a valid safetensors file: {}", name_, why);
  }

  std::string read_header() const {
    refuse_other_kinds(file_.read_start(file_kind_bytes), name_, "a safetensors file",
                       FileKind::Safetensors);
    if (file_.size() < length_bytes) refuse("it is truncated before its header");
    uint64_t length = 0;
    file_.read(0, std::as_writable_bytes(std::span(&length, 1)));
    if (length > header_limit) refuse("the length of its header is past the limit of 100 MB");
    if (std::cmp_greater(length, file_.size() - length_bytes)) refuse("its header is truncated");
    std::string header(length, '\0');
    file_.read(length_bytes, std::as_writable_bytes(std::span(header)));
    return header;
  }

  /// Takes each entry as soon as it is parsed and drops its JSON, so no header builds a large tree.
  void parse(const std::string& header) {
    using Event = Json::parse_event_t;
    std::set<std::string> names;
    std::string name;
    int values = 0;
    const auto take = [&](int depth, Event event, const Json& value) {
      const bool is_brace = event == Event::object_start || event == Event::object_end;
      if (depth == 0 && !is_brace) refuse("its header is not a JSON object");
      if (depth == 1 && event == Event::key) {
        name = value.get<std::string>();
        values = 0;
        if (!names.insert(name).second) refuse(text("{} appears twice", quote(name)));
      } else if (depth == 1 && event != Event::object_start) {
        add(name, value);
        return false;
      } else if (depth > 1 && name == metadata_key) {
        if (!value.is_string()) refuse("its metadata holds something other than text");
      } else if (depth > 1 && ++values > entry_value_limit) {
        refuse(text("the entry of {} is too long for a rank of at most 16", quote(name)));
      }
      return true;
    };
    try {
      std::ignore = Json::parse(header, take);
    } catch (const Json::exception& error) {
      refuse(text("its header is not JSON: {}", quote(std::string(error.what()).substr(0, 200))));
    }
  }

  void add(const std::string& name, const Json& entry) {
    if (name == metadata_key && entry.is_null()) return;
    if (!entry.is_object()) refuse(text("the entry of {} is not an object", quote(name)));
    if (name == metadata_key) {
      entry.get_to(metadata_);
      return;
    }
    const Sizes offsets = counts_in(entry, "data_offsets", name);
    if (offsets.size() != 2) refuse(text("{} does not have two data_offsets", quote(name)));
    const Entry parsed{name, type_in(entry, name), counts_in(entry, "shape", name), offsets[0],
                       offsets[1]};
    int64_t needed = 0;
    try {
      needed = checked_byte_count(parsed.dtype, parsed.sizes);
    } catch (const Error& error) {
      refuse(text("{}: {}", quote(name), error.what()));
    }
    if (!fills_whole_bytes(parsed.dtype, parsed.sizes)) {
      refuse(text("{} is {}[{}], which ends within a byte", quote(name), parsed.dtype,
                  join(parsed.sizes)));
    }
    if (parsed.end - parsed.begin != needed) {
      refuse(text("{} is {}[{}], which takes {} bytes, but its offsets span {}", quote(name),
                  parsed.dtype, join(parsed.sizes), needed, parsed.end - parsed.begin));
    }
    entries_.push_back(parsed);
  }

  Sizes counts_in(const Json& entry, const char* field, const std::string& name) const {
    const auto is_count = [](const Json& value) {
      return value.is_number_unsigned() && std::in_range<int64_t>(value.get<uint64_t>());
    };
    const auto list = entry.find(field);
    if (list == entry.end() || !list->is_array() ||
        !std::all_of(list->begin(), list->end(), is_count)) {
      refuse(text("the {} of {} is not a list of counts", field, quote(name)));
    }
    return list->get<Sizes>();
  }

  DType type_in(const Json& entry, const std::string& name) const {
    const auto field = entry.find("dtype");
    if (field == entry.end() || !field->is_string()) refuse(text("{} has no dtype", quote(name)));
    const auto& given = field->get_ref<const std::string&>();
    for (const auto& [dtype, spelling] : type_names) {
      if (spelling == given) return dtype;
    }
    fail<UnsupportedError>("{}: {} has the element type {}, which Plait does not have", name_,
                           quote(name), quote(given));
  }

  /// The tensors must fill the rest of the file exactly, so together they are no larger than it.
  void check_layout(int64_t available) {
    std::ranges::sort(entries_, {},
                      [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
    int64_t position = 0;
    for (const Entry& entry : entries_) {
      if (entry.begin < position) refuse(text("{} overlaps another tensor", quote(entry.name)));
      if (entry.begin > position) refuse(text("there is a gap before {}", quote(entry.name)));
      if (entry.end > available) refuse(text("it is truncated within {}", quote(entry.name)));
      position = entry.end;
    }
    if (position < available) refuse(text("{} bytes follow its last tensor", available - position));
  }

  const InputFile& file_;
  std::string name_;
  std::vector<Entry> entries_;
  std::map<std::string, std::string> metadata_;
};

std::string_view spell_type(const std::string& name, DType dtype) {
  for (const auto& [known, spelling] : type_names) {
    if (known == dtype) return spelling;
  }
  fail<UnsupportedError>("safetensors cannot hold {}, the element type of {}", dtype_name(dtype),
                         quote(name));
}

}  // namespace

bool safetensors_has_type(DType dtype) {
  return std::ranges::any_of(type_names, [&](const auto& known) { return known.first == dtype; });
}

SafetensorsFile read_safetensors_in_one_block(const std::filesystem::path& path) {
  const InputFile file(path);
  Header header = Reader(file, path).read();
  const std::vector<Array> arrays =
      allocate_together(map_each(header.entries, [](const Entry& entry) {
        return TensorType{entry.dtype, to_shape(entry.sizes)};
      }));
  SafetensorsFile contents{.arrays = {}, .metadata = std::move(header.metadata)};
  for (const Entry& entry : header.entries) {
    const Array& array = arrays[contents.arrays.size()];
    file.read(header.data_start + entry.begin, {array.data(), array.bytes().size()});
    normalize_bools(array);
    contents.arrays.emplace(entry.name, array);
  }
  return contents;
}

OpenSafetensors open_safetensors(const std::filesystem::path& path) {
  const auto file = std::make_shared<const InputFile>(path);
  Header header = Reader(*file, path).read();
  OpenSafetensors contents{.arrays = {}, .metadata = std::move(header.metadata)};
  for (const auto& [name, dtype, sizes, begin, end] : header.entries) {
    contents.arrays.emplace(name,
                            StoredArray::in_file(file, header.data_start + begin, dtype, sizes));
  }
  return contents;
}

SafetensorsFile OpenSafetensors::load() const {
  SafetensorsFile contents{.arrays = {}, .metadata = metadata};
  for (const auto& [name, stored] : arrays) contents.arrays.emplace(name, stored.load());
  return contents;
}

void write_safetensors(const std::filesystem::path& path, const SafetensorsFile& contents) {
  // With the widest types first, each tensor is aligned for readers that map the file.
  std::vector<std::pair<std::string, Array>> arrays(contents.arrays.begin(), contents.arrays.end());
  std::ranges::stable_sort(arrays, {},
                           [](const auto& named) { return -bit_width(named.second.dtype); });
  Json header = Json::object();
  if (!contents.metadata.empty()) header[metadata_key] = contents.metadata;
  std::vector<std::string_view> data;
  size_t position = 0;
  for (const auto& [name, array] : arrays) {
    if (name == metadata_key) fail<ArgumentError>("safetensors reserves the name {}", name);
    Json& entry = header[name];
    entry["dtype"] = spell_type(name, array.dtype);
    if (!fills_whole_bytes(array.dtype, array.sizes)) {
      fail<UnsupportedError>(
          "safetensors cannot hold {}, a {} that ends within a byte: pad it, or cast it to a wider "
          "type",
          quote(name), array.type());
    }
    entry["shape"] = array.sizes;
    data.push_back(as_text(array.bytes()));
    entry["data_offsets"] = {position, position + data.back().size()};
    position += data.back().size();
  }
  std::string encoded;
  try {
    encoded = header.dump();
  } catch (const Json::exception&) {
    fail<ArgumentError>("the names and metadata of a safetensors file must be valid UTF-8");
  }
  encoded.resize(align_up(std::ssize(encoded), length_bytes), ' ');
  const uint64_t length = encoded.size();
  if (length > header_limit) fail<ArgumentError>("a safetensors header is limited to 100 MB");
  write_file(path, joined({as_text(std::as_bytes(std::span(&length, 1))), encoded}, data));
}

}  // namespace plait
