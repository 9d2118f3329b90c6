#include "backends/cpu/gemm/bfloat16_pairs.h"

namespace plait::cpu {
namespace {

using namespace kernel;

/// Finds the least magnitude other than zero among vectors of the bits of bfloat16.
class LeastMagnitude {
 public:
  LeastMagnitude(Builder& builder, int lanes)
      : builder_(builder),
        least_(builder.variable(builder.splat(0xffff, {DType::UInt16, lanes}))) {}

  /// Subtracting 1 makes zero the largest number. Only the last step waits for the previous call.
  void add(const Values& vectors) {
    Value least = (vectors[0] & 0x7fff) - 1;
    for (const Value bits : part(vectors, 1)) least = at_most(least, (bits & 0x7fff) - 1);
    builder_.write(least_, at_most(builder_.read(least_), least));
  }

  /// A bfloat16 of at least 2^-56 is a multiple of 2^-63, so products of two such, and their sums,
  /// are multiples of the least normal number.
  Value is_tiny() {
    constexpr int least_safe = (127 - 56) << 7;
    return any(builder_.read(least_) < least_safe - 1);
  }

 private:
  Builder& builder_;
  Value least_;
};

}  // namespace

Value has_tiny_element(const Product& product, LeftOperand& left, const Block& block,
                       const Tile& tile) {
  Builder& builder = product.builder;
  const Type type{DType::UInt16, product.target.lanes(DType::UInt16)};
  const Value lanes = builder.pure(Opcode::LaneNumbers, {DType::Int32, type.lanes});
  LeastMagnitude least(builder, type.lanes);
  left.for_each_run(block, tile, [&](Value, Value k_count, const LeftOperand::Locator& place) {
    builder.loop(builder.integer(0), k_count, type.lanes, [&](Value k) {
      const Value in_run = lanes < convert(k_count - k, DType::Int32);
      least.add(map_each(sequence(0, tile.height),
                         [&](int row) { return builder.reload(type, place(row, k), in_run); }));
    });
  });
  return least.is_tiny();
}

Value has_tiny_element(const Product& product, RightOperand& right, const Block& block) {
  Builder& builder = product.builder;
  const Value zero = builder.integer(0);
  LeastMagnitude least(builder, 2 * product.tile.width);
  builder.loop(zero, block.columns.count, product.tile.width, [&](Value panel) {
    right.for_each_k(block, {}, {panel}, {zero, block.k.count, true, 2, 2},
                     [&](Value, const Values& rows) { least.add(rows); });
  });
  return least.is_tiny();
}

Value multiply_add_pairs(Value left, Value right, Value sums) {
  const auto first = [](Value pairs) {
    return bitcast(bitcast(pairs, DType::UInt32) << 16, DType::Float32);
  };
  const auto second = [](Value pairs) {
    return bitcast(bitcast(pairs, DType::UInt32) & 0xffff0000U, DType::Float32);
  };
  return multiply_add(first(left), first(right), multiply_add(second(left), second(right), sums));
}

}  // namespace plait::cpu
