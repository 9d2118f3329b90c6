#include "platform/shared_library.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>

#include "base/text.h"
#include "plait/error.h"

namespace plait {

SharedLibrary::SharedLibrary(const std::vector<std::string>& names,
                             const std::vector<std::filesystem::path>& folders) {
  std::string reason;
  const auto open = [&](const std::filesystem::path& folder, int flags) {
    return std::ranges::any_of(names, [&](const std::string& name) {
      name_ = folder / name;
      handle_ = dlopen(name_.c_str(), RTLD_LAZY | RTLD_LOCAL | flags);
      // The loader's own search for the first name says best what is missing.
      const bool explains = flags == 0 && name == names[0] && (reason.empty() || folder.empty());
      if (handle_ == nullptr && explains) reason = dlerror();
      return handle_ != nullptr;
    });
  };
  if (open({}, RTLD_NOLOAD)) return;
  for (const std::filesystem::path& folder : folders) {
    if (open(folder, 0)) return;
  }
  throw Error(reason);
}

std::optional<SharedLibrary> SharedLibrary::find(
    const std::vector<std::string>& names, const std::vector<std::filesystem::path>& folders) {
  try {
    return SharedLibrary(names, folders);
  } catch (const Error&) {
    return std::nullopt;
  }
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

void* find_global_symbol(const char* name) { return dlsym(RTLD_DEFAULT, name); }

std::optional<std::filesystem::path> own_library_folder() {
  static const char landmark = 0;
  Dl_info own;
  if (dladdr(&landmark, &own) == 0) return std::nullopt;
  return std::filesystem::path(own.dli_fname).parent_path();
}

}  // namespace plait
