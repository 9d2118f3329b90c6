#include "backends/ascend/backend.h"

#include "backends/ascend/choices.h"
#include "backends/work.h"
#include "base/text.h"

// Every step is a library call, or else the CPU's. Nothing is generated for the NPU.

namespace plait::ascend {
namespace {

struct Configuration {
  Npu& device;
  DeviceOptions options;
  CompileAgain compile;
  BarredRows barred = {};
};

std::shared_ptr<const Backend> backend_with(Configuration setting);

Expr operations_in(const Function& piece) {
  const Function opened = decompose(piece, [](const Composite& /*whole*/) { return false; });
  Expr total = operation_count(opened);
  for (const Node* node : topological_order(opened.outputs)) {
    if (node->as<Contract>() == nullptr) continue;
    total = total + 2 * element_count(node->types[0].shape) * shape_of(node->inputs[0]).back();
  }
  return total;
}

/// Runs a recipe. In a call that it declines, its piece is compiled again without this row.
class RecipeKernel : public DeviceKernel {
 public:
  RecipeKernel(const Group& group, Configuration setting) : setting_(std::move(setting)) {
    const Node& node = Node::of(group.body.outputs[0]);
    row_ = attributes_of<TableRow>(node).number;
    piece_ = node.as<Composite>()->body;
    recipe_ =
        Piece::recipe_for(Node::of(piece_.outputs[0]), table()[row_], setting_.options).value();
    positions_ = buffers_of_call(group);
  }

  Launch launch() const {
    return {text("aclnn{}", table()[row_].callee), 1, recipe_.scratch_bytes, operations_in(piece_)};
  }

  void enqueue(const DeviceCall& call) const override {
    const auto arguments =
        map_each(positions_, [&](int position) { return call.buffers[position]; });
    try {
      recipe_.run(setting_.device, arguments, call);
    } catch (const Declined& declined) {
      run_substitute(substitute(declined.what()), arguments, call.symbols);
    }
  }

  Declines declines() const override {
    const std::scoped_lock lock(mutex_);
    return declines_;
  }

 private:
  /// Compiling may warn, so it holds no lock that the handler could want.
  const Executable& substitute(const std::string& reason) const {
    std::unique_lock lock(mutex_);
    declines_ = {declines_.launches + 1, reason};
    if (substitute_) return *substitute_;
    lock.unlock();
    Configuration narrower = setting_;
    narrower.barred.emplace(row_, reason);
    std::unique_ptr<Executable> compiled =
        setting_.compile(backend_with(std::move(narrower)), piece_);
    lock.lock();
    if (!substitute_) substitute_ = std::move(compiled);
    return *substitute_;
  }

  void run_substitute(const Executable& executable, const std::vector<std::byte*>& arguments,
                      const Sizes& symbols) const {
    auto address = arguments.begin();
    const auto array_for = [&](const Tensor& tensor) {
      return Array{tensor.dtype(), evaluate(shape_of(tensor), symbols),
                   Memory(Memory(), *address++), &setting_.device};
    };
    const std::vector<Array> inputs = map_each(piece_.inputs, array_for);
    std::vector<Array> outputs = map_each(piece_.outputs, array_for);
    executable.run_into(inputs, outputs, symbols, {});
  }

  const Configuration setting_;
  int row_ = 0;
  Function piece_;
  Recipe recipe_;
  /// The step's buffer for each argument of the recipe.
  std::vector<int> positions_;
  mutable std::mutex mutex_;
  mutable std::unique_ptr<Executable> substitute_;
  mutable Declines declines_;
};

class RecipeSource : public KernelSource {
 public:
  explicit RecipeSource(std::shared_ptr<const RecipeKernel> kernel) : kernel_(std::move(kernel)) {}

  Launch launch() const override { return kernel_->launch(); }
  LoadedKernel load(const std::string& /*compiled*/) const override {
    return {nullptr, nullptr, kernel_};
  }

 private:
  std::shared_ptr<const RecipeKernel> kernel_;
};

class AscendBackend : public Backend {
 public:
  explicit AscendBackend(Configuration setting) : setting_(std::move(setting)) {}

  Device* device() const override { return &setting_.device; }

  std::optional<Schedule> claims(const Composite& composite) const override {
    const auto computes = [&](const Row& row) { return row.operation == composite.name; };
    const bool is_call = composite.name == library_name || std::ranges::any_of(table(), computes);
    return is_call ? std::optional(Schedule::Library) : std::nullopt;
  }

  BackendPasses passes() const override {
    const auto claim = [this](const Function& function) {
      Chooser chooser(setting_.device, setting_.options, setting_.barred);
      return claim_nodes(function, chooser);
    };
    return {.before_fusion = {{"claim_nodes", claim}}};
  }

  std::unique_ptr<KernelSource> schedule(const kernel::Request& request) const override {
    if (request.group.schedule != Schedule::Library)
      throw UnsupportedError(obstacles(request.group));
    return std::make_unique<RecipeSource>(std::make_shared<RecipeKernel>(request.group, setting_));
  }

 private:
  /// The graph does not carry the reasons, so the rows are asked again.
  std::string obstacles(const Group& group) const {
    Chooser chooser(setting_.device, setting_.options, setting_.barred);
    std::vector<std::string> reasons;
    for (const auto& [node, reason] : chooser.choose(group.body).refused) {
      if (!contains(reasons, reason)) reasons.insert(reasons.begin(), reason);
    }
    return reasons.empty() ? "it arranges the operands of work that the CPU does"
                           : join(reasons, ", and ");
  }

  const Configuration setting_;
};

std::shared_ptr<const Backend> backend_with(Configuration setting) {
  return std::make_shared<AscendBackend>(std::move(setting));
}

}  // namespace

std::shared_ptr<const Backend> make_backend(Device& device, const DeviceOptions& options,
                                            CompileAgain compile) {
  return backend_with({static_cast<Npu&>(device), options, std::move(compile)});
}

}  // namespace plait::ascend
