#include "distributed/mpi.h"

#include <dlfcn.h>

#include <array>
#include <cstdlib>

#include "base/text.h"

namespace plait::distributed {
namespace {

struct Launcher {
  /// A variable that it sets, and whether that holds the number of processes.
  const char* variable;
  bool is_size;
  std::vector<std::string> libraries;
};

}  // namespace

std::optional<Mpi> Mpi::of_launcher() {
  const std::array<Launcher, 3> launchers{{
      {"OMPI_COMM_WORLD_SIZE", true, {"libmpi.so.40"}},
      {"PMI_SIZE", true, {"libmpi.so.12", "libmpich.so.12", "libmpi.so.40"}},
      {"PMIX_RANK", false, {"libmpi.so.40", "libmpi.so.12", "libmpich.so.12"}},
  }};
  for (const auto& [variable, is_size, libraries] : launchers) {
    const char* value = std::getenv(variable);
    if (value == nullptr) continue;
    const int size = is_size ? static_cast<int>(std::strtol(value, nullptr, 10)) : 0;
    if (size == 1) break;
    try {
      return Mpi(SharedLibrary(libraries), size);
    } catch (const Error& error) {
      // Going on alone would train as many separate models as there are processes.
      fail<Error>("an MPI launcher has set {}, but its library cannot be loaded: {}", variable,
                  error.what());
    }
  }
  return std::nullopt;
}

Mpi::Mpi(SharedLibrary library, int size)
    : library_(std::move(library)),
      is_open_mpi_(library_.has("ompi_mpi_comm_world")),
      launched(size) {}

Mpi::Handle Mpi::handle(const char* open_mpi_name, Handle mpich_value) const {
  if (!is_open_mpi_) return mpich_value;
  // A program that is linked with Open MPI has its own copy of each object, which is the live one.
  void* in_program = dlsym(RTLD_DEFAULT, open_mpi_name);
  return reinterpret_cast<Handle>(in_program != nullptr ? in_program
                                                        : library_[open_mpi_name].address);
}

Mpi::Handle Mpi::type(DType dtype) const {
  switch (dtype) {
    case DType::Float32: return handle("ompi_mpi_float", 0x4c00040a);
    case DType::Float64: return handle("ompi_mpi_double", 0x4c00080b);
    case DType::Int32: return handle("ompi_mpi_int32_t", 0x4c000439);
    case DType::Int64: return handle("ompi_mpi_int64_t", 0x4c00083a);
    default: return handle("ompi_mpi_byte", 0x4c00010d);
  }
}

void Mpi::check(int status) const {
  if (status == 0) return;
  std::array<char, 1024> words{};
  int length = 0;
  error_string(status, words.data(), &length);
  fail<Error>("MPI has failed: {}", words.data());
}

}  // namespace plait::distributed
