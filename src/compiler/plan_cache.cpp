#include "compiler/plan_cache.h"

#include <set>

#include "graph/control_flow.h"
#include "graph/primitives.h"
#include "graph/printer.h"
#include "runtime/builtins/externs.h"
#include "runtime/threads/cancellation.h"

namespace plait {
namespace {

/// A compilation that made more constants than this, or borrowed them from another program, is not
/// stored.
constexpr int64_t most_literal_bytes = int64_t{1} << 20;

/// A string is an address, and a scalar function may be replaced. A weight that has a recipe has
/// been through another compilation, whose results this one would refer to.
bool depends_on_process(const Node* node) {
  const auto* stored = node->as<Constant>();
  if (stored != nullptr) {
    if (stored->weight->array.device != nullptr || Node::is_set(stored->weight->recipe))
      return true;
  }
  return is_map(node->result(), MapOp::Call) ||
         std::ranges::count(node->types, DType::String, &TensorType::dtype) > 0;
}

/// Gives what the printed graph leaves out: the origins inside nested functions, which messages
/// show, and the numbers of the symbols.
std::string unprinted_details(const Nodes& nodes) {
  std::string origins;
  std::set<std::pair<int, std::string>> symbols;
  const auto note = [&](const Atom& atom) {
    if (atom.kind == Atom::Kind::Symbol) symbols.emplace(atom.id, atom.name);
  };
  for (const Node* node : nodes) {
    origins.append(std::to_string(node->origin.size())).append(":").append(node->origin);
    for (const TensorType& type : node->types) {
      for (const Expr& size : type.shape) for_each_variable(size, note);
    }
  }
  for (const auto& [id, name] : symbols) origins += text("\n{} {}", id, quote(name));
  return origins;
}

std::string options_text(const CompileOptions& options) {
  const auto& [requirements, donations, folds_constants, grows_caches] = options;
  const auto donation_text = [](const Donation& x) {
    return text("{} {} {}", x.input, x.output, x.is_carried);
  };
  return text("{}; {}; {} {}", join(requirements), join(map_each(donations, donation_text)),
              folds_constants, grows_caches);
}

void for_each_in_parallel(int items, int threads, const std::function<void(int64_t)>& action) {
  parallel_for(items, 1, threads, [&](int64_t begin, int64_t end, int /*thread*/) {
    for (int64_t n = begin; n < end; ++n) action(n);
  });
}

/// Gives nothing if the cache has lost any of the kernels.
std::optional<std::vector<LoadedKernel>> load_kernels(const std::vector<std::string>& keys,
                                                      const KernelCache& cache,
                                                      const Backend& backend, int threads) {
  std::vector<LoadedKernel> kernels(keys.size());
  for_each_in_parallel(count(keys), threads, [&](int64_t n) {
    if (const auto compiled = cache.find(keys[n])) kernels[n] = backend.load(*compiled);
  });
  const bool is_complete = std::ranges::count(kernels, nullptr, &LoadedKernel::function) == 0;
  return is_complete ? std::optional(std::move(kernels)) : std::nullopt;
}

/// Builds the executables of a stored compilation, and runs its foldings in between.
class Replay {
 public:
  Replay(Tensors weights, std::vector<LoadedKernel> kernels)
      : weights_(std::move(weights)), kernels_(std::move(kernels)) {}

  std::unique_ptr<Executable> run(StoredCompilation stored, int threads) {
    // A plan keeps the elements of its constants even if a later folding releases their weights.
    for (const StoredPlan& plan : stored.plans) hold_constants(plan);
    auto folding = stored.foldings.begin();
    for (int n = 0; n + 1 < count(stored.plans); ++n) {
      executables_.push_back(link(std::move(stored.plans[n])));
      if (folding != stored.foldings.end() && folding->plan == n) {
        poll_cancellation();
        fold(std::move(*folding++), threads);
      }
    }
    return link(std::move(stored.plans.back()));
  }

 private:
  Tensor tensor_of(const StoredWeight& weight) const {
    const int* position = std::get_if<int>(&weight);
    return position != nullptr ? weights_.at(*position) : constant(std::get<Array>(weight));
  }

  void hold_constants(const StoredPlan& plan) {
    for (const StoredWeight& weight : plan.constants) {
      const int* position = std::get_if<int>(&weight);
      if (position == nullptr || *position >= count(weights_)) continue;
      held_.emplace(*position, holding_its_node(weights_[*position]));
    }
  }

  std::unique_ptr<Executable> link(StoredPlan stored) const {
    const auto code_of = [&](const StepLinks& step) {
      return step.resolve([&](int n) { return kernels_[n]; }, executables_);
    };
    const auto array_for = [&](const StoredWeight& weight) {
      const int* position = std::get_if<int>(&weight);
      if (position == nullptr) return std::get<Array>(weight);
      return held_.contains(*position) ? held_.at(*position)
                                       : holding_its_node(weights_.at(*position));
    };
    return std::make_unique<Executable>(std::move(stored.plan), map_each(stored.steps, code_of),
                                        map_each(stored.constants, array_for));
  }

  void fold(StoredFolding stored, int threads) {
    const Folding folding{
        std::move(executables_.back()),
        map_each(stored.inputs, [&](const StoredWeight& x) { return tensor_of(x); }),
        std::move(stored.still_needed), std::move(stored.values)};
    weights_ = joined(std::move(weights_), run_folding(folding, threads, nullptr));
  }

