#include <utility>

#include "base/text.h"
#include "compiler/pipeline.h"
#include "graph/evaluation.h"
#include "graph/pending.h"
#include "graph/printer.h"
#include "inspect/nan_check.h"
#include "inspect/report.h"
#include "plait/debug.h"
#include "platform/cores.h"
#include "program/program.h"
#include "program/snapshot.h"
#include "trace/staging.h"

// Computes lazy tensors, with a program for each distinct graph.

namespace plait {
namespace {

/// A lazy graph is closed and has no guards, so its text is the whole key.
std::shared_ptr<const Executable> find_or_compile(const Function& function,
                                                  const DeviceChoice& device, int threads) {
  // The cache is never destroyed, since other threads may still be computing when the process
  // exits.
  static auto* const cache = new SpecializationCache<Executable>(1024);
  const std::string key = digest(device.key() + print(function, /*with_origins=*/true));
  if (auto found = cache->find(key, [](const Executable&) { return true; })) return found;
  // The same program may get any offsets, so nothing in it is worth folding.
  std::shared_ptr<const Executable> added =
      Pipeline(device, threads).compile(function, {}, {.folds_constants = false});
  count_compilation();
  cache->add(key, added);
  return added;
}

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
  return find_or_compile(function, device_for(snapshot), threads)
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
  return describe(*find_or_compile(snapshot.function, device_for(snapshot), threads),
                  snapshot.symbols, threads);
}

}  // namespace plait
