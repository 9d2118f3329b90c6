#include "backends/cpu/gemm/packing.h"

namespace plait::cpu {
namespace {

using namespace kernel;

/// A bfloat16 is the upper half of the float32 that has its value.
Value upper_half(Value single) { return bitcast(single, DType::UInt32) >> 16; }

struct Packer {
  int rows_per_element() const { return form == PackedForm::BFloat16Pairs ? 2 : 1; }

  void store(Value row, Value column, Value vector) const {
    const bool narrows = form == PackedForm::BFloat16;
    space.builder().store(place(row, column),
                          narrows ? convert(upper_half(vector), DType::UInt16) : vector);
  }

  int contiguous_reads(const Stretch& along, int lanes) const {
    return static_cast<int>(std::ranges::count_if(reads, [&](const Evaluator::Read& read) {
      return space.is_contiguous(read.offset, along.variable, lanes);
    }));
  }

  /// The loop along the vectors is the inner one, unless it takes divisions to place their lanes.
  void for_each(const Stretch& along, Value along_end, int lanes, Value across_end, int group,
                const std::function<void(Value along, Value across)>& body) const {
    Builder& builder = space.builder();
    const Value zero = builder.integer(0);
    const auto at_vector = [&](Value start, const IndexSpace::Body& inside) {
      const Value within =
          along_end.id == along.count.id ? start : at_most(start, (along.count - 1) & -lanes);
      space.for_one_vector(along.variable, along.first + within, lanes, inside);
    };
    const auto is_linear = [&](const Evaluator::Read& read) {
      return along.variable.constant() || stride_of(read.offset, along.variable.atom()->id);
    };
    if (std::ranges::all_of(reads, is_linear)) {
      builder.loop(zero, across_end, group, [&](Value across) {
        builder.loop(zero, along_end, lanes,
                     [&](Value start) { at_vector(start, [&] { body(start, across); }); });
      });
      return;
    }
    builder.loop(zero, along_end, lanes, [&](Value start) {
      at_vector(start, [&] {
        builder.loop(zero, across_end, group, [&](Value across) { body(start, across); });
      });
    });
  }

  Value vector_at(const Stretch& across, Value position, int lanes) const {
    space.bind(across.variable, across.first + position);
    return broadcast(evaluator.element(patch.source, patch.indices), lanes);
  }

  Value filled_columns() const { return (patch.columns.count + (width - 1)) & -width; }

  void copy(int lanes) const {
    for_each(patch.columns, lanes == width ? patch.columns.count : filled_columns(), lanes,
             patch.rows.count, rows_per_element(), [&](Value column, Value row) {
               const Value vector = vector_at(patch.rows, row, lanes);
               if (rows_per_element() == 1) return store(row, column, vector);
               const Value next = vector_at(patch.rows, row + 1, lanes);
               store(row, column, upper_half(vector) | (upper_half(next) << 16));
             });
  }

  void copy_transposed(int side) const {
    const int lanes = side * rows_per_element();
    const auto read = [&](Value column) {
      const Value vector =
          vector_at(patch.columns, at_most(column, patch.columns.count - 1), lanes);
      return lanes == side ? vector
                           : bitcast(convert(upper_half(vector), DType::UInt16), DType::UInt32);
    };
    for_each(patch.rows, patch.rows.count, lanes, filled_columns(), side,
             [&](Value row, Value column) {
               const Values square =
                   transpose(map_each(sequence(0, side), [&](int n) { return read(column + n); }));
               for (int n = 0; n < side; ++n)
                 store(row + n * rows_per_element(), column, square[n]);
             });
  }

  IndexSpace& space;
  Evaluator& evaluator;
  const Patch& patch;
  int width;
  const Placing& place;
  PackedForm form;
  std::vector<Evaluator::Read> reads = evaluator.reads(patch.source, patch.indices);
};

}  // namespace

void pack(IndexSpace& space, Evaluator& evaluator, const Patch& patch, int side, int width,
          const Placing& place, PackedForm form) {
  const Packer packer{space, evaluator, patch, width, place, form};
  const int along_columns = packer.contiguous_reads(patch.columns, side);
  if (packer.contiguous_reads(patch.rows, side) > along_columns) {
    return packer.copy_transposed(side);
  }
  packer.copy(packer.contiguous_reads(patch.columns, width) < along_columns ? side : width);
}

void prefetch(IndexSpace& space, Evaluator& evaluator, const Patch& patch, Value share,
              Value shares) {
  Builder& builder = space.builder();
  for (const Evaluator::Read& read : evaluator.reads(patch.source, patch.indices)) {
    const auto stride = [&](const Stretch& side) {
      return side.variable.constant() ? std::nullopt
                                      : stride_of(read.offset, side.variable.atom()->id);
    };
    const Stretch& along = stride(patch.rows) == 1 ? patch.rows : patch.columns;
    const Stretch& across = stride(patch.rows) == 1 ? patch.columns : patch.rows;
    if (stride(along) != 1 || !stride(across)) continue;
    const Value runs = (across.count + shares - 1) / at_least(shares, 1);
    const int64_t line = buffer_alignment / byte_width(read.input.dtype());
    builder.loop(share * runs, at_most(share * runs + runs, across.count), 1, [&](Value run) {
      space.bind(across.variable, across.first + run);
      builder.loop(builder.integer(0), along.count, line, [&](Value position) {
        space.bind(along.variable, along.first + position);
        evaluator.prefetch(read);
      });
    });
  }
}

}  // namespace plait::cpu
