#include <minizip/unzip.h>
#include <minizip/zip.h>

#include <memory>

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

constexpr std::string_view extension = ".npy";
/// minizip counts the bytes of one call in an int.
constexpr size_t piece_bytes = 1 << 20;
constexpr size_t longest_name = 0xffff;

std::string current_entry_name(unzFile archive) {
  unz_file_info64 information{};
  std::string name(longest_name, '\0');
  unzGetCurrentFileInfo64(archive, &information, name.data(), name.size(), nullptr, 0, nullptr, 0);
  return name.substr(0, information.size_filename);
}

/// The result grows with what the entry really holds, whatever size it claims.
std::string read_current_entry(unzFile archive, const std::string& name) {
  std::string contents;
  std::string piece(piece_bytes, '\0');
  int received = unzOpenCurrentFile(archive) == UNZ_OK ? 1 : -1;
  while (received > 0) {
    received = unzReadCurrentFile(archive, piece.data(), piece_bytes);
    contents.append(piece, 0, std::max(received, 0));
  }
  if (received < 0 || unzCloseCurrentFile(archive) != UNZ_OK) {
    fail<FormatError>("{} is damaged, or compressed with something other than deflate", name);
  }
  return contents;
}

void write_entry(const OutputFile& file, zipFile archive, const std::string& name,
                 const Array& array) {
  const auto check_written = [&](int status) {
    if (status != ZIP_OK) file.fail_writing();
  };
  if (name.find('\0') != std::string::npos || name.size() + extension.size() > longest_name) {
    fail<UnsupportedError>("a .npz file cannot hold an array named {}", quote(name));
  }
  const std::string header = npy_header(array);
  constexpr int utf8_names = 1 << 11;
  check_written(zipOpenNewFileInZip4_64(archive, (name + std::string(extension)).c_str(), nullptr,
                                        nullptr, 0, nullptr, 0, nullptr, /*method=*/0, 0, 0, 0, 0,
                                        0, nullptr, 0, 0, utf8_names, /*zip64=*/1));
  for (const std::string_view data : {std::string_view(header), as_text(array.bytes())}) {
    for (size_t at = 0; at < data.size(); at += piece_bytes) {
      const std::string_view piece = data.substr(at, piece_bytes);
      check_written(
          zipWriteInFileInZip(archive, piece.data(), static_cast<unsigned>(piece.size())));
    }
  }
  check_written(zipCloseFileInZip(archive));
}

}  // namespace

NamedTensors load_npz(const std::filesystem::path& path) {
  const std::string file_name = quote(path.string());
  InputFile file(path);
  refuse_other_kinds(file.map(), file_name, "a .npz file", FileKind::Npz);
  const std::unique_ptr<void, int (*)(unzFile)> archive(unzOpen64(path.c_str()), unzClose);
  if (!archive) {
    fail<FormatError>("{} is {}", file_name,
                      file.map().starts_with("PK") ? "truncated" : "not a .npz file");
  }
  NamedTensors tensors;
  for (int status = unzGoToFirstFile(archive.get()); status != UNZ_END_OF_LIST_OF_FILE;
       status = unzGoToNextFile(archive.get())) {
    if (status != UNZ_OK) fail<FormatError>("{} is damaged, or holds no arrays", file_name);
    std::string name = current_entry_name(archive.get());
    const std::string place = text("{} in {}", quote(name), file_name);
    if (name.ends_with(extension)) name.resize(name.size() - extension.size());
    const Array array = parse_npy(read_current_entry(archive.get(), place), place);
    if (!tensors.emplace(name, constant(array)).second) {
      fail<FormatError>("{} holds two arrays named {}", file_name, quote(name));
    }
  }
  return tensors;
}

void save_npz(const std::filesystem::path& path, const NamedTensors& tensors) {
  std::map<std::string, Array> arrays;
  for (const auto& [name, tensor] : tensors) arrays.emplace(name, elements_of(tensor));
  OutputFile file(path);
  const auto close = [](zipFile open) { return zipClose(open, nullptr); };
  std::unique_ptr<void, decltype(close)> archive(
      zipOpen64(file.path_to_contents().c_str(), APPEND_STATUS_CREATE));
  if (!archive) file.fail_writing();
  for (const auto& [name, array] : arrays) write_entry(file, archive.get(), name, array);
  if (close(archive.release()) != ZIP_OK) file.fail_writing();
  file.commit();
}

}  // namespace plait
