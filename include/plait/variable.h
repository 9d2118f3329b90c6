#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plait/tensor.h"

namespace plait {

/// State: a place that holds a tensor. Copies refer to the same place.
///
/// A compiled function reads the variables that it uses afresh on each call, and writes those that
/// it assigns once the call has succeeded, into the same memory if nothing else refers to it.
class PLAIT_API Variable {
 public:
  struct Cell;

  explicit Variable(Tensor value);

  Tensor value() const;
  operator Tensor() const { return value(); }  // NOLINT(google-explicit-constructor)

  /// The new value must have the element type and shape of the old. One that reads borrowed memory
  /// is computed or copied at once.
  void assign(const Tensor& value) const;

  /// Whether the two are the same place.
  bool is(const Variable& other) const { return cell_ == other.cell_; }
  /// Variables that are the same have the same place, and while they live no other has it.
  const void* place() const { return cell_.get(); }

  bool is_frozen() const;

  /// Whether a module has listed it among its parameters.
  bool is_parameter() const;

  /// Gives a whole tensor, after `update` has replaced some part of it.
  using PartUpdater = std::function<Tensor(const Tensor& whole,
                                           const std::function<Tensor(const Tensor&)>& update)>;
  struct View;
  /// For front ends whose users know NumPy's views: notes that this value was taken from `base`.
  void mark_as_view_of(const Variable& base, PartUpdater updater = nullptr) const;
  /// Gives nothing unless this is a view of a variable that still exists.
  std::optional<View> view() const;

 private:
  explicit Variable(std::shared_ptr<Cell> cell) : cell_(std::move(cell)) {}

  friend struct Cell;

  std::shared_ptr<Cell> cell_;
};

/// A choice that shapes a program, such as whether a model is training. Copies share it. A compiled
/// function that has read it keeps a specialisation for each value.
class PLAIT_API Setting {
 public:
  struct Cell;

  explicit Setting(int64_t value);

  int64_t get() const;
  void set(int64_t value) const;

 private:
  friend struct Cell;

  std::shared_ptr<Cell> cell_;
};

struct Variable::View {
  /// This is not a view itself.
  Variable base;
  /// It is null unless every view on the way from `base` has one.
  PartUpdater updater;
};

using Variables = std::vector<Variable>;
using NamedVariables = std::map<std::string, Variable>;

/// Makes a read and an assignment of these variables one step for other threads. A compiled
/// function holds one for the variables that it assigns. If this thread has one of
/// them already, it throws Error, with `refusal` as the message if that is given.
class PLAIT_API UpdateLock {
 public:
  explicit UpdateLock(const Variables& variables, const char* refusal = nullptr);
  ~UpdateLock();
  UpdateLock(const UpdateLock&) = delete;
  UpdateLock& operator=(const UpdateLock&) = delete;

 private:
  Variables held_;
};

/// The same value, which no longer follows any borrowed memory that it was read from.
PLAIT_API Tensor unborrowed(const Tensor& tensor);

/// Makes constants of these for good. A compiled function then folds and prepacks them as it does a
/// model's weights, and assigning to one throws ArgumentError.
PLAIT_API void freeze(const Variables& variables);

/// Assigns all or none. Outside a traced function, the values are computed first, together.
PLAIT_API void assign(const Variables& variables, const Tensors& values);

}  // namespace plait
