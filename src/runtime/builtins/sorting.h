#pragma once

#include "runtime/execution/plan.h"

// Sorting needs no generated code: one precompiled kernel sorts a row in each task.

namespace plait {

/// The context of the sorting kernel.
struct SortedRows {
  Expr scratch_bytes() const;

  DType dtype = DType::Float32;
  Expr length;
  bool descending = false;
};

void sort_rows(std::byte* const* buffers, const int64_t* symbols, int64_t begin, int64_t end,
               std::byte* scratch, KernelStatus* status, const void* context);

}  // namespace plait
