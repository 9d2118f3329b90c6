#pragma once

#include <cstdint>
#include <span>

namespace plait::cpu {

/// The widths of vector that `quicksort` can use on this CPU, widest first.
std::span<const int> quicksort_vector_bytes();

/// A SIMD quicksort of int32 or int64 keys. It overwrites `spare`, which is as long as `keys`, and
/// throws CancelledError if its launch is being stopped.
template <class Key>
void quicksort(std::span<Key> keys, Key* spare, int vector_bytes = quicksort_vector_bytes()[0]);

}  // namespace plait::cpu
