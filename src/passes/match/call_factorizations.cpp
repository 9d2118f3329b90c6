#include "graph/control_flow.h"
#include "ops/linalg/factorizations.h"
#include "passes/passes.h"

// A large Cholesky factorisation or triangular solve is halved again and again. Nearly all of its
// work is then in Plait's own matrix products, which use all threads and the widest vectors, and
// only the blocks on the diagonal are left to the library.

namespace plait {
namespace {

using namespace ops;

/// Up to this order, a kernel that unrolls the definition is faster than a call.
constexpr int64_t largest_generated_order = 8;
/// A matrix whose order is not known is halved this often.
constexpr int open_halvings = 3;

/// Where to divide a matrix, if anywhere.
std::optional<Expr> dividing_row(const Expr& order, const Factorization& how, int depth) {
  if (!order.constant()) {
    return how.is_large && depth < open_halvings ? std::optional(floor_divide(order, 2))
                                                 : std::nullopt;
  }
  // Round sizes fill the products' tiles, and let more of the products share a kernel.
  constexpr int64_t unit = 64;
  if (order.offset() <= largest_factored_block) return std::nullopt;
  return ceil_divide(order, 2 * unit) * unit;
}

Tensor solve_by_blocks(const Tensor& a, const Tensor& b, const Factorization& how, int depth) {
  const Expr& order = rows_of(a);
  const std::optional<Expr> middle = dividing_row(order, how, depth);
  if (!middle) return call_routine(triangular_solve_name, {a, b}, {type_of(b)}, how)[0];
  std::array<std::pair<Expr, Expr>, 2> halves{{{0, *middle}, {*middle, order}}};
  if (how.is_upper) std::swap(halves[0], halves[1]);
  const auto rows = [&](const Tensor& x, int half) {
    return row_range(x, halves[half].first, halves[half].second);
  };
  const auto block = [&](int down, int across) {
    return column_range(rows(a, down), halves[across].first, halves[across].second);
  };
  const Tensor first = solve_by_blocks(block(0, 0), rows(b, 0), how, depth + 1);
  const Tensor rest = rows(b, 1) - matmul(block(1, 0), first);
  const Tensor second = solve_by_blocks(block(1, 1), rest, how, depth + 1);
  return concat_pieces(how.is_upper ? Tensors{second, first} : Tensors{first, second},
                       rank_of(b) - 2);
}

Tensor cholesky_by_blocks(const Tensor& x, const Factorization& how, int depth) {
  const Expr& order = rows_of(x);
  const std::optional<Expr> middle = dividing_row(order, how, depth);
  if (!middle) return call_routine(cholesky_name, {x}, {type_of(x)})[0];
  const Tensor lower_rows = row_range(x, *middle, order);
  const Tensor first =
      cholesky_by_blocks(column_range(row_range(x, 0, *middle), 0, *middle), how, depth + 1);
  const Tensor beside =
      solve_by_blocks(first, adjoint(column_range(lower_rows, 0, *middle)), how, depth + 1);
  const Tensor rest = column_range(lower_rows, *middle, order) - matmul(adjoint(beside), beside);
  const Tensor second = cholesky_by_blocks(rest, how, depth + 1);
  const int last = rank_of(x) - 1;
  return concat_pieces({concat_pieces({first, zeros_of(type_of(beside))}, last),
                        concat_pieces({adjoint(beside), second}, last)},
                       last - 1);
}

bool is_for_library(const Node* node, bool only_large) {
  constexpr std::array names{cholesky_name, triangular_solve_name, lu_name, qr_name};
  const auto* whole = node->as<Composite>();
  if (whole == nullptr || !contains(names, whole->name)) return false;
  const Expr order = maximum(rows_of(node->inputs[0]), columns_of(node->inputs[0]));
  if (!only_large) return order.bounds().high > largest_generated_order;
  return order.bounds().low > largest_factored_block ||
         attributes_of<Factorization>(*node).is_large;
}

}  // namespace

Function call_factorizations(const Function& function, bool only_large) {
  const auto is_called = [&](const Node* node) { return is_for_library(node, only_large); };
  return rewrite(function,
                 [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
                   const auto* whole = node.as<Composite>();
                   if (whole == nullptr) return std::nullopt;
                   const Tensors operands = renamed(node.inputs);
                   if (!is_called(&node)) {
                     if (std::ranges::none_of(nodes_within(whole->body), is_called)) {
                       return std::nullopt;
                     }
                     return call(call_factorizations(whole->body, only_large), operands);
                   }
                   const auto& how = attributes_of<Factorization>(node);
                   if (whole->name == cholesky_name) {
                     return Tensors{all_nan_if_failed(cholesky_by_blocks(operands[0], how, 0))};
                   }
                   if (whole->name != triangular_solve_name) {
                     return call_routine(whole->name, operands, node.types, how);
                   }
                   return Tensors{solve_by_blocks(operands[0], operands[1], how, 0)};
                 });
}

}  // namespace plait
