#pragma once

#include <optional>

#include "compiler/pipeline.h"
#include "plait/keyed_program.h"
#include "program/growing_caches.h"
#include "program/guards.h"

// Each input of a program's graph has one of three roles:
//
// - An *argument* comes with each call.
// - A *constant* is a model's weight, or a captured or frozen tensor. It is folded and prepacked.
// - *State* is a Variable that each call reads afresh. If the program assigns it, its memory is
//   donated to the new value.

namespace plait {

/// What a front end makes of a program's placeholders.
struct SourceTrace {
  Staged staged;
  /// These three are as in a KeyedTrace.
  std::shared_ptr<const void> attachment = nullptr;
  std::vector<std::pair<int, int>> donated_arguments = {};
  bool writes_at_once = false;
};

/// A front end's side of one call.
struct Source {
  /// Calls with different keys share no specialisation.
  std::string_view key;
  std::function<SourceTrace(Tracer&)> trace;
  /// Without this, each size of an argument is fixed until it changes, and symbolic from then on.
  std::function<Signature()> declared_signature = nullptr;
  /// Whether a call may start again, with another specialisation, once it has found that sizes from
  /// data are not as assumed. The program must have no effect that would then come twice.
  bool may_restart = false;
};

/// Gives the size of `variables` if `wanted` is not among them.
int position_among(const Variables& variables, const Variable& wanted);

/// Makes constants of the tensors that `staged` captured, but for strings, which need an owner.
/// With `freezes_state`, so it does of the variables that are only read.
void bind_constants(Staged& staged, bool freezes_state = false);

struct ResultOptions {
  /// Unless this is set, a result that repeats an argument, a constant or another result is that
  /// same tensor.
  bool own_memory = false;
  /// Whether a result that appends to an argument may share its memory, as a KV cache.
  bool may_grow = true;
};

/// A pipeline, with the key of the DeviceChoice that it is for.
using NamedPipeline = std::pair<const std::string, Pipeline>;

/// A program compiled for the calls that pass its guards.
class Specialization {
 public:
  /// `choose` gives the pipeline, given any GPU that holds the program's state or constants.
  Specialization(const Source& source, Signature signature, const Example* example,
                 const ResultOptions& results,
                 const std::function<NamedPipeline&(Device*)>& choose);

  const Signature& signature() const { return guards_.signature(); }
  const ArgumentGuards& guards() const { return guards_; }
  const std::shared_ptr<const Executable>& executable() const { return executable_; }
  const std::string& device_key() const { return device_key_; }
  const std::shared_ptr<const void>& attachment() const { return attachment_; }

  /// A GPU that holds any of the state or the constants, as things are now.
  Device* device_of_state() const;

  /// The values of the early symbols, if all guards hold. `measured` is as in an Example.
  std::optional<Sizes> match(std::span<const Array> arguments, const MeasuredSizes& measured) const;
  bool settings_hold() const;

  /// The inputs of the plan: the arguments, then the state, then the captured strings.
  Tensors operands(const Tensors& arguments) const;

  /// The outputs of the plan, with memory for the results that the caller allocates or donates.
  std::vector<Array> place_results(std::span<const Array> arguments, const Sizes& symbols,
                                   const detail::ResultAllocator& allocate) const;

  /// Gives the results, and assigns the state if all went well.
  Tensors run(CallArguments arguments, const Sizes& symbols, int threads, GrowingCaches& caches,
              std::vector<Array> placed) const;

  void redirect(const detail::Redirections& redirections);

 private:
  /// Where a result or a new state comes from. Only new values take a step.
  struct Route {
    enum class Kind : uint8_t { Output, Operand, Fixed };

    Kind kind;
    int position = 0;
    Tensor fixed = {};
  };

  /// Copies, on the device, of the state that lies elsewhere and that the function only reads.
  struct StateCopies {
    std::mutex mutex;
    /// For each operand, the serial of the original and its copy.
    std::map<int, std::pair<uint64_t, Array>> arrays;
  };

  Function route_outputs(const Function& function, bool results_own_memory);
  std::vector<Donation> donations_of_state() const;
  void append_state(const Tensors& operands, std::vector<Array>& arrays) const;
  Tensors commit(const Tensors& operands, const Tensors& outputs) const;

  ArgumentGuards guards_;
  /// The graph itself is dropped once it is compiled.
  Staged staged_;
  /// There is one route for each result, and then one for each assigned variable.
  std::vector<Route> routes_;
  std::shared_ptr<const Executable> executable_;
  std::string device_key_;
  Device* device_of_constants_ = nullptr;
  std::shared_ptr<StateCopies> copies_ = std::make_shared<StateCopies>();
  std::shared_ptr<const void> attachment_;
};

}  // namespace plait
