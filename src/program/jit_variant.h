#pragma once

#include <optional>

#include "compiler/pipeline.h"
#include "program/tracer.h"
#include "trace/staging.h"

namespace plait {

/// One compiled form of a user's function, with what it takes to tell the calls that it serves, and
/// to move state in and out.
class JitVariant {
 public:
  /// Traces `function` for a call with `arguments`, whose sizes are symbolic where `signature`
  /// says. `choose` is told of any GPU that holds the function's state or its other tensors.
  JitVariant(const TensorFunction& function, Signature signature, std::span<const Array> arguments,
             const std::function<Pipeline&(Device*)>& choose);

  /// That GPU, as things are now.
  Device* device_of_state() const;

  /// The values of the symbols, if it serves this call.
  std::optional<Sizes> match(const Tensors& arguments) const;

  Tensors run(const Tensors& arguments, const Sizes& symbols, int threads) const;

  const Executable& executable() const { return *executable_; }
  /// The arguments, the state and the strings that the function holds.
  Tensors operands(const Tensors& arguments) const;

  void redirect(const Variable& from, const Variable& to);

 private:
  /// Where a result or a new state comes from. Only new values take a step.
  struct Source {
    enum class Kind : uint8_t { Output, Operand, Fixed };

    Kind kind;
    int position = 0;
    Tensor fixed = {};
  };

  /// Copies, on the device, of the state that lies elsewhere and that the function only reads.
  struct StateCopies {
    std::mutex mutex;
    /// By operand, each with the serial of its original.
    std::map<int, std::pair<uint64_t, Array>> arrays;
  };

  Function route_outputs(const Function& function, int effect_count);
  std::vector<Array> arrays_for(const Tensors& operands) const;

  Signature signature_;
  int symbol_count_ = 0;
  SettingValues settings_;
  SettingValues changed_settings_;
  Variables read_;
  Tensors strings_;
  /// For each result, and then for each of `assigned_`.
  std::vector<Source> sources_;
  Variables assigned_;
  std::shared_ptr<const Executable> executable_;
  Device* device_of_captures_ = nullptr;
  std::shared_ptr<StateCopies> copies_ = std::make_shared<StateCopies>();
};

}  // namespace plait
