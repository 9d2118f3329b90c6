#pragma once

#include "base/shape.h"
#include "kernel/builder.h"

namespace plait::kernel {

/// The point of a loop nest that code is being written for: the value of each index variable, which
/// of them runs across the SIMD lanes, and which lanes count. It turns index expressions into
/// values and into the cheapest memory accesses that they allow.
class IndexSpace {
 public:
  using Body = std::function<void()>;

  explicit IndexSpace(Builder& builder) : builder_(builder) {}

  Builder& builder() const { return builder_; }

  /// Makes a new index variable, distinct from those that name a tensor's axes.
  Expr variable(const Expr& extent) { return Expr::index(allocator_.fresh(), extent); }
  /// Gives `variable` a value. The constant that stands for a variable of extent 1 is ignored.
  void bind(const Expr& variable, Value value);
  /// Binds the variables to their row-major position number `position`.
  void bind_all(const Indices& variables, Value position);
  Value value(const Expr& expression);
  /// Whether `margin` is at least 0. The result is a scalar if all lanes are known to agree.
  Value holds(const Expr& margin);

  /// Runs `body` with `variable` at `first` in lane 0, counting up from there. `first` is a
  /// multiple of `lanes`. Lanes past the variable's extent are switched off.
  void for_one_vector(const Expr& variable, Value first, int lanes, const Body& body);
  /// Does what `for_one_vector` does, with `body` written only once. Unless `is_partial`, all lanes
  /// must be within the extent.
  void with_lanes(const Expr& variable, Value first, int lanes, bool is_partial, const Body& body);
  /// Loops over whole vectors, and then over a partial one. `begin` is a multiple of `lanes`, and
  /// so is `end` unless it is the variable's extent.
  void for_each_vector(const Expr& variable, Value begin, Value end, int lanes, const Body& body);
  void for_each_vector(const Expr& variable, int lanes, const Body& body);
  /// Writes scalar code in the middle of code for vectors.
  void without_lanes(const Body& body);
  /// Writes a nest of scalar loops.
  void for_each(const Indices& variables, const Body& body);
  /// Runs `body` so that it touches no memory, and fails no check, where `condition` is false.
  void only_where(Value condition, const Body& body);

  /// Writes `body` twice: for where none of the margins is negative, without testing them again,
  /// and for where one is, in any lane.
  void specialize_on(const std::vector<Expr>& margins, const Body& body);

  /// The number of SIMD lanes, which is 1 in scalar code.
  int lanes() const { return vector_ ? vector_->lanes : 1; }
  /// The mask of the lanes that count, or nothing if all do.
  std::optional<Value> active() const;
  /// Gives `value` in the lanes that count, and `fill` in the others.
  Value masked(Value value, Value fill) const {
    const std::optional<Value> mask = active();
    return mask ? select(*mask, value, fill) : value;
  }
  /// Tells apart the conditions that code may be written under.
  int condition_id() const { return condition_ ? condition_->id : -1; }

  /// The result is a scalar if `offset` is the same in all lanes. The buffer has `elements`.
  Value load(DType dtype, Value pointer, const Expr& offset, const Expr& elements);
  Value reload(DType dtype, Value pointer, const Expr& offset);
  /// As `reload`, but the result is a scalar if `offset` is the same in all lanes.
  Value reload_element(DType dtype, Value pointer, const Expr& offset);
  void store(Value pointer, const Expr& offset, Value value);

  /// Whether the elements at `offset` are adjacent in each vector along `variable`.
  bool is_contiguous(const Expr& offset, const Expr& variable, int lanes);

  /// How many accesses so far were not plainly contiguous, or indices divided lane by lane.
  int irregular_steps() const { return irregular_steps_; }

 private:
  struct Vector {
    Expr variable;
    Value first;
    int lanes;
    std::optional<Value> in_range;
  };

  Value atom_value(const Atom& atom);
  bool varies(const Expr& expression) const;
  /// Rewrites the expression in terms of the current vector's number and of a lane, and gives that
  /// lane too.
  std::pair<Expr, Expr> split_lanes(const Expr& expression);
  Address address(Value pointer, const Expr& offset);
  std::optional<Address> strided_address(Value pointer, const Expr& offset, const Expr& lane,
                                         Value first);

  Builder& builder_;
  std::map<int, Value> bindings_;
  std::optional<Vector> vector_;
  std::optional<Value> condition_;
  /// Each expression without a constant term, plus its number, is known not to be negative.
  std::map<Expr, int64_t> assumed_;
  IndexAllocator allocator_;
  int irregular_steps_ = 0;
};

}  // namespace plait::kernel
