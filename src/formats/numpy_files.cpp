#include "plait/numpy_files.h"

#include "base/text.h"
#include "formats/numpy.h"
#include "graph/evaluation.h"
#include "graph/primitives.h"
#include "platform/input_file.h"
#include "platform/output_file.h"

// The public functions that move tensors to and from NumPy's files.

namespace plait {

Tensor load_npy(const std::filesystem::path& path) {
  return constant(parse_npy(InputFile(path).map(), quote(path.string())));
}

NamedTensors load_npz(const std::filesystem::path& path) {
  NamedTensors tensors;
  for (const auto& [name, array] : read_npz(path)) tensors.emplace(name, constant(array));
  return tensors;
}

void save_npy(const std::filesystem::path& path, const Tensor& tensor) {
  write_file(path, {npy_header(elements_of(tensor)), as_text(tensor.bytes())});
}

void save_npz(const std::filesystem::path& path, const NamedTensors& tensors) {
  std::map<std::string, Array> arrays;
  for (const auto& [name, tensor] : tensors) arrays.emplace(name, elements_of(tensor));
  write_npz(path, arrays);
}

}  // namespace plait
