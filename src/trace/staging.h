#pragma once

#include <mutex>
#include <optional>

#include "graph/primitives.h"
#include "plait/variable.h"
#include "platform/concurrency.h"

// Turns a user's function, which may use tensors, variables and effects from around it, into a
// closed graph. Every transform, `jit` and control flow start here.

namespace plait {

struct StagingOptions {
  /// If set, variables become inputs too, so that the graph serves whatever they hold later.
  bool reads_variables_afresh = false;
  /// If set, constants of one element are captured as inputs too. Otherwise they stay in the graph.
  bool captures_numbers = false;
  /// If set, the graph will run exactly once, on what its placeholders stand for.
  bool runs_once = false;
};

using SettingValues = std::vector<std::pair<Setting, int64_t>>;

struct Staged {
  /// Takes the `outputs` of a call of `function`, assigns the variables, passes the effects on to
  /// the enclosing trace, and returns the user's own results.
  Tensors commit(const Tensors& outputs) const;
  /// Picks the user's own results from the `outputs` of `function` or of a call of it.
  Tensors results_among(const Tensors& outputs) const {
    return part(outputs, effect_count, effect_count + result_count);
  }

  /// The closed graph. Its inputs are the arguments, then `read`, then `captured`. Its outputs are
  /// the effects, then the results, then the new values of `assigned`.
  Function function;
  Variables read;
  Tensors captured;
  int effect_count = 0;
  int result_count = 0;
  Variables assigned;
  /// The settings that decided the graph, with their values. They are kept only with `read`.
  SettingValues settings;
  /// The settings that the function changed, which each call must change too.
  SettingValues changed_settings;
  /// The locks that `lock_until_committed` has taken.
  std::vector<std::shared_ptr<UpdateLock>> locks;
};

/// Calls `definition` on `placeholders`, which are Inputs. No variable changes meanwhile.
Staged stage(const Tensors& placeholders, const Definition& definition,
             const StagingOptions& options = {});

/// Runs `action`, and returns the effects that it added instead of passing them on.
Tensors collect_effects(const std::function<void()>& action);

/// True while this thread builds the formula of a `compute`, on placeholders but without `stage`.
inline thread_local bool is_in_formula = false;

/// Whether this thread is inside `stage` or a formula.
bool is_staging();

/// Gives the lock for a read and an assignment of an outside variable. Inside a transform, whose
/// assignments take effect only at its end, it gives null and the transform keeps the lock. A
/// compiled function takes its own when it runs.
std::shared_ptr<UpdateLock> lock_until_committed(const Variable& variable);

/// Has `token`, of rank 0, computed even though nothing reads it, after all earlier effects.
void add_effect(const Tensor& token);

/// Whether code that runs now stands for one run of the program: not for each call of a compiled
/// function, nor for a branch that may not be taken.
bool runs_once();

/// Replaces each Input behind `tensor` by the value that it stands for, if all have one.
std::optional<Tensor> with_known_inputs(const Tensor& tensor);

/// Makes a new Input for each of `values`, which stands for it.
Tensors stand_ins(const Tensors& values);

/// Makes a new Input of the type of each of `values`.
Tensors placeholders_like(const Tensors& values);

/// Turns an int64 tensor of rank 0 into a size. The value is computed now if it can be, and is
/// otherwise a new symbol that the plan binds on its way.
Expr size_from_data(const Tensor& count);
/// Turns an int64 tensor of rank 0 into a new symbol, even if its value could be computed now.
Expr bind_size(const Tensor& count);

struct Variable::Cell {
  static Cell& of(const Variable& variable) { return *variable.cell_; }

  Tensor value;
  /// When the variable was made, on the clock of Node::serial. A trace treats what is older than
  /// itself as outside state.
  uint64_t serial = 0;
  /// Whether the value came from an assignment, rather than with the variable.
  bool was_assigned = false;
  std::atomic<bool> is_parameter = false;
  std::atomic<bool> is_frozen = false;
  std::weak_ptr<Cell> base = {};
  PartUpdater updater_of_base = nullptr;
  /// This mutex is held while `value` is read or replaced, and while its memory is overwritten.
  std::mutex mutex = {};
  /// An UpdateLock holds this mutex, for the thread that `updater` names.
  std::mutex update_mutex = {};
  std::atomic<std::thread::id> updater = {};
};

struct Setting::Cell {
  static Cell& of(const Setting& setting) { return *setting.cell_; }

  std::atomic<int64_t> value = 0;
};

/// Throws ArgumentError for a variable that is frozen.
void check_assignable(const Variable& variable);

/// Makes a variable that counts as outside every trace, even if one is running now.
Variable global_variable(Tensor value);

}  // namespace plait
