#include "backends/reference/backend.h"

#include "graph/traversal.h"

namespace plait::reference {
namespace {

/// Gives one more than the highest symbol that the function mentions.
int symbol_count(const Function& function) {
  int symbols = 0;
  const auto note = [&](const Expr& value) { symbols = std::max(symbols, symbols_needed(value)); };
  for (const Node* node : topological_order(joined(function.inputs, function.outputs))) {
    for_each_expression(*node, note);
  }
  return symbols;
}

void run_interpreter(std::byte* const* buffers, const int64_t* symbol_values, int64_t /*begin*/,
                     int64_t /*end*/, std::byte* /*scratch*/, KernelStatus* /*status*/,
                     const void* context) {
  const Function& body = *static_cast<const Function*>(context);
  const std::span<const int64_t> symbols(symbol_values, symbol_count(body));
  const std::vector<Array> inputs = map_each(body.inputs, [&](const Tensor& input) {
    return Array{input.dtype(), evaluate(shape_of(input), symbols), Memory(Memory(), *buffers++)};
  });
  for (const Array& result : interpret(body, inputs, symbols)) {
    std::ranges::copy(result.bytes(), *buffers++);
  }
}

class InterpretedKernel : public KernelSource {
 public:
  explicit InterpretedKernel(const Function& body) : body_(std::make_shared<Function>(body)) {}

  Launch launch() const override { return {}; }
  LoadedKernel load(const std::string& /*compiled*/) const override {
    return {run_interpreter, body_};
  }

 private:
  std::shared_ptr<const Function> body_;
};

class ReferenceBackend : public Backend {
 public:
  bool is_interpreter() const override { return true; }
  std::unique_ptr<KernelSource> schedule(const kernel::Request& request) const override {
    return std::make_unique<InterpretedKernel>(request.group.body);
  }
};

}  // namespace

std::shared_ptr<const Backend> make_backend() { return std::make_shared<ReferenceBackend>(); }

}  // namespace plait::reference
