#include "backends/cpu/schedules.h"
#include "backends/cpu/whole_loops/loop_values.h"
#include "graph/primitives.h"

// The control flow of a loop's kernel. A task runs all rounds for one vector of the batch.

namespace plait::cpu {
namespace {

using namespace kernel;

constexpr int64_t rounds_between_polls = 1 << 14;
/// A task of fewer operations than this takes less than a millisecond.
constexpr double short_task_time = 1e6;

LoopNest nest_of(const Node& loop) {
  LoopNest nest(loop);
  const std::vector<int>& axes = loop.as<While>()->batch_axes.value();
  // The results that have the batch axis come first, since they say how large the batch is.
  for (const bool is_batched : {true, false}) {
    for (int n = 0; n < count(axes); ++n) {
      if ((axes[n] != no_axis) == is_batched) nest.batch_along(n, axes[n]);
    }
  }
  return nest;
}

bool has_known_length(const Node* node) {
  const auto* loop = node->as<While>();
  return loop == nullptr || (loop->bound && loop->bound->constant());
}

class LoopWriter : KernelWriter {
 public:
  LoopWriter(const Request& request, const Target& target)
      : KernelWriter(request, target),
        request_(request),
        nest_(nest_of(Node::of(body_.outputs[0]))),
        cost_(estimate_cost(nest_).value()),
        lanes_(batch_lanes(nest_, cost_, target)),
        position_(space_.variable(nest_.batch())),
        values_(nest_, space_, evaluator_, position_),
        is_long_(cost_.time > short_task_time ||
                 !std::ranges::all_of(nodes_within(body_), has_known_length)) {}

  ScheduledKernel write() {
    builder_.stop_at_failed_checks();
    rounds_to_poll_ = builder_.variable(builder_.integer(rounds_between_polls));
    // An empty batch has a task too, for the results that lack its axis.
    const Expr vector = space_.variable(maximum(ceil_divide(nest_.batch(), lanes_), 1));
    for_each_task({vector}, [&] {
      const Value first = space_.value(vector * lanes_);
      is_first_task_ = equal(first, 0);
      write_vector(first);
    });
    // Unless the loop is counted, nothing says how much work it does.
    const While& loop = *nest_.loop().as<While>();
    const Expr rounds = is_counted(loop) ? loop.bound.value() : 0;
    const auto each = static_cast<int64_t>(std::min(cost_.round_time, 1e9));
    ScheduledKernel scheduled = finish(nest_.batch() * rounds * each);
    scheduled.launch.has_long_tasks = is_long_;
    return scheduled;
  }

 private:
  /// Masks slow loads and stores down, so whole vectors have code of their own if that is short.
  void write_vector(Value first) {
    const auto with_mask = [&](bool is_partial) {
      space_.with_lanes(position_, first, lanes_, is_partial, [&] { write_task(); });
    };
    const Expr& batch = nest_.batch();
    if (batch.constant() && batch.offset() > 0 && batch.offset() % lanes_ == 0) {
      return with_mask(false);
    }
    constexpr double longest_repeated_code = 600;
    if (batch.bounds().high < lanes_ || cost_.size > longest_repeated_code) return with_mask(true);
    const Value is_partial = space_.value(batch) - first < lanes_;
    builder_.when(!is_partial, [&] { with_mask(false); });
    builder_.when(is_partial, [&] { with_mask(true); });
  }

  void write_task() {
    const Node& node = nest_.loop();
    // Fusion may have put work on single numbers into this kernel, which no round should repeat.
    for (const Tensor& operand : node.inputs) {
      if (element_count(shape_of(operand)) != 1) continue;
      evaluator_.forget(operand);
      space_.without_lanes([&] {
        evaluator_.supply(operand, evaluator_.element(operand, Indices(rank_of(operand), 0)));
      });
    }
    write_loop(node);
    for (int n = 0; n < node.as<While>()->carried; ++n) {
      const Tensor result = node.result(n);
      if (!nest_.is_small(result)) continue;
      const Values elements = values_.read(result, result);
      const std::vector<Indices> places = values_.places(result);
      storing(result, [&] {
        for (int k = 0; k < count(places); ++k) evaluator_.store(n, places[k], elements[k]);
      });
    }
  }

  /// What lacks the batch axis is the same in all tasks, so only one stores it in a result.
  void storing(const Tensor& value, const IndexSpace::Body& body) {
    const bool is_shared = &Node::of(value) == &nest_.loop() && nest_.batch_axis(value) == no_axis;
    builder_.when(is_shared ? is_first_task_ : builder_.boolean(true),
                  [&] { values_.in_lanes_of(value, body); });
  }

