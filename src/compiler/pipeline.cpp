#include "compiler/pipeline.h"

#include "backends/reference/backend.h"
#include "base/text.h"
#include "compiler/kernels.h"
#include "compiler/plan_cache.h"
#include "compiler/planner.h"
#include "graph/assumptions.h"
#include "graph/pending.h"
#include "graph/primitives.h"
#include "graph/verifier.h"
#include "inspect/report.h"
#include "ops/nn/windows.h"
#include "ops/quantization/dequantize.h"
#include "passes/fusion/in_place_concats.h"
#include "passes/passes.h"
#include "plait/types.h"
#include "platform/float_mode.h"
#include "runtime/threads/cancellation.h"

namespace plait {
namespace {

bool holds_host_steps(const Composite& composite) {
  return std::ranges::any_of(topological_order(composite.body.outputs), [](const Node* node) {
    const auto* inner = node->as<Composite>();
    return is_host_step(*node) || (inner != nullptr && holds_host_steps(*inner));
  });
}

/// Opens the composites that hide a branch, a loop or an extern, which no kernel can contain. One
/// that the backend claims has a kernel that does without them.
Function expose_host_steps(const Function& function, const Claims& claims) {
  return decompose(
      function, [&](const Composite& whole) { return claims(whole) || !holds_host_steps(whole); });
}

Function open_transients(const Function& function) {
  const Function opened =
      decompose(function, [](const Composite& whole) { return whole.name != transient_name; });
  return std::ranges::equal(opened.outputs, function.outputs, same) ? function : simplify(opened);
}

/// Showing a value or failing on one computes nothing, and only the host can do it.
std::string fallback_of(const HostStep& step) {
  const auto* call = std::get_if<ExternStep>(&step);
  if (call == nullptr || call->attributes.contains(std::string(effect_mark))) return {};
  return text("{} is a function of the host", quote(call->name));
}

/// One trip from a graph to an executable.
class Compilation {
 public:
  /// All that is compiled and folded is recorded in `entry`, unless that is null.
  Compilation(const Backend& backend, int threads, CompileOptions options, PlanCacheEntry* entry)
      : backend_(backend), threads_(threads), options_(std::move(options)), entry_(entry) {}

  std::unique_ptr<Executable> run(const Function& traced, const std::vector<Guard>& guards) {
    dump_.graph("traced", traced);
    verify(traced, "tracing");
    const Function graph = run_passes(pipeline(), traced);
    const bool may_fail = backend_.device() != nullptr && backend_.device()->may_fail_midway();
    const auto donations = may_fail ? std::vector<Donation>() : options_.donations;
    Draft draft = draft_plan(graph, donations, options_.requirements, backend_.row_tile_bytes());
    draft.plan.guards = guards;
    draft.plan.expanded_weights = std::move(expanded_weights_);
    draft.plan.output_types = map_each(traced.outputs, type_of);
    std::unique_ptr<Executable> executable = build(std::move(draft), "plan");
    executable->keep_strings(std::move(strings_));
    return executable;
  }

