#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "kernel/request.h"
#include "passes/passes.h"
#include "runtime/execution/executable.h"

namespace plait {

/// Receives the intermediate forms of a kernel, each with a file extension. May be empty.
using DumpSink = std::function<void(std::string_view extension, std::string_view contents)>;

/// A kernel whose code has been decided but not yet compiled.
class KernelSource {
 public:
  virtual ~KernelSource() = default;

  /// Describes the launch. The kernel's name may be left empty for the caller to choose.
  virtual Launch launch() const = 0;
  /// Text that determines the compiled form, given the build of Plait. Empty if there is none, and
  /// then `compile` is not called.
  virtual std::string identity() const { return {}; }
  /// The compiled form, as bytes that can be cached. Safe to call from any thread.
  virtual std::string compile(const DumpSink& /*dump*/) const { return {}; }
  /// May throw UnsupportedError as `Backend::schedule` does, for a limit that only now shows.
  virtual LoadedKernel load(const std::string& compiled) const = 0;
};

/// A backend's own passes, by their place in the list in src/compiler/pipeline.cpp.
struct BackendPasses {
  /// Passes that trade precision for speed. They see the user's own operators, and none of the
  /// products that later passes make of a factorisation or a convolution.
  Passes precision = {};
  /// Passes that replace operators by calls of a library, before anything has opened them.
  Passes libraries = {};
  /// Passes that choose an algorithm for each convolution, while convolutions are still whole.
  Passes convolutions = {};
  /// Passes that choose the order of axes and split long sums. Only claimed composites are left.
  Passes layout_selection = {};
  /// Passes that put constant operands in the form that the kernels read. Constant folding then
  /// prepacks the weights, so a program that folds no constants skips these passes.
  Passes weight_packing = {};
  /// Passes that see the final constants, such as those that make calls of a vendor's library.
  Passes before_fusion = {};
  /// Whether the scatter kernels skip the copy of a base that has the result's address.
  bool scatters_in_place = false;
  /// Whether the kernels can compute a `MapOp::Table`.
  bool has_byte_tables = false;
};

class Backend {
 public:
  virtual ~Backend() = default;

  /// The device whose memory the kernels use, or null for the host.
  virtual Device* device() const { return nullptr; }
  /// Whether the device should record a plan's launches, to replay them as a CUDA graph.
  virtual bool records_launches() const { return false; }
  /// Whether the kernels are for an export. They cannot run here, and keep their IR as context.
  virtual bool is_for_export() const { return false; }
  /// Whether the backend takes the graph unoptimised, which lets it check the passes.
  virtual bool is_interpreter() const { return false; }
  /// The kind of kernel that computes the composite whole. Without one, it is decomposed.
  virtual std::optional<Schedule> claims(const Composite& /*composite*/) const { return {}; }
  virtual BackendPasses passes() const { return {}; }
  /// How large a value between two kernels may be and still be found in a cache. 0 for any size.
  virtual int64_t row_tile_bytes() const { return 0; }
  /// Text that determines the plan for any graph, given the build of Plait. A backend that has it
  /// gets its plans cached, and must be able to `load` a kernel from its compiled form alone.
  virtual std::string identity() const { return {}; }
  virtual LoadedKernel load(const std::string& /*compiled*/) const { return {}; }
  /// A device's backend throws UnsupportedError, with the reason, for a group that the CPU must
  /// run.
  virtual std::unique_ptr<KernelSource> schedule(const kernel::Request& request) const = 0;
};

}  // namespace plait
