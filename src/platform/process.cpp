#include "platform/process.h"

#include <pthread.h>
#include <unistd.h>

#include <cstdlib>

namespace plait {

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
}

int process_id() { return getpid(); }
int64_t user_id() { return geteuid(); }

void call_in_forked_child(void (*handler)()) { pthread_atfork(nullptr, nullptr, handler); }

void call_at_exit(void (*handler)(int status, void* context), void* context) {
  on_exit(handler, context);
}

}  // namespace plait
