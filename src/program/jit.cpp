#include "plait/jit.h"

#include "program/model.h"

// The adapters of `jit` onto Program: one for C++, and one for the bindings of other languages.

namespace plait {

class Compiled::Implementation {
 public:
  Implementation(TensorFunction given, const JitOptions& options)
      : function(std::move(given)), program({options}) {}

  const TensorFunction function;
  const Source source{
      {}, [this](Tracer& tracer) -> SourceTrace { return {stage_function(tracer, function)}; }};
  Program program;
};

Compiled::Compiled(std::shared_ptr<Implementation> implementation)
    : implementation_(std::move(implementation)) {}

Compiled jit(TensorFunction function, const JitOptions& options) {
  if (!function) throw ArgumentError("jit: the function is empty");
  return Compiled(std::make_shared<Compiled::Implementation>(std::move(function), options));
}

bool runs_inline() { return is_staging() || watcher() != nullptr; }

Tensors Compiled::operator()(const Tensors& arguments) const {
  if (!runs_inline())
    return implementation_->program.run(implementation_->source, arguments).tensors;
  return reporting_exhaustion([&] {
    Tensors results = implementation_->function(arguments);
    if (!is_staging()) eval(results);
    return results;
  });
}

std::string Compiled::explain(const Tensors& arguments) const {
  return implementation_->program.explain(implementation_->source, arguments);
}

int64_t Compiled::peak_memory(const Tensors& arguments) const {
  return implementation_->program.peak_memory(implementation_->source, arguments);
}

std::vector<KernelProfile> Compiled::profile(const Tensors& arguments) const {
  return implementation_->program.profile(implementation_->source, arguments);
}

int Compiled::compile_count() const { return implementation_->program.compile_count(); }

namespace detail {
namespace {

Source source_of(const KeyedCall& call) {
  Source source{call.key, [&call](Tracer& tracer) -> SourceTrace {
                  KeyedTrace traced;
                  Staged staged = stage_function(tracer, [&](const Tensors& arguments) {
                    traced = call.trace(arguments);
                    return traced.results;
                  });
                  return {std::move(staged), traced.attachment, traced.donations,
                          traced.writes_at_once};
                }};
  if (call.inputs != nullptr) {
    source.declared_signature = [&call] { return signature_of(*call.inputs); };
  }
  return source;
}

}  // namespace

KeyedProgram::KeyedProgram(const JitOptions& options, bool plain_results, size_t capacity)
    : program_(std::make_shared<Program>(
          ProgramOptions{.jit = options,
                         .results = {.own_memory = plain_results, .may_grow = !plain_results},
                         .capacity = capacity})) {}

KeyedResults KeyedProgram::run(const KeyedCall& call) const {
  return program_->run(source_of(call), call.arguments, call.threads, call.allocate);
}

std::string KeyedProgram::explain(const KeyedCall& call) const {
  return program_->explain(source_of(call), call.arguments);
}

int64_t KeyedProgram::peak_memory(const KeyedCall& call) const {
  return program_->peak_memory(source_of(call), call.arguments);
}

std::vector<KernelProfile> KeyedProgram::profile(const KeyedCall& call) const {
  return program_->profile(source_of(call), call.arguments);
}

int KeyedProgram::compile_count() const { return program_->compile_count(); }

void KeyedProgram::forget(const std::string& prefix) const { program_->forget(prefix); }

void KeyedProgram::redirect(const std::string& prefix, const std::string& new_prefix,
                            const Redirections& redirections) const {
  program_->redirect(prefix, new_prefix, redirections);
}

}  // namespace detail
}  // namespace plait
