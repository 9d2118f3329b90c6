#include "trace/staging.h"

namespace plait {

/// All threads lock in the order of the addresses, so that none waits for another in a circle.
UpdateLock::UpdateLock(const Variables& variables, const char* refusal) : held_(variables) {
  const auto address = [](const Variable& variable) { return &Variable::Cell::of(variable); };
  std::ranges::sort(held_, {}, address);
  held_.erase(std::ranges::unique(held_, {}, address).begin(), held_.end());
  for (const Variable& variable : held_) {
    if (address(variable)->updater != std::this_thread::get_id()) continue;
    if (refusal != nullptr) throw Error(refusal);
    throw Error(
        "a handler or a registered function updates state, or draws random numbers, while the call "
        "that it runs in does the same: do it after that call, or give the draw a key");
  }
  ForkGuard::enter(ForkGuard::Kind::Call);
  for (const Variable& variable : held_) {
    Variable::Cell& cell = Variable::Cell::of(variable);
    if (!cell.update_mutex.try_lock()) wait_for_others([&] { cell.update_mutex.lock(); });
    cell.updater = std::this_thread::get_id();
  }
}

UpdateLock::~UpdateLock() {
  for (const Variable& variable : held_) {
    Variable::Cell::of(variable).updater = std::thread::id();
    Variable::Cell::of(variable).update_mutex.unlock();
  }
  ForkGuard::leave();
}

}  // namespace plait
