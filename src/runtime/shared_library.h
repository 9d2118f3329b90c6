#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace plait {

/// A vendor's library, which is opened at run time so that one build works with or without it. It
/// stays open.
class SharedLibrary {
 public:
  /// The first of `names` that the loader finds by itself, or else in one of `folders`. Throws
  /// Error with the loader's reason if there is none.
  explicit SharedLibrary(const std::vector<std::string>& names,
                         const std::vector<std::filesystem::path>& folders = {});

  /// Converts to a pointer to any function.
  struct Symbol {
    template <class Signature>
    operator Signature*() const {  // NOLINT(google-explicit-constructor)
      return reinterpret_cast<Signature*>(address);
    }

    void* address;
  };

  /// Throws Error if it has no such symbol.
  Symbol operator[](const char* name) const;

  bool has(const char* name) const;

  /// Of the file that was opened.
  std::filesystem::path folder() const;

 private:
  void* handle_ = nullptr;
  std::string name_;
};

}  // namespace plait
