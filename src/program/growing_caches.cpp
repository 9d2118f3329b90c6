#include "program/growing_caches.h"

#include "graph/pending.h"
#include "graph/primitives.h"
#include "plait/model.h"
#include "runtime/memory/memory_planning.h"

namespace plait {
namespace {

const std::shared_ptr<KvStorage>& kv_storage_of(const Tensor& constant) {
  return as<Constant>(constant)->weight->kv_storage;
}

/// A quarter more, so that the copies of a long text add up to a few times its length.
int64_t capacity_for(int64_t length) { return length + std::max<int64_t>(length / 4, 128); }

}  // namespace

/// The storage is the constant with a KvStorage that the tensor is the first part of.
std::optional<Tensor> cache_storage(const Tensor& tensor) {
  if (as<Constant>(tensor) != nullptr) {
    return kv_storage_of(tensor) ? std::optional(tensor) : std::nullopt;
  }
  const auto lock = lock_graph(tensor);
  const Reindex* view = as_view(tensor);
  if (view == nullptr) return std::nullopt;
  const Tensor& storage = input_of(tensor);
  if (as<Constant>(storage) == nullptr || !kv_storage_of(storage)) return std::nullopt;
  if (rank_of(tensor) != rank_of(storage)) return std::nullopt;
  const int axis = kv_storage_of(storage)->axis;
  Shape shape = shape_of(storage);
  shape[axis] = shape_of(tensor)[axis];
  const bool is_first_part = shape == shape_of(tensor) && view->indices == identity_indices(shape);
  return is_first_part ? std::optional(storage) : std::nullopt;
}

CallArguments::CallArguments(const Tensors& tensors) : tensors_(&tensors) {
  for (int n = 0; n < count(tensors); ++n) {
    if (auto storage = cache_storage(tensors[n])) storages_.emplace(n, *std::move(storage));
  }
  find_arrays();
}

void CallArguments::find_arrays() {
  if (storages_.empty()) {
    eval(tensors());
    // The spare room saves a small call from growing the list for its state.
    arrays.clear();
    arrays.reserve(tensors().size() + 4);
    for (const Tensor& tensor : tensors()) arrays.push_back(stored_array_of(tensor));
    return;
  }
  Tensors stored = tensors();
  for (const auto& [position, storage] : storages_) stored[position] = storage;
  eval(stored);
  arrays = map_each(stored, stored_array_of);
  for (const auto& [position, storage] : storages_) {
    arrays[position].sizes = evaluate(shape_of(tensors()[position]), {});
  }
}

bool CallArguments::compact_unexpected_caches(const Executable& executable) {
  const std::vector<KvCache>& caches = executable.plan().caches;
  const auto is_unexpected = [&](const std::pair<const int, Tensor>& entry) {
    const auto cache = std::ranges::find(caches, entry.first, &KvCache::input);
    return cache == caches.end() || cache->axis != kv_storage_of(entry.second)->axis ||
           arrays[entry.first].device != executable.device();
  };
  if (std::erase_if(storages_, is_unexpected) == 0) return false;
  find_arrays();
  return true;
}

KvStorages GrowingCaches::make_room(const Executable& executable, CallArguments& arguments,
                                    const Sizes& symbols, std::vector<Array>& outputs) {
  const Plan& plan = executable.plan();
  const std::map<int, Tensor>& given = arguments.storages();
  if (plan.caches.empty()) return {};
  if (given.empty() && !was_an_output(arguments.arrays[plan.caches[0].input])) return {};
  outputs.resize(plan.outputs.size());
  KvStorages storages;
  std::map<int, int64_t> capacities;
  for (const KvCache& cache : plan.caches) {
    Sizes sizes = present_sizes(plan, cache, symbols);
    const int64_t length = sizes[cache.axis];
    Array& past = arguments.arrays[cache.input];
    int64_t used = past.sizes[cache.axis];
    std::shared_ptr<KvStorage>& storage = storages[cache.output];
    if (given.contains(cache.input)) {
      past = stored_array_of(given.at(cache.input));
      storage = kv_storage_of(given.at(cache.input));
    }
    const int64_t available = storage ? past.sizes[cache.axis] : -1;
    const int64_t wanted = available >= length ? available : capacity_for(length);
    sizes[cache.axis] = capacities.emplace(cache.capacity_symbol, wanted).first->second;
    if (available == sizes[cache.axis] && storage->used.compare_exchange_strong(used, length)) {
      outputs[cache.output] = past;
      continue;
    }
    storage = std::make_shared<KvStorage>(cache.axis, length);
    const Memory memory = allocate_on(executable.device(), checked_byte_count(past.dtype, sizes));
    outputs[cache.output] = {past.dtype, sizes, memory, executable.device()};
  }
  return storages;
}

Tensors GrowingCaches::to_tensors(const Plan& plan, std::vector<Array> outputs,
                                  const Sizes& symbols, const KvStorages& storages) {
  if (!plan.caches.empty() && storages.empty()) note_output(outputs[plan.caches[0].output]);
  Tensors tensors;
  tensors.reserve(outputs.size());
  for (Array& output : outputs) tensors.push_back(constant(std::move(output)));
  if (storages.empty()) return tensors;
  for (const KvCache& cache : plan.caches) {
    Tensor& present = tensors[cache.output];
    as<Constant>(present)->weight->kv_storage = storages.at(cache.output);
    const Shape shape = to_shape(present_sizes(plan, cache, symbols));
    if (shape == shape_of(present)) continue;
    present =
        Node::make(Reindex{identity_indices(shape)}, {present}, {{present.dtype(), shape}})[0];
  }
  return tensors;
}

bool GrowingCaches::was_an_output(const Array& array) {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(
      outputs_, [&](const auto& output) { return output.lock().get() == array.data(); });
}

void GrowingCaches::note_output(const Array& array) {
  constexpr size_t remembered_calls = 256;
  const std::scoped_lock lock(mutex_);
  std::erase_if(outputs_, [](const auto& output) { return output.expired(); });
  if (outputs_.size() == remembered_calls) outputs_.pop_front();
  outputs_.push_back(array.memory);
}

}  // namespace plait
