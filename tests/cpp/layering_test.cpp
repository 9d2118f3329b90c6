#include <gtest/gtest.h>

#include <array>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <unordered_map>

#include "base/containers.h"

// The folders of src form layers. docs/architecture.md has the same table.

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using Prefixes = std::vector<std::string>;

/// A folder may include and call itself and the rows above its own, which are the lower layers.
const std::vector<Prefixes> folder_layers{
    {"base/"},
    {"platform/"},
    {"runtime/"},
    {"graph/"},
    {"formats/", "kernel/", "trace/"},
    {"export/loader/", "ops/"},
    {"passes/"},
    {"autodiff/", "backends/"},
    {"backends/ascend/", "backends/cpu/", "backends/gpu/", "backends/reference/", "compute/",
     "distributed/", "inspect/"},
    {"compiler/"},
    {"program/"},
    {"export/writer/", "frontends/", "math/", "nn/"},
    {"frontends/onnx/", "frontends/paddle/", "lm/"},
    {"frontends/loading/"},
};

/// These folders may not include those headers, although they lie lower.
const std::vector<std::pair<Prefixes, Prefixes>> barred_includes{
    // Code that builds or rewrites graphs knows nothing of how they run.
    {{"graph/", "trace/", "ops/", "passes/", "autodiff/", "compute/", "distributed/", "frontends/",
      "nn/"},
     {"runtime/execution/", "runtime/device/", "kernel/", "backends/", "compiler/", "inspect/"}},
    // Front ends and libraries leave rewriting to the compiler.
    {{"distributed/", "frontends/", "math/", "nn/"}, {"passes/"}},
    {{"math/", "nn/"}, {"program/"}},
    // Language models are array programs, which a user could have written.
    {{"lm/"},
     {"graph/", "trace/", "ops/", "passes/", "kernel/", "backends/", "compiler/", "program/"}},
    // A backend gets a closed graph, whose derivatives have been taken.
    {{"backends/"}, {"trace/", "autodiff/"}},
    // The interpreter is the oracle, so it shares no code with what it checks.
    {{"backends/reference/"}, {"ops/", "passes/", "kernel/"}},
    // An export runs without the compiler.
    {{"export/loader/"}, {"graph/", "trace/", "kernel/"}},
};

/// Outside src/platform, a header in angle brackets is the standard library's or one of these.
const Prefixes portable_libraries{"CL/",        "Eigen/",   "fmt/",      "immintrin.h",
                                  "llvm/",      "minizip/", "nlohmann/", "plait/",
                                  "protozero/", "pcre2.h",  "xxhash.h"};

/// The standard headers declare these calls of the operating system, so only their symbols show
/// them.
const Prefixes system_calls{"getenv", "secure_getenv", "setenv", "on_exit", "popen", "system"};

bool starts_with_any(const std::string& path, const Prefixes& prefixes) {
  return std::ranges::any_of(prefixes,
                             [&](const auto& prefix) { return path.starts_with(prefix); });
}

struct Layer {
  std::string folder;
  int height = -1;

  bool may_use(const Layer& other) const {
    return other.height >= 0 && (other.folder == folder || other.height < height);
  }
};

/// Finds the innermost folder of the table that holds `path`, which is relative to src. A unity
/// build names an object after its folder with underscores, so those count as slashes.
Layer layer_of(std::string path) {
  std::ranges::replace(path, '_', '/');
  Layer found;
  for (int height = 0; height < count(folder_layers); ++height) {
    for (const std::string& folder : folder_layers[height]) {
      if (path.starts_with(folder) && folder.size() > found.folder.size()) found = {folder, height};
    }
  }
  return found;
}

struct Include {
  /// The including file, relative to the folder that was searched.
  std::string file;
  std::string header;
  bool is_quoted;
};

std::vector<Include> includes_under(const char* top) {
  const fs::path root = fs::path(PLAIT_SOURCE_DIR) / top;
  std::vector<Include> found;
  for (const fs::path& file : fs::recursive_directory_iterator(root)) {
    if (file.extension() != ".h" && file.extension() != ".cpp") continue;
    std::ifstream stream(file);
    for (std::string line; std::getline(stream, line);) {
      if (!line.starts_with("#include ")) continue;
      found.push_back({file.lexically_relative(root),
                       line.substr(10, line.find_first_of("\">", 10) - 10), line[9] == '"'});
    }
  }
  return found;
}

