#include <gtest/gtest.h>

#include <fstream>

#include "base/containers.h"

// The folders form layers. docs/architecture.md has the same table.

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using Prefixes = std::vector<std::string>;

/// For each folder and those inside it, what the paths that it includes may start with.
std::map<std::string, Prefixes> include_rules() {
  const Prefixes base{"base/", "plait/error.h", "plait/dtype.h"};
  const Prefixes platform = joined(base, {"platform/", "plait/files.h"});
  const Prefixes runtime =
      joined(platform, {"runtime/", "plait/attributes.h", "plait/cancellation.h", "plait/memory.h",
                        "plait/threads.h"});
  const Prefixes formats = joined(runtime, {"formats/"});
  const Prefixes graph = joined(platform, {"graph/", "runtime/memory/array.h", "plait/attributes.h",
                                           "plait/size.h", "plait/tensor.h", "plait/variable.h"});
  const Prefixes trace = joined(graph, {"trace/"});
  // The public headers declare the operators.
  const Prefixes ops = joined(trace, {"ops/", "plait/", "runtime/builtins/"});
  const Prefixes passes = joined(ops, {"passes/", "runtime/threads/cancellation.h"});
  const Prefixes autodiff = joined(passes, {"autodiff/"});
  const Prefixes backends =
      joined(passes, {"kernel/", "runtime/", "backends/backend.h", "backends/masks.h",
                      "backends/online_softmax.h", "backends/work.h"});
  const Prefixes inspect = joined(autodiff, {"runtime/", "formats/", "inspect/"});
  const Prefixes compiler = joined(inspect, {"kernel/", "backends/", "compiler/"});
  const Prefixes program = joined(compiler, {"program/"});
  const Prefixes libraries = joined(autodiff, {"runtime/", "formats/", "program/"});
  return {
      {"include/plait", {"plait/"}},
      {"src/base", base},
      {"src/platform", platform},
      {"src/runtime", runtime},
      {"src/formats", formats},
      {"src/export/loader", joined(formats, {"export/loader/", "plait/c_api.h"})},
      {"src/graph", graph},
      {"src/trace", trace},
      {"src/ops", ops},
      {"src/passes", passes},
      {"src/autodiff", autodiff},
      {"src/compute", joined(autodiff, {"compute/"})},
      {"src/kernel", joined(graph, {"kernel/", "runtime/builtins/externs.h"})},
      {"src/backends", backends},
      {"src/backends/ascend", joined(backends, {"backends/ascend/"})},
      {"src/backends/cpu", joined(backends, {"backends/cpu/"})},
      {"src/backends/gpu", joined(backends, {"backends/gpu/"})},
      {"src/backends/reference",
       joined(graph, {"runtime/", "backends/backend.h", "backends/reference/"})},
      {"src/inspect", joined(inspect, {"program/lazy.h"})},
      {"src/compiler", compiler},
      {"src/program", program},
      {"src/export/writer", joined(program, {"export/"})},
      {"src/frontends/onnx", joined(libraries, {"frontends/onnx/", "export/loader/c_model.h"})},
      {"src/nn", joined(libraries, {"nn/"})},
      {"src/distributed", joined(libraries, {"distributed/"})},
      {"src/math", joined(libraries, {"backends/cpu/backend.h"})},
      {"cli", {"plait/", "commands.h"}},
      {"python/bindings", {"plait/", "binding.h", "internal.h", "layer_arguments.h", "writes.h"}},
      {"examples", {"plait/"}},
      {"bench", {"plait/"}},
  };
}

void check_file(const fs::path& file, const Prefixes& allowed) {
  const bool may_use_llvm =
      file.parent_path().filename() == "llvm" || file.filename() == "target.cpp";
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
      fs::path folder = file.parent_path().lexically_relative(root);
      while (!folder.empty() && !rules.contains(folder)) folder = folder.parent_path();
      ASSERT_FALSE(folder.empty()) << file << " is in a folder without a rule";
      check_file(file, rules.at(folder));
      ++checked;
    }
  }
  EXPECT_GT(checked, 100);
}

}  // namespace
}  // namespace plait::testing
