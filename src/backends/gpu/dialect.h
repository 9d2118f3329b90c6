#pragma once

#include <string_view>

namespace plait::gpu {

/// How a GPU language spells what C does not have. Each {} is filled in by `text`.
struct Dialect {
  std::string_view file_extension;
  /// Defines the types i8 to u64, and these functions: as_int, as_float, as_long, as_double,
  /// widen_half, round_to_half, and claim_status, which is a compare-and-swap from 0.
  std::string_view prelude;
  /// Up to the parameters: {0} threads, {1} the name.
  std::string_view kernel_head;
  /// The parameters for a pointer named {0}, and any statement that makes it from them.
  std::string_view pointer_parameters;
  std::string_view pointer_statement;
  /// Qualifiers of what pointers point to.
  std::string_view global;
  std::string_view shared;
  /// {0} the type, {1} the name, {2} the length.
  std::string_view shared_array;
  std::string_view thread;
  std::string_view block;
  std::string_view barrier;
  /// {0} the value, {1} the bits.
  std::string_view warp_shuffle;
  /// {0} the type of an element, {1} the lanes; then {0} a vector, {1} a lane.
  std::string_view vector_type;
  std::string_view vector_element;
  /// Whether `sin` serves for `sinf` too.
  bool overloads_functions = false;
};

}  // namespace plait::gpu
