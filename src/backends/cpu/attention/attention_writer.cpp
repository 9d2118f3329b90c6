#include "backends/cpu/attention/attention_writer.h"

#include "graph/traversal.h"

namespace plait::cpu {

AttentionWriter::AttentionWriter(KernelWriter& output, int first_extra)
    : kernel_(output),
      target_(output.target_),
      threads_(output.threads_),
      builder_(output.builder_),
      space_(output.space_),
      evaluator_(output.evaluator_),
      node_(Node::of(output.body_.outputs[0])),
      tile_(TileShape::of(target_, arithmetic_type(node_.types[0].dtype))),
      type_{arithmetic_type(node_.types[0].dtype), tile_.width},
      batch_(part(identity_indices(node_.types[0].shape), 0, count(node_.types[0].shape) - 2)),
      queries_(shape_of(node_.inputs[0]).rbegin()[1]),
      depth_(shape_of(node_.inputs[0]).back()),
      keys_(shape_of(node_.inputs[1]).back()),
      width_(shape_of(node_.inputs[2]).back()),
      query_(space_.variable(queries_)),
      step_(space_.variable(depth_)),
      key_(space_.variable(keys_)),
      feature_(space_.variable(width_)),
      score_arguments_(joined({node_.as<Composite>()->parts[0].inputs[0]},
                              part(node_.inputs, first_extra, count(node_.inputs)))),
      scores_(plait::call(node_.as<Composite>()->parts[0], score_arguments_)[0]) {}

void AttentionWriter::poll_after_many_keys(Value done) {
  constexpr int64_t many = 1024;
  if (keys_.bounds().high > many) builder_.rarely(done > many, [&] { builder_.poll(); });
}

}  // namespace plait::cpu
