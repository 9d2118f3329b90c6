#include "backends/gpu/ordering.h"
#include "backends/gpu/schedules.h"
#include "graph/rows.h"

// Sorts by keys that put the elements of any type in the order of unsigned integers.

namespace plait::gpu {
namespace {

using namespace kernel;

Value sorting_key(Value element, DType key_type) {
  const Value top = element.builder->constant(Scalar::from_integer(1, key_type))
                    << (bit_width(key_type) - 1);
  if (!is_float(element.dtype())) {
    const Value bits = convert(element, key_type);
    return is_signed_integer(element.dtype()) ? bits ^ top : bits;
  }
  // Both zeros get one key.
  const Value magnitude = bitcast(unary(Opcode::Abs, element), key_type);
  return select(is_nan(element), top | (top - 1),
                select(element < 0, top - magnitude, top + magnitude));
}

}  // namespace

KernelStages schedule_sort(const Request& request, const Target& target) {
  const Tensor& result = request.group.body.outputs[0];
  const Indices at = identity_indices(shape_of(result));
  const Indices lines = part(at, 0, count(at) - 1);
  const auto bind = [&](StageWriter& stage, Value line, Value position) {
    stage.space.bind_all(lines, line);
    stage.space.bind(at.back(), position);
  };
  const DType key_type = byte_width(input_of(result).dtype()) > 4 ? DType::UInt64 : DType::UInt32;
  const auto key = [&](StageWriter& stage, Value line, Value position) {
    bind(stage, line, position);
    const Value ascending = sorting_key(stage.evaluator.element(input_of(result), at), key_type);
    return as<Sort>(result)->descending ? ascending ^ -1 : ascending;
  };
  const auto deliver = [&](StageWriter& stage, const Ordering::Placed& entry) {
    bind(stage, entry.line, entry.place);
    stage.evaluator.store(0, at, entry.position);
  };
  KernelStages program;
  add_sorting_stages(
      request, target,
      {element_count(extents_of(lines)), shape_of(result).back(), key_type, key, deliver}, program);
  return program;
}

}  // namespace plait::gpu
