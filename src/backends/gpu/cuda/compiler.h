#pragma once

#include <string>

namespace plait::gpu::cuda {

/// NVRTC, for one generation of GPUs.
class Compiler {
 public:
  /// `capability` is 90 for 9.0. Throws Error if NVRTC is missing or cannot serve it.
  explicit Compiler(int capability);

  const std::string& identity() const { return identity_; }
  /// A cubin, or for a GPU that is newer than NVRTC, PTX for the driver to finish.
  std::string compile(const std::string& source) const;

 private:
  bool gives_cubins_;
  std::string architecture_;
  std::string identity_;
};

}  // namespace plait::gpu::cuda
