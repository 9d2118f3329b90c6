#include "graph/printer.h"

#include <array>

#include "base/text.h"
#include "graph/known_values.h"
#include "graph/traversal.h"

namespace plait {
namespace {

std::string constant_text(const Node& node, const WeightNames& weight_names) {
  const Weight& weight = *node.as<Constant>()->weight;
  const Array& array = weight.array;
  if (array.size() > known_values_limit || array.dtype == DType::String) {
    return weight_names ? weight_names(node.result()) : text("weight {}", weight.serial);
  }
  return join(map_each(sequence(0, static_cast<int>(array.size())),
                       [&](int position) { return array.at(position); }));
}

std::string indented_text(const Function& function, const WeightNames& weight_names) {
  std::string nested = "\n";
  for (const char letter : print(function, false, weight_names)) {
    if (nested.back() == '\n') nested += "    ";
    nested += letter;
  }
  return nested;
}

std::string extern_text(const Extern& call) {
  std::string words = quote(call.name);
  for (const auto& [name, value] : call.attributes) {
    const auto written = Overloaded{[](const std::string& string) { return quote(string); },
                                    [](bool truth) { return text("{}", truth ? "true" : "false"); },
                                    [](int64_t number) { return text("{}", number); },
                                    [](double number) { return text("{:#}", number); }};
    words += text(", {} = {}", quote_unless_plain(name), std::visit(written, value));
  }
  return words;
}

std::string scatter_text(const Scatter& scatter) {
  const std::string place =
      text("{} along axes {}{}{}", join(scatter.indices), join(scatter.axes),
           scatter.is_checked ? " checked" : "", scatter.may_overwrite ? " overwriting" : "");
  return scatter.conditions.empty() ? place
                                    : text("{} if {} >= 0", place, join(scatter.conditions));
}

std::string attribute_text(const Node& node, const WeightNames& weight_names) {
  const auto nested_text = [&](const Function& inner) {
    return indented_text(inner, weight_names);
  };
  return std::visit(
      Overloaded{
          [](const Input& input) { return quote(input.name); },
          [&](const Constant&) { return constant_text(node, weight_names); },
          [](const Literal& literal) { return join(literal.values); },
          [](const Iota& iota) { return to_string(iota.value); },
          [](const Map& map) {
            if (map.op == MapOp::Table) return digest(map.function);
            return map.op == MapOp::Call ? quote(map.function) : "";
          },
          [](const Reindex& view) {
            if (view.conditions.empty()) return join(view.indices);
            return text("{} if {} >= 0", join(view.indices), join(view.conditions));
          },
          [](const Concat& concat) { return text("axis {}", concat.axis); },
          [](const Reduce& reduce) { return text("axes {}", join(reduce.axes)); },
          [](const Contract& contract) {
            const PackedLayout& layout = contract.layout;
            if (!layout.is_packed()) return text("in {}", contract.accumulator);
            return text("in {}, panels of {}x{}, blocks of {}", contract.accumulator,
                        layout.panel_width, layout.k_group, layout.block_size);
          },
          [](const Gather& gather) {
            return text("{} along axes {}", join(gather.indices), join(gather.axes));
          },
          [](const Scan& scan) { return text("axis {}", scan.axis); },
          [](const Scatter& scatter) { return scatter_text(scatter); },
          [](const Sort& sort) { return std::string(sort.descending ? "descending" : ""); },
          [](const Extern& call) { return extern_text(call); },
          [&](const Branch& branch) { return join(map_each(branch.cases, nested_text), ""); },
          [&](const While& loop) {
            return text("carries {}{}{}{}{}", loop.carried,
                        loop.bound ? text(", at most {} rounds", *loop.bound) : "",
                        loop.batch_axes ? text(", batch axes {}", join(*loop.batch_axes)) : "",
                        nested_text(loop.condition), nested_text(loop.body));
          },
          [](const Bind& bind) { return text("symbol {}", bind.symbol); },
          [&](const Composite& composite) {
            return composite.attributes.printed() +
                   join(map_each(composite.parts, nested_text), "");
          },
          [&](const Group& group) { return join(group.row_axes) + nested_text(group.body); },
      },
      node.operation);
}

}  // namespace

std::string to_string(Schedule schedule) {
  // The names are in the order of Schedule.
  constexpr std::array names{
      "rows", "contraction", "packed_product", "attention",  "paged_attention",
      "scan", "scatter",     "sort",           "fourier",    "tree_walk",
      "loop", "library",     "concat",         "interpreted"};
  static_assert(names.size() == static_cast<size_t>(Schedule::Interpreted) + 1);
  return names[static_cast<size_t>(schedule)];
}

std::string operation_name(const Node& node) {
  // The names are in the order of Operation.
  constexpr std::array kinds{"input",   "constant", "literal",   "iota",     "map",
                             "reindex", "concat",   "reduce",    "contract", "gather",
                             "scan",    "scatter",  "sort",      "extern",   "branch",
                             "while",   "bind",     "composite", "group"};
  static_assert(kinds.size() == std::variant_size_v<Operation>);
  if (const auto* map = node.as<Map>()) return to_string(map->op);
  if (const auto* composite = node.as<Composite>()) return composite->name;
  if (const auto* group = node.as<Group>()) return to_string(group->schedule);
  const char* kind = kinds[node.operation.index()];
  const std::optional<MapOp> op = combining_op(node);
  return op ? text("{}_{}", kind, *op) : kind;
}

std::string describe(const Node& node, const WeightNames& weight_names) {
  const std::string attributes = attribute_text(node, weight_names);
  return text("{} = {}{}", join(node.types), operation_name(node),
              attributes.empty() ? "" : "{" + attributes + "}");
}

std::string print(const Function& function, bool with_origins, const WeightNames& weight_names) {
  TensorMap<std::string> names;
  const auto list = [&](const Tensors& tensors) {
    return join(map_each(tensors, [&](const Tensor& tensor) { return names.at(tensor); }));
  };
  std::string lines;
  for (const Node* node : topological_order(joined(function.inputs, function.outputs))) {
    const Tensors results = node->results();
    for (const Tensor& result : results) names.emplace(result, text("%{}", names.size()));
    lines += text("{}: {}", list(results), describe(*node, weight_names));
    if (!node->inputs.empty()) lines += text("({})", list(node->inputs));
    if (with_origins && !node->origin.empty()) lines += "  // " + quote(node->origin);
    lines += '\n';
  }
  return lines + text("return {}\n", list(function.outputs));
}

}  // namespace plait
