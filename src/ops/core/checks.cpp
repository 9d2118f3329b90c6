#include "graph/known_values.h"
#include "ops/core/core.h"
#include "runtime/builtins/externs.h"
#include "trace/staging.h"

namespace plait::ops {
namespace {

void add_check(const Tensor& truth, std::string_view message, Attributes attributes) {
  if (const auto known = known_values(truth); known && known->front() == 1) return;
  register_requirement_function();
  const std::string& origin = Node::of(truth).origin;
  attributes["message"] =
      origin.empty() ? std::string(message) : text("{} (node {})", message, quote(origin));
  attributes[std::string(effect_mark)] = int64_t{1};
  add_effect(
      Node::make(Extern{std::string(require_truth), attributes}, {truth}, {{DType::Int64, {}}})[0]);
}

}  // namespace

void refuse_type(std::string_view name, DType dtype) {
  fail<ArgumentError>("{}: not defined for {}", name, dtype_name(dtype));
}

void check_floats(const Tensor& x, std::string_view name) {
  if (!is_float(x.dtype())) fail<ArgumentError>("{}: expected floats, got {}", name, type_of(x));
}

void check_shape(const Tensor& x, const Shape& shape, std::string_view name,
                 std::string_view what) {
  if (std::ranges::equal(shape_of(x), shape, assume_equal)) return;
  fail<ArgumentError>("{}: expected the {} to have the shape [{}], got {}", name, what, join(shape),
                      type_of(x));
}

Tensor as_truth(const Tensor& condition, std::string_view name) {
  if (condition.dtype() != DType::Bool || !assume_equal(element_count(shape_of(condition)), 1)) {
    fail<ArgumentError>("{}: the condition must be one bool, not {}", name, type_of(condition));
  }
  return reshape(condition, {});
}

Tensor with_shape(const Tensor& x, const Shape& shape, std::string_view name,
                  std::string_view what) {
  check_shape(x, shape, name, what);
  return reindex(x, shape, identity_indices(shape));
}

void require(const Tensor& truth, std::string_view message) { add_check(truth, message, {}); }

void require_assumed(const Tensor& truth, std::string_view message) {
  add_check(truth, message, {{std::string(assumption_mark), int64_t{1}}});
}

}  // namespace plait::ops
