#pragma once

#include <cstdint>
#include <optional>

#include "base/dtype.h"
#include "platform/shared_library.h"

// The part of MPI that Plait calls, for both of its binary interfaces: Open MPI's, whose handles
// are addresses, and MPICH's, whose handles are ints. Either passes in one register.

namespace plait::distributed {

class Mpi {
 public:
  using Handle = uintptr_t;

  /// Opens the MPI of the launcher that started this process among others, if one did.
  static std::optional<Mpi> of_launcher();

  /// Throws Error, with MPI's own words, unless `status` means success.
  void check(int status) const;

  /// Throws Error unless a world of `size` is the launcher's. A library that does not speak the
  /// launcher's protocol makes each process a world of its own, and reports no failure.
  void check_world(int size) const;

  /// Gives MPI's type for float32, float64, int32, int64 or uint8.
  Handle type(DType dtype) const;

 private:
  /// The facts that the launcher gives about the job, as far as it does.
  struct Launch {
    const char* variable;
    std::optional<int> size;
  };

  Mpi(SharedLibrary library, const Launch& launch);

  Handle handle(const char* open_mpi_name, Handle mpich_value) const;

  SharedLibrary library_;
  bool is_open_mpi_;
  Launch launch_;

 public:
  static constexpr int thread_serialized = 2;
  static constexpr int thread_multiple = 3;

  const Handle world = handle("ompi_mpi_comm_world", 0x44000000);
  const Handle sum = handle("ompi_mpi_op_sum", 0x58000003);
  const Handle errors_return = handle("ompi_mpi_errors_return", 0x54000001);
  const intptr_t in_place = is_open_mpi_ ? 1 : -1;

  int (*const initialized)(int* flag) = library_["MPI_Initialized"];
  int (*const init_thread)(int*, char***, int required,
                           int* provided) = library_["MPI_Init_thread"];
  int (*const query_thread)(int* provided) = library_["MPI_Query_thread"];
  int (*const finalize)() = library_["MPI_Finalize"];
  int (*const comm_dup)(Handle, Handle* copy) = library_["MPI_Comm_dup"];
  int (*const comm_rank)(Handle, int*) = library_["MPI_Comm_rank"];
  int (*const comm_size)(Handle, int*) = library_["MPI_Comm_size"];
  int (*const comm_set_errhandler)(Handle, Handle handler) = library_["MPI_Comm_set_errhandler"];
  int (*const error_string)(int status, char* words, int* length) = library_["MPI_Error_string"];
  int (*const test)(Handle* request, int* is_done, void* status) = library_["MPI_Test"];
  int (*const ibcast)(void* data, int count, Handle type, int root, Handle communicator,
                      Handle* request) = library_["MPI_Ibcast"];
  int (*const iallgather)(intptr_t source, int, Handle, void* data, int count, Handle type,
                          Handle communicator, Handle* request) = library_["MPI_Iallgather"];
  using Reduce = int (*)(intptr_t source, void* data, int count, Handle type, Handle operation,
                         Handle communicator, Handle* request);
  const Reduce iallreduce = library_["MPI_Iallreduce"];
  const Reduce ireduce_scatter_block = library_["MPI_Ireduce_scatter_block"];
};

}  // namespace plait::distributed