  Tensors weights_;
  std::unordered_map<int, Array> held_;
  const std::vector<LoadedKernel> kernels_;
  std::vector<std::shared_ptr<const Executable>> executables_;
};

}  // namespace

std::optional<PlanCacheEntry> PlanCacheEntry::of(const Function& graph,
                                                 const std::vector<Guard>& guards,
                                                 const CompileOptions& options,
                                                 const Backend& backend, int threads) {
  const std::string backend_identity = backend.identity();
  if (backend_identity.empty()) return std::nullopt;
  const Nodes nodes = joined(topological_order(graph.inputs), nodes_within(graph));
  if (std::ranges::any_of(nodes, depends_on_process)) return std::nullopt;
  PlanCacheEntry entry;
  const std::string printed = print(graph, /*with_origins=*/false, [&](const Tensor& weight) {
    entry.add_weight(weight);
    return text("weight {} {}", entry.weight_positions_.at(weight),
                as<Constant>(weight)->weight->is_releasable);
  });
  std::vector<std::string> digests(entry.weights_.size());
  for_each_in_parallel(count(digests), threads,
                       [&](int64_t n) { digests[n] = digest_of(entry.weights_[n]); });
  entry.key_ = KernelCache::key_of(text("plan {}\n{}\n{}\n{}\n{}{}", backend_identity, join(guards),
                                        options_text(options), join(digests), printed,
                                        unprinted_details(nodes)));
  return entry;
}

std::unique_ptr<Executable> PlanCacheEntry::load(const Backend& backend, int threads) const {
  const std::optional<std::string> bytes = cache_.find(key_);
  if (!bytes) return nullptr;
  StoredCompilation stored = decode_compilation(*bytes);
  if (!can_replay(stored)) return nullptr;
  auto kernels = load_kernels(stored.kernel_keys, cache_, backend, threads);
  if (!kernels) return nullptr;
  return Replay(weights_, *std::move(kernels)).run(std::move(stored), threads);
}

/// The passes would share what another program has folded, and register the functions that they
/// call.
bool PlanCacheEntry::can_replay(const StoredCompilation& stored) const {
  for (const StoredFolding& folding : stored.foldings) {
    for (const FoldedValue& value : folding.values) {
      const int* anchor = value.anchor ? std::get_if<int>(&folding.inputs[*value.anchor]) : nullptr;
      if (anchor == nullptr || *anchor >= count(weights_)) continue;
      if (is_folded_already(value, weights_[*anchor])) return false;
    }
  }
  const auto can_run = [](const Step& step) {
    const auto* call = step.host ? std::get_if<ExternStep>(&*step.host) : nullptr;
    return call == nullptr || FunctionRegistry<HostFunction>::get().contains(call->name);
  };
  return std::ranges::all_of(stored.plans, [&](const StoredPlan& one) {
    return std::ranges::all_of(one.plan.steps, can_run);
  });
}

void PlanCacheEntry::add_weight(const Tensor& weight) {
  if (weight_positions_.emplace(weight, count(weights_)).second) weights_.push_back(weight);
}

StoredWeight PlanCacheEntry::stored_form(const Tensor& weight, const Array& elements) {
  if (weight_positions_.contains(weight)) return weight_positions_.at(weight);
  literal_bytes_ += checked_byte_count(elements.dtype, elements.sizes);
  if (!elements.memory) literal_bytes_ += most_literal_bytes;
  // Holding more would keep the folding from releasing it.
  return literal_bytes_ <= most_literal_bytes ? elements : Array();
}

void PlanCacheEntry::record(const Executable& executable, const Tensors& constants,
                            const std::vector<std::string>& kernel_keys) {
  StoredPlan stored{executable.plan(), {}, {}};
  for (int n = 0; n < count(kernel_keys); ++n) {
    StepLinks& step = stored.steps.emplace_back();
    for (const auto& inner : executable.nested(n))
      step.nested.push_back(plan_positions_.at(inner.get()));
    if (const LoadedKernel& kernel = executable.kernel(n); kernel.function == sort_rows) {
      step.sort = *static_cast<const SortedRows*>(kernel.context.get());
    } else if (!kernel_keys[n].empty()) {
      const auto [entry, is_new] =
          kernel_positions_.emplace(kernel_keys[n], count(kernel_positions_));
      if (is_new) recorded_.kernel_keys.push_back(kernel_keys[n]);
      step.kernel = entry->second;
    }
  }
  for (int n = 0; n < count(constants); ++n) {
    stored.constants.push_back(stored_form(constants[n], executable.constants()[n]));
  }
  plan_positions_.insert_or_assign(&executable, count(recorded_.plans));
  recorded_.plans.push_back(std::move(stored));
}

Tensors PlanCacheEntry::record_and_run(const Folding& folding, int threads) {
  const auto stored_input = [&](const Tensor& x) {
    return stored_form(x, as<Constant>(x)->weight->array);
  };
  StoredFolding stored{plan_positions_.at(folding.executable.get()),
                       map_each(folding.inputs, stored_input), folding.still_needed,
                       folding.values};
  Tensors results = run_folding(folding, threads, nullptr);
  recorded_.foldings.push_back(std::move(stored));
  for (const Tensor& result : results) add_weight(result);
  return results;
}

void PlanCacheEntry::store() const {
  if (literal_bytes_ > most_literal_bytes) return;
  cache_.store(key_, encode(recorded_));
  if (KernelCache::is_trim_due_after(key_)) cache_.trim();
}

}  // namespace plait
