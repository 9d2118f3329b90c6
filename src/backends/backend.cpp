#include "backends/backend.h"

#include "base/containers.h"

namespace plait {

std::vector<int> buffers_of_call(const Group& group) {
  const Node& node = Node::of(group.body.outputs[0]);
  const Tensors buffers = joined(group.body.inputs, node.results());
  TensorMap<int> numbers;
  for (int n = 0; n < count(buffers); ++n) numbers.emplace(buffers[n], n);
  return map_each(joined(node.inputs, node.results()),
                  [&](const Tensor& tensor) { return numbers.at(tensor); });
}

}  // namespace plait
