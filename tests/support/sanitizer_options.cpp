// What the sanitizers start with, in the tests and the fuzzers. They choose these names.

#pragma GCC visibility push(default)
extern "C" {

/// LLVM's headers would poison memory that its uninstrumented code then uses.
const char* __asan_default_options() {
  return "allocator_may_return_null=1:allow_user_poisoning=0:malloc_context_size=8";
}

const char* __tsan_default_options() { return "allocator_may_return_null=1:halt_on_error=1"; }
const char* __ubsan_default_options() { return "print_stacktrace=1"; }
}
#pragma GCC visibility pop
