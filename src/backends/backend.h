#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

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

  /// The kernel's name may be left for the caller to choose.
  virtual Launch launch() const = 0;
  /// Text that determines the compiled form, given the build of Plait. Empty if there is none, and
  /// then `compile` is not called.
  virtual std::string identity() const { return {}; }
  /// The compiled form, as bytes that can be cached. Safe to call from any thread.
  virtual std::string compile(const DumpSink& /*dump*/) const { return {}; }
  /// May throw UnsupportedError as `Backend::schedule` does, for a limit that only now shows.
  virtual LoadedKernel load(const std::string& compiled) const = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  /// Whose memory its kernels use. Null for the host's.
  virtual Device* device() const { return nullptr; }
  /// Whether its plans have the device record their launches.
  virtual bool records_launches() const { return false; }
  /// Its kernels cannot run here. The context of each is its kernel IR.
  virtual bool is_for_export() const { return false; }
  /// Such a backend gets the graph as it was traced, in one Group, and so can check the passes.
  virtual bool is_interpreter() const { return false; }
  /// The kind of kernel that computes the composite whole. Without one, it is decomposed.
  virtual std::optional<Schedule> claims(const Composite& /*composite*/) const { return {}; }
  /// Chooses how to compute convolutions, which are still whole, and in what order of axes.
  virtual Function arrange(const Function& function) const { return function; }
  virtual ReductionSplit reduction_split() const {
    return [](int64_t /*results*/, bool /*reduces_last*/) { return std::nullopt; };
  }
  /// Puts weights in the forms that its kernels want.
  virtual Function lay_out(const Function& function) const { return function; }
  /// Makes library calls of the work that a vendor's library does better.
  virtual Function use_libraries(const Function& function) const { return function; }
  /// Whether its scatter kernels skip the copy of a base that has the result's address.
  virtual bool scatters_in_place() const { return false; }
  /// How large a value between two kernels may be and still be found in a cache. 0 for any size.
  virtual int64_t band_bytes() const { return 0; }
  /// On a device, it throws UnsupportedError with the reason for a group that the CPU must run.
  virtual std::unique_ptr<KernelSource> schedule(const kernel::Request& request) const = 0;
};

/// For each input and then each result of the call in a Library group, the number of the step's
/// buffer. They differ where the call reads a tensor twice, which is one argument of its group.
std::vector<int> buffers_of_call(const Group& group);

}  // namespace plait
