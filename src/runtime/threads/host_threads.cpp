#include "plait/threads.h"
#include "platform/concurrency.h"

// This file is the public face of platform/concurrency.h.

namespace plait {

void set_waiting_hook(void (*hook)(const std::function<void()>& wait)) { waiting_hook = hook; }

void prepare_fork() { ForkGuard::prepare_fork(); }
void finish_fork(bool is_child) { ForkGuard::finish_fork(is_child); }

NoForkScope::NoForkScope() { ForkGuard::enter(ForkGuard::Kind::Call); }
NoForkScope::~NoForkScope() { ForkGuard::leave(); }

}  // namespace plait
