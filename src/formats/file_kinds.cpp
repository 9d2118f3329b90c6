#include "formats/file_kinds.h"

#include <algorithm>
#include <cctype>
#include <string>

#include "base/text.h"
#include "plait/error.h"

namespace plait {
namespace {

using namespace std::string_view_literals;

bool has_at(std::string_view start, size_t offset, std::string_view signature) {
  return offset <= start.size() && start.substr(offset).starts_with(signature);
}

bool mentions(std::string_view start, std::string_view words) {
  return start.find(words) != std::string_view::npos;
}

/// The first entry of the archive decides.
FileKind kind_of_zip(std::string_view start) {
  constexpr size_t length_offset = 26;
  constexpr size_t name_offset = 30;
  if (start.size() < name_offset) return FileKind::Unknown;
  const auto byte = [&](size_t at) -> size_t { return static_cast<unsigned char>(start[at]); };
  const size_t length = byte(length_offset) + byte(length_offset + 1) * 256;
  if (start.size() < name_offset + length) return FileKind::Unknown;
  const std::string_view entry = start.substr(name_offset, length);
  if (entry.ends_with(".npy")) return FileKind::Npz;
  // PyTorch aligns each entry with an extra field named FB.
  if (entry.ends_with("data.pkl") || has_at(start, name_offset + length, "FB")) {
    return FileKind::PyTorch;
  }
  return mentions(start, "\x93NUMPY") ? FileKind::Npz : FileKind::Zip;
}

FileKind kind_of_text(std::string_view start) {
  if (start.starts_with("version https://git-lfs")) return FileKind::LfsPointer;
  if (mentions(start, "\0"sv)) return FileKind::Unknown;
  if (start.starts_with("\xef\xbb\xbf")) start.remove_prefix(3);
  start.remove_prefix(std::min(start.find_first_not_of(" \t\r\n"), start.size()));
  if (start.starts_with('{')) {
    return mentions(start, "\"weight_map\"") ? FileKind::ShardIndex : FileKind::Json;
  }
  std::string lower(start);
  for (char& letter : lower) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  const bool is_page = mentions(lower, "<html") || mentions(lower, "<!doctype html");
  return start.starts_with('<') && is_page ? FileKind::Html : FileKind::Unknown;
}

/// Says what a file of this kind is, and what to do with it.
std::pair<std::string_view, std::string_view> describe_kind(FileKind kind) {
  using enum FileKind;
  switch (kind) {
    case Safetensors: return {"a safetensors file", "load_safetensors reads it"};
    case ShardIndex: return {"the index of sharded weights", "load_safetensors reads it"};
    case Npy: return {"a .npy file", "load_npy or NumPy reads it"};
    case Npz: return {"a .npz file", "load_npz or NumPy reads it"};
    case OrtModel:
      return {"a model in ONNX Runtime's .ort format", "load the .onnx file that it was made from"};
    case Gguf: return {"a GGUF file", "lm.load or load_gguf reads it"};
    case PyTorch:
      return {"a PyTorch file", "load it with PyTorch, and save it as safetensors or ONNX"};
    case Pickle: return {"a Python pickle", "load it with the library that wrote it"};
    case Hdf5: return {"an HDF5 file", "convert it with the library that wrote it"};
    case Zip: return {"a zip archive", "unpack it first"};
    case Gzip: return {"a gzip file", "decompress it first"};
    case Tar: return {"a tar archive", "unpack it first"};
    case Html: return {"an HTML page", "download the file itself, and not the page about it"};
    case Json: return {"a JSON file", "check the path"};
    case LfsPointer: return {"a Git LFS pointer", "run `git lfs pull`"};
    case Unknown: break;
  }
  return {};
}

}  // namespace

FileKind file_kind(std::string_view start) {
  using enum FileKind;
  start = start.substr(0, file_kind_bytes);
  // Safetensors begins with a length, whose low bytes could spell any other signature.
  if (has_at(start, 4, "\0\0\0\0"sv) && start.size() > 8 &&
      mentions("{ \t\r\n", start.substr(8, 1))) {
    return Safetensors;
  }
  if (start.starts_with("\x93NUMPY")) return Npy;
  if (start.starts_with("PK\3\4")) return kind_of_zip(start);
  if (has_at(start, 2, "\0\0ORTM"sv)) return OrtModel;
  if (start.starts_with("GGUF")) return Gguf;
  if (start.starts_with("\x1f\x8b\x08")) return Gzip;
  if (start.starts_with("\x89HDF\r\n")) return Hdf5;
  if (start.size() > 8 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5 && start[2] != 0) {
    // Before it wrote zip archives, PyTorch began with this number as a pickle of its own.
    return mentions(start.substr(0, 32), "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8") ? PyTorch : Pickle;
  }
  // A model begins with its IR version, and may have any text further on.
  if (start.starts_with('\x08')) return Unknown;
  if (has_at(start, 257, "ustar")) return Tar;
  return kind_of_text(start);
}

void refuse_other_kinds(std::string_view start, std::string_view name, std::string_view wanted,
                        FileKind accepted) {
  const FileKind kind = file_kind(start);
  if (kind == FileKind::Unknown || kind == accepted) return;
  const auto [description, remedy] = describe_kind(kind);
  fail<FormatError>("{} is {}, not {}: {}", name, description, wanted, remedy);
}

}  // namespace plait
