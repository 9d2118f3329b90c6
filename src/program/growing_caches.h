#pragma once

#include <deque>
#include <map>
#include <mutex>

#include "graph/node.h"
#include "runtime/execution/executable.h"

// A KV cache that a caller passes in as a past and gets back as a longer present is state that
// grows in place.
//
// A present is an ordinary array until it comes back as a past. The next present then is a view of
// the first part of a KvStorage. Such a view is appended to only if nothing has been appended to it
// before, so no tensor ever changes, and a past that is fed twice is copied.

namespace plait {

/// The arguments of one call, computed. A KV cache stays in its storage.
class CallArguments {
 public:
  explicit CallArguments(const Tensors& tensors);

  const Tensors& tensors() const { return *tensors_; }
  const std::map<int, Tensor>& storages() const { return storages_; }

  /// A plan reads an input as if it had no gaps, unless it keeps that input as a KV cache. This
  /// copies any other cache out of its storage, and says whether there was one.
  bool compact_unexpected_caches(const Executable& executable);

  /// The array of a cache has its own sizes, which choose the specialisation.
  std::vector<Array> arrays;

 private:
  void find_arrays();

  const Tensors* tensors_;
  /// The storage of each cache, by its position among the arguments.
  std::map<int, Tensor> storages_;
};

/// The storage of each present that has one, by its position among the outputs.
using KvStorages = std::map<int, std::shared_ptr<KvStorage>>;

/// The KV caches of one program.
class GrowingCaches {
 public:
  /// If the caches have been fed back, gives each present a storage among `outputs`: that of its
  /// past, where it can grow. The arrays of the pasts then have their storages' sizes.
  KvStorages make_room(const Executable& executable, CallArguments& arguments, const Sizes& symbols,
                       std::vector<Array>& outputs);

  /// The outputs of that call, of which each present shows only the part in use.
  Tensors to_tensors(const Plan& plan, std::vector<Array> outputs, const Sizes& symbols,
                     const KvStorages& storages);

 private:
  bool was_an_output(const Array& array);
  void note_output(const Array& array);

  std::mutex mutex_;
  /// One present from each of the latest calls that gave ordinary arrays. They are known by their
  /// memory, since they may come back by way of another library.
  std::deque<std::weak_ptr<std::byte>> outputs_;
};

}  // namespace plait
