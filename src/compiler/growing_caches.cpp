#include "compiler/growing_caches.h"

#include <map>
#include <utility>

#include "graph/pending.h"
#include "graph/primitives.h"
#include "plait/jit.h"
#include "runtime/caches.h"
#include "runtime/recycling.h"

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

Array allocate_with_room(DType dtype, Sizes sizes, int axis, int64_t capacity) {
  const auto used = std::make_shared<std::atomic<int64_t>>(std::exchange(sizes[axis], capacity));
  const Memory block = allocate_recycled(checked_byte_count(dtype, sizes));
  return {dtype, sizes, Memory(block.get(), Room{block, axis, used})};
}

/// A quarter more, so that the copies of a long text add up to a few times its length.
int64_t capacity_for(int64_t length) { return length + std::max<int64_t>(length / 4, 128); }

Tensor first_part(const Array& storage, const Sizes& sizes) {
  if (room_in(storage) == nullptr || storage.sizes == sizes) return constant(storage);
  const Shape shape = to_shape(sizes);
  return Node::make(Reindex{identity_indices(shape)}, {constant(storage)}, {{storage.dtype, shape}})[0];
}

/// An argument's sizes, with the memory of its storage if it has one.
Array stand_in(const Tensor& argument, const std::optional<Tensor>& storage) {
  if (!storage) return array_of(argument);
  return {argument.dtype(), evaluate(shape_of(argument), {}), array_of(*storage).memory};
}

}  // namespace

std::optional<Tensor> storage_of_cache(const Tensor& tensor) {
  const auto lock = hold_still(tensor);
  const Reindex* view = as_view(tensor);
  const Tensor& storage = view != nullptr ? input_of(tensor) : tensor;
  const auto* stored = as<Constant>(storage);
  const Room* room = stored != nullptr ? room_in(stored->weight->array) : nullptr;
  if (room == nullptr || rank_of(tensor) != rank_of(storage)) return std::nullopt;
  Shape shape = shape_of(storage);
  shape[room->axis] = shape_of(tensor)[room->axis];
  const bool is_first_part = view == nullptr || (shape == shape_of(tensor) && view->indices == identity_indices(shape));
  return is_first_part ? std::optional(storage) : std::nullopt;
}

bool GrowingCaches::was_an_output(const Array& array) {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(outputs_, [&](const auto& output) { return output.lock().get() == array.data(); });
}

void GrowingCaches::note_output(const Array& array) {
  constexpr size_t remembered_calls = 256;
  const std::scoped_lock lock(mutex_);
  std::erase_if(outputs_, [](const auto& output) { return output.expired(); });
  if (outputs_.size() == remembered_calls) outputs_.pop_front();
  outputs_.push_back(array.memory);
}

Tensors GrowingCaches::call(CompiledFunction& function, const Tensors& arguments) {
  auto storages = map_each(arguments, storage_of_cache);
  std::vector<Array> inputs;
  const auto prepare = [&] {
    Tensors plain;
    for (int n = 0; n < count(arguments); ++n) {
      if (!storages[n]) plain.push_back(arguments[n]);
    }
    eval(plain);
    inputs = map_each(sequence(0, count(arguments)), [&](int n) { return stand_in(arguments[n], storages[n]); });
    return function.prepare_call(inputs);
  };
  // A plan reads an input as if it had no gaps, unless it keeps that input as such a cache.
  const auto drop_unexpected = [&](const Plan& plan) {
    bool has_dropped = false;
    for (int n = 0; n < count(arguments); ++n) {
      if (!storages[n]) continue;
      const auto cache = std::ranges::find(plan.caches, n, &Cache::input);
      if (cache != plan.caches.end() && cache->axis == room_in(inputs[n])->axis) continue;
      storages[n].reset();
      has_dropped = true;
    }
    return has_dropped;
  };
  CompiledFunction::Call call = prepare();
  while (drop_unexpected(call.executable->plan())) call = prepare();
  const Plan& plan = call.executable->plan();

  std::vector<Array> outputs(plan.outputs.size());
  const auto is_stored = [](const auto& storage) { return storage.has_value(); };
  const bool is_fed_back = !plan.caches.empty() && (std::ranges::any_of(storages, is_stored) || was_an_output(inputs[plan.caches[0].input]));
  std::map<int, int64_t> capacities;
  for (const Cache& cache : is_fed_back ? plan.caches : std::vector<Cache>()) {
    Array& past = inputs[cache.input];
    const Sizes sizes = present_sizes(plan, cache, call.symbols);
    const int64_t length = sizes[cache.axis];
    int64_t used = past.sizes[cache.axis];
    if (storages[cache.input]) past = array_of(*storages[cache.input]);
    const int64_t room = storages[cache.input] ? past.sizes[cache.axis] : -1;
    const int64_t capacity = capacities.emplace(cache.capacity_symbol, room >= length ? room : capacity_for(length)).first->second;
    const bool grows = room == capacity && room_in(past)->used->compare_exchange_strong(used, length);
    outputs[cache.output] = grows ? past : allocate_with_room(past.dtype, sizes, cache.axis, capacity);
  }
  outputs = call.executable->run(inputs, call.symbols, {function.threads()}, std::move(outputs));
  if (!plan.caches.empty() && !is_fed_back) note_output(outputs[plan.caches[0].output]);
  Tensors results = map_each(outputs, [](const Array& array) { return constant(array); });
  for (const Cache& cache : plan.caches) {
    results[cache.output] = first_part(outputs[cache.output], present_sizes(plan, cache, call.symbols));
  }
  return results;
}

}  // namespace plait
