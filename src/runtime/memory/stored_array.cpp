#include "runtime/memory/stored_array.h"

#include "platform/input_file.h"

namespace plait {

void normalize_bools(const Array& array) {
  if (array.dtype != DType::Bool) return;
  for (std::byte& truth : std::span(array.data(), array.bytes().size()))
    truth = std::min(truth, std::byte{1});
}

StoredArray StoredArray::in_file(std::shared_ptr<const InputFile> file, int64_t offset, DType dtype,
                                 Sizes sizes) {
  return {dtype, std::move(sizes),
          [file = std::move(file), offset](int64_t first, std::span<std::byte> bytes) {
            file->read(offset + first, bytes);
          }};
}

StoredArray StoredArray::of(const Array& array) {
  return {array.dtype, array.sizes, [array](int64_t first, std::span<std::byte> bytes) {
            std::ranges::copy(array.bytes().subspan(first, bytes.size()), bytes.begin());
          }};
}

Array StoredArray::load() const {
  Array array = Array::uninitialized(dtype, sizes);
  read(0, {array.data(), array.bytes().size()});
  normalize_bools(array);
  return array;
}

}  // namespace plait
