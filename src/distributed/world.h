#pragma once

#include <condition_variable>
#include <exception>
#include <map>
#include <mutex>
#include <span>
#include <string>

#include "distributed/mpi.h"
#include "runtime/memory/array.h"

namespace plait::distributed {

/// The things that the ranks do together. All but a Meeting move elements.
enum class Exchange : uint8_t { Meeting, Sum, Broadcast, Gather, SumAndScatter };

struct Request {
  Exchange exchange = Exchange::Meeting;
  int root = 0;
  /// The call in words. The ranks compare it before any elements move, because MPI leaves it
  /// undefined what calls that do not match will do.
  std::string description;
};

/// The processes of the job, and this one's exchanges with them, which run in the order in which
/// they were started. A thread keeps them moving while the caller computes. After a failure the
/// ranks are out of step, so every later exchange fails too.
class World {
 public:
  /// Gives null if this process is alone. The first call starts MPI, and waits for the other ranks.
  static World* get();

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// Takes a copy of `pieces`, which have one element type, and returns a ticket.
  int64_t start(Request request, std::span<const Array> pieces);
  /// Waits for the result, and deals it out.
  void finish(int64_t ticket, std::span<const Array> pieces);

 private:
  enum class Phase : uint8_t { Comparing, Moving, Done };

  struct Transfer {
    Request request;
    DType dtype = DType::UInt8;
    /// This rank's part of the elements, in bytes.
    int64_t bytes = 0;
    Memory elements;
    /// The descriptions of all ranks, each in a slot of the same size.
    std::string descriptions;
    Phase phase = Phase::Comparing;
    Mpi::Handle pending = 0;
  };

  explicit World(const Mpi& mpi);

  /// The next four functions need the lock. `advance` returns whether anything is still under way.
  bool advance();
  bool has_arrived(Transfer& transfer) const;
  void compare(const Transfer& transfer) const;
  void move_elements(Transfer& transfer) const;

  [[noreturn]] void keep_moving();
  static void leave(int status, void* world);

  const Mpi mpi_;
  int rank_ = 0;
  int size_ = 1;
  int process_ = 0;
  /// Descriptions run ahead of elements, so each has a communicator to keep its own order in.
  Mpi::Handle for_descriptions_ = 0;
  Mpi::Handle for_elements_ = 0;

  std::mutex mutex_;
  std::condition_variable started_;
  std::map<int64_t, Transfer> transfers_;
  int64_t next_ticket_ = 0;
  std::exception_ptr failure_;
};

}  // namespace plait::distributed
