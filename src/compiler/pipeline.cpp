#include "compiler/pipeline.h"

#include "backends/cpu/backend.h"
#include "backends/reference/backend.h"
#include "base/text.h"
#include "compiler/kernels.h"
#include "compiler/planner.h"
#include "compiler/report.h"
#include "graph/primitives.h"
#include "graph/traversal.h"
#include "graph/verifier.h"
#include "passes/passes.h"

namespace plait {
namespace {

/// The whole graph as one step, untouched by any pass.
Function as_one_group(const Function& function) {
  if (function.outputs.empty()) return function;
  const std::vector<std::string> reasons(function.outputs.size(), "it is an output");
  return {function.inputs, Node::make(Group{Schedule::Interpreted, function, {}, reasons},
                                      function.inputs, map_each(function.outputs, type_of))};
}

/// One trip from a graph to an executable.
class Compilation {
 public:
  Compilation(const Backend& backend, int threads) : backend_(backend), threads_(threads) {}

  std::unique_ptr<Executable> run(Function graph, const std::vector<Guard>& guards,
                                  Preparer& preparer) {
    graph = stage("traced", graph);
    if (backend_.is_interpreter()) return build(as_one_group(graph), guards, "plan");
    const auto compile_prepare_plan = [&](const Function& work) {
      return build(stage("prepare", fuse(lower(work))), {}, "prepare-plan");
    };
    graph = stage("simplified", simplify(graph));
    graph = stage("recognised", recognise(graph));
    graph = stage("decomposed", lower(graph));
    graph = stage("merged", simplify(merge_contractions(graph)));
    graph = stage("laid-out", simplify(backend_.lay_out(graph)));
    graph = stage("prepared", preparer.prepare(graph, compile_prepare_plan, threads_));
    graph = stage("fused", fuse(graph));
    return build(graph, guards, "plan");
  }

 private:
  Function stage(std::string_view name, Function function) {
    dump_.stage(name, function);
    verify(function, name);
    return function;
  }

  /// Down to primitives, but for what the backend claims.
  Function lower(const Function& function) const {
    return simplify(
        decompose(function, [&](const Composite& whole) { return backend_.claims(whole); }));
  }

  std::unique_ptr<Executable> build(const Function& fused, const std::vector<Guard>& guards,
                                    std::string_view name) {
    Draft draft = draft_plan(fused);
    draft.plan.guards = guards;
    std::vector<LoadedKernel> code;
    for (CompiledKernel& kernel : compile_kernels(draft.requests, backend_, threads_, dump_)) {
      draft.plan.steps[code.size()].launch = std::move(kernel.launch);
      code.push_back(std::move(kernel.code));
    }
    if (dump_.is_enabled()) dump_.stage(name, describe_steps(draft.plan));
    return std::make_unique<Executable>(std::move(draft.plan), std::move(code),
                                        std::move(draft.constants));
  }

  const Backend& backend_;
  const int threads_;
  Dump dump_;
};

}  // namespace

std::shared_ptr<const Backend> backend_for(std::string_view device) {
  if (device == "cpu") return cpu::make_backend(cpu::host_target());
  if (device == "reference") return reference::make_backend();
  fail<ArgumentError>(R"(there is no device {}: the devices are "cpu" and "reference")",
                      quote(device));
}

std::unique_ptr<Executable> Pipeline::compile(const Function& traced,
                                              const std::vector<Guard>& guards) {
  return Compilation(*backend_, threads_).run(traced, guards, preparer_);
}

}  // namespace plait
