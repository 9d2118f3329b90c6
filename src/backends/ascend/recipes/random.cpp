#include "backends/ascend/recipes/recipes.h"

// Draws from CANN's own generator, for those who ask for it. Plait's key is the seed, which the
// host has to fetch. Otherwise these composites are opened, and give the CPU's numbers.

namespace plait::ascend {
namespace {

/// The first two operands are the words of the key.
template <class Integer>
Late<Integer> seed_of(Writer& writer, const Node& node) {
  return [words = read_all(writer, part(node.inputs, 0, 2))](const Invocation& run) {
    const auto high = static_cast<uint64_t>(run.fetch(words[0]).integer());
    return static_cast<Integer>(high << 32 | run.fetch(words[1]).integer());
  };
}

}  // namespace

Results recipes::uniform(Writer& writer, const Node& node, decltype(aclnn::uniform) operation) {
  if (!writer.options.native_random) return std::nullopt;
  const View result = target(writer, node);
  writer.call(operation, result, 0.0, 1.0, seed_of<uint64_t>(writer, node), uint64_t{0});
  return Views{result};
}

Results recipes::normal(Writer& writer, const Node& node, decltype(aclnn::normal) operation) {
  if (!writer.options.native_random) return std::nullopt;
  const View result = target(writer, node);
  writer.call(operation, result, 0.0F, 1.0F, seed_of<int64_t>(writer, node), int64_t{0});
  return Views{result};
}

Results recipes::integers(Writer& writer, const Node& node, decltype(aclnn::random) operation) {
  if (!writer.options.native_random) return std::nullopt;
  const auto bound = [&](int n) -> Late<int64_t> {
    return [n, view = read(writer, node.inputs[2 + n])](const Invocation& run) {
      return run.fetch(view, /*example=*/n).integer();
    };
  };
  const View result = target(writer, node);
  writer.call(operation, result, bound(0), bound(1), seed_of<int64_t>(writer, node), int64_t{0});
  return Views{result};
}

/// The order of the mask's bits is CANN's own affair, so its backward operator unpacks them.
Results recipes::dropped(Writer& writer, const Node& node, decltype(aclnn::dropout) operation) {
  if (!writer.options.native_random) return std::nullopt;
  const Views all = read_all(writer, part(node.inputs, 2, 5));
  const Late<double> probability = [chance = all[1]](const Invocation& run) {
    return 1 - run.fetch(chance, /*example=*/0.5).real();
  };
  const View result = target(writer, node);
  const View bits =
      writer.temporary(DType::UInt8, {ceil_divide(element_count(result.sizes), 128) * 16});
  writer.call(operation, all[0], probability, /*is_training=*/true, seed_of<int64_t>(writer, node),
              int64_t{0}, result, bits);
  const View kept = target(writer, node);
  writer.call(aclnn::dropout_backward, like(writer, kept, 1), bits, /*scale=*/1.0, kept);
  return Views{result, compare(writer, aclnn::ne, kept, like(writer, kept, 0))};
}

}  // namespace plait::ascend