TEST(Folders, IncludeOnlyWhatLiesBelowThem) {
  const std::vector<Include> includes = includes_under("src");
  EXPECT_GT(includes.size(), 1000U);
  for (const auto& [file, header, is_quoted] : includes) {
    ASSERT_GE(layer_of(file).height, 0) << file << " is in a folder without a layer";
    // The public headers declare functions of every layer, so the test of calls covers those.
    if (!is_quoted || header.starts_with("plait/")) continue;
    bool is_allowed = layer_of(file).may_use(layer_of(header));
    for (const auto& [folders, headers] : barred_includes) {
      if (starts_with_any(file, folders) && starts_with_any(header, headers)) is_allowed = false;
    }
    EXPECT_TRUE(is_allowed) << file << " includes " << header;
  }
}

TEST(Folders, LeaveTheSystemAndLlvmToTheirOwn) {
  for (const auto& [file, header, is_quoted] : includes_under("src")) {
    if (is_quoted || header.find('.') == std::string::npos) continue;
    EXPECT_TRUE(file.starts_with("platform/") || starts_with_any(header, portable_libraries))
        << file << " includes the system's " << header;
    EXPECT_TRUE(!header.starts_with("llvm") ||
                starts_with_any(file, {"backends/cpu/llvm/", "backends/cpu/target.cpp"}))
        << file << " includes " << header;
  }
}

TEST(Folders, OutsideTheLibraryIncludeOnlyPublicHeaders) {
  for (const char* top : {"include", "cli", "python", "examples", "bench"}) {
    for (const auto& [file, header, is_quoted] : includes_under(top)) {
      const bool is_beside = header.find('/') == std::string::npos;
      EXPECT_TRUE(!is_quoted || is_beside || header.starts_with("plait/"))
          << top << "/" << file << " includes " << header;
    }
  }
}

struct ObjectSymbol {
  Layer layer;
  /// The letter that nm gives it: U if it is used, and T, D, B or R if it is defined.
  char kind;
  std::string name;
};

std::vector<ObjectSymbol> symbols_of_library() {
  FILE* pipe = popen("'" PLAIT_NM "' -A -C -g @'" PLAIT_OBJECT_LIST "'", "r");
  std::string listing;
  std::array<char, 1 << 16> buffer{};
  while (const size_t size = pipe != nullptr ? fread(buffer.data(), 1, buffer.size(), pipe) : 0) {
    listing.append(buffer.data(), size);
  }
  EXPECT_TRUE(pipe != nullptr && pclose(pipe) == 0);
  std::vector<ObjectSymbol> symbols;
  std::map<std::string, Layer> layers;
  std::istringstream lines(listing);
  // A line is the object's path, a colon, 16 digits or blanks, the letter and the name.
  for (std::string line; std::getline(lines, line);) {
    const size_t colon = line.find(".o:");
    if (colon == std::string::npos) continue;
    const auto [entry, is_new] = layers.try_emplace(line.substr(0, colon));
    if (is_new)
      entry->second = layer_of(line.substr(line.find("src", line.rfind(".dir/", colon)) + 4));
    const size_t letter = line.find_first_not_of(' ', colon + 20);
    symbols.push_back({entry->second, line[letter], line.substr(letter + 2)});
  }
  return symbols;
}

TEST(Folders, CallOnlyWhatLiesBelowThem) {
  const std::vector<ObjectSymbol> symbols = symbols_of_library();
  std::unordered_map<std::string, Layer> definitions;
  for (const auto& [layer, kind, name] : symbols) {
    if (contains(std::string_view("TDBR"), kind)) definitions.emplace(name, layer);
  }
  int checked = 0;
  for (const auto& [layer, kind, name] : symbols) {
    if (kind != 'U') continue;
    EXPECT_TRUE(layer.folder == "platform/" || !contains(system_calls, name))
        << layer.folder << " calls the system's " << name;
    const auto found = definitions.find(name);
    if (found == definitions.end()) continue;
    EXPECT_TRUE(layer.may_use(found->second))
        << layer.folder << " calls " << name << ", which " << found->second.folder << " defines";
    ++checked;
  }
  EXPECT_GT(checked, 1000);
}

}  // namespace
}  // namespace plait::testing
