#include "backends/ascend/api.h"

#include <map>

#include "base/containers.h"
#include "base/text.h"
#include "platform/process.h"

namespace plait::ascend {
namespace {

std::vector<std::filesystem::path> toolkit_folders() {
  std::vector<std::filesystem::path> folders;
  for (const char* variable : {"ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME"}) {
    const std::filesystem::path root = environment_variable(variable).value_or("");
    if (!root.empty()) folders.push_back(root / "lib64");
  }
  return joined(folders, {"/usr/local/Ascend/cann/lib64"});
}

/// Opens each family's library, or else the one older library, which must not be loaded with them.
std::vector<SharedLibrary> open_operators(const SharedLibrary& base) {
  const auto folders = joined({loader_search, base.folder()}, toolkit_folders());
  std::vector<SharedLibrary> libraries;
  for (const char* family : {"math", "nn", "transformer"}) {
    // The operators of a library that does not open count as missing.
    if (auto library = SharedLibrary::find({text("libopapi_{}.so", family)}, folders))
      libraries.push_back(*std::move(library));
  }
  if (libraries.empty()) libraries.push_back(SharedLibrary({"libopapi.so"}, folders));
  return libraries;
}

}  // namespace

bool is_rejection(Status status) {
  constexpr Status bad_argument = 161002;
  constexpr Status no_shape = 561001;
  constexpr Status no_tiling = 561002;
  constexpr Status no_kernel = 561003;
  constexpr Status no_kernel_package = 561112;
  return contains(std::array{bad_argument, no_shape, no_tiling, no_kernel, no_kernel_package},
                  status);
}

std::optional<DataType> data_type_of(DType dtype) {
  using enum DType;
  static const std::map<DType, int32_t> numbers{
      {Float32, 0}, {Float16, 1}, {Int8, 2},       {Int32, 3},       {UInt8, 4},     {Int16, 6},
      {UInt16, 7},  {UInt32, 8},  {Int64, 9},      {UInt64, 10},     {Float64, 11},  {Bool, 12},
      {String, 13}, {Int4, 29},   {Complex64, 16}, {Complex128, 17}, {BFloat16, 27},
  };
  const auto found = numbers.find(dtype);
  return found == numbers.end() ? std::nullopt : std::optional(DataType{found->second});
}

/// There is no call of aclFinalize, since the process may have other users of CANN.
const Api& Api::get() {
  static const auto* const api = new Api;
  return *api;
}

Api::Api()
    : runtime_({"libacl_rt.so", "libascendcl.so"}, joined({loader_search}, toolkit_folders())),
      base_({"libnnopbase.so"}, joined({loader_search, runtime_.folder()}, toolkit_folders())),
      operators_(open_operators(base_)) {
  const Status status = initialize.call(nullptr);
  if (status != already_initialized) check(initialize.name, status);
}

void* Api::find_operator(const std::string& symbol) const {
  for (const SharedLibrary& library : operators_) {
    if (library.has(symbol.c_str())) return library[symbol.c_str()].address;
  }
  return nullptr;
}

std::string Api::recent_words() const {
  const char* message = recent_message.call();
  return message != nullptr ? ": " + quote(message) : "";
}

std::string Api::describe(std::string_view function, Status status) const {
  return text("{} gave status {}{}", function, status, recent_words());
}

void Api::check(std::string_view function, Status status) const {
  if (status != 0) throw Error("CANN's " + describe(function, status));
}

}  // namespace plait::ascend
