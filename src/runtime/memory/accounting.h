#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "plait/memory.h"

namespace plait {

/// Counts an allocation before it is made. Throws Error if the limit leaves no room for it.
void claim_bytes(int64_t bytes);
void return_bytes(int64_t bytes);

/// Lets `release_memory` reach what its owner keeps for later. It must be the owner's last member,
/// so that it goes first.
class IdleMemory {
 public:
  using Holders = std::vector<std::shared_ptr<void>>;

  /// `trim` moves what is idle to its argument, and frees nothing of the host's itself.
  explicit IdleMemory(std::function<void(Holders&)> trim);
  ~IdleMemory();
  IdleMemory(const IdleMemory&) = delete;
  IdleMemory& operator=(const IdleMemory&) = delete;

 private:
  std::function<void(Holders&)> trim_;
};

}  // namespace plait
