#include "plait/packed_matrix.h"

#include <nanobind/stl/filesystem.h>

#include "binding.h"
#include "plait/gguf.h"

namespace plait::python {

/// A damaged byte in one token's name must not make a whole file unreadable.
nb::dict metadata_to_python(const GgufMetadata& metadata) {
  const auto decoded = [](const std::string& name) {
    return nb::steal(PyUnicode_DecodeUTF8(name.data(), std::ssize(name), "replace"));
  };
  nb::dict all;
  for (const auto& [key, value] : metadata) {
    if (const auto* names = std::get_if<std::vector<std::string>>(&value)) {
      nb::list list;
      for (const std::string& name : *names) list.append(decoded(name));
      all[decoded(key)] = list;
    } else {
      const auto* name = std::get_if<std::string>(&value);
      all[decoded(key)] = name != nullptr ? decoded(*name) : nb::cast(value);
    }
  }
  return all;
}

void bind_packed_matrix(nb::module_& module) {
  nb::class_<PackedMatrix>(module, "PackedMatrix",
                           "A constant matrix [rows, columns], or a stack of them, in the layout "
                           "that its products read.")
      .def_static(
          "from_blocks",
          [](const Tensor& blocks, const std::string& format, const std::vector<int64_t>& shape) {
            return PackedMatrix::from_blocks(blocks.bytes(), format, shape);
          },
          "blocks"_a, "format"_a, "shape"_a, Unlocked(),
          "Packs bytes that hold each row as a GGUF file does, in a format such as 'q4_k'.")
      .def_prop_ro(
          "shape", [](const PackedMatrix& matrix) { return SizeList(matrix.shape()); },
          "The sizes of its axes.")
      .def_prop_ro("format", &PackedMatrix::format, "Such as 'q4_0' or 'bfloat16'.")
      .def_prop_ro("nbytes", &PackedMatrix::byte_count, "The memory that it takes.")
      .def("dequantize", &PackedMatrix::dequantize, "All its values, as float32.")
      .def("rows", &PackedMatrix::rows, "indices"_a,
           "The rows that `indices` name, as float32. Only those are decoded.")
      .def("multiply", &PackedMatrix::multiply, "x"_a, "choices"_a = nb::none(),
           "x @ matrix.T, for float32 x. On the CPU, a quantised format takes x as int8.\n\n"
           "For a stack, `choices` names the matrix for each row of x, and broadcasts with its "
           "leading axes.");
  module.def(
      "pack_matrix",
      [](const Tensor& matrix, const std::optional<std::string>& format) {
        return pack_matrices({matrix}, format)[0];
      },
      "matrix"_a, "format"_a = nb::none(), Unlocked(),
      "Packs floats as they are, or quantises them to 'q4_0', 'q4_1', 'q5_0', 'q5_1' or 'q8_0'.");
  module.def(
      "load_gguf",
      [](const std::filesystem::path& path) {
        report_reading(path);
        const Gguf file = without_gil([&] { return load_gguf(path); });
        std::map<std::string, std::variant<Tensor, PackedMatrix>> weights(file.tensors.begin(),
                                                                          file.tensors.end());
        weights.insert(file.matrices.begin(), file.matrices.end());
        return std::pair(weights, metadata_to_python(file.metadata));
      },
      "path"_a,
      "Returns the named weights and the metadata of a GGUF file. Quantised matrices stay packed.");
  module.def(
      "load_gguf_metadata",
      [](const std::filesystem::path& path) {
        report_reading(path);
        return metadata_to_python(without_gil([&] { return load_gguf_metadata(path); }));
      },
      "path"_a, "Returns the metadata of a GGUF file, and reads no tensor.");
}

}  // namespace plait::python
