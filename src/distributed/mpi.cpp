#include "distributed/mpi.h"

#include <array>
#include <cstdlib>

#include "base/text.h"
#include "ops/core/random.h"
#include "platform/process.h"

namespace plait::distributed {
namespace {

struct Launcher {
  /// A variable that the launcher sets, and whether that holds the number of processes or else the
  /// rank.
  const char* variable;
  bool is_size;
  std::vector<std::string> libraries;
};

std::optional<int> number_in_environment(const char* variable) {
  const std::optional<std::string> value = environment_variable(variable);
  if (!value) return std::nullopt;
  return static_cast<int>(std::strtol(value->c_str(), nullptr, 10));
}

/// PMIx puts no size in the environment. Slurm's counts only if Slurm is the PMIx server: under
/// another launcher, it is the number of that launcher's daemons.
std::optional<int> size_of_slurm_step() {
  const std::string job = environment_variable("PMIX_NAMESPACE").value_or("");
  if (!job.starts_with("slurm.pmix.")) return std::nullopt;
  return number_in_environment("SLURM_STEP_NUM_TASKS");
}

int rank_from_launcher() {
  for (const char* variable : {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "PMI_ID"}) {
    if (const std::optional<int> rank = number_in_environment(variable)) return *rank;
  }
  return 0;
}

/// A step may be traced before its first collective starts MPI, so the rank is needed earlier.
[[maybe_unused]] const bool tells_rank = (random::set_replica(rank_from_launcher()), true);

}  // namespace

std::optional<Mpi> Mpi::of_launcher() {
  const std::vector<std::string> mpich_first{"libmpi.so.12", "libmpich.so.12", "libmpi.so.40"};
  const std::array<Launcher, 5> launchers{{
      {"OMPI_COMM_WORLD_SIZE", true, {"libmpi.so.40"}},
      {"PMI_SIZE", true, mpich_first},
      {"PMIX_RANK", false, {"libmpi.so.40", "libmpi.so.12", "libmpich.so.12"}},
      {"PMI_RANK", false, mpich_first},
      {"PMI_ID", false, mpich_first},
  }};
  for (const auto& [variable, is_size, libraries] : launchers) {
    const std::optional<int> number = number_in_environment(variable);
    if (!number) continue;
    const Launch launch{variable, is_size ? number : size_of_slurm_step()};
    if (launch.size == 1) break;
    try {
      return Mpi(SharedLibrary(libraries), launch);
    } catch (const Error& error) {
      // Going on alone would train as many separate models as there are processes.
      fail<Error>("an MPI launcher has set {}, but its library cannot be loaded: {}", variable,
                  error.what());
    }
  }
  return std::nullopt;
}

Mpi::Mpi(SharedLibrary library, const Launch& launch)
    : library_(std::move(library)),
      is_open_mpi_(library_.has("ompi_mpi_comm_world")),
      launch_(launch) {}

void Mpi::check_world(int size) const {
  // Where the size is not known, rank 0 cannot tell a job of one from a library that does not fit.
  if (launch_.size ? size == *launch_.size : size > 1) return;
  fail<Error>(
      "an MPI launcher has set {}{}, but {} sees a world of {}: name the launcher's own MPI "
      "library in LD_PRELOAD, or unset {} to run one process alone",
      launch_.variable, launch_.size ? text(" and started {} processes", *launch_.size) : "",
      is_open_mpi_ ? "Open MPI" : "MPICH", size, launch_.variable);
}

Mpi::Handle Mpi::handle(const char* open_mpi_name, Handle mpich_value) const {
  if (!is_open_mpi_) return mpich_value;
  // A program that is linked with Open MPI has its own copy of each object, which is the live one.
  void* in_program = find_global_symbol(open_mpi_name);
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
