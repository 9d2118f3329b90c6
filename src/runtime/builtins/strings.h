#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/memory/array.h"

// A string element is a `const std::string*`, with null for the empty string, so that kernels move
// strings as 64-bit numbers. An array that outlives a run owns the strings that it points to.

namespace plait {

Array string_array(const Sizes& sizes, std::vector<std::string> strings);
const std::string& string_at(const Array& array, int64_t position);

/// Makes a copy that no longer depends on the arrays that its strings came from.
Array with_own_strings(const Array& array);

/// Keeps alive the strings that this thread's host functions make. Nested scopes share the
/// outermost one.
class StringScope {
 public:
  StringScope();
  ~StringScope();
  StringScope(const StringScope&) = delete;
  StringScope& operator=(const StringScope&) = delete;
};

/// Makes an element that stays valid until the outermost StringScope ends.
const std::string* keep_string(std::string string);

/// The host function `compare_strings` gives -1, 0 or 1 as int8, and `cast_strings` converts to or
/// from strings.
constexpr std::string_view compare_strings = "plait.compare_strings";
constexpr std::string_view cast_strings = "plait.cast_strings";
void register_string_functions();

}  // namespace plait
