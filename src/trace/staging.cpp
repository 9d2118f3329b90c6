#include "trace/staging.h"

#include <utility>

#include "base/text.h"
#include "graph/assumptions.h"
#include "graph/known_values.h"
#include "graph/pending.h"

namespace plait {
namespace {

struct Frame;
thread_local Frame* innermost_frame = nullptr;

/// One call of `stage`. What it assigns to outside variables stays here until it is committed.
struct Frame {
  explicit Frame(const StagingOptions& chosen) : options(chosen) {}

  bool is_outside(const Variable& variable) const {
    return Variable::Cell::of(variable).serial < start;
  }

  const StagingOptions options;
  const uint64_t start = Node::next_serial();
  Frame* const outer = innermost_frame;
  const NoAutoEvalScope allowed;
  std::unordered_map<const Variable::Cell*, Tensor> reads;
  std::unordered_map<const Variable::Cell*, Tensor> writes;
  Variables written;
  Tensors effects;
  Staged staged;
  const ScopedValue<Frame*> entered{innermost_frame, this};
};

/// Gives the value that the code of `frame` would have read before it assigned anything.
Tensor value_around(const Variable& variable, Frame* frame);

Tensor value_within(const Variable& variable, Frame* frame) {
  Variable::Cell& cell = Variable::Cell::of(variable);
  if (frame == nullptr || !frame->is_outside(variable)) {
    const ForkGuard guard(ForkGuard::Kind::Section);
    const std::scoped_lock lock(cell.mutex);
    return cell.value;
  }
  const auto written = frame->writes.find(&cell);
  return written != frame->writes.end() ? written->second : value_around(variable, frame);
}

Tensor value_around(const Variable& variable, Frame* frame) {
  Tensor outside = value_within(variable, frame->outer);
  // A frozen value is captured as a constant, and a reduce axis from out there has none to read.
  if (variable.is_frozen()) return outside;
  if (!frame->options.reads_variables_afresh || outside.is_traced()) return outside;
  Tensor& placeholder = frame->reads[&Variable::Cell::of(variable)];
  if (!Node::is_set(placeholder)) {
    placeholder = input("", type_of(outside));
    frame->staged.read.push_back(variable);
  }
  return placeholder;
}

/// Finds the frame of the innermost `jit`, or null if this thread is inside none.
Frame* compiled_frame() {
  Frame* frame = innermost_frame;
  while (frame != nullptr && !frame->options.reads_variables_afresh) frame = frame->outer;
  return frame;
}

/// Finds the value of `setting` in `values`, or gives null.
int64_t* value_among(SettingValues& values, const Setting& setting) {
  for (auto& [listed, value] : values) {
    if (&Setting::Cell::of(listed) == &Setting::Cell::of(setting)) return &value;
  }
  return nullptr;
}

Tensor fitted(const Tensor& value, const Tensor& old) {
  return in_type_of(value, old, "assign: the new value");
}

/// Replaces what `outputs` use from outside by further inputs.
void close_over(Frame& frame, const Tensors& outputs) {
  Function& function = frame.staged.function;
  const TensorSet own(function.inputs.begin(), function.inputs.end());
  TensorSet seen;
  Renaming renamed;
  const auto is_boundary = [&](const Tensor& tensor) {
    if (own.contains(tensor)) return true;
    const Node& node = Node::of(tensor);
    const bool is_number = element_count(shape_of(tensor)) == 1 && tensor.dtype() != DType::String;
    // A short range stays in the graph, where it shows that a window's positions are distinct.
    const bool is_array = node.as<Constant>() != nullptr &&
                          (frame.options.captures_numbers || !(is_number || formula_of(tensor)));
    const bool is_older = node.serial < frame.start && node.as<Literal>() == nullptr;
    if (!is_array && !is_older && node.as<Input>() == nullptr) return false;
    if (seen.insert(tensor).second) {
      frame.staged.captured.push_back(tensor);
      function.inputs.push_back(input("", type_of(tensor)));
      renamed.set({tensor}, {function.inputs.back()});
    }
    return true;
  };
  const auto lock = lock_graph();
  for (const Node* node : topological_order(outputs, is_boundary)) {
    renamed.set(node->results(), node->with_inputs(renamed(node->inputs)));
  }
  function.outputs = renamed(outputs);
}

}  // namespace

Staged stage(const Tensors& placeholders, const Definition& definition,
             const StagingOptions& options) {
  Frame frame(options);
  const Tensors results = definition(placeholders);
  Staged& staged = frame.staged;
  staged.effect_count = count(frame.effects);
  staged.result_count = count(results);
  Tensors outputs = joined(frame.effects, results);
  for (const Variable& variable : frame.written) {
    const Tensor value = value_within(variable, &frame);
    if (same(value, value_around(variable, &frame))) continue;
    staged.assigned.push_back(variable);
    outputs.push_back(value);
  }
  const auto placeholder = [&](const Variable& variable) { return value_around(variable, &frame); };
  staged.function.inputs = joined(placeholders, map_each(staged.read, placeholder));
  close_over(frame, outputs);
  return std::move(staged);
}

Tensors Staged::commit(const Tensors& outputs) const {
  const int first_update = effect_count + result_count;
  for (const Tensor& token : part(outputs, 0, effect_count)) add_effect(token);
  for (int n = 0; n < count(assigned); ++n) assigned[n].assign(outputs[first_update + n]);
  return results_among(outputs);
}

Tensors collect_effects(const std::function<void()>& action) {
  Frame frame({});
  action();
  return frame.effects;
}

bool is_staging() { return innermost_frame != nullptr || is_in_formula; }

std::shared_ptr<UpdateLock> lock_until_committed(const Variable& variable) {
  if (innermost_frame == nullptr) return std::make_shared<UpdateLock>(Variables{variable});
  Frame* outermost = innermost_frame;
  while (outermost->outer != nullptr) outermost = outermost->outer;
  const bool is_held = Variable::Cell::of(variable).updater == std::this_thread::get_id();
  if (compiled_frame() == nullptr && outermost->is_outside(variable) && !is_held)
    outermost->staged.locks.push_back(std::make_shared<UpdateLock>(Variables{variable}));
  return nullptr;
}

bool runs_once() {
  for (const Frame* frame = innermost_frame; frame != nullptr; frame = frame->outer) {
    if (!frame->options.runs_once) return false;
  }
  return true;
}

void add_effect(const Tensor& token) {
  if (innermost_frame == nullptr) return eval({token});
  innermost_frame->effects.push_back(token);
}

std::optional<Tensor> with_known_inputs(const Tensor& tensor) {
  const NoAutoEvalScope allowed;
  Tensor result = tensor;
  while (Node::of(result).is_traced) {
    Renaming renamed;
    const auto is_concrete = [](const Tensor& source) { return !Node::of(source).is_traced; };
    for (const Node* node : topological_order({result}, is_concrete)) {
      const auto* placeholder = node->as<Input>();
      if (uses_symbols(*node) || is_collective(*node) ||
          (placeholder != nullptr && !Node::is_set(placeholder->known))) {
        return std::nullopt;
      }
      renamed.set(node->results(), placeholder != nullptr
                                       ? Tensors{placeholder->known}
                                       : node->with_inputs(renamed(node->inputs)));
    }
    result = renamed(result);
  }
  return result;
}

Tensors stand_ins(const Tensors& values) {
  return map_each(values, [](const Tensor& value) {
    return Node::make(Input{"", value}, {}, {type_of(value)})[0];
  });
}

Tensors placeholders_like(const Tensors& values) {
  return map_each(values, [](const Tensor& value) { return input("", type_of(value)); });
}

Expr size_from_data(const Tensor& count) {
  if (const auto* known = as<Literal>(count)) return known->values[0];
  if (const std::optional<Tensor> concrete = with_known_inputs(count)) {
    return concrete->item<int64_t>();
  }
  if (!Assumptions::is_active()) {
    throw ArgumentError(
        "a size depends on traced data: vmap does not allow that, and cond and while_loop only "
        "inside jit");
  }
  return bind_size(count);
}

Expr bind_size(const Tensor& count) {
  Expr symbol = Assumptions::current().new_late_symbol(OriginScope::current());
  add_effect(Node::make(Bind{symbol.atom()->id}, {count}, {type_of(count)})[0]);
  return symbol;
}

Variable::Variable(Tensor value) : cell_(std::make_shared<Cell>()) {
  Node::of(value);
  cell_->value = std::move(value);
  cell_->serial = Node::next_serial();
}

Variable global_variable(Tensor value) {
  Variable variable(std::move(value));
  Variable::Cell::of(variable).serial = 0;
  return variable;
}

Tensor Variable::value() const { return value_within(*this, innermost_frame); }

void check_assignable(const Variable& variable) {
  if (!variable.is_frozen()) return;
  throw ArgumentError(
      "a frozen tensor is a constant, and cannot be written, moved or differentiated for: do that "
      "before freezing it, or to a copy, and call eval() on a module that keeps statistics");
}

void Variable::assign(const Tensor& value) const {
  check_assignable(*this);
  Tensor old = this->value();
  Tensor replacement = fitted(value, old);
  if (innermost_frame != nullptr && innermost_frame->is_outside(*this)) {
    if (innermost_frame->writes.insert_or_assign(cell_.get(), replacement).second) {
      innermost_frame->written.push_back(*this);
    }
    return;
  }
  if (innermost_frame == nullptr) replacement = unborrowed(replacement);
  // A variable that is updated again and again is in a loop, whose rounds should not pile up.
  const bool builds_on_old =
      Node::of(replacement).serial > Node::of(old).serial && as<Constant>(replacement) == nullptr;
  if (innermost_frame == nullptr && cell_->was_assigned && builds_on_old && !old.is_traced()) {
    try {
      eval({old});
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // If the new value does need the old one, reading it will fail in the same way.
    }
  }
  const ForkGuard guard(ForkGuard::Kind::Section);
  const std::scoped_lock lock(cell_->mutex);
  cell_->value = std::move(replacement);
  cell_->was_assigned = true;
}

bool Variable::is_frozen() const { return cell_->is_frozen; }

bool Variable::is_parameter() const { return cell_->is_parameter; }

void Variable::mark_as_view_of(const Variable& base, PartUpdater updater) const {
  const std::optional<View> outer = base.view();
  cell_->base = outer ? outer->base.cell_ : base.cell_;
  if (!outer || !updater) {
    cell_->updater_of_base = std::move(updater);
  } else if (outer->updater) {
    cell_->updater_of_base = [first = outer->updater, second = std::move(updater)](
                                 const Tensor& whole, const auto& update) {
      return first(whole, [&](const Tensor& part) { return second(part, update); });
    };
  }
}

std::optional<Variable::View> Variable::view() const {
  std::shared_ptr<Cell> base = cell_->base.lock();
  if (!base) return std::nullopt;
  return View{Variable(std::move(base)), cell_->updater_of_base};
}

void assign(const Variables& variables, const Tensors& values) {
  if (variables.size() != values.size()) {
    fail<ArgumentError>("assign: {} values came for {} variables", values.size(), variables.size());
  }
  for (int n = 0; n < count(values); ++n) {
    check_assignable(variables[n]);
    fitted(values[n], variables[n].value());
  }
  if (!is_staging()) eval(values);
  for (int n = 0; n < count(values); ++n) variables[n].assign(values[n]);
}

void freeze(const Variables& variables) {
  if (is_staging()) throw ArgumentError("freeze: call it outside jit and the transforms");
  const UpdateLock lock(variables);
  Variables fresh = variables;
  std::erase_if(fresh, std::mem_fn(&Variable::is_frozen));
  // Assigning computes the values, and copies those that read borrowed memory.
  assign(fresh, map_each(fresh, std::mem_fn(&Variable::value)));
  for (const Variable& variable : fresh) Variable::Cell::of(variable).is_frozen = true;
}

Setting::Setting(int64_t value) : cell_(std::make_shared<Cell>()) { cell_->value = value; }

int64_t Setting::get() const {
  Frame* frame = compiled_frame();
  if (frame == nullptr) return cell_->value;
  if (const int64_t* changed = value_among(frame->staged.changed_settings, *this)) return *changed;
  if (const int64_t* read = value_among(frame->staged.settings, *this)) return *read;
  return frame->staged.settings.emplace_back(*this, cell_->value).second;
}

void Setting::set(int64_t value) const {
  Frame* frame = compiled_frame();
  if (frame == nullptr) {
    cell_->value = value;
  } else if (int64_t* changed = value_among(frame->staged.changed_settings, *this)) {
    *changed = value;
  } else {
    frame->staged.changed_settings.emplace_back(*this, value);
  }
}

}  // namespace plait
