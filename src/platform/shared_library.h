#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace plait {

/// Among the folders to look in, this path stands for the places where the loader looks by itself.
inline const std::filesystem::path loader_search;

/// A vendor's library, which is opened at run time so that one build works with or without it. It
/// stays open.
class SharedLibrary {
 public:
  /// Opens one of `names` that the process has loaded already, or else the first in the earliest of
  /// `folders` that has any. Throws Error with the loader's reason if there is none.
  explicit SharedLibrary(const std::vector<std::string>& names,
                         const std::vector<std::filesystem::path>& folders = {loader_search});

  /// Searches as the constructor does, but gives nothing for a library that is absent.
  static std::optional<SharedLibrary> find(const std::vector<std::string>& names,
                                           const std::vector<std::filesystem::path>& folders = {
                                               loader_search});

  /// Converts to a pointer to any function.
  struct Symbol {
    template <class Signature>
    operator Signature*() const {  // NOLINT(google-explicit-constructor)
      return reinterpret_cast<Signature*>(address);
    }

    void* address;
  };

  /// Throws Error if the library has no such symbol.
  Symbol operator[](const char* name) const;

  bool has(const char* name) const;

  /// The folder of the file that was opened.
  std::filesystem::path folder() const;

 private:
  void* handle_ = nullptr;
  std::string name_;
};

/// Looks for a symbol in the program and the libraries that it is linked with. Gives null if none
/// has it.
void* find_global_symbol(const char* name);

/// Gives the folder of the binary that holds Plait, if the loader knows it.
std::optional<std::filesystem::path> own_library_folder();

}  // namespace plait
