#pragma once

#include <array>
#include <string>

#include "runtime/builtins/externs.h"
#include "runtime/execution/signature.h"
#include "runtime/execution/step_links.h"

// This header describes what an export's object file holds. Users keep these files, so a change to
// the meaning of anything here, or of a Plan or a kernel's signature, needs a new version that
// still reads this one.

namespace plait::exports {

/// Version 2 lets a branch or a loop overwrite its operands, and stores each plan's donations.
constexpr uint64_t format_version = 2;
/// The marker starts the name of the object's one symbol, and is the key of the weights' digest.
constexpr std::string_view marker = "plait_export";
/// A key of the encoded Description. Unlike the symbol, no object that only uses an export has it.
constexpr std::string_view description_mark = "weights_digest";

/// A kernel calls a scalar function through this slot, which loading fills in.
struct ScalarSlot {
  double (*enter)(ScalarSlot* self, const double* arguments, int64_t count);
  ScalarEntry* entry;
};

struct LinkedPlan {
  Plan plan;
  std::vector<StepLinks> links;
  /// The number of each constant among the weights.
  std::vector<int> constants;
};

struct Description {
  std::string target;
  std::string weights_digest;
  Signature inputs;
  /// The last plan is the program. It takes the inputs and the state, and gives any effects, these
  /// outputs and the next state.
  std::vector<std::string> output_names;
  std::vector<LinkedPlan> plans;
  /// The weights that the state starts from.
  std::vector<int> state;
  std::vector<std::string> scalar_functions;
};

/// Gives the position at which the named outputs start among those of the program.
inline int first_named_output(const Description& description, const Plan& program) {
  return static_cast<int>(program.outputs.size() - description.output_names.size() -
                          description.state.size());
}

/// Encodes the description as CBOR.
std::string encode(const Description& description);
Description decode(std::string_view bytes);

/// Gives a digest of the weights, which their file names by their numbers.
std::string digest_of_weights(const std::vector<Array>& weights);

/// The targets that an export can be compiled for. Each of x86-64's levels includes those before
/// it.
constexpr std::array<std::string_view, 4> target_names{"x86-64-v2", "x86-64-v3", "x86-64-v4",
                                                       "aarch64"};

/// Names the features of the target that this CPU lacks, or gives an empty string.
std::string missing_features(std::string_view target);

}  // namespace plait::exports

/// Only the version is sure to stay where it is.
struct plait_export {
  uint64_t format_version;
  const char* description;
  uint64_t description_bytes;
  const plait::KernelFunction* kernels;
  plait::exports::ScalarSlot* const* scalar_slots;
};
