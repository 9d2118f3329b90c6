#include "program/lazy.h"

#include <list>
#include <utility>

#include "base/text.h"
#include "compiler/pipeline.h"
#include "graph/evaluation.h"
#include "graph/pending.h"
#include "graph/printer.h"
#include "inspect/nan_check.h"
#include "inspect/report.h"
#include "plait/debug.h"
#include "plait/jit.h"
#include "platform/cores.h"
#include "program/snapshot.h"
#include "trace/staging.h"

// Computes lazy tensors, with a program for each form of graph.

namespace plait {
namespace {

std::atomic<int64_t> compilations = 0;

/// The programs used most recently, by the digest of their graphs.
class ProgramCache {
 public:
  /// Never destroyed, since other threads may still be computing when the process exits.
  static ProgramCache& get() {
    static auto* const cache = new ProgramCache;
    return *cache;
  }

  std::shared_ptr<const Executable> find_or_compile(const Function& function,
                                                    const DeviceChoice& device, int threads) {
    const std::string key = digest(device.key() + print(function, /*with_origins=*/true));
    if (auto found = find(key)) return found;
    // The same program may get any offsets, so nothing in it is worth preparing.
    std::shared_ptr<const Executable> program =
        Pipeline(device, threads).compile(function, {}, {.folds_constants = false});
    count_compilation();
    const std::scoped_lock lock(mutex_);
    entries_.emplace_front(key, program);
    if (entries_.size() > capacity) entries_.pop_back();
    return program;
  }

 private:
  static constexpr size_t capacity = 1024;
  using Entry = std::pair<std::string, std::shared_ptr<const Executable>>;

  std::shared_ptr<const Executable> find(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(entries_, key, &Entry::first);
    if (found == entries_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found);
    return found->second;
  }

  std::mutex mutex_;
  std::list<Entry> entries_;
};

Tensor concrete(const Tensor& tensor) {
  if (std::optional<Tensor> known = with_known_inputs(tensor)) return *std::move(known);
  if (is_staging()) {
    fail<ArgumentError>(
        "the value of this {} is not known while its function is traced: branch on it with cond "
        "or where, and show it with print",
        type_of(tensor));
  }
  fail<ArgumentError>(
      "this {} has no value: it has escaped from a traced function, or depends on a reduce axis "
      "that nothing reduces over",
      type_of(tensor));
}

DeviceChoice device_for(const Snapshot& snapshot) {
  if (scoped_device()) return *scoped_device();
  const auto on_gpu = std::ranges::find_if(snapshot.inputs, std::identity(), &Array::device);
  return {name_of(on_gpu != snapshot.inputs.end() ? on_gpu->device : nullptr)};
}

std::vector<Array> run(const Function& function, const Snapshot& snapshot) {
  const int threads = choose_thread_count(std::nullopt);
  // With so many programs about, none may sit on its working memory.
  return ProgramCache::get()
      .find_or_compile(function, device_for(snapshot), threads)
      ->run(snapshot.inputs, snapshot.symbols, {.threads = threads, .keeps_memory = false});
}

std::vector<Array> run_watching_for_nans(const Snapshot& snapshot) {
  const NanSearch search(snapshot.function);
  std::vector<Array> outputs = run(search.instrumented(), snapshot);
  search.report(std::span(outputs).subspan(snapshot.function.outputs.size()));
  return outputs;
}

void compute_together(const Tensors& tensors) {
  const NoAutoEvalScope allowed;
  // What a trace holds on to is not needed by anything after it.
  const Snapshot snapshot = Snapshot::of(tensors, /*keeps_others=*/!is_staging());
  if (snapshot.targets.empty()) return;
  std::vector<Array> outputs =
      snapshot.is_watched ? run_watching_for_nans(snapshot) : run(snapshot.function, snapshot);
  auto output = std::make_move_iterator(outputs.begin());
  for (const auto& target : snapshot.targets) {
    set_evaluated(*target,
                  map_each(target->types, [&](const TensorType&) { return constant(*output++); }));
  }
}

Tensors compute_values(const Tensors& tensors) {
  return reporting_exhaustion([&] {
    if (std::ranges::none_of(tensors, &Tensor::is_traced)) {
      compute_together(tensors);
      return tensors;
    }
    Tensors values = map_each(tensors, concrete);
    compute_together(values);
    return values;
  });
}

[[maybe_unused]] const bool is_hooked = (set_evaluation_hook(compute_values), true);

}  // namespace

std::string explain(const Tensors& tensors) {
  const NoAutoEvalScope allowed;
  const Snapshot snapshot = Snapshot::of(map_each(tensors, concrete), /*keeps_others=*/false);
  const int threads = choose_thread_count(std::nullopt);
  return describe(
      *ProgramCache::get().find_or_compile(snapshot.function, device_for(snapshot), threads),
      snapshot.symbols, threads);
}

void count_compilation() { ++compilations; }
int64_t compile_count() { return compilations; }

}  // namespace plait
