#include "backends/ascend/choices.h"

#include "base/text.h"
#include "graph/printer.h"

namespace plait::ascend {
namespace {

/// The graph between `operands` and the node, on inputs of its own.
Function cut_out(const Node& node, const Tensors& operands) {
  const TensorSet ends(operands.begin(), operands.end());
  return trace(map_each(operands, type_of), [&](const Tensors& inputs) {
    Renaming inside;
    inside.set(operands, inputs);
    const auto is_end = [&](const Tensor& tensor) { return ends.contains(tensor); };
    for (const Node* member : topological_order(node.results(), is_end)) {
      inside.set(member->results(), member->with_inputs(inside(member->inputs)));
    }
    return inside(node.results());
  });
}

/// Gives all symbols one small value, if possible one at which the piece has work to do.
Sizes example_symbols(const Function& piece) {
  const Nodes nodes = topological_order(piece.outputs);
  int needed = 0;
  for (const Node* node : nodes) {
    for_each_expression(*node,
                        [&](const Expr& x) { needed = std::max(needed, symbols_needed(x)); });
  }
  Sizes symbols;
  const auto has_elements = [&](const Node* node) {
    const Sizes sizes = evaluate(node->types[0].shape, symbols);
    return std::ranges::all_of(sizes, [](int64_t size) { return size > 0; });
  };
  for (const int64_t value : {8, 64, 512}) {
    symbols.assign(needed, value);
    if (std::ranges::all_of(nodes, has_elements)) break;
  }
  return symbols;
}

std::string without_a_row(const Node& node) {
  if (is_map(node.result(), MapOp::Call)) return "it calls a registered scalar function";
  const DType dtype = node.inputs.empty() ? node.types[0].dtype : node.inputs[0].dtype();
  return text("no aclnn operator does this {} of {}", operation_name(node), dtype_name(dtype));
}

}  // namespace

std::optional<Recipe> Piece::recipe_for(const Node& node, const Row& row,
                                        const DeviceOptions& options) {
  Writer writer(options);
  // Only the primitives' recipes know what their result is for an empty operand.
  if (node.as<Composite>() != nullptr) {
    for (const Tensor& operand : node.inputs) writer.require_elements(shape_of(operand));
  }
  const Results results = row.write(writer, node);
  return results ? std::optional(std::move(writer).finish(*results, node.types)) : std::nullopt;
}

/// Readers come first, so that a node which all of them take into their own calls needs no row.
Choices Chooser::choose(const Function& function) {
  std::unordered_set<const Node*> stored;
  std::unordered_set<const Node*> on_cpu;
  const auto store = [&](const Tensors& tensors) {
    for (const Tensor& tensor : tensors) stored.insert(&Node::of(tensor));
  };
  const auto leave_to_cpu = [&](const Node& node) {
    for (const Tensor& x : node.inputs) (is_read_through(x) ? on_cpu : stored).insert(&Node::of(x));
  };
  store(function.outputs);
  Choices choices;
  const Nodes order = topological_order(function.outputs);
  for (const Node* node : Nodes(order.rbegin(), order.rend())) {
    if (on_cpu.contains(node)) leave_to_cpu(*node);
    if (!stored.contains(node) || node->as<Input>() != nullptr || node->as<Constant>() != nullptr) {
      continue;
    }
    if (is_host_step(*node)) {
      store(node->inputs);
      continue;
    }
    std::variant<Piece, std::string> choice = choose_row(*node);
    if (auto* piece = std::get_if<Piece>(&choice)) {
      store(piece->operands);
      choices.taken.emplace(node, std::move(*piece));
    } else {
      leave_to_cpu(*node);
      choices.refused.emplace_back(node, std::get<std::string>(choice));
    }
  }
  return choices;
}

std::variant<Piece, std::string> Chooser::choose_row(const Node& node) {
  const std::string name = operation_name(node);
  std::string refusal;
  for (int row = 0; row < count(table()); ++row) {
    if (table()[row].operation != name) continue;
    const std::optional<Recipe> recipe = Piece::recipe_for(node, table()[row], options_);
    if (!recipe) continue;
    if (barred_.contains(row)) {
      refusal = barred_.at(row);
      continue;
    }
    Piece piece{row, cut_out(node, recipe->operands), recipe->operands};
    const auto& [reason, constants] = verdict_on(piece);
    refusal = reason;
    if (!reason.empty()) continue;
    if (Node::is_set(constants)) {
      piece.operands.push_back(constants);
      piece.function.inputs.push_back(input("", type_of(constants)));
    }
    return piece;
  }
  return refusal.empty() ? without_a_row(node) : refusal;
}

/// The recipe is written again from the piece alone, as it will be for its step.
const Chooser::Verdict& Chooser::verdict_on(const Piece& piece) {
  const std::string key = text("{} {}", piece.row, print(piece.function, /*with_origins=*/false));
  if (const auto known = verdicts_.find(key); known != verdicts_.end()) return known->second;
  const Node& node = Node::of(piece.function.outputs[0]);
  const std::optional<Recipe> recipe = Piece::recipe_for(node, table()[piece.row], options_);
  Verdict verdict;
  try {
    if (!recipe || !std::ranges::equal(recipe->operands, piece.function.inputs, same)) {
      throw Declined(without_a_row(node));
    }
    recipe->rehearse(device_, example_symbols(piece.function));
    const std::vector<std::byte>& bytes = recipe->constants;
    if (!bytes.empty())
      verdict.constants = constant(Array::copy_of(DType::UInt8, {count(bytes)}, bytes));
  } catch (const Declined& declined) {
    verdict.refusal = declined.what();
  }
  return verdicts_.emplace(key, std::move(verdict)).first->second;
}

}  // namespace plait::ascend