  /// The memory for a result of a loop: the kernel's own, or scratch if the loop is an inner one.
  Table new_table(const Tensor& result) {
    if (&Node::of(result) == &nest_.loop()) {
      const int buffer = count(body_.inputs) + Node::result_of(result);
      return {builder_.pure(Opcode::Buffer, {}, {}, buffer),
              [strides = request_.strides[buffer]](const Indices& place) {
                return offset_of(place, strides);
              }};
    }
    const int axis = nest_.batch_axis(result);
    const int lanes = axis == no_axis ? 1 : lanes_;
    const Shape shape = nest_.own_shape(result);
    const auto offset = [=](Indices place) {
      const Expr lane = axis == no_axis ? 0 : modulo(std::exchange(place[axis], 0), lanes);
      return flatten_index(place, shape) * lanes + lane;
    };
    return {reserve_scratch(result.dtype(), maximum(element_count(shape), 1) * lanes), offset};
  }

  /// The table that a loop carries, with its initial value.
  Table initial_table(const Node& node, int position) {
    const Tensor& initial = node.inputs[position];
    if (nest_.holding(initial) == Holding::Table) return values_.table_of(initial);
    const Tensor result = node.result(position);
    Table table = new_table(result);
    Value is_elsewhere = builder_.boolean(true);
    if (&node == &nest_.loop() && as<Input>(initial) != nullptr) {
      is_elsewhere = !equal(
          builder_.pure(Opcode::Distance, {}, {evaluator_.pointer(initial), table.pointer}), 0);
    }
    builder_.when(is_elsewhere, [&] {
      values_.for_each_place(result, [&](const Indices& place) {
        values_.store(table, place, evaluator_.element(initial, place), result.dtype());
      });
    });
    return table;
  }

  Table empty_stack(const Node& node, int position) {
    const Tensor stack = node.result(position);
    Table table = new_table(stack);
    if (is_counted(*node.as<While>())) return table;
    const Value zero = builder_.splat(0, {arithmetic_type(stack.dtype())});
    storing(stack, [&] {
      values_.for_each_place(
          stack, [&](const Indices& place) { values_.store(table, place, zero, stack.dtype()); });
    });
    return table;
  }

  void write_function(const Function& function) {
    const std::optional<Nodes> order = nest_.order_of(function);
    for (const Node* node : order.value()) {
      if (node->as<While>() != nullptr) {
        write_loop(*node);
      } else if (node->as<Branch>() != nullptr) {
        write_branch(*node);
      } else {
        values_.compute(*node, function);
      }
    }
  }

  Value decision(const Tensor& tensor) {
    Value value;
    space_.without_lanes([&] { value = evaluator_.element(tensor, {}); });
    return value;
  }

  Values make_variables(const Values& initial) {
    return map_each(initial, [&](Value value) { return builder_.variable(value); });
  }
  Values read_all(const Values& variables) {
    return map_each(variables, [&](Value variable) { return builder_.read(variable); });
  }
  void write_all(const Values& variables, const Values& values) {
    for (int n = 0; n < count(variables); ++n) builder_.write(variables[n], values[n]);
  }

  /// A loop while its code is written. A result has registers or a table.
  struct OpenLoop {
    const Node& node;
    const While& loop;
    std::vector<Values> registers;
    std::vector<std::optional<Table>> tables;
  };

  void write_loop(const Node& node) {
    const While& loop = *node.as<While>();
    OpenLoop open{node, loop, std::vector<Values>(node.types.size()),
                  std::vector<std::optional<Table>>(node.types.size())};
    for (int n = 0; n < count(node.types); ++n) {
      if (n >= loop.carried) {
        open.tables[n] = empty_stack(node, n);
      } else if (nest_.is_small(node.result(n))) {
        open.registers[n] = values_.read(node.inputs[n], node.result(n));
      } else {
        open.tables[n] = initial_table(node, n);
      }
    }
    if (is_unrolled(nest_, node)) {
      for (int64_t round = 0; round < loop.bound.value().offset(); ++round) {
        open.registers = write_round(open, round);
      }
    } else {
      write_rounds(open);
    }
    for (int n = 0; n < count(node.types); ++n) {
      const Tensor result = node.result(n);
      open.tables[n] ? values_.hold(result, *open.tables[n])
                     : values_.hold(result, open.registers[n]);
      // A small stack is read at once, so that no later node has to come before a write to it.
      if (n >= loop.carried && nest_.is_small(result) && &node != &nest_.loop()) {
        values_.hold(result, values_.read(result, result));
      }
    }
  }

