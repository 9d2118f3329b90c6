#pragma once

#include <deque>
#include <filesystem>

#include "export/loader/format.h"
#include "plait/c_api.h"
#include "plait/cancellation.h"
#include "runtime/memory/array.h"

// The two kinds of model in the C API share this header.

struct plait_cancellation {
  plait::Cancellation flag;
};

struct plait_model {
  virtual ~plait_model() = default;

  /// Takes an array for each input, and gives one in the host's memory for each output.
  virtual std::vector<plait::Array> run(const std::vector<plait::Array>& arrays) const = 0;
  virtual int64_t peak_memory(const std::vector<plait::Array>& arrays) const = 0;

  /// Describes a tensor for C, with -1 for an open size.
  plait_description describe(const std::string& name, plait::DType dtype,
                             const std::optional<plait::Sizes>& shape);

  std::vector<plait_description> inputs;
  std::vector<plait_description> outputs;

 private:
  std::deque<std::string> names_;
};

namespace plait::exports {

/// Turns what `action` throws into a status, and this thread's message.
plait_status with_status(const std::function<void()>& action,
                         const plait_cancellation* cancellation = nullptr) noexcept;

/// Throws ArgumentError if `pointer` is null.
void require_pointer(const void* pointer, std::string_view name);

/// Converts a thread count from C, where 0 asks for the default.
std::optional<int> requested_threads(int threads);

/// Joins an export with its weights. Threads may call it at once, but take turns if it has a state.
std::unique_ptr<plait_model> load_export(const plait_export& code,
                                         const std::filesystem::path& weights_path, int threads);

/// Whether the runtime has a host function of this name without the compiler.
bool is_built_in(std::string_view host_function);

}  // namespace plait::exports
