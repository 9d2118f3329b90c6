#include "distributed/world.h"

#include <array>
#include <chrono>
#include <limits>
#include <thread>

#include "base/text.h"
#include "platform/process.h"
#include "runtime/memory/caching_allocator.h"

namespace plait::distributed {
namespace {

constexpr int description_bytes = 256;

/// MPI moves data only inside its calls. The thread that makes them shares a core with the kernels.
constexpr std::chrono::microseconds polling_interval{500};
/// A rank that is later than this is busy with something else, and is not worth spinning for.
constexpr std::chrono::milliseconds patience{100};

/// Shortens a description to fit its slot. A long one ends in a digest of the whole.
std::string fitted(const std::string& description) {
  if (std::ssize(description) < description_bytes) return description;
  return text("{}... ({})", description.substr(0, description_bytes / 2), digest(description));
}

}  // namespace

World* World::get() {
  // The world is never destroyed, since its thread outlives main.
  static World* const world = [] {
    const std::optional<Mpi> mpi = Mpi::of_launcher();
    return mpi ? new World(*mpi) : nullptr;
  }();
  return world != nullptr && world->size_ > 1 ? world : nullptr;
}

World::World(const Mpi& mpi) : mpi_(mpi), process_(process_id()) {
  int was_started = 0;
  int threading = 0;
  mpi_.check(mpi_.initialized(&was_started));
  mpi_.check(was_started != 0
                 ? mpi_.query_thread(&threading)
                 : mpi_.init_thread(nullptr, nullptr, Mpi::thread_serialized, &threading));
  for (Mpi::Handle* communicator : {&for_descriptions_, &for_elements_}) {
    mpi_.check(mpi_.comm_dup(mpi_.world, communicator));
    mpi_.check(mpi_.comm_set_errhandler(*communicator, mpi_.errors_return));
  }
  mpi_.check(mpi_.comm_rank(mpi_.world, &rank_));
  mpi_.check(mpi_.comm_size(mpi_.world, &size_));
  mpi_.check_world(size_);
  // A program that started MPI itself may call it at any time, and ends it too.
  if (threading >= (was_started != 0 ? Mpi::thread_multiple : Mpi::thread_serialized)) {
    std::thread([this] { keep_moving(); }).detach();
  }
  if (was_started == 0) call_at_exit(leave, this);
}

/// Ending MPI waits for the other ranks, which may be waiting for this one. So after a failure the
/// process just goes, and the launcher ends the job. Otherwise they are told.
void World::leave(int status, void* world) {
  World& self = *static_cast<World*>(world);
  if (status != 0 || process_id() != self.process_) return;
  try {
    self.finish(self.start({Exchange::Meeting, 0, "the end of its program"}, {}), {});
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The other ranks raise the error.
  }
  const std::scoped_lock lock(self.mutex_);
  self.failure_ = std::make_exception_ptr(Error("the process is ending"));
  self.mpi_.finalize();
}

int64_t World::start(Request request, std::span<const Array> pieces) {
  if (process_id() != process_) throw Error("a forked process is not one of the ranks");
  Transfer transfer{.request = std::move(request), .elements = {}, .descriptions = {}};
  const Exchange exchange = transfer.request.exchange;
  if (exchange == Exchange::Sum || exchange == Exchange::SumAndScatter) {
    transfer.dtype = real_type(pieces[0].dtype);
  }
  for (const Array& piece : pieces) transfer.bytes += std::ssize(piece.bytes());
  if (transfer.bytes / byte_width(transfer.dtype) > std::numeric_limits<int>::max()) {
    fail<ArgumentError>("{} is past MPI's limit of 2^31 elements to sum, or bytes to copy",
                        transfer.request.description);
  }
  const bool is_gathered = exchange == Exchange::Gather;
  transfer.elements = allocate_cached(transfer.bytes * (is_gathered ? size_ : 1));
  std::byte* next = transfer.elements.get() + (is_gathered ? transfer.bytes * rank_ : 0);
  for (const Array& piece : pieces) next = std::ranges::copy(piece.bytes(), next).out;
  transfer.descriptions.resize(size_t{description_bytes} * size_);
  std::ranges::copy(fitted(transfer.request.description),
                    &transfer.descriptions[size_t{description_bytes} * rank_]);

  const std::scoped_lock lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  Transfer& kept = transfers_[next_ticket_] = std::move(transfer);
  const Mpi::Handle bytes = mpi_.type(DType::UInt8);
  mpi_.check(mpi_.iallgather(mpi_.in_place, 0, bytes, kept.descriptions.data(), description_bytes,
                             bytes, for_descriptions_, &kept.pending));
  started_.notify_one();
  return next_ticket_++;
}

void World::finish(int64_t ticket, std::span<const Array> pieces) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  std::unique_lock lock(mutex_);
  const auto found = transfers_.find(ticket);
  if (found == transfers_.end()) throw Error("the result of this exchange has been taken");
  for (advance(); found->second.phase != Phase::Done; advance()) {
    if (failure_) std::rethrow_exception(failure_);
    const bool is_late =
        found->second.phase == Phase::Comparing && std::chrono::steady_clock::now() > deadline;
    lock.unlock();
    is_late ? std::this_thread::sleep_for(polling_interval) : std::this_thread::yield();
    lock.lock();
  }
  const Memory elements = std::move(transfers_.extract(found).mapped().elements);
  lock.unlock();
  const std::byte* next = elements.get();
  for (const Array& piece : pieces) {
    std::copy_n(next, piece.bytes().size(), piece.data());
    next += piece.bytes().size();
  }
}

