#include "program/growing_caches.h"

#include <map>
#include <utility>

#include "graph/pending.h"
#include "graph/primitives.h"
#include "plait/jit.h"
#include "runtime/memory/kv_caches.h"

namespace plait {
namespace {

/// The deleter of an array with room to grow, which is how one is told from any other.
struct Room {
  void operator()(std::byte* /*start*/) { block.reset(); }

  Memory block;
  int axis;
  /// How many positions along the axis some tensor may show.
  std::shared_ptr<std::atomic<int64_t>> used;
};

const Room* room_in(const Array& array) { return std::get_deleter<Room>(array.memory); }

Array allocate_with_room(DType dtype, Sizes sizes, int axis, int64_t capacity, Device* device) {
  const auto used = std::make_shared<std::atomic<int64_t>>(std::exchange(sizes[axis], capacity));
  const Memory block = allocate_on(device, checked_byte_count(dtype, sizes));
  return {dtype, sizes, Memory(block.get(), Room{block, axis, used}), device};
}

/// A quarter more, so that the copies of a long text add up to a few times its length.
int64_t capacity_for(int64_t length) { return length + std::max<int64_t>(length / 4, 128); }

Tensor first_part(const Array& storage, const Sizes& sizes) {
  if (room_in(storage) == nullptr || storage.sizes == sizes) return constant(storage);
  const Shape shape = to_shape(sizes);
  return Node::make(Reindex{identity_indices(shape)}, {constant(storage)},
                    {{storage.dtype, shape}})[0];
}

/// One call, some of whose arguments may be caches with room.
class CachedCall {
 public:
  explicit CachedCall(const Tensors& arguments)
      : arguments_(arguments), storages_(map_each(arguments, storage_of_cache)) {}

  const Plan& plan() const { return variant.executable->plan(); }
  bool has_storage() const {
    return std::ranges::any_of(storages_, [](const auto& storage) { return storage.has_value(); });
  }

  void prepare(CompiledFunction& function) {
    do {
      find_inputs();
      variant = function.prepare_call(inputs);
    } while (drop_unexpected_storage());
  }

  /// Gives the outputs, of which the caches have memory: that of their past, where it can grow.
  std::vector<Array> make_room() {
    std::vector<Array> outputs(plan().outputs.size());
    std::map<int, int64_t> capacities;
    for (const KvCache& cache : plan().caches) {
      const Sizes sizes = present_sizes(plan(), cache, variant.symbols);
      const int64_t length = sizes[cache.axis];
      Array& past = inputs[cache.input];
      int64_t used = past.sizes[cache.axis];
      const std::optional<Tensor>& storage = storages_[cache.input];
      if (storage) past = stored_array_of(*storage);
      const int64_t room = storage ? past.sizes[cache.axis] : -1;
      const int64_t capacity =
          capacities.emplace(cache.capacity_symbol, room >= length ? room : capacity_for(length))
              .first->second;
      const bool grows =
          room == capacity && room_in(past)->used->compare_exchange_strong(used, length);
      outputs[cache.output] = grows ? past
                                    : allocate_with_room(past.dtype, sizes, cache.axis, capacity,
                                                         variant.executable->device());
    }
    return outputs;
  }

  std::vector<Array> inputs;
  CompiledFunction::Call variant;

 private:
  /// A cache stands with its own sizes and the memory of its storage, which chooses the variant.
  void find_inputs() {
    Tensors plain;
    for (int n = 0; n < count(arguments_); ++n) {
      if (!storages_[n]) plain.push_back(arguments_[n]);
    }
    eval(plain);
    inputs = map_each(sequence(0, count(arguments_)), [&](int n) {
      const std::optional<Tensor>& storage = storages_[n];
      if (!storage) return stored_array_of(arguments_[n]);
      Array first = stored_array_of(*storage);
      first.sizes = evaluate(shape_of(arguments_[n]), {});
      return first;
    });
  }

  /// A plan reads an input as if it had no gaps, unless it keeps that input as such a cache.
  bool drop_unexpected_storage() {
    bool has_dropped = false;
    for (int n = 0; n < count(arguments_); ++n) {
      if (!storages_[n]) continue;
      const auto cache = std::ranges::find(plan().caches, n, &KvCache::input);
      if (cache != plan().caches.end() && cache->axis == room_in(inputs[n])->axis &&
          inputs[n].device == variant.executable->device()) {
        continue;
      }
      storages_[n].reset();
      has_dropped = true;
    }
    return has_dropped;
  }

  const Tensors& arguments_;
  std::vector<std::optional<Tensor>> storages_;
};

}  // namespace

std::optional<Tensor> storage_of_cache(const Tensor& tensor) {
  const auto lock = lock_graph(tensor);
  const Reindex* view = as_view(tensor);
  const Tensor& storage = view != nullptr ? input_of(tensor) : tensor;
  const auto* stored = as<Constant>(storage);
  const Room* room = stored != nullptr ? room_in(stored->weight->array) : nullptr;
  if (room == nullptr || rank_of(tensor) != rank_of(storage)) return std::nullopt;
  Shape shape = shape_of(storage);
  shape[room->axis] = shape_of(tensor)[room->axis];
  const bool is_first_part =
      view == nullptr || (shape == shape_of(tensor) && view->indices == identity_indices(shape));
  return is_first_part ? std::optional(storage) : std::nullopt;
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

Tensors GrowingCaches::call(CompiledFunction& function, const Tensors& arguments) {
  CachedCall call(arguments);
  call.prepare(function);
  const Plan& plan = call.plan();
  const bool is_fed_back = !plan.caches.empty() &&
                           (call.has_storage() || was_an_output(call.inputs[plan.caches[0].input]));
  std::vector<Array> outputs = is_fed_back ? call.make_room() : std::vector<Array>();
  outputs = call.variant.executable->run(call.inputs, call.variant.symbols, {function.threads()},
                                         std::move(outputs));
  if (!plan.caches.empty() && !is_fed_back) note_output(outputs[plan.caches[0].output]);
  Tensors results = map_each(outputs, [](const Array& array) { return constant(array); });
  for (const KvCache& cache : plan.caches) {
    results[cache.output] =
        first_part(outputs[cache.output], present_sizes(plan, cache, call.variant.symbols));
  }
  return results;
}

}  // namespace plait
