#include "graph/known_values.h"
#include "graph/printer.h"
#include "ops/core/core.h"
#include "plait/types.h"
#include "trace/staging.h"

// Finds the length of a slice whose ends are known only when the program runs.

namespace plait {

using namespace ops;

namespace {

/// No end of a slice is written in more steps than this.
constexpr int deepest_formula = 12;

bool is_same_formula(const Tensor& left, const Tensor& right, int depth) {
  if (same(left, right)) return true;
  const Node& first = Node::of(left);
  const Node& second = Node::of(right);
  if (depth == deepest_formula || first.as<Input>() != nullptr || is_host_step(first) ||
      first.is_traced != second.is_traced || first.types.size() > 1 ||
      (!first.is_traced && first.as<Constant>() == nullptr)) {
    return false;
  }
  return describe(first) == describe(second) &&
         std::ranges::equal(first.inputs, second.inputs, [&](const Tensor& x, const Tensor& y) {
           return is_same_formula(x, y, depth + 1);
         });
}

/// A sum of multiples of integer tensors of one element.
struct SumOfMultiples {
  void add(const Tensor& value, const Expr& factor, int depth = 0) {
    if (const auto known = known_values(value)) {
      offset = offset + known->front() * factor;
    } else if (depth == deepest_formula || !add_operands(value, factor, depth + 1)) {
      const auto is_it = [&](const auto& term) { return is_same_formula(term.first, value, 0); };
      const auto found = std::ranges::find_if(terms, is_it);
      Expr& total = found != terms.end() ? found->second : terms.emplace_back(value, 0).second;
      total = total + factor;
    }
  }

  bool add_operands(const Tensor& value, const Expr& factor, int depth) {
    if (!value.is_traced()) return false;
    const Tensors& operands = Node::of(value).inputs;
    const bool is_widened =
        is_map(value, MapOp::Cast) && can_cast(operands[0].dtype(), value.dtype());
    if (is_widened || is_reshape(value)) {
      add(operands[0], factor, depth);
      return true;
    }
    if (is_map(value, MapOp::Add) || is_map(value, MapOp::Subtract)) {
      add(operands[0], factor, depth);
      add(operands[1], is_map(value, MapOp::Add) ? factor : -factor, depth);
      return true;
    }
    for (int side = 0; side < 2 && is_map(value, MapOp::Multiply); ++side) {
      if (const auto known = known_values(operands[side])) {
        add(operands[1 - side], factor * known->front(), depth);
        return true;
      }
    }
    return false;
  }

  Expr offset = 0;
  std::vector<std::pair<Tensor, Expr>> terms;
};

std::optional<Expr> known_distance(const Tensor& start, const Tensor& stop) {
  SumOfMultiples difference;
  difference.add(stop, 1);
  difference.add(start, -1);
  const auto cancels = [](const auto& term) { return term.second == 0; };
  if (!std::ranges::all_of(difference.terms, cancels)) return std::nullopt;
  return difference.offset;
}

Tensor end_of_slice(const Operand& end) {
  const Tensor integer = as_int64(end, "slice");
  if (rank_of(integer) == 0) return integer;
  fail<ArgumentError>("slice: an end must be one integer, not {}", type_of(integer));
}

}  // namespace

Subscript slice_between(const std::optional<Operand>& start, const std::optional<Operand>& stop,
                        int64_t step) {
  if (start && stop && !plain_integer(*start) && step != 0) {
    const Tensor first = end_of_slice(*start);
    const std::optional<Expr> distance = known_values(first) || with_known_inputs(first)
                                             ? std::nullopt
                                             : known_distance(first, end_of_slice(*stop));
    if (distance) {
      const Expr span = step > 0 ? *distance : -*distance;
      return DynamicSlice{first, ceil_divide(maximum(span, 0), std::abs(step)), step};
    }
  }
  const auto as_size = [](const std::optional<Operand>& end) -> std::optional<Size> {
    if (!end) return std::nullopt;
    if (const std::optional<Expr> plain = plain_integer(*end)) return *plain;
    return shape_from_tensor(flatten(end_of_slice(*end)))[0];
  };
  return Slice{as_size(start), as_size(stop), step};
}

}  // namespace plait
