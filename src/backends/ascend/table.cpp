#include "backends/ascend/choices.h"

namespace plait::ascend {
namespace {

using namespace recipes;

bool is_truth(DType dtype) { return dtype == DType::Bool; }
bool is_number(DType dtype) { return dtype != DType::Bool; }

/// A row compiles only if the recipe was written for an operator with this signature. With `takes`,
/// it fits only the nodes whose first operand has such a type.
template <class Callee>
Row row(std::string_view operation, Callee callee, Results (*recipe)(Writer&, const Node&, Callee),
        bool (*takes)(DType) = nullptr) {
  return {operation, callee.name, [=](Writer& writer, const Node& node) {
            const bool fits = takes == nullptr || takes(node.inputs[0].dtype());
            return fits ? recipe(writer, node, callee) : std::nullopt;
          }};
}

std::vector<Row> function_rows() {
  return {
      row("abs", aclnn::abs, unary),     row("negate", aclnn::neg, unary),
      row("exp", aclnn::exp, unary),     row("log", aclnn::log, unary),
      row("log1p", aclnn::log1p, unary), row("sqrt", aclnn::sqrt, unary),
      row("ceil", aclnn::ceil, unary),   row("floor", aclnn::floor, unary),
      row("round", aclnn::round, unary), row("sin", aclnn::sin, unary),
      row("cos", aclnn::cos, unary),     row("tan", aclnn::tan, unary),
      row("asin", aclnn::asin, unary),   row("acos", aclnn::acos, unary),
      row("atan", aclnn::atan, unary),   row("sinh", aclnn::sinh, unary),
      row("cosh", aclnn::cosh, unary),   row("tanh", aclnn::tanh, unary),
      row("asinh", aclnn::asinh, unary), row("acosh", aclnn::acosh, unary),
      row("atanh", aclnn::atanh, unary), row("sigmoid", aclnn::sigmoid, unary),
      row("erf", aclnn::erf, unary),     row("erfinv", aclnn::erfinv, unary),
      row("relu", aclnn::relu, unary),   row("cast", aclnn::cast, converted),
  };
}

std::vector<Row> arithmetic_rows() {
  return {
      row("add", aclnn::convolution, convolved_with_bias),
      row("add", aclnn::silu_backward, silu_slope),
      row("add", aclnn::leaky_relu_backward, leaky_slope),
      row("add", aclnn::add, scaled),
      row("subtract", aclnn::sub, scaled),
      row("multiply", aclnn::silu, gated),
      row("multiply", aclnn::sigmoid_backward, sigmoid_slope),
      row("multiply", aclnn::mul, binary),
      row("divide", aclnn::mean, averaged),
      row("divide", aclnn::div, binary, is_float),
      row("divide", aclnn::div_mod, truncating, is_integer),
      row("floor_divide", aclnn::floor_divide, flooring),
      row("power", aclnn::pow, binary, is_float),
      row("maximum", aclnn::maximum, binary, is_number),
      row("minimum", aclnn::minimum, binary, is_number),
      row("equal", aclnn::eq, binary),
      row("less", aclnn::gt, turned_around),
      row("less", aclnn::lt, binary),
      row("less_equal", aclnn::ge, turned_around),
      row("less_equal", aclnn::le, binary),
      row("not", aclnn::ne, unequal),
      row("not", aclnn::logical_not, unary, is_truth),
      row("not", aclnn::bitwise_not, unary, is_integer),
      row("and", aclnn::logical_and, binary, is_truth),
      row("and", aclnn::bitwise_and, binary, is_integer),
      row("or", aclnn::logical_or, binary, is_truth),
      row("or", aclnn::bitwise_or, binary, is_integer),
      row("xor", aclnn::logical_xor, binary, is_truth),
      row("xor", aclnn::bitwise_xor, binary, is_integer),
      row("select", aclnn::leaky_relu, leaky),
      row("select", aclnn::nan_to_num, made_finite),
      row("select", aclnn::triu, upper_triangle),
      row("select", aclnn::where, selected),
      row("reduce_add", aclnn::reduce_sum, summed),
      row("reduce_maximum", aclnn::amax, extreme),
      row("reduce_minimum", aclnn::amin, extreme),
      row("reduce_multiply", aclnn::prod, whole_product),
      row("reduce_multiply", aclnn::prod_dim, product),
      row("scan_add", aclnn::cumsum, running_sum),
      row("contract", aclnn::matmul, one_product),
      row("contract", aclnn::batch_matmul, batched_product),
  };
}

std::vector<Row> movement_rows() {
  return {
      row("reindex", aclnn::permute, permuted),
      row("reindex", aclnn::expand, expanded),
      row("reindex", aclnn::slice, sliced),
      row("reindex", aclnn::flip, reversed),
      {"reindex", aclnn::copy.name, stored},
      {"iota", aclnn::range.name, stored},
      {"literal", aclnn::fill.name, stored},
      row("concat", aclnn::stack, stacked),
      row("concat", aclnn::cat, concatenated),
      row("split", aclnn::split, split),
      row("gather", aclnn::embedding, table_rows),
      row("gather", aclnn::gather, gathered),
      row("gather", aclnn::index, indexed),
      row("scatter", aclnn::slice_assign, assigned_slice),
      row("scatter", aclnn::scatter, scattered),
      row("scatter", aclnn::index_put, put),
      row("scatter_add", aclnn::embedding_backward, summed_rows),
      row("scatter_add", aclnn::scatter, scattered),
      row("scatter_add", aclnn::index_put, put),
      row("scatter_multiply", aclnn::scatter, scattered),
      row("nonzero", aclnn::nonzero, true_positions),
      row("masked_select", aclnn::masked_select, chosen_elements),
      row("masked_scatter", aclnn::masked_scatter, replaced_elements),
  };
}

std::vector<Row> layer_rows() {
  return {
      row("convolution", aclnn::convolution, convolved),
      row("convolution_input", aclnn::convolution_backward, input_gradient),
      row("convolution_weight", aclnn::convolution_backward, weight_gradient),
      row("max_pool", aclnn::max_pool, maxima),
      row("max_pool_backward", aclnn::max_pool_backward, maxima_gradient),
      row("average_pool", aclnn::avg_pool, averages),
      row("average_pool_backward", aclnn::avg_pool_backward, averages_gradient),
      row("softmax", aclnn::softmax, recipes::softmax),
      row("softmax_backward", aclnn::softmax_backward, softmax_gradient),
      row("standardize", aclnn::layer_norm, standard_rows),
      row("standardize", aclnn::batch_norm, standard_channels),
      row("standardize_backward", aclnn::batch_norm_backward, standard_gradient),
      row("attention", aclnn::attention, attention),
      row("attention_backward", aclnn::attention_backward, attention_gradients),
      row("rotary_embedding", aclnn::rotary, rotated),
      row("uniform", aclnn::uniform, uniform),
      row("normal", aclnn::normal, normal),
      row("randint", aclnn::random, integers),
      row("dropout", aclnn::dropout, dropped),
  };
}

}  // namespace

const std::vector<Row>& table() {
  static const auto* const rows = new std::vector<Row>(
      joined(joined(function_rows(), arithmetic_rows()), joined(movement_rows(), layer_rows())));
  return *rows;
}

}  // namespace plait::ascend
