#include "autodiff/reverse.h"
#include "base/narrow_types.h"
#include "distributed/world.h"
#include "ops/core/core.h"
#include "plait/distributed.h"
#include "runtime/builtins/externs.h"
#include "trace/staging.h"

// Each collective is an Extern that counts as an effect, which keeps it alive and in the order in
// which it was called. Its first result is its ticket.

namespace plait::distributed {
namespace {

using namespace ops;

constexpr std::string_view exchange_name = "exchange between ranks";
constexpr std::string_view start_name = "start of an exchange";
constexpr std::string_view finish_name = "end of an exchange";

void start_exchange(std::span<const Array> pieces, std::span<const Array> results,
                    const Attributes& attributes) {
  Request request{static_cast<Exchange>(std::get<int64_t>(attributes.at("exchange"))),
                  static_cast<int>(std::get<int64_t>(attributes.at("root"))),
                  std::get<std::string>(attributes.at("call"))};
  if (request.exchange == Exchange::Meeting) pieces = {};
  if (!pieces.empty())
    request.description += " on " + join(map_each(pieces, std::mem_fn(&Array::type)));
  const int64_t ticket = World::get()->start(std::move(request), pieces);
  Scalar::from_integer(ticket, DType::Int64).store(results[0].data(), 0);
}

void finish_exchange(std::span<const Array> ticket, std::span<const Array> results,
                     const Attributes& /*attributes*/) {
  const Scalar number = ticket[0].at(0);
  World::get()->finish(number.integer(), results.subspan(1));
  number.store(results[0].data(), 0);
}

void register_exchanges() {
  register_host_function(std::string(start_name), start_exchange);
  register_host_function(std::string(finish_name), finish_exchange);
  register_host_function(std::string(exchange_name),
                         [](auto pieces, auto results, const Attributes& attributes) {
                           start_exchange(pieces, results, attributes);
                           finish_exchange(results, results, attributes);
                         });
}

Tensors add_step(std::string_view name, const Request& request, const Tensors& operands,
                 const std::vector<TensorType>& types, Derivative derivative = nullptr) {
  static std::once_flag once;
  std::call_once(once, register_exchanges);
  const Attributes attributes{{"exchange", static_cast<int64_t>(request.exchange)},
                              {"root", int64_t{request.root}},
                              {"call", request.description},
                              {std::string(effect_mark), int64_t{1}},
                              {std::string(collective_mark), int64_t{1}}};
  const Tensors results =
      Node::make(Extern{std::string(name), attributes, {}, std::move(derivative)}, operands,
                 joined({{DType::Int64, {}}}, types));
  add_effect(results[0]);
  return results;
}

/// `transpose` takes the cotangent of the result to that of `x`.
Tensor exchanged(const Request& request, const Tensor& x, const Shape& shape,
                 const std::function<Tensor(const Tensor&, const std::string& call)>& transpose) {
  const auto derivative = [transpose, call = "the derivative of " + request.description](
                              const Backward& backward) -> Tensors {
    return {transpose(or_zeros(backward.cotangents, backward.results)[1], call)};
  };
  return add_step(exchange_name, request, {x}, {{x.dtype(), shape}}, derivative)[1];
}

void check_numbers(const Tensor& x, std::string_view name) {
  if (x.dtype() != DType::String && !is_packed(x.dtype())) return;
  fail<ArgumentError>("{}: {} cannot go between ranks", name, type_of(x));
}

/// Converts `x` to one of the types that MPI sums. Integers wrap on their way back, as they would
/// have.
Tensor summable(const Tensor& x, std::string_view name) {
  check_numbers(x, name);
  if (x.dtype() == DType::Bool) fail<ArgumentError>("{}: cannot sum {}", name, type_of(x));
  if (!is_integer(x.dtype())) return widen(x);
  return cast(x, byte_width(x.dtype()) > 4 ? DType::Int64 : DType::Int32);
}

// In the functions below, `call` is the user's call in words, for the ranks to compare.

Tensor sum_of_ranks(const Tensor& wide, const std::string& call) {
  if (world_size() == 1) return wide;
  return exchanged({Exchange::Sum, 0, call}, wide, shape_of(wide), sum_of_ranks);
}

Tensor stack_of_ranks(const Tensor& x, const std::string& call);

/// Sums `shares`, of shape [ranks, ...], over all ranks, and gives this rank's share.
Tensor own_share_of_sum(const Tensor& shares, const std::string& call) {
  if (world_size() == 1) return squeeze(shares, 0);
  const Tensor wide = summable(shares, "reduce_scatter");
  return cast(exchanged({Exchange::SumAndScatter, 0, call}, wide,
                        part(shape_of(wide), 1, rank_of(wide)), stack_of_ranks),
              shares.dtype());
}

Tensor stack_of_ranks(const Tensor& x, const std::string& call) {
  if (world_size() == 1) return expand_dims(x, {0});
  return exchanged({Exchange::Gather, 0, call}, x, joined({world_size()}, shape_of(x)),
                   own_share_of_sum);
}

/// Gradients that travel together.
struct Bucket {
  std::vector<std::string> names;
  Tensors gradients;
  int64_t bytes = 0;
  Tensor ticket;
};

std::vector<Bucket> fill_buckets(const NamedTensors& gradients, int64_t bucket_bytes) {
  std::vector<std::pair<std::string, Tensor>> order(gradients.begin(), gradients.end());
  // The backward pass will compute the gradients in the order in which it was traced.
  std::ranges::stable_sort(order, {}, [](const auto& entry) {
    return entry.second.is_traced() ? Node::of(entry.second).serial : 0;
  });
  std::vector<Bucket> buckets;
  for (const auto& [name, gradient] : order) {
    if (!is_inexact(gradient.dtype())) {
      fail<ArgumentError>("average_gradients: {} is {}", quote(name), type_of(gradient));
    }
    const Tensor wide = summable(gradient, "average_gradients");
    if (buckets.empty() || buckets.back().bytes >= bucket_bytes ||
        buckets.back().gradients[0].dtype() != wide.dtype()) {
      buckets.emplace_back();
    }
    buckets.back().names.push_back(name);
    buckets.back().gradients.push_back(wide);
    buckets.back().bytes += specialize(byte_count(type_of(wide)));
  }
  return buckets;
}

}  // namespace

int rank() { return World::get() != nullptr ? World::get()->rank() : 0; }
int world_size() { return World::get() != nullptr ? World::get()->size() : 1; }

Tensor all_reduce(const Tensor& x, Reduction reduction) {
  check_numbers(x, "all_reduce");
  constexpr std::array names{"sum", "mean", "max", "min"};
  const std::string call =
      text("all_reduce({}, {})", x.dtype(), names.at(static_cast<int>(reduction)));
  // MPI's own extremes would lose NaN.
  if (reduction == Reduction::Max) return max(stack_of_ranks(x, call), 0);
  if (reduction == Reduction::Min) return min(stack_of_ranks(x, call), 0);
  const bool is_mean = reduction == Reduction::Mean;
  const Tensor terms = is_mean && !is_inexact(x.dtype()) ? cast(x, DType::Float32) : x;
  const Tensor total = sum_of_ranks(summable(terms, "all_reduce"), call);
  return cast(is_mean ? total / world_size() : total, terms.dtype());
}

Tensor broadcast(const Tensor& x, int root) {
  check_numbers(x, "broadcast");
  if (root < 0 || root >= world_size()) {
    fail<ArgumentError>("broadcast: there is no rank {} in a world of {}", root, world_size());
  }
  if (world_size() == 1) return x;
  const auto transpose = [root](const Tensor& cotangent, const std::string& call) {
    const Tensor total =
        cast(sum_of_ranks(summable(cotangent, "broadcast"), call), cotangent.dtype());
    return rank() == root ? total : zeros_of(type_of(total));
  };
  return exchanged({Exchange::Broadcast, root, text("broadcast(root {})", root)}, x, shape_of(x),
                   transpose);
}

Tensor all_gather(const Tensor& x, int64_t axis) {
  check_numbers(x, "all_gather");
  const int along = normalize_axis(axis, std::max(rank_of(x), 1), "all_gather");
  Tensor stacked = stack_of_ranks(x, text("all_gather(axis {})", along));
  if (rank_of(x) == 0) return stacked;
  Shape shape = shape_of(x);
  shape[along] = shape[along] * world_size();
  return reshape(moveaxis(stacked, 0, along), shape);
}

Tensor reduce_scatter(const Tensor& x, int64_t axis) {
  summable(x, "reduce_scatter");
  const int along = normalize_axis(axis, rank_of(x), "reduce_scatter");
  Shape shape = shape_of(x);
  if (!assume_equal(modulo(shape[along], world_size()), 0)) {
    fail<ArgumentError>("reduce_scatter: axis {} of {} does not divide among {} ranks", along,
                        type_of(x), world_size());
  }
  shape[along] = floor_divide(shape[along], world_size());
  shape.insert(shape.begin() + along, world_size());
  return own_share_of_sum(moveaxis(reshape(x, shape), along, 0),
                          text("reduce_scatter({}, axis {})", x.dtype(), along));
}

NamedTensors average_gradients(const NamedTensors& gradients, int64_t bucket_bytes) {
  if (bucket_bytes < 1) {
    fail<ArgumentError>("average_gradients: a bucket cannot have {} bytes", bucket_bytes);
  }
  std::vector<Bucket> buckets = fill_buckets(gradients, bucket_bytes);
  if (world_size() == 1) return gradients;
  for (Bucket& bucket : buckets) {
    const Request request{Exchange::Sum, 0, text("average_gradients({})", join(bucket.names))};
    bucket.ticket = add_step(start_name, request, bucket.gradients, {})[0];
  }
  NamedTensors means;
  for (const Bucket& bucket : buckets) {
    const Tensors sums =
        add_step(finish_name, {}, {bucket.ticket}, map_each(bucket.gradients, type_of));
    for (int n = 0; n < count(bucket.names); ++n) {
      const std::string& name = bucket.names[n];
      means.emplace(name, cast(sums[n + 1] / world_size(), gradients.at(name).dtype()));
    }
  }
  return means;
}

void barrier() {
  if (world_size() == 1) return;
  add_step(exchange_name, {Exchange::Meeting, 0, "barrier"}, {size_value(0)}, {});
}

}  // namespace plait::distributed
