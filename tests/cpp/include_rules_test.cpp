#include <gtest/gtest.h>

#include <fstream>

#include "base/containers.h"

// The folders form layers. docs/architecture.md has the same table.

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using Prefixes = std::vector<std::string>;

/// For each folder, what the paths that it includes may start with.
std::map<std::string, Prefixes> include_rules() {
  const Prefixes base{"base/", "plait/error.h", "plait/dtype.h"};
  const Prefixes runtime = joined(base, {"runtime/", "plait/attributes.h", "plait/cancellation.h",
                                         "plait/memory.h", "plait/threads.h"});
  const Prefixes graph = joined(base, {"graph/", "runtime/array.h", "plait/attributes.h",
                                       "plait/size.h", "plait/tensor.h", "plait/variable.h"});
  // The public headers declare the operators.
  const Prefixes ops = joined(graph, {"ops/", "plait/", "runtime/externs.h", "runtime/strings.h"});
  const Prefixes autodiff = joined(ops, {"passes/", "autodiff/"});
  const Prefixes libraries = joined(autodiff, {"runtime/", "formats/", "compiler/"});
  const Prefixes backends =
      joined(ops, {"passes/", "kernel/", "runtime/", "backends/backend.h", "backends/masks.h",
                   "backends/running_softmax.h", "backends/work.h"});
  return {
      {"include/plait", {"plait/"}},
      {"src/base", base},
      {"src/runtime", runtime},
      {"src/formats", joined(runtime, {"formats/", "plait/files.h"})},
      {"src/exports", joined(runtime, {"exports/", "formats/", "plait/c_api.h"})},
      {"src/graph", graph},
      {"src/ops", ops},
      {"src/passes", joined(ops, {"passes/", "runtime/cancellation.h"})},
      {"src/autodiff", autodiff},
      {"src/compute", joined(autodiff, {"compute/"})},
      {"src/kernel", joined(graph, {"kernel/", "runtime/externs.h"})},
      {"src/backends", backends},
      {"src/backends/ascend", joined(backends, {"backends/ascend/"})},
      {"src/backends/ascend/recipes", joined(backends, {"backends/ascend/"})},
      {"src/backends/cpu", joined(backends, {"backends/cpu/"})},
      {"src/backends/gpu", joined(backends, {"backends/gpu/"})},
      {"src/backends/gpu/cuda", joined(backends, {"backends/gpu/"})},
      {"src/backends/gpu/opencl", joined(backends, {"backends/gpu/"})},
      {"src/backends/reference",
       joined(graph, {"runtime/", "backends/backend.h", "backends/reference/"})},
      {"src/compiler",
       joined(backends, {"backends/", "formats/", "exports/", "autodiff/", "compiler/"})},
      {"src/onnx", joined(libraries, {"onnx/", "exports/c_model.h"})},
      {"src/onnx/operators", joined(libraries, {"onnx/"})},
      {"src/onnx/microsoft", joined(libraries, {"onnx/"})},
      {"src/nn", joined(libraries, {"nn/"})},
      {"src/distributed", joined(libraries, {"distributed/"})},
      {"src/math", joined(libraries, {"backends/cpu/backend.h"})},
      {"cli", {"plait/", "commands.h"}},
      {"python", {"plait/", "binding.h", "internal.h", "layer_arguments.h", "writes.h"}},
      {"examples", {"plait/"}},
      {"bench", {"plait/"}},
  };
}

void check_file(const fs::path& file, const Prefixes& allowed) {
  const bool may_use_llvm =
      file.filename().string().starts_with("llvm_") || file.filename() == "target.cpp";
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);) {
    EXPECT_TRUE(may_use_llvm || !line.starts_with("#include <llvm")) << file << ": " << line;
    if (!line.starts_with("#include \"")) continue;
    const auto matches = [&](const std::string& prefix) {
      return line.substr(10).starts_with(prefix);
    };
    EXPECT_TRUE(std::ranges::any_of(allowed, matches)) << file << ": " << line;
  }
}

TEST(Folders, IncludeOnlyWhatLiesBelowThem) {
  const fs::path root = PLAIT_SOURCE_DIR;
  const std::map<std::string, Prefixes> rules = include_rules();
  int checked = 0;
  for (const char* top : {"include", "src", "cli", "python", "examples", "bench"}) {
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(root / top)) {
      const fs::path& file = entry.path();
      if (file.extension() != ".h" && file.extension() != ".cpp") continue;
      const auto rule = rules.find(file.parent_path().lexically_relative(root).string());
      ASSERT_TRUE(rule != rules.end()) << file << " is in a folder without a rule";
      check_file(file, rule->second);
      ++checked;
    }
  }
  EXPECT_GT(checked, 100);
}

}  // namespace
}  // namespace plait::testing
