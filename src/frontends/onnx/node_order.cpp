#include <queue>
#include <set>
#include <unordered_map>

#include "base/containers.h"
#include "base/text.h"
#include "frontends/onnx/model_checks.h"

namespace plait::onnx {
namespace {

/// The producer of a value that no node makes.
constexpr int given_to_graph = -1;

std::unordered_map<std::string_view, int> find_producers(const GraphProto& graph) {
  std::unordered_map<std::string_view, int> producers;
  const auto define = [&](const std::string& name, int producer) {
    if (name.empty() || producers.emplace(name, producer).second) return;
    fail<FormatError>("the value {} is defined twice", quote(name));
  };
  for (const TensorInfo& input : graph.inputs) define(input.name, given_to_graph);
  for (const auto& initializer : graph.initializers) define(initializer.first, given_to_graph);
  for (int position = 0; position < count(graph.nodes); ++position) {
    for (const std::string& output : graph.nodes[position].outputs) define(output, position);
  }
  return producers;
}

/// For each node, the nodes that it reads from.
std::vector<std::vector<int>> find_dependencies(GraphProto& graph, bool may_capture) {
  const auto producers = find_producers(graph);
  std::set<std::string> captures;
  const auto producer_of = [&](const std::string& name, const NodeProto* reader) {
    if (const auto found = producers.find(name); found != producers.end()) return found->second;
    if (may_capture) {
      captures.insert(name);
      return given_to_graph;
    }
    if (reader == nullptr) fail<FormatError>("nothing produces the output {}", quote(name));
    fail<FormatError>("nothing produces the value {} (read by node {})", quote(name),
                      quote(reader->label()));
  };
  auto dependencies = map_each(graph.nodes, [&](const NodeProto& node) {
    std::vector<std::string> reads = node.inputs;
    for (const GraphProto* subgraph : subgraphs_of(node)) {
      reads = joined(std::move(reads), subgraph->captures);
    }
    std::erase(reads, "");
    std::vector<int> nodes =
        map_each(reads, [&](const std::string& name) { return producer_of(name, &node); });
    std::erase(nodes, given_to_graph);
    return nodes;
  });
  for (const TensorInfo& output : graph.outputs) producer_of(output.name, nullptr);
  graph.captures.assign(captures.begin(), captures.end());
  return dependencies;
}

/// Every node that still waits does so for another one, so following them must come round.
[[noreturn]] void fail_cycle(const GraphProto& graph,
                             const std::vector<std::vector<int>>& dependencies,
                             const std::vector<int>& waiting_for) {
  const auto is_waiting = [&](int node) { return waiting_for[node] > 0; };
  int node = 0;
  while (!is_waiting(node)) ++node;
  for (std::set<int> visited; visited.insert(node).second;) {
    node = *std::ranges::find_if(dependencies[node], is_waiting);
  }
  fail<FormatError>("the graph has a cycle through node {}", quote(graph.nodes[node].label()));
}

}  // namespace

void sort_nodes(GraphProto& graph, bool may_capture) {
  const std::vector<std::vector<int>> dependencies = find_dependencies(graph, may_capture);
  std::vector<int> waiting_for = map_each(dependencies, count<std::vector<int>>);
  std::vector<std::vector<int>> readers(graph.nodes.size());
  // The earliest ready node goes first, so a sorted graph keeps its order.
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int node = 0; node < count(graph.nodes); ++node) {
    for (const int dependency : dependencies[node]) readers[dependency].push_back(node);
    if (waiting_for[node] == 0) ready.push(node);
  }
  std::vector<int> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const int reader : readers[order.back()]) {
      if (--waiting_for[reader] == 0) ready.push(reader);
    }
  }
  if (order.size() < graph.nodes.size()) fail_cycle(graph, dependencies, waiting_for);
  graph.nodes = map_each(order, [&](int node) { return std::move(graph.nodes[node]); });
}

std::vector<const GraphProto*> subgraphs_of(const NodeProto& node) {
  std::vector<const GraphProto*> graphs;
  for (const auto& attribute : node.attributes) {
    const auto* graph = std::get_if<std::shared_ptr<const GraphProto>>(&attribute.second);
    if (graph != nullptr) graphs.push_back(graph->get());
  }
  return graphs;
}

}  // namespace plait::onnx
