#pragma once

#include <deque>
#include <mutex>

#include "program/compiled_function.h"

namespace plait {

/// The array that `tensor` is the first part of, if it is a cache with room to grow.
std::optional<Tensor> storage_of_cache(const Tensor& tensor);

/// Calls a function so that the caches which its caller feeds back grow in place.
///
/// An output is an ordinary array until it comes back as an input. The next output then has room to
/// spare, and is a view of the part in use. Such a view is appended to only if nothing has been
/// appended to it before, so no tensor ever changes, and a past that is fed twice is copied.
class GrowingCaches {
 public:
  Tensors call(CompiledFunction& function, const Tensors& arguments);

 private:
  bool was_an_output(const Array& array);
  void note_output(const Array& array);

  std::mutex mutex_;
  /// One of the caches from each of the latest calls that gave ordinary arrays.
  std::deque<std::weak_ptr<std::byte>> outputs_;
};

}  // namespace plait
