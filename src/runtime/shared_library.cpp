#include "runtime/shared_library.h"

#include <dlfcn.h>
#include <link.h>

#include "base/containers.h"
#include "base/text.h"
#include "plait/error.h"

namespace plait {

SharedLibrary::SharedLibrary(const std::vector<std::string>& names,
                             const std::vector<std::filesystem::path>& folders) {
  std::string first_reason;
  for (const std::filesystem::path& folder : joined({{}}, folders)) {
    for (const std::string& name : names) {
      name_ = folder / name;
      handle_ = dlopen(name_.c_str(), RTLD_LAZY | RTLD_LOCAL);
      if (handle_ != nullptr) return;
      if (first_reason.empty()) first_reason = dlerror();
    }
  }
  throw Error(first_reason);
}

SharedLibrary::Symbol SharedLibrary::operator[](const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) fail<Error>("{} is too old: it has no function {}", name_, name);
  return {address};
}

bool SharedLibrary::has(const char* name) const { return dlsym(handle_, name) != nullptr; }

std::filesystem::path SharedLibrary::folder() const {
  const link_map* entry = nullptr;
  dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&entry));
  return std::filesystem::path(entry->l_name).parent_path();
}

}  // namespace plait
