#pragma once

#include <memory>
#include <string_view>

#include "backends/backend.h"
#include "compiler/prepare.h"

namespace plait {

/// Throws ArgumentError for a device that is not there.
std::shared_ptr<const Backend> backend_for(std::string_view device);

/// Takes graphs to executables. Those that one Pipeline makes share their prepared weights.
class Pipeline {
 public:
  Pipeline(std::shared_ptr<const Backend> backend, int threads)
      : backend_(std::move(backend)), threads_(threads) {}

  std::unique_ptr<Executable> compile(const Function& traced, const std::vector<Guard>& guards);

  int threads() const { return threads_; }

 private:
  std::shared_ptr<const Backend> backend_;
  int threads_;
  Preparer preparer_;
};

}  // namespace plait
