#pragma once

#include "base/containers.h"
#include "runtime/builtins/sorting.h"
#include "runtime/execution/executable.h"

namespace plait {

/// The code of a step as an export or the plan cache stores it: a kernel by its number, a sort,
/// nested plans by their numbers, or nothing.
struct StepLinks {
  StepCode resolve(const std::function<LoadedKernel(int)>& kernel_at,
                   const std::vector<std::shared_ptr<const Executable>>& plans) const {
    StepCode code{{}, map_each(nested, [&](int plan) { return plans.at(plan); })};
    if (kernel) code.kernel = kernel_at(*kernel);
    if (sort) code.kernel = {sort_rows, std::make_shared<SortedRows>(*sort)};
    return code;
  }

  std::optional<int> kernel = std::nullopt;
  std::optional<SortedRows> sort = std::nullopt;
  std::vector<int> nested = {};
};

}  // namespace plait
