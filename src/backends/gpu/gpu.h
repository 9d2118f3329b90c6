#pragma once

#include "backends/gpu/dialect.h"
#include "backends/gpu/kernel_stages.h"
#include "runtime/device/device.h"

namespace plait::gpu {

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
