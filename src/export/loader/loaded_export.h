#pragma once

#include <filesystem>

#include "export/loader/format.h"
#include "runtime/execution/executable.h"

namespace plait::exports {

/// An export with its weights. Threads may call it at once, but take turns if it has a state.
class LoadedExport {
 public:
  LoadedExport(const plait_export& code, const std::filesystem::path& weights_path, int threads);

  const Signature& inputs() const { return description_.inputs; }
  Signature outputs() const;

  std::vector<Array> run(const std::vector<Array>& inputs) const;
  int64_t peak_memory(const std::vector<Array>& inputs) const;

 private:
  Sizes checked_symbols(const std::vector<Array>& inputs) const;
  int first_output() const;

  Description description_;
  const int threads_;
  std::shared_ptr<const Executable> program_;
  mutable std::mutex state_mutex_;
  mutable std::vector<Array> state_;
};

/// Whether the runtime has a host function of this name without the compiler.
bool is_built_in(std::string_view host_function);

}  // namespace plait::exports
