#include "base/text.h"
#include "frontends/onnx/model_checks.h"

// The numbers are the field numbers of onnx.proto.

namespace plait::onnx {
namespace {

class LimitChecker {
 public:
  void skim_model(Message model) {
    model.for_each(7, [&](Message graph) { skim_graph(graph, 0); });
    model.for_each(25, [&](Message function) {
      function.for_each(7, [&](Message node) { skim_node(node, 0); });
      function.for_each(11, [&](Message attribute) { skim_attribute(attribute, 0); });
    });
  }

 private:
  void skim_graph(Message graph, int depth) {
    if (depth > nesting_limit) {
      fail<UnsupportedError>("subgraphs are nested past the limit of {} deep", nesting_limit);
    }
    graph.for_each(1, [&](Message node) { skim_node(node, depth); });
  }

  void skim_node(Message node, int depth) {
    if (++nodes_ > node_limit) {
      fail<UnsupportedError>("the model is past the limit of {} nodes", node_limit);
    }
    node.for_each(5, [&](Message attribute) { skim_attribute(attribute, depth); });
  }

  void skim_attribute(Message attribute, int depth) {
    attribute.for_each(6, [&](Message graph) { skim_graph(graph, depth + 1); });
  }

  int64_t nodes_ = 0;
};

}  // namespace

void check_limits(Message model) { LimitChecker().skim_model(model); }

}  // namespace plait::onnx
