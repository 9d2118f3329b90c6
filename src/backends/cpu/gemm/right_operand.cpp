#include "backends/cpu/gemm/right_operand.h"

#include "kernel/elements.h"

namespace plait::cpu {
namespace {

using namespace kernel;

/// Field number `position` of the `fields` in each 32 bits.
Value bit_field(Value bytes, int position, int fields) {
  if (fields == 1) return bytes;
  const int bits = 32 / fields;
  if (is_signed_integer(bytes.dtype())) {
    return (bitcast(bytes, DType::Int32) << (32 - bits - position * bits)) >> (32 - bits);
  }
  const Value field = (bitcast(bytes, DType::UInt32) >> (position * bits)) & ((1 << bits) - 1);
  return bitcast(field, DType::Int32);
}

}  // namespace

int RightOperand::alignment() const {
  if (is_prepacked()) return layout_.k_group;
  const auto is_along_columns = [&](const Evaluator::Read& read) {
    return product_.space.is_contiguous(read.offset, product_.column, 1);
  };
  // Otherwise packing may take vectors along K.
  const auto reads = product_.evaluator.reads(tensor(), product_.right_indices());
  return std::ranges::all_of(reads, is_along_columns) ? product_.k_at_once
                                                      : product_.k_at_once * product_.tile.width;
}

int RightOperand::packed_row_length() const {
  return static_cast<int>(shape_of(tensor()).back().offset());
}

DType RightOperand::factor_type() const {
  if (product_.k_at_once == 1) return product_.form.accumulator;
  if (product_.takes_bfloat16_pairs()) return DType::UInt16;
  return product_.k_at_once == 2 ? DType::Int16 : DType::Int8;
}

int RightOperand::bytes_per_k() const {
  const DType dtype =
      is_prepacked() && !layout_.has_codes() ? tensor().dtype() : product_.form.accumulator;
  return product_.tile.width * byte_width(dtype);
}

void RightOperand::reserve(const BlockSizes& sizes, KernelWriter& writer) {
  sizes_ = sizes;
  if (is_prepacked() && !layout_.has_codes()) return;
  const int64_t k_block = align_up(sizes.k_block, product_.tile.width);
  panels_ = writer.reserve_scratch(product_.form.accumulator, (k_block + 1) * sizes.columns);
}

/// Panels are a row longer than they need be, so that they do not compete for sets of the cache.
Address RightOperand::scratch_row(Value panel, Value k) const {
  const int width = product_.tile.width;
  return {panels_,
          panel * (align_up(sizes_.k_block, width) + 1) + k * (width / product_.k_at_once)};
}

void RightOperand::start_k_block(const Block& block) {
  Builder& builder = product_.builder;
  const int width = product_.tile.width;
  if (!is_prepacked()) {
    pack(
        product_.space, product_.evaluator,
        {tensor(), product_.right_indices(), block.k, block.columns},
        product_.target.lanes(product_.form.accumulator), width,
        [&](Value k, Value column) -> Address {
          return {panels_, scratch_row(column & -width, k).offset + (column & (width - 1))};
        },
        product_.takes_bfloat16_pairs() ? PackedForm::BFloat16Pairs : PackedForm::Values);
  }
  if (!layout_.has_codes() || sizes_.rows.bounds().high < product_.tile.rows) return;
  builder.when(block.rows.count >= product_.tile.rows, [&] {
    builder.loop(builder.integer(0), block.columns.count, width, [&](Value panel) {
      decode(block, {panel}, {builder.integer(0), block.k.count},
             [&](Value k, const Values& rows) { builder.store(scratch_row(panel, k), rows[0]); });
    });
  });
}

/// Where a position of the K block lies in the packed weights.
Value RightOperand::packed_offset(const Block& block, Value panel, Value k) const {
  const Shape& shape = shape_of(tensor());
  const Expr matrix = flatten_index(joined(product_.batch, {0, 0, 0}), shape);
  const Value panel_start = (block.columns.first + panel) *
                            product_.space.value(shape.rbegin()[1]) *
                            (packed_row_length() / product_.tile.width);
  const int per_k = packed_row_length() / layout_.k_group;
  return product_.space.value(matrix) + panel_start + block.k.first * per_k + k * per_k;
}

Value RightOperand::packed_row(Value offset) const {
  const DType dtype = tensor().dtype();
  const Address address{product_.evaluator.pointer(tensor()), offset};
  const Value row = product_.builder.load({memory_type(dtype), packed_row_length()}, address);
  return product_.takes_bfloat16_pairs() ? row : from_memory(row, dtype);
}

/// A row of a panel of the zeros or of the scales.
Value RightOperand::parameter(int input, Value column, Value row) const {
  IndexSpace& space = product_.space;
  const Tensor& panels = product_.node.inputs[input];
  const Shape& shape = shape_of(panels);
  const Indices at = map_each(part(shape, count(shape) - 3, count(shape)),
                              [&](const Expr& extent) { return space.variable(extent); });
  space.bind(at[0], column / product_.tile.width);
  space.bind(at[1], row);
  Value found;
  space.for_one_vector(at[2], product_.builder.integer(0), product_.tile.width, [&] {
    found = product_.evaluator.element(panels, joined(product_.batch, at));
  });
  return convert(found, product_.form.accumulator);
}

void RightOperand::decode(const Block& block, const Values& panels, const KLoop& loop,
                          const KBody& body) {
  Builder& builder = product_.builder;
  const int fields = layout_.k_group;
  builder.loop_while_below(loop.begin, loop.end, [&](Value begin) {
    const Value number = (block.k.first + begin) / layout_.block_size;
    const Value end = at_most((number + 1) * layout_.block_size - block.k.first, loop.end);
    const auto parameters = [&](int input) {
      return map_each(panels, [&](Value panel) {
        return parameter(input, block.columns.first + panel, number);
      });
    };
    const Values zeros = parameters(PackedLayout::zero_points_input);
    const Values scales = parameters(PackedLayout::scales_input);
    builder.loop(begin, end, fields, [&](Value k) {
      if (loop.each_pass) loop.each_pass(k);
      for (int field = 0; field < fields; ++field) {
        body(k - loop.begin + field, map_each(sequence(0, count(panels)), [&](int n) {
               const Value bytes = packed_row(packed_offset(block, panels[n], k));
               const Value code =
                   convert(bit_field(bytes, field, fields), product_.form.accumulator);
               return apply_map(MapOp::Cast, {(code - zeros[n]) * scales[n]},
                                product_.node.types[0].dtype);
             }));
      }
    });
    return end;
  });
}

void RightOperand::for_each_k(const Block& block, const Tile& tile, const Values& panels,
                              const KLoop& loop, const KBody& body) {
  const bool is_in_scratch =
      !is_prepacked() || (layout_.has_codes() && tile.height == product_.tile.rows);
  if (!is_in_scratch && layout_.has_codes()) return decode(block, panels, loop, body);
  const Type type{product_.form.accumulator, product_.tile.width};
  for_each_k_unrolled(loop, [&](Value k) {
    if (is_in_scratch) {
      const Value row = product_.builder.reload(type, scratch_row(panels[0], k));
      return body(k - loop.begin, {bitcast(row, factor_type())});
    }
    body(k - loop.begin, map_each(panels, [&](Value panel) {
           return convert(packed_row(packed_offset(block, panel, k)), factor_type());
         }));
  });
}

/// The weights that come next lie right behind those of this block, and the tiles share
/// out fetching them, so that the memory bus is busy for as long as the multipliers are.
std::function<void(Value)> RightOperand::weight_prefetcher(const Block& block, const Tile& tile,
                                                           Value panel) {
  const int element_bytes = byte_width(tensor().dtype());
  const int row_bytes = packed_row_length() * element_bytes / layout_.k_group;
  const Value here = packed_offset(block, panel, product_.builder.integer(0)) * element_bytes;
  const Value ahead = product_.space.value(floor_divide(sizes_.columns, product_.tile.width)) *
                      block.k.count * row_bytes;
  const Value tiles = (block.rows.count + (product_.tile.rows - 1)) / product_.tile.rows;
  const Value bytes_per_tile = (tiles + (row_bytes - 1)) / at_least(tiles, 1);
  const Value number = (tile.in_block + (product_.tile.rows - 1)) / product_.tile.rows;
  const Value start = here + ahead + number * block.k.count * bytes_per_tile;
  const int pass_bytes = row_bytes * product_.k_per_pass();
  const int lines = std::max(pass_bytes / 2 / static_cast<int>(buffer_alignment), 1);
  return [=, this](Value k) {
    for (int line = 0; line < lines; ++line) {
      product_.builder.prefetch(product_.evaluator.pointer(tensor()),
                                start + k * bytes_per_tile + line * buffer_alignment);
    }
  };
}

}  // namespace plait::cpu
