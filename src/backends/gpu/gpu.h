#pragma once

#include <string_view>

#include "backends/gpu/kernel_stages.h"
#include "runtime/device/device.h"

namespace plait::gpu {

/// How a GPU language spells what C does not have. Each {} is filled in by `text`.
struct Dialect {
  std::string_view file_extension;
  /// Defines the types i8 to u64, and these functions: as_int, as_float, as_long, as_double,
  /// widen_half, round_to_half, and claim_status, which is a compare-and-swap from 0.
  std::string_view prelude;
  /// Up to the parameters: {0} threads, {1} the name.
  std::string_view kernel_head;
  /// The parameters for a pointer named {0}, and any statement that makes it from them.
  std::string_view pointer_parameters;
  std::string_view pointer_statement;
  /// Qualifiers of what pointers point to.
  std::string_view global;
  std::string_view shared;
  /// {0} the type, {1} the name, {2} the length.
  std::string_view shared_array;
  std::string_view thread;
  std::string_view block;
  std::string_view barrier;
  /// {0} the value, {1} the bits.
  std::string_view warp_shuffle;
  /// {0} the type of an element, {1} the lanes; then {0} a vector, {1} a lane.
  std::string_view vector_type;
  std::string_view vector_element;
  /// Whether `sin` serves for `sinf` too.
  bool overloads_functions = false;
};

struct Argument {
  bool is_address = false;
  int64_t value = 0;
};

/// Compiled kernels that a GPU has loaded.
class Module {
 public:
  virtual ~Module() = default;
  /// Queues the kernel of a stage, with `block_threads` threads to each block.
  virtual void launch(int stage, int64_t blocks, std::span<const Argument> arguments) const = 0;
};

/// What the code generator needs of a vendor's driver.
class Gpu : public Device {
 public:
  using Device::Device;

  virtual Target target() const = 0;
  virtual const Dialect& dialect() const = 0;
  /// Text that, with the source, determines what `compile` gives.
  virtual std::string compiler_identity() const = 0;
  virtual std::string compile(const std::string& source) const = 0;
  virtual std::unique_ptr<Module> load(const std::string& compiled, int stages) = 0;
};

}  // namespace plait::gpu
