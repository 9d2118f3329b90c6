#pragma once

#include <optional>

#include "plait/operand.h"
#include "plait/sorting.h"
#include "plait/types.h"

// Random numbers from the counter-based generator Threefry-2x32-20. Each element is a function of
// the key and its own position, so draws fuse, and do not depend on the number of threads.
//
// A draw with a key is pure. One without takes its key from `state()`, and advances that.

namespace plait::random {

/// Restarts the stream of the draws that have no key. A process starts as if with seed 0.
PLAIT_API void seed(int64_t number);
/// The place in that stream, an int64 of rank 0, to save and restore with a checkpoint.
PLAIT_API Variable state();

/// A key, which is a uint32 vector of two elements, from an integer.
PLAIT_API Tensor key(const Operand& number);
/// `num` independent keys, one to a row. The old key should not be used again.
PLAIT_API Tensor split(const Tensor& key, const Size& num = 2);
/// A key for each integer, such as the number of a step.
PLAIT_API Tensor fold_in(const Tensor& key, const Operand& number);

/// From `low` up to but not including `high`. Here and below, the parameters broadcast to `shape`.
PLAIT_API Tensor uniform(const SizeList& shape, const Operand& low = 0, const Operand& high = 1,
                         DType dtype = default_dtype(), const std::optional<Tensor>& key = {});
PLAIT_API Tensor normal(const SizeList& shape, const Operand& mean = 0,
                        const Operand& deviation = 1, DType dtype = default_dtype(),
                        const std::optional<Tensor>& key = {});
/// A standard normal number, given that it lies between the two bounds, which may be infinite.
PLAIT_API Tensor truncated_normal(const SizeList& shape, const Operand& lower, const Operand& upper,
                                  DType dtype = default_dtype(),
                                  const std::optional<Tensor>& key = {});
PLAIT_API Tensor exponential(const SizeList& shape, const Operand& scale = 1,
                             DType dtype = default_dtype(), const std::optional<Tensor>& key = {});
/// These two give NaN for a concentration that is not positive, and have no derivative for one.
PLAIT_API Tensor gamma(const SizeList& shape, const Operand& concentration,
                       const Operand& scale = 1, DType dtype = default_dtype(),
                       const std::optional<Tensor>& key = {});
PLAIT_API Tensor beta(const SizeList& shape, const Operand& a, const Operand& b,
                      DType dtype = default_dtype(), const std::optional<Tensor>& key = {});
/// Counts with this mean. One that is negative, NaN or past 2^53 gives -1.
PLAIT_API Tensor poisson(const SizeList& shape, const Operand& rate, DType dtype = DType::Int64,
                         const std::optional<Tensor>& key = {});
/// Rows of a tensor, or for a number, integers below it. `p` has a weight for each.
PLAIT_API Tensor choice(const Operand& x, const SizeList& shape, bool replace = true,
                        const std::optional<Tensor>& p = {}, const std::optional<Tensor>& key = {});
/// Integers from `low` up to but not including `high`.
PLAIT_API Tensor randint(const SizeList& shape, const Operand& low, const Operand& high,
                         DType dtype = DType::Int64, const std::optional<Tensor>& key = {});
/// Bools that are true with this probability.
PLAIT_API Tensor bernoulli(const SizeList& shape, const Operand& probability = 0.5,
                           const std::optional<Tensor>& key = {});

/// Shuffles a tensor along its first axis, or for a number, the integers below it.
PLAIT_API Tensor permutation(const Operand& x, const std::optional<Tensor>& key = {});

/// A position along `axis`, with the probabilities softmax(logits).
PLAIT_API Tensor categorical(const Tensor& logits, int64_t axis = -1,
                             const std::optional<Tensor>& key = {});
/// Samples each row among its likeliest elements, as few as have a mass of `p`. Gives the chosen
/// probability and its position. `p` broadcasts to the shape without the last axis.
PLAIT_API ValuesAndIndices top_p_sampling(const Tensor& probabilities, const Operand& p,
                                          const std::optional<Tensor>& key = {});

}  // namespace plait::random
