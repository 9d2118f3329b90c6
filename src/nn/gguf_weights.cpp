#include <set>

#include "nn/stored_weights.h"
#include "ops/core/core.h"
#include "ops/quantization/packed_matrix.h"
#include "platform/cores.h"

// Reads the tensors of a GGUF file. A quantised one goes from the file straight into its panels.

namespace plait {
namespace {

/// Null for a plain element type.
const ops::QuantizationFormat* block_format_of(const GgufFile& file, const GgufEntry& entry) {
  if (entry.type.find("float") != std::string_view::npos || entry.type.starts_with("int")) {
    return nullptr;
  }
  const auto* format = ops::QuantizationFormat::of_blocks(entry.type);
  if (format != nullptr && ops::is_packable(*format)) return format;
  fail<UnsupportedError>("{}: {} has the format {}, which Plait has no kernels for", file.name,
                         quote(entry.name), entry.type);
}

int64_t stored_bytes_of(const GgufFile& file, const GgufEntry& entry) {
  const ops::QuantizationFormat* format = block_format_of(file, entry);
  int64_t elements = 0;
  try {
    elements = checked_byte_count(DType::Float64, entry.sizes) / 8;
  } catch (const Error& error) {
    file.refuse(text("{}: {}", quote(entry.name), error.what()));
  }
  if (format == nullptr) return elements * byte_width(dtype_from_name(entry.type));
  if (entry.sizes.empty() || elements == 0 || entry.sizes.back() % format->block != 0) {
    file.refuse(text("the rows of {}, [{}], are no whole blocks of {}", quote(entry.name),
                     join(entry.sizes), entry.type));
  }
  return ops::row_bytes(*format, elements);
}

/// No tensors overlap, so together they are no larger than the files.
void check_gguf_layout(const std::vector<GgufFile>& files) {
  std::set<std::string_view> names;
  for (const GgufFile& file : files) {
    int64_t end = 0;
    for (const GgufEntry& entry : file.entries) {
      const std::string name = quote(entry.name);
      if (!names.insert(entry.name).second) file.refuse(text("{} appears twice", name));
      const int64_t bytes = stored_bytes_of(file, entry);
      if (bytes == 0) continue;
      if (entry.offset < end) file.refuse(text("{} overlaps another tensor", name));
      end = entry.offset + bytes;
      if (end > file.input->size()) file.refuse(text("it is truncated within {}", name));
    }
  }
}

bool is_matrix_or_stack(const Sizes& sizes) { return sizes.size() == 2 || sizes.size() == 3; }

}  // namespace

std::pair<Gguf, StoredArrays> load_quantized_gguf_tensors(std::vector<GgufFile> files,
                                                          std::optional<int> threads) {
  check_gguf_layout(files);
  Gguf contents{std::move(files[0].metadata), {}, {}};
  StoredArrays plain;
  std::vector<ops::MatrixSource> sources;
  std::vector<const GgufEntry*> quantized;
  for (const GgufFile& file : files) {
    for (const GgufEntry& entry : file.entries) {
      const ops::QuantizationFormat* format = block_format_of(file, entry);
      if (format == nullptr) {
        plain.emplace(entry.name, StoredArray::in_file(file.input, entry.offset,
                                                       dtype_from_name(entry.type), entry.sizes));
        continue;
      }
      const int64_t columns = entry.sizes.back();
      const Sizes flat{checked_byte_count(DType::UInt8, entry.sizes) / columns, columns};
      sources.push_back({format, is_matrix_or_stack(entry.sizes) ? entry.sizes : flat,
                         [&, format, columns](int64_t first_row, std::span<std::byte> rows) {
                           file.input->read(
                               entry.offset + first_row * ops::row_bytes(*format, columns), rows);
                         }});
      quantized.push_back(&entry);
    }
  }
  const std::vector<PackedMatrix> packed =
      ops::pack_sources(std::move(sources), choose_thread_count(threads));
  for (int n = 0; n < count(packed); ++n) {
    const GgufEntry& entry = *quantized[n];
    if (is_matrix_or_stack(entry.sizes)) {
      contents.matrices.emplace(entry.name, packed[n]);
    } else {
      contents.tensors.emplace(entry.name, reshape(packed[n].dequantize(), entry.sizes));
    }
  }
  return {std::move(contents), std::move(plain)};
}

bool has_quantized_tensors(const std::vector<GgufFile>& files) {
  return std::ranges::any_of(files, [](const GgufFile& file) {
    return std::ranges::any_of(
        file.entries, [&](const GgufEntry& entry) { return block_format_of(file, entry); });
  });
}

Gguf load_gguf(const std::filesystem::path& path, std::optional<int> threads) {
  auto [contents, plain] = load_quantized_gguf_tensors(open_gguf(path), threads);
  for (const auto& [name, stored] : plain) contents.tensors.emplace(name, load_tensor(stored));
  return std::move(contents);
}

GgufMetadata load_gguf_metadata(const std::filesystem::path& path) {
  return std::move(open_gguf(path)[0].metadata);
}

}  // namespace plait
