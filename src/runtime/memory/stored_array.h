#pragma once

#include <functional>

#include "runtime/memory/array.h"

namespace plait {

class InputFile;

/// If the elements are bools, makes each nonzero byte 1. A file may have any.
void normalize_bools(const Array& array);

/// An array whose elements are read on demand, so that it can be converted without being held.
struct StoredArray {
  static StoredArray in_file(std::shared_ptr<const InputFile> file, int64_t offset, DType dtype,
                             Sizes sizes);
  static StoredArray of(const Array& array);

  int64_t byte_count() const { return checked_byte_count(dtype, sizes); }
  Array load() const;

  DType dtype;
  Sizes sizes;
  /// Fills the span with the bytes from this offset on. Several threads may call it at once.
  std::function<void(int64_t offset, std::span<std::byte>)> read;
};

}  // namespace plait
