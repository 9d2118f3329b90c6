#pragma once

#include "compiler/constant_folding.h"
#include "runtime/execution/step_links.h"

// What the plan cache keeps of one compilation. Only the build of Plait that wrote an entry reads
// it, so the encoding may change freely.

namespace plait {

/// A weight is given by its position among those of the graph followed by all that have been
/// folded, or else by its elements.
using StoredWeight = std::variant<int, Array>;

struct StoredPlan {
  Plan plan;
  std::vector<StepLinks> steps;
  std::vector<StoredWeight> constants;
};

/// The members mean what those of a Folding do.
struct StoredFolding {
  int plan = 0;
  std::vector<StoredWeight> inputs;
  std::vector<int> still_needed;
  std::vector<FoldedValue> values;
};

struct StoredCompilation {
  std::vector<std::string> kernel_keys;
  /// Each plan comes after those that it needs, so the last is the program.
  std::vector<StoredPlan> plans;
  std::vector<StoredFolding> foldings;
};

std::string encode(const StoredCompilation& compilation);
StoredCompilation decode_compilation(std::string_view bytes);

}  // namespace plait