bool World::advance() {
  bool is_under_way = false;
  try {
    for (auto& [ticket, transfer] : transfers_) {
      if (failure_) return false;
      if (transfer.phase == Phase::Comparing) {
        if (!has_arrived(transfer)) return true;
        compare(transfer);
        move_elements(transfer);
      }
      if (transfer.phase == Phase::Moving && has_arrived(transfer)) transfer.phase = Phase::Done;
      is_under_way |= transfer.phase != Phase::Done;
    }
  } catch (const std::exception&) {
    // The transfers stay, since MPI may still be writing to them.
    failure_ = std::current_exception();
  }
  return is_under_way;
}

bool World::has_arrived(Transfer& transfer) const {
  std::array<int64_t, 8> status{};
  int is_done = 0;
  mpi_.check(mpi_.test(&transfer.pending, &is_done, status.data()));
  return is_done != 0;
}

void World::compare(const Transfer& transfer) const {
  const auto of = [&](int rank) {
    return std::string_view(&transfer.descriptions[size_t{description_bytes} * rank]);
  };
  for (int other = 0; other < size_; ++other) {
    if (of(other) == of(rank_)) continue;
    fail<Error>("the ranks are out of step: rank {} has come to {}, and rank {} to {}", rank_,
                of(rank_), other, of(other));
  }
}

void World::move_elements(Transfer& transfer) const {
  const Mpi::Handle type = mpi_.type(transfer.dtype);
  const auto count = static_cast<int>(transfer.bytes / byte_width(transfer.dtype));
  void* data = transfer.elements.get();
  Mpi::Handle* pending = &transfer.pending;
  transfer.phase = count == 0 ? Phase::Done : Phase::Moving;
  if (count == 0) return;
  switch (transfer.request.exchange) {
    case Exchange::Broadcast:
      return mpi_.check(
          mpi_.ibcast(data, count, type, transfer.request.root, for_elements_, pending));
    case Exchange::Gather:
      return mpi_.check(
          mpi_.iallgather(mpi_.in_place, 0, type, data, count, type, for_elements_, pending));
    case Exchange::SumAndScatter:
      return mpi_.check(mpi_.ireduce_scatter_block(mpi_.in_place, data, count / size_, type,
                                                   mpi_.sum, for_elements_, pending));
    default:
      return mpi_.check(
          mpi_.iallreduce(mpi_.in_place, data, count, type, mpi_.sum, for_elements_, pending));
  }
}

void World::keep_moving() {
  std::unique_lock lock(mutex_);
  while (true) {
    if (advance()) {
      started_.wait_for(lock, polling_interval);
    } else {
      started_.wait(lock);
    }
  }
}

}  // namespace plait::distributed
