#pragma once

#include "compiler/kernel_cache.h"
#include "compiler/pipeline.h"
#include "compiler/stored_plans.h"

namespace plait {

/// The entry of the disk cache for one graph. It has the plans that the passes made of the graph,
/// those that prepack its weights among them, and refers to their kernels by key. It holds no
/// weight but the small ones that the passes made.
///
/// Passes read the elements of weights, so the key has a digest of each.
class PlanCacheEntry {
 public:
  /// Gives nothing if the backend caches no plans, or if the graph's would depend on the state of
  /// this process.
  static std::optional<PlanCacheEntry> of(const Function& graph, const std::vector<Guard>& guards,
                                          const CompileOptions& options, const Backend& backend,
                                          int threads);

  /// Links the stored kernels and prepacks the weights. Gives null on a miss.
  std::unique_ptr<Executable> load(const Backend& backend, int threads) const;

  /// `constants` are the nodes of the executable's, and `kernel_keys` has a key or an empty string
  /// for each step. Its nested plans have been recorded.
  void record(const Executable& executable, const Tensors& constants,
              const std::vector<std::string>& kernel_keys);
  /// Does what `run_folding` does on the host. The folding's plan has been recorded.
  Tensors record_and_run(const Folding& folding, int threads);
  /// Stores what has been recorded, with the last plan as the program.
  void store() const;

 private:
  PlanCacheEntry() = default;

  void add_weight(const Tensor& weight);
  StoredWeight stored_form(const Tensor& weight, const Array& elements);
  bool can_replay(const StoredCompilation& stored) const;

  KernelCache cache_ = KernelCache::from_environment();
  std::string key_;
  /// The large constants of the graph, and then the results of each folding.
  Tensors weights_;
  TensorMap<int> weight_positions_;
  StoredCompilation recorded_;
  std::unordered_map<const Executable*, int> plan_positions_;
  std::unordered_map<std::string, int> kernel_positions_;
  int64_t literal_bytes_ = 0;
};

}  // namespace plait