  void write_rounds(OpenLoop& open) {
    const While& loop = open.loop;
    const auto variables =
        map_each(open.registers, [&](const Values& initial) { return make_variables(initial); });
    const auto read_variables = [&] {
      open.registers = map_each(variables, [&](const Values& cells) { return read_all(cells); });
    };
    const Value limit = loop.bound ? space_.value(*loop.bound) : builder_.integer(INT64_MAX);
    const Expr round = space_.variable(loop.bound.value_or(2));
    const auto write_one = [&](Value counter) {
      space_.bind(round, counter);
      Value goes_on = builder_.boolean(true);
      if (!is_counted(loop)) {
        read_variables();
        pass_arguments(open, loop.condition);
        write_function(loop.condition);
        goes_on = decision(loop.condition.outputs[0]);
      }
      // A variable leaves one branch for each round, where a select would add a second test.
      const Value following = builder_.variable(limit);
      builder_.when(goes_on, [&] {
        read_variables();
        const std::vector<Values> next = write_round(open, round);
        for (int n = 0; n < count(next); ++n) write_all(variables[n], next[n]);
        poll_now_and_then();
        builder_.write(following, counter + 1);
      });
      return builder_.read(following);
    };
    // The checks that move out of the loop must not fail if it has no round.
    builder_.when(limit > 0,
                  [&] { builder_.loop_while_below(builder_.integer(0), limit, write_one); });
    read_variables();
  }

  void poll_now_and_then() {
    if (!is_long_) return;
    const Value left = builder_.read(rounds_to_poll_) - 1;
    builder_.write(rounds_to_poll_, left);
    builder_.rarely(equal(left, 0), [&] {
      builder_.poll();
      builder_.write(rounds_to_poll_, builder_.integer(rounds_between_polls));
    });
  }

  void pass_arguments(const OpenLoop& open, const Function& function) {
    for (int n = 0; n < count(function.inputs); ++n) {
      if (n >= open.loop.carried) {
        values_.alias(function.inputs[n], open.node.inputs[n]);
      } else if (open.tables[n]) {
        values_.hold(function.inputs[n], *open.tables[n]);
      } else {
        values_.hold(function.inputs[n], open.registers[n]);
      }
    }
  }

  /// Stores what the round stacks, and gives the registers that it carries on.
  std::vector<Values> write_round(const OpenLoop& open, const Expr& round) {
    const Function& body = open.loop.body;
    pass_arguments(open, body);
    write_function(body);
    std::vector<Values> next(body.outputs.size());
    for (int n = 0; n < count(next); ++n) {
      const Tensor result = open.node.result(n);
      if (!open.tables[n]) next[n] = values_.read(body.outputs[n], result);
      if (n < open.loop.carried) continue;
      storing(result, [&] {
        for (const Indices& place : values_.row_places(result)) {
          values_.store(*open.tables[n], joined({round}, place),
                        evaluator_.element(body.outputs[n], place), result.dtype());
        }
      });
    }
    return next;
  }

  /// The operands go through variables, or else the builder would move a case's work out of it.
  void write_branch(const Node& node) {
    const Tensors operands = part(node.inputs, 1);
    const auto is_in_registers = [&](const Tensor& x) {
      return nest_.holding(x) == Holding::Registers;
    };
    const auto arguments = map_each(operands, [&](const Tensor& operand) {
      return is_in_registers(operand) ? make_variables(values_.read(operand, operand)) : Values();
    });
    const auto results = map_each(node.results(), [&](const Tensor& result) {
      if (!is_in_registers(result)) return Values();
      const int lanes = nest_.batch_axis(result) == no_axis ? 1 : space_.lanes();
      const Value zero = builder_.splat(0, {arithmetic_type(result.dtype()), lanes});
      return make_variables(Values(values_.places(result).size(), zero));
    });
    const Value selector = decision(node.inputs[0]);
    const std::vector<Function>& cases = node.as<Branch>()->cases;
    for (int number = 0; number < count(cases); ++number) {
      const Function& body = cases[number];
      builder_.when(equal(selector, number), [&] {
        for (int n = 0; n < count(operands); ++n) {
          if (is_in_registers(operands[n])) {
            values_.hold_like(body.inputs[n], operands[n], read_all(arguments[n]));
          } else {
            values_.alias(body.inputs[n], operands[n]);
          }
        }
        write_function(body);
        for (int n = 0; n < count(results); ++n) {
          if (results[n].empty()) continue;
          write_all(results[n], values_.read(body.outputs[n], node.result(n)));
        }
      });
    }
    for (int n = 0; n < count(results); ++n) {
      const Tensor result = node.result(n);
      is_in_registers(result) ? values_.hold(result, read_all(results[n]))
                              : values_.alias(result, node.inputs[earlier_version(result).value()]);
    }
  }

  const Request& request_;
  const LoopNest nest_;
  const LoopCost cost_;
  const int lanes_;
  const Expr position_;
  LoopValues values_;
  /// Whether a task may run for so long that it must poll for a cancellation.
  const bool is_long_;
  Value rounds_to_poll_;
  Value is_first_task_;
};

}  // namespace

ScheduledKernel schedule_loop(const Request& request, const Target& target) {
  return LoopWriter(request, target).write();
}

}  // namespace plait::cpu