 private:
  /// Lists every pass, in the order in which they run.
  Passes pipeline() {
    Passes passes;
    const auto add = [&](const auto&... arguments) { passes.emplace_back(arguments...); };
    const auto add_all = [&](const Passes& more) { passes = joined(std::move(passes), more); };
    const BackendPasses own = backend_.passes();

    add_all(own.precision);
    add_all(own.libraries);
    add("expose_host_steps", expose_host_steps, claims());
    add("lower_types", lower_types, std::ref(strings_));
    if (backend_.is_interpreter()) {
      add("divide_at_host_steps", divide_at_host_steps);
      return passes;
    }
    add("decompose_dequantized_activations", decompose_dequantized_activations);
    add("simplify", simplify);
    add("merge_loops", merge_loops);
    add("prune_control_flow", prune_control_flow);
    add("hoist_invariants", hoist_invariants);
    // The loops no longer need the operands that only the hoisted work read.
    add("prune_control_flow", prune_control_flow);
    // What has come out of a loop may be of the kinds that the first passes remove.
    add_all(own.libraries);
    add("expose_host_steps", expose_host_steps, claims());
    add("lower_types", lower_types, std::ref(strings_));
    add("simplify", simplify);
    add("recognise", recognise);
    add("decompose", decompose, kept_whole(/*with_convolutions=*/true));
    add("simplify", simplify);
    add("orient_contractions", orient_contractions);
    add_all(own.convolutions);
    add("decompose", decompose, kept_whole());
    add("simplify", simplify);
    add_all(own.layout_selection);
    if (options_.folds_constants) {
      add_all(own.weight_packing);
      add("expand_quantized_weights", expand_quantized_weights, std::ref(expanded_weights_));
      add("simplify", simplify);
      const auto compile = [this](const Function& work) { return compile_folding_plan(work); };
      const auto fold = [this](const Folding& folding) {
        return entry_ != nullptr ? entry_->record_and_run(folding, threads_)
                                 : run_folding(folding, threads_, backend_.device());
      };
      add("fold_constants", fold_constants, FoldingSteps{compile, fold}, backend_.device());
      add("open_transients", open_transients);
    }
    if (own.has_byte_tables) add("tabulate_bytes", tabulate_bytes, reference::apply_map);
    add_all(own.before_fusion);
    if (own.scatters_in_place) {
      const auto positions = [](const Donation& x) { return std::pair(x.input, x.output); };
      add("prepare_scatters", prepare_scatters, map_each(options_.donations, positions),
          std::ranges::any_of(options_.donations, &Donation::is_carried));
    }
    add("fuse", [this](const Function& graph) {
      return fuse(graph, claims(),
                  options_.grows_caches ? find_kv_caches(graph) : std::vector<int>());
    });
    return passes;
  }

  /// Compiles the work that constant folding runs. That work runs on this CPU whatever the program
  /// is for, since the CPU's kernels compile far sooner than a GPU's.
  std::unique_ptr<Executable> compile_folding_plan(const Function& work) {
    if (backend_.device() != nullptr || backend_.is_for_export()) {
      return Compilation(*backend_for({"cpu"}), threads_, options_, nullptr)
          .compile_folding_plan(work);
    }
    const Passes passes{{"folding.decompose", decompose, kept_whole()},
                        {"folding.simplify", simplify},
                        {"folding.fuse", fuse, claims(), std::vector<int>()}};
    return build(draft_plan(run_passes(passes, work)), "folding.plan");
  }

  Function run_passes(const Passes& passes, Function graph) {
    bool is_simplified = false;
    for (const Pass& pass : passes) {
      poll_cancellation();
      // Simplifying costs the most of all passes, and finds nothing new in its own result.
      const bool simplifies = pass.name == "simplify";
      if (simplifies && is_simplified) continue;
      const Dump::Clock::time_point start = Dump::Clock::now();
      Function result = pass.run(graph);
      // Nodes are immutable, so the same inputs and outputs are the graph that was last verified.
      const bool has_changed = !std::ranges::equal(result.inputs, graph.inputs, same) ||
                               !std::ranges::equal(result.outputs, graph.outputs, same);
      graph = std::move(result);
      is_simplified = simplifies || (is_simplified && !has_changed);
      dump_.timing(pass.name, start);
      dump_.graph(pass.name, graph);
      if (!has_changed) continue;
      const Dump::Clock::time_point checking = Dump::Clock::now();
      verify(graph, pass.name);
      dump_.timing("verify", checking);
    }
    return graph;
  }

  Claims claims() const { return std::bind_front(&Backend::claims, &backend_); }

