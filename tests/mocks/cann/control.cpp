#include <unistd.h>

#include <cstdio>
#include <map>
#include <utility>

#include "mock.h"

// Failures, counts and violations, and the functions through which tests reach them.

namespace cann {
namespace {

struct Injection {
  /// The name of the function to fail, or "*" for any.
  std::string function;
  int status = 0;
  int spared = 0;
  int times = 0;
};

struct Control {
  std::recursive_mutex mutex;
  std::map<std::string, int64_t> calls;
  std::string violations;
  int64_t handles = 0;
  Injection injection;
  int lacking_type = -1;
};

Control& control() {
  static auto* const state = new Control;
  return *state;
}

thread_local std::string recent_message;

bool is_injected(const std::string& function) {
  Injection& plan = control().injection;
  if (plan.function != "*" && plan.function != function) return false;
  return plan.spared-- <= 0 && plan.times-- > 0;
}

[[gnu::destructor]] void check_at_exit() {
  if (control().violations.empty() && control().handles == 0) return;
  std::fprintf(stderr, "CANN mock: %lld handles were leaked\n%s",
               static_cast<long long>(control().handles), control().violations.c_str());
  _exit(70);
}

}  // namespace

void violate(const std::string& rule) {
  control().violations += rule + "\n";
  throw Refusal{100000, "violation: " + rule};
}

int guarded(const char* function, const std::function<void()>& body, bool cleans_up) {
  const std::scoped_lock lock(control().mutex);
  ++control().calls[function];
  ++control().calls["*"];
  try {
    const bool fails = is_injected(function);
    if (!fails || cleans_up) body();
    if (fails) throw Refusal{control().injection.status, std::string("injected into ") + function};
    return 0;
  } catch (const Refusal& refusal) {
    recent_message = refusal.message;
    return refusal.status;
  }
}

void count_handle(int change) { control().handles += change; }
bool lacks_type(int type) { return type == control().lacking_type; }

extern "C" {

/// Reading the message clears it.
const char* aclGetRecentErrMsg() {
  thread_local std::string given;
  given = std::exchange(recent_message, {});
  return given.empty() ? nullptr : given.c_str();
}

/// Makes the function fail `times` times, after `spared` more calls.
void mock_fail(const char* function, int status, int spared, int times) {
  const std::scoped_lock lock(control().mutex);
  control().injection = {function, status, spared, times};
}

/// Makes all operators but casts and copies reject an element type. Passing -1 restores it.
void mock_lack_type(int type) { control().lacking_type = type; }

int64_t mock_calls(const char* function) {
  const std::scoped_lock lock(control().mutex);
  return control().calls[function];
}

int64_t mock_handles() { return control().handles; }

const char* mock_collect_violations() {
  const std::scoped_lock lock(control().mutex);
  thread_local std::string collected;
  collected = std::exchange(control().violations, {});
  return collected.c_str();
}

}  // extern "C"
}  // namespace cann
