#include "base/text.h"
#include "compiler/pipeline.h"
#include "graph/evaluation.h"
#include "graph/pending.h"
#include "graph/printer.h"
#include "inspect/report.h"
#include "passes/passes.h"
#include "plait/debug.h"
#include "platform/cores.h"
#include "program/program.h"
#include "trace/staging.h"

// Computes lazy tensors, with a program for each distinct graph.

namespace plait {
namespace {

/// The graph behind some lazy tensors, as a program that does not depend on their values: arrays
/// and numbers are its inputs, and the offsets of slices are its symbols. A loop then makes the
/// same program in each round.
struct Snapshot {
  Function function;
  std::vector<Array> inputs;
  Sizes symbols;
  /// The nodes that it computes. Its outputs are all their results, in order.
  std::vector<std::shared_ptr<const Node>> targets;
  /// Whether any of its nodes was made under a NanCheck.
  bool is_watched = false;
};

/// Moves the numbers that say where a slice lies into symbols.
struct OffsetLifter {
  Expr lifted(const Expr& value) const {
    const int64_t offset = value.offset();
    const Expr symbol = Expr::symbol(count(symbols), "offset" + std::to_string(symbols.size()));
    symbols.push_back(std::abs(offset));
    return value - offset + (offset < 0 ? -symbol : symbol);
  }

  void lift(Indices& indices, std::vector<Expr>& conditions, const Node& node) const {
    const Shape& source = shape_of(node.inputs[0]);
    for (int axis = 0; axis < count(indices); ++axis) {
      const auto [low, high] = indices[axis].bounds();
      const bool is_whole = low == 0 && high + 1 >= source[axis].offset();
      if (!is_whole && !contains(indexed_axes(node), axis)) indices[axis] = lifted(indices[axis]);
    }
    for (Expr& condition : conditions) condition = lifted(condition);
  }

  Operation operator()(const Node& node) const {
    Operation operation = node.operation;
    if (auto* view = std::get_if<Reindex>(&operation)) lift(view->indices, view->conditions, node);
    if (auto* scatter = std::get_if<Scatter>(&operation)) {
      lift(scatter->indices, scatter->conditions, node);
    }
    if (auto* iota = std::get_if<Iota>(&operation); iota != nullptr && iota->value.offset() > 0) {
      iota->value = lifted(iota->value);
    }
    return operation;
  }

  Sizes& symbols;
};

/// `tensors` are not traced. With `keeps_others`, the program also computes what else is worth
/// keeping on the way.
Snapshot snapshot_of(const Tensors& tensors, bool keeps_others) {
  const auto lock = lock_graph();
  const Nodes order = topological_order(tensors);
  Snapshot snapshot;
  snapshot.is_watched = std::ranges::any_of(order, &Node::is_watched);
  // A NaN in a value that is merely kept is no fault, but would lose its origin.
  const Nodes kept = keeps_others && !snapshot.is_watched ? worth_keeping(order, tensors) : Nodes();
  std::unordered_set<const Node*> wanted(kept.begin(), kept.end());
  for (const Tensor& tensor : tensors) wanted.insert(&Node::of(tensor));

  Renaming copies;
  for (const Node* node : order) {
    const OriginScope scope(node->origin);
    if (node->as<Constant>() != nullptr) {
      snapshot.inputs.push_back(stored_array_of(node->result()));
      snapshot.function.inputs.push_back(input("", node->types[0]));
      copies.set(node->results(), {snapshot.function.inputs.back()});
      continue;
    }
    const Tensors copy =
        Node::make(OffsetLifter{snapshot.symbols}(*node), copies(node->inputs), node->types);
    copies.set(node->results(), copy);
    if (!wanted.contains(node)) continue;
    snapshot.targets.push_back(node->shared_from_this());
    snapshot.function.outputs.insert(snapshot.function.outputs.end(), copy.begin(), copy.end());
  }
  // Each use of a custom derivative has a number of its own, which would make the program unique.
  snapshot.function = decompose(
      snapshot.function, [](const Composite& whole) { return !whole.name.ends_with(custom_name); });
  return snapshot;
}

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
  ++total_compilations;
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
  const Snapshot snapshot = snapshot_of(tensors, /*keeps_others=*/!is_staging());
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
  const Snapshot snapshot = snapshot_of(map_each(tensors, concrete), /*keeps_others=*/false);
  const int threads = choose_thread_count(std::nullopt);
  return describe(*find_or_compile(snapshot.function, device_for(snapshot), threads),
                  snapshot.symbols, threads);
}

}  // namespace plait
