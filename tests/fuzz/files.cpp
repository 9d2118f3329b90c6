#include <fstream>

#include "compiler/kernel_cache.h"
#include "formats/numpy.h"
#include "formats/safetensors.h"
#include "plait/gguf.h"
#include "platform/input_file.h"
#include "targets.h"

namespace plait::fuzz {
namespace {

void overwrite(const std::filesystem::path& path, std::string_view bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

/// Each three bytes of `edits` are an action, a position and a value.
std::string damaged(std::string entry, std::string_view edits) {
  for (; edits.size() >= 3 && !entry.empty(); edits.remove_prefix(3)) {
    const size_t position = static_cast<uint8_t>(edits[1]) % entry.size();
    switch (edits[0] & 3) {
      case 0: entry[position] = edits[2]; break;
      case 1: entry.insert(position, 1, edits[2]); break;
      case 2: entry.erase(position, 1); break;
      default: entry.resize(position);
    }
  }
  return entry;
}

}  // namespace

void npy_file(std::string_view bytes) {
  const Array array = parse_npy(bytes, "the input");
  const std::string written = npy_header(array).append(as_text(array.bytes()));
  const Array again = parse_npy(written, "its copy");
  expect(again.type() == array.type() && as_text(again.bytes()) == as_text(array.bytes()),
         "an array is read as it was written");
}

void safetensors_file(std::string_view bytes) {
  const std::filesystem::path path = scratch_folder() / "weights.safetensors";
  overwrite(path, bytes);
  const SafetensorsFile file =
      bytes.size() % 2 == 0 ? read_safetensors_in_one_block(path) : open_safetensors(path).load();
  for (const auto& [name, array] : file.arrays) {
    expect(array.dtype == DType::Bool || bytes.find(as_text(array.bytes())) != bytes.npos,
           "each tensor is a part of the file");
  }
}

void gguf_file(std::string_view bytes) {
  const std::filesystem::path path = scratch_folder() / "model.gguf";
  overwrite(path, bytes);
  int64_t packed = 0;
  for (const auto& [name, matrix] : load_gguf(path, /*threads=*/1).matrices) {
    packed += matrix.byte_count();
  }
  // A matrix of one row fills a panel of 16.
  expect(packed <= 20 * std::ssize(bytes), "the matrices take memory in proportion to the file");
}

/// The bytes serve as a file in an entry's place, and as a kernel with damage to do to its entry.
void cache_entry(std::string_view bytes) {
  constexpr int64_t capacity = 1024;
  const std::filesystem::path folder = scratch_folder() / "kernels";
  const KernelCache cache(folder, capacity);
  const std::string key = KernelCache::key_of(bytes);
  const std::filesystem::path path = folder / (key + ".kernel");
  overwrite(path, bytes);
  expect(!cache.find(key), "what was never stored is not found");

  const std::string_view code = bytes.substr(0, bytes.size() / 2);
  cache.store(key, code);
  const std::string whole = InputFile(path).read_all();
  const std::string entry = damaged(whole, bytes.substr(code.size()));
  overwrite(path, entry);
  const bool is_intact = entry == whole && std::ssize(entry) <= capacity;
  expect(cache.find(key) == (is_intact ? std::optional(code) : std::nullopt),
         "an entry is found if it is intact, and only then");

  cache.trim();
  uintmax_t total = 0;
  for (const auto& file : std::filesystem::directory_iterator(folder)) total += file.file_size();
  expect(total <= capacity, "the cache keeps to its capacity");
}

}  // namespace plait::fuzz