  /// Chooses the composites that `decompose` leaves, which are those that the backend claims and
  /// those that decide how weights are packed and folded.
  std::function<bool(const Composite&)> kept_whole(bool with_convolutions = false) const {
    return [this, with_convolutions](const Composite& whole) {
      if (ops::is_dequantize(whole) || whole.name == transient_name)
        return options_.folds_constants;
      const bool is_convolution =
          whole.name == ops::convolution_name || whole.name == ops::convolution_weight_name;
      return backend_.claims(whole) || (with_convolutions && is_convolution);
    };
  }

  std::unique_ptr<Executable> build(Draft draft, std::string_view name) {
    // A nested plan may release the weights.
    std::vector<Array> constants = map_each(draft.constants, holding_its_node);
    const Dump::Clock::time_point start = Dump::Clock::now();
    std::vector<CompiledKernel> kernels =
        compile_kernels(draft.requests, backend_, threads_, dump_);
    dump_.timing("compile_kernels", start);
    auto kernel = kernels.begin();
    std::vector<StepCode> code;
    std::vector<std::string> keys;
    for (Step& step : draft.plan.steps) {
      const std::vector<NestedFunction>& nested = draft.nested[code.size()];
      code.push_back(
          {{}, map_each(nested, [&](const NestedFunction& body) { return compile_nested(body); })});
      keys.push_back(step.host ? "" : std::move(kernel->key));
      if (step.host) {
        if (backend_.device() != nullptr) step.fallback = fallback_of(*step.host);
        continue;
      }
      step.launch = std::move(kernel->launch);
      step.fallback = std::move(kernel->fallback);
      step.spans = std::move(kernel->spans);
      code.back().kernel = std::move(kernel++->code);
    }
    auto executable =
        std::make_unique<Executable>(std::move(draft.plan), std::move(code), std::move(constants),
                                     backend_.device(), backend_.records_launches());
    if (entry_ != nullptr) entry_->record(*executable, draft.constants, keys);
    if (dump_.is_enabled()) dump_.numbered(name, describe_steps(*executable));
    return executable;
  }

  std::shared_ptr<const Executable> compile_nested(const NestedFunction& body) const {
    const auto compile = [&](const Function& function, bool folds_constants) {
      const CompileOptions options{options_.requirements, body.donations, folds_constants};
      return Compilation(backend_, threads_, options, entry_).run(function, {});
    };
    try {
      if (options_.folds_constants) return compile(body.function, true);
    } catch (const ArgumentError&) {  // NOLINT(bugprone-empty-catch)
      // Work on constants failed, which is an error only if the body ever runs.
    }
    return compile(restore_weights(body.function), false);
  }

  const Backend& backend_;
  const int threads_;
  const CompileOptions options_;
  PlanCacheEntry* const entry_;
  Dump dump_;
  /// The string constants whose addresses `lower_types` has put in the graph.
  std::vector<Array> strings_;
  std::vector<std::string> expanded_weights_;
};

}  // namespace

std::unique_ptr<Executable> Pipeline::compile(const Function& traced,
                                              const std::vector<Guard>& guards,
                                              const CompileOptions& options) {
  const DefaultFloatMode mode;
  const DefaultDtypeScope types(DType::Float32);
  const NoAutoEvalScope allowed;
  // The guards are complete, so a pass must do with what the algebra can prove.
  const NoAssumptionsScope no_assumptions;
  // A dump shows the passes at work.
  std::optional<PlanCacheEntry> entry =
      Dump::is_requested() ? std::nullopt
                           : PlanCacheEntry::of(traced, guards, options, *backend_, threads_);
  std::unique_ptr<Executable> executable = entry ? entry->load(*backend_, threads_) : nullptr;
  if (executable) return executable;
  try {
    executable =
        Compilation(*backend_, threads_, options, entry ? &*entry : nullptr).run(traced, guards);
  } catch (const NeedsExample&) {
    throw Error("internal error: a pass asked a question about sizes that needs a guard");
  }
  if (entry) entry->store();
  if (device() != nullptr) fallbacks_.report(*executable);
  return executable;
}

}  // namespace plait
