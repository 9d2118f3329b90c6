#pragma once

#include <concepts>

#include "backends/ascend/invocation.h"
#include "graph/node.h"
#include "plait/device.h"

namespace plait::ascend {

/// The aclnn calls that compute one node: mostly one, and more where Plait's meaning or a view
/// needs them. A step's arguments are the `operands`, the `constants` and the results, and what
/// lies between the calls is in its scratch.
struct Recipe {
  struct Buffer {
    /// Nothing for a part of the scratch.
    std::optional<int> argument = std::nullopt;
    Expr scratch_offset = 0;
  };

  void run(Npu& device, std::span<std::byte* const> arguments, const DeviceCall& call) const;
  /// Throws Declined if CANN would not take the calls at these sizes.
  void rehearse(Npu& device, const Sizes& symbols) const;

  Tensors operands;
  /// The bytes of the single numbers that it reads as tensors.
  std::vector<std::byte> constants;
  std::vector<Buffer> buffers;
  Expr scratch_bytes = 0;
  /// Set if made-up sizes would break a tie, so that only a real call can tell what CANN accepts.
  bool has_tied_sizes = false;
  std::vector<std::function<void(const Invocation&)>> instructions;
};

/// A number passes only as its own type, and anything else as what it converts to.
template <class Argument, class Parameter>
concept CanPass = std::same_as<Argument, Parameter> ||
                  (!std::is_arithmetic_v<Parameter> && std::convertible_to<Argument, Parameter>);

/// Writes a Recipe.
class Writer {
 public:
  explicit Writer(const DeviceOptions& given) : options(given) {}

  template <class... Parameters, class... Arguments>
    requires(sizeof...(Parameters) == sizeof...(Arguments) &&
             (CanPass<Arguments, Parameters> && ...))
  void call(Operator<Parameters...> operation, Arguments... arguments) {
    add([operation, ... kept = Parameters(std::move(arguments))](const Invocation& invocation) {
      invocation.call(operation, kept...);
    });
  }

  void add(std::function<void(const Invocation&)> instruction) {
    recipe_.instructions.push_back(std::move(instruction));
  }

  /// A tensor that lies in memory.
  View operand(const Tensor& tensor);
  /// A single element.
  View constant(Scalar value);
  View temporary(DType dtype, const Shape& shape);

  /// Declines the calls in which a tensor of this shape is empty.
  void require_elements(const Shape& shape);
  /// Declines the calls in which the single element of `number` is above the limit.
  void require_at_most(const View& number, const Expr& limit, std::string reason);

  /// Notes that guards have shown two sizes to be equal.
  void tie(const Expr& left, const Expr& right) { recipe_.has_tied_sizes |= left != right; }

  /// A result that is a whole temporary is computed in place, and any other is copied.
  Recipe finish(const Views& results, const std::vector<TensorType>& types) &&;

  /// How exactly the cube unit is to multiply float32.
  aclnn::CubeMath cube_math() const;

  const DeviceOptions options;

 private:
  struct Place {
    enum class Kind : uint8_t { Operand, Constants, Result, Temporary };

    Kind kind;
    int position = 0;
    TensorType type = {};
  };

  View add_buffer(const Place& place);

  Recipe recipe_;
  std::vector<Place> places_;
  TensorMap<int> operand_positions_;
};

aclnn::Number number(Scalar value);
aclnn::Number number(const Expr& value, DType dtype = DType::Int64);

template <class Integer = int64_t>
Late<Integer> late(const Expr& value) {
  return [value](const Invocation& run) { return static_cast<Integer>(run.value(value)); };
}

}  // namespace plait::ascend
