#pragma once

#include <optional>

#include "base/shape.h"
#include "kernel/ir.h"

namespace plait::gpu {

/// Every GPU runs blocks of this size, and a few of them fill a multiprocessor.
constexpr int block_threads = 256;
constexpr int warp_threads = 32;
/// The widest load or store of one thread.
constexpr int vector_bytes = 16;

/// What the schedules need to know about a GPU.
struct Target {
  /// Whether the threads of a warp can read each other's registers.
  bool has_exchange = false;
  bool has_float64 = true;
  int64_t shared_bytes = 32 << 10;
  /// How many buffers and sizes a kernel can be given.
  int argument_limit = 64;
  /// With fewer blocks than this, a large GPU is partly idle. It is not read from the device, so
  /// that the order of a sum depends on its shape alone.
  int busy_blocks = 128;
};

/// One kernel. Each thread of each block runs its code once.
struct Stage {
  struct SharedArray {
    DType dtype = DType::Float32;
    int64_t elements = 0;
  };

  kernel::Kernel code;
  std::vector<SharedArray> shared;
  /// 0 where the sizes belong to another bucket.
  Expr blocks;
  /// If set, it is launched once for each round of doubling that takes 1 up to this.
  std::optional<Expr> doubles_up_to = std::nullopt;
  /// Set if the stage only copies this argument to the result. It is skipped where both have the
  /// same address.
  std::optional<int> copied_argument = std::nullopt;
};

/// What a step runs: the stages that have blocks, in order.
struct KernelStages {
  /// Room for `elements` in the memory that the stages hand results over in. Gives its offset.
  Expr reserve_scratch(DType dtype, const Expr& elements);

  std::vector<Stage> stages = {};
  Expr scratch_bytes = 0;
  Expr floating_point_operations = 0;
};

}  // namespace plait::gpu
