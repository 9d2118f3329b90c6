#pragma once

#include <cstdint>

#include "plait/model.h"

// Work across the processes that an MPI launcher has started. Without a launcher the world has one
// rank, and MPI is never loaded.
//
// Every rank must make the same calls in the same order, on tensors of the same types and shapes.
// Ranks that disagree get an Error. Inside `jit` a call is a step of the program, and elsewhere it
// happens at once. A derivative is that of the sum of all ranks' results.

namespace plait::distributed {

/// This process's number, from 0.
PLAIT_API int rank();
PLAIT_API int world_size();

enum class Reduction : uint8_t { Sum, Mean, Max, Min };

/// Combines the ranks' tensors, element by element.
PLAIT_API Tensor all_reduce(const Tensor& x, Reduction reduction = Reduction::Sum);

/// The tensor of the rank `root`.
PLAIT_API Tensor broadcast(const Tensor& x, int root = 0);

/// Joins the ranks' tensors along `axis`, in order of rank. Tensors of rank 0 make a vector.
PLAIT_API Tensor all_gather(const Tensor& x, int64_t axis = 0);

/// This rank's share of the sum, which is cut along `axis` into a piece for each rank.
PLAIT_API Tensor reduce_scatter(const Tensor& x, int64_t axis = 0);

constexpr int64_t default_bucket_bytes = int64_t{4} << 20;

/// The mean of each gradient over the ranks. They travel in buckets of about `bucket_bytes`, and
/// inside `jit` each bucket leaves as soon as the backward pass has filled it. It has no
/// derivative.
PLAIT_API NamedTensors average_gradients(const NamedTensors& gradients,
                                         int64_t bucket_bytes = default_bucket_bytes);

/// Waits until every rank has come here.
PLAIT_API void barrier();

}  // namespace plait::distributed
