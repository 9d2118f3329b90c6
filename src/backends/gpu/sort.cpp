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

// A merge sort in which each entry has a thread, and finds its own place: in its first run by
// counting the entries that precede it, and in each merge by a binary search of the other run.

namespace {

constexpr int first_run_bits = 6;
constexpr int first_run = 1 << first_run_bits;

/// Two copies of the keys and of the positions, which the rounds read and write in turn.
struct MergeMemory {
  Expr keys;
  Expr positions;
};

class SortingStage : public StageWriter {
 public:
  SortingStage(const Request& request, const Target& gpu, const Ordering& ordering,
               const MergeMemory& memory)
      : StageWriter(request, gpu),
        ordering_(ordering),
        keys_(scratch(memory.keys)),
        positions_(scratch(memory.positions)),
        length_(space.value(ordering.length)) {}

  void write_runs() {
    for_each_entry([&](Value line, Value position) {
      const Value key = ordering_.key(*this, line, position);
      const Value start = position & -first_run;
      const Value place = builder.variable(start);
      builder.loop(start, at_most(start + first_run, length_), 1, [&](Value other) {
        const Value is_before = precedes(ordering_.key(*this, line, other), key, other < position);
        builder.write(place, builder.read(place) + convert(is_before, DType::Int64));
      });
      put({line, builder.read(place), key, position}, builder.integer(first_run),
          builder.integer(0));
    });
  }

  void write_merge() {
    const Value round = builder.pure(Opcode::Repetition, {});
    const Value run = builder.integer(first_run) << round;
    for_each_entry([&](Value line, Value at) {
      const Value source = start_of(line, round & 1);
      const Value key = builder.reload({ordering_.key_type}, {keys_, source + at});
      const Value other = (at & -run) ^ run;
      const Value others = at_most(length_ - other, run);
      const Value passed = builder.variable(builder.integer(0));
      builder.loop(round + (first_run_bits + 1), [&](Value halvings) {
        const Value probe = builder.read(passed) + (run >> halvings);
        const Value is_there = others >= probe;
        const Value rival =
            builder.reload({ordering_.key_type}, {keys_, source + other + probe - 1}, is_there);
        builder.write(passed, select(is_there & precedes(rival, key, other < at), probe,
                                     builder.read(passed)));
      });
      const Value position = builder.reload({}, {positions_, source + at});
      put({line, (at & (run ^ -1)) + builder.read(passed), key, position}, run * 2,
          (round & 1) ^ 1);
    });
  }

 private:
  static Value precedes(Value key, Value other, Value wins_ties) {
    return (key < other) | (equal(key, other) & wins_ties);
  }

  void for_each_entry(const std::function<void(Value line, Value position)>& body) {
    const Expr line = space.variable(ordering_.lines);
    const Expr position = space.variable(ordering_.length);
    for_each_item(ordering_.lines * ordering_.length, [&](Value item) {
      space.bind_all({line, position}, item);
      body(space.value(line), space.value(position));
    });
  }

  Value start_of(Value line, Value copy) {
    return (copy * space.value(ordering_.lines) + line) * length_;
  }

  /// The entry is in a sorted run of this length now.
  void put(const Ordering::Placed& entry, Value run, Value copy) {
    const Value is_done = run >= length_;
    builder.when(is_done, [&] { ordering_.deliver(*this, entry); });
    builder.when(!is_done, [&] {
      const Value place = start_of(entry.line, copy) + entry.place;
      builder.store({keys_, place}, entry.key);
      builder.store({positions_, place}, entry.position);
    });
  }

  const Ordering& ordering_;
  const Value keys_;
  const Value positions_;
  const Value length_;
};

}  // namespace

void add_sorting_stages(const Request& request, const Target& target, const Ordering& ordering,
                        KernelStages& program) {
  const Expr merges = flag_of(ordering.length - first_run);
  const Expr room = merges * ordering.lines * ordering.length * 2;
  const MergeMemory memory{program.reserve_scratch(ordering.key_type, room),
                           program.reserve_scratch(DType::Int64, room)};
  SortingStage runs(request, target, ordering, memory);
  runs.write_runs();
  runs.finish(program);
  if (merges == 0) return;
  SortingStage merge(request, target, ordering, memory);
  merge.write_merge();
  merge.finish(program, merges);
  program.stages.back().doubles_up_to = ceil_divide(ordering.length, first_run);
}

}  // namespace plait::gpu
