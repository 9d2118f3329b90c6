#pragma once

#include <cstdint>
#include <optional>
#include <string>

// These functions ask the operating system about this process, and hook the events in its life.

namespace plait {

/// Gives nothing if the variable is not set, and an empty string if it is set to that.
std::optional<std::string> environment_variable(const char* name);

int process_id();
/// The effective user, who owns the files that this process creates.
int64_t user_id();

/// Has `handler` run in the child of every later fork, whether or not the fork waits for a
/// ForkGuard.
void call_in_forked_child(void (*handler)());

/// Has `handler` run when the process exits, with the exit status and `context`.
void call_at_exit(void (*handler)(int status, void* context), void* context);

/// The linker's hash of the binary that holds Plait and its LLVM. It is empty if the linker wrote
/// none.
const std::string& build_id();

}  // namespace plait
