#include "frontends/onnx/model_checks.h"

#include "frontends/onnx/operators.h"

namespace plait::onnx {

namespace {

/// Adds to `nodes` those that a graph or a function has in `field`, with those of their subgraphs.
/// The field numbers are those of onnx.proto.
void skim_nodes(Message owner, uint32_t field, int depth, int64_t& nodes) {
  if (depth > nesting_limit) {
    fail<UnsupportedError>("subgraphs are nested past the limit of {} deep", nesting_limit);
  }
  owner.for_each(field, [&](Message node) {
    if (++nodes > node_limit) {
      fail<UnsupportedError>("the model is past the limit of {} nodes", node_limit);
    }
    node.for_each(5, [&](Message attribute) {
      attribute.for_each(6, [&](Message graph) { skim_nodes(graph, 1, depth + 1, nodes); });
    });
  });
}

constexpr int names_per_operator = 5;

/// What a graph amounts to once its functions are expanded.
struct Extent {
  int64_t nodes = 0;
  int depth = 0;
};

class SupportChecker {
 public:
  explicit SupportChecker(const ModelProto& model) : model_(model) {}

  OperatorUse check() && {
    measure(model_.graph, model_.opsets, 0);
    return std::move(use_);
  }

 private:
  static void check_depth(int depth) {
    if (depth <= nesting_limit) return;
    fail<UnsupportedError>("subgraphs and functions are nested past the limit of {} deep",
                           nesting_limit);
  }

  /// Each graph is walked once, however often it is called.
  Extent measure(const GraphProto& graph, const Opsets& opsets, int depth) {
    check_depth(depth);
    if (const auto found = extents_.find(&graph); found != extents_.end()) return found->second;
    Extent extent{count(graph.nodes), 0};
    const auto include = [&](const GraphProto& inner, const Opsets& inner_opsets) {
      const Extent nested = measure(inner, inner_opsets, depth + 1);
      extent = {extent.nodes + nested.nodes, std::max(extent.depth, nested.depth + 1)};
      check_depth(depth + extent.depth);
      if (extent.nodes <= node_limit) return;
      fail<UnsupportedError>("with its functions expanded, the model is past the limit of {} nodes",
                             node_limit);
    };
    for (const NodeProto& node : graph.nodes) {
      const FunctionProto* function = model_.function_of(node);
      if (function != nullptr && !(opsets.contains(node.domain) && find_custom_operator(node))) {
        include(function->body, function->opsets.empty() ? model_.opsets : function->opsets);
      } else if (find_operator(node, opsets) == nullptr) {
        use_.unsupported[describe(node, opsets)].push_back(node.label());
      } else if (may_draw_numbers(node, opsets.at(node.domain))) {
        use_.draws_numbers = true;
      }
      ++use_.node_counts[full_name(node)];
      for (const GraphProto* subgraph : subgraphs_of(node)) include(*subgraph, opsets);
    }
    return extents_[&graph] = extent;
  }

  static std::string full_name(const NodeProto& node) {
    return node.domain.empty() ? node.type : node.domain + "." + node.type;
  }

  static std::string describe(const NodeProto& node, const Opsets& opsets) {
    const std::string name = quote(full_name(node));
    const auto version = opsets.find(node.domain);
    if (version == opsets.end()) return name + " (the model imports no opset for it)";
    const int64_t newest = newest_opset(node.domain);
    if (newest > 0 && (version->second < 1 || version->second > newest)) {
      return text("{} (opset {}, outside 1 to {})", name, version->second, newest);
    }
    return text("{} (opset {})", name, version->second);
  }

  const ModelProto& model_;
  OperatorUse use_;
  std::map<const GraphProto*, Extent> extents_;
};

}  // namespace

void check_limits(Message model) {
  int64_t nodes = 0;
  model.for_each(7, [&](Message graph) { skim_nodes(graph, 1, 0, nodes); });
  model.for_each(25, [&](Message function) {
    skim_nodes(function, 7, 0, nodes);
    function.for_each(11, [&](Message attribute) {
      attribute.for_each(6, [&](Message graph) { skim_nodes(graph, 1, 1, nodes); });
    });
  });
}

OperatorUse find_operator_use(const ModelProto& model) { return SupportChecker(model).check(); }

bool check_support(const ModelProto& model) {
  const OperatorUse use = find_operator_use(model);
  if (use.unsupported.empty()) return use.draws_numbers;
  std::string message = "the model uses operators that are not supported:";
  for (const auto& [description, nodes] : use.unsupported) {
    const int shown = std::min(count(nodes), names_per_operator);
    message += text("\n  {} at {}", description, join(map_each(part(nodes, 0, shown), quote)));
    if (shown < count(nodes)) message += text(" and {} more", count(nodes) - shown);
  }
  if (message.find("\"com.microsoft.nchwc.") != std::string::npos) {
    message +=
        "\nONNX Runtime saved it in the layout of one CPU: load the original, or save it "
        "at the level ORT_ENABLE_EXTENDED";
  }
  throw UnsupportedError(message);
}

}  // namespace plait::onnx
