#include "compiler/pipeline.h"

#include "base/text.h"
#include "compiler/kernels.h"
#include "compiler/planner.h"
#include "graph/assumptions.h"
#include "graph/pending.h"
#include "graph/primitives.h"
#include "graph/verifier.h"
#include "inspect/report.h"
#include "ops/nn/convolution.h"
#include "passes/fusion/in_place_concats.h"
#include "passes/passes.h"
#include "platform/float_mode.h"
#include "runtime/threads/cancellation.h"

namespace plait {
namespace {

/// For the externs whose operands had no other type before they were lowered.
Function with_declared_types(const Function& function) {
  return rewrite(function, [](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
    if (node.as<Extern>() == nullptr || !node.as<Extern>()->declared.empty()) return std::nullopt;
    Extern call = *node.as<Extern>();
    call.declared = joined(map_each(node.inputs, type_of), node.types);
    return Node::make(std::move(call), renamed(node.inputs), node.types);
  });
}

bool holds_host_steps(const Composite& composite) {
  return std::ranges::any_of(topological_order(composite.body.outputs), [](const Node* node) {
    const auto* inner = node->as<Composite>();
    return is_host_step(*node) || (inner != nullptr && holds_host_steps(*inner));
  });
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
  Compilation(const Backend& backend, int threads, CompileOptions options)
      : backend_(backend), threads_(threads), options_(std::move(options)) {}

  std::unique_ptr<Executable> run(const Function& traced, const std::vector<Guard>& guards) {
    Function graph = stage("traced", traced);
    graph = decompose(graph, [](const Composite& whole) { return !holds_host_steps(whole); });
    std::vector<Array> strings;
    graph = with_declared_types(lower_types(graph, strings));
    graph = backend_.is_interpreter() ? divide_at_host_steps(graph) : optimise(graph);
    const bool may_fail = backend_.device() != nullptr && backend_.device()->may_fail_midway();
    const auto updates = may_fail ? std::vector<Donation>() : options_.updates;
    Draft draft = draft_plan(graph, updates, options_.requirements, backend_.band_bytes());
    draft.plan.guards = guards;
    draft.plan.output_types = map_each(traced.outputs, type_of);
    std::unique_ptr<Executable> executable = build(std::move(draft), "plan");
    executable->keep_strings(std::move(strings));
    return executable;
  }

 private:
  Function optimise(Function graph) {
    graph = stage("simplified", simplify(graph));
    graph = stage("recognised", recognise(graph));
    graph = stage("decomposed", orient_contractions(lower(graph, /*keeps_convolutions=*/true)));
    graph = stage("arranged",
                  split_reductions(lower(backend_.arrange(graph)), backend_.reduction_split()));
    if (options_.folds_constants) {
      const auto compile = [&](const Function& work) { return compile_folding_plan(work); };
      graph = stage("laid-out", simplify(backend_.lay_out(graph)));
      graph = stage("prepared", fold_constants(graph, compile, threads_, backend_.device()));
    }
    graph = backend_.use_libraries(graph);
    if (backend_.scatters_in_place()) {
      graph = prepare_scatters(graph, map_each(options_.updates, [](const Donation& update) {
                                 return std::pair(update.input, update.output);
                               }));
    }
    return stage("fused", fuse(graph, claims(),
                               options_.grows_caches ? find_kv_caches(graph) : std::vector<int>()));
  }

  /// It runs on this CPU, whatever the program is for. Those kernels compile far sooner than a
  /// GPU's.
  std::unique_ptr<Executable> compile_folding_plan(const Function& work) {
    if (backend_.device() != nullptr || backend_.is_for_export()) {
      return Compilation(*backend_for({"cpu"}), threads_, options_).compile_folding_plan(work);
    }
    return build(draft_plan(stage("prepare", fuse(lower(work), claims()))), "prepare-plan");
  }

  Function stage(std::string_view name, Function function) {
    poll_cancellation();
    dump_.stage(name, function);
    verify(function, name);
    return function;
  }

  Claims claims() const { return std::bind_front(&Backend::claims, &backend_); }

  /// Down to primitives, but for what the backend claims.
  Function lower(const Function& function, bool keeps_convolutions = false) const {
    return simplify(decompose(function, [&](const Composite& whole) {
      const bool is_convolution =
          whole.name == ops::convolution_name || whole.name == ops::convolution_weight_name;
      return backend_.claims(whole) || (keeps_convolutions && is_convolution);
    }));
  }

  std::unique_ptr<Executable> build(Draft draft, std::string_view name) {
    std::vector<CompiledKernel> kernels =
        compile_kernels(draft.requests, backend_, threads_, dump_);
    auto kernel = kernels.begin();
    std::vector<StepCode> code;
    for (Step& step : draft.plan.steps) {
      const std::vector<Function>& nested = draft.nested[code.size()];
      code.push_back(
          {{}, map_each(nested, [&](const Function& body) { return compile_nested(body); })});
      if (step.host) {
        if (backend_.device() != nullptr) step.fallback = fallback_of(*step.host);
        continue;
      }
      step.launch = std::move(kernel->launch);
      step.fallback = std::move(kernel->fallback);
      step.spans = std::move(kernel->spans);
      code.back().kernel = std::move(kernel++->code);
    }
    auto executable = std::make_unique<Executable>(std::move(draft.plan), std::move(code),
                                                   std::move(draft.constants), backend_.device(),
                                                   backend_.records_launches());
    if (dump_.is_enabled()) dump_.stage(name, describe_steps(*executable));
    return executable;
  }

  std::shared_ptr<const Executable> compile_nested(const Function& body) const {
    const auto compile = [&](const Function& function, bool folds_constants) {
      const CompileOptions options{options_.requirements, {}, folds_constants};
      return Compilation(backend_, threads_, options).run(function, {});
    };
    try {
      if (options_.folds_constants) return compile(body, true);
    } catch (const ArgumentError&) {  // NOLINT(bugprone-empty-catch)
      // Work on constants failed, which is an error only if the body ever runs.
    }
    return compile(restore_weights(body), false);
  }

  const Backend& backend_;
  const int threads_;
  const CompileOptions options_;
  Dump dump_;
};

}  // namespace

std::unique_ptr<Executable> Pipeline::compile(const Function& traced,
                                              const std::vector<Guard>& guards,
                                              const CompileOptions& options) {
  const DefaultFloatMode mode;
  const NoAutoEvalScope allowed;
  // The guards are complete, so a pass must do with what the algebra can prove.
  const NoAssumptionsScope no_assumptions;
  std::unique_ptr<Executable> executable;
  try {
    executable = Compilation(*backend_, threads_, options).run(traced, guards);
  } catch (const NeedsExample&) {
    throw Error("internal error: a pass asked a question about sizes that needs a guard");
  }
  if (device() != nullptr) fallbacks_.report(*executable);
  return executable;
}

}  // namespace plait
