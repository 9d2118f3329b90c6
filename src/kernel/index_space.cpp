#include "kernel/index_space.h"

#include <utility>

#include "base/containers.h"
#include "graph/rows.h"

namespace plait::kernel {
namespace {

/// Unsigned division is the cheaper one, and becomes a shift for a power of two.
Value divide_nonnegative(Opcode opcode, Value dividend, Value divisor) {
  if (divisor.constant() == 1) return opcode == Opcode::Divide ? dividend : like(dividend, 0);
  if (dividend.constant()) return binary(opcode, dividend, divisor);
  return convert(binary(opcode, convert(dividend, DType::UInt64), convert(divisor, DType::UInt64)),
                 DType::Int64);
}

Value floor_division(const Atom& atom, Value dividend, Value any_divisor) {
  const bool is_modulo = atom.kind == Atom::Kind::Modulo;
  const Value divisor = atom.right.bounds().low >= 1 ? any_divisor : at_least(any_divisor, 1);
  if (atom.left.bounds().low >= 0) {
    return divide_nonnegative(is_modulo ? Opcode::Remainder : Opcode::Divide, dividend, divisor);
  }
  const Value rest = dividend % divisor;
  const Value is_negative = rest < 0;
  if (is_modulo) return select(is_negative, rest + divisor, rest);
  return dividend / divisor - convert(is_negative, DType::Int64);
}

}  // namespace

void IndexSpace::bind(const Expr& variable, Value value) {
  if (!variable.constant()) bindings_.insert_or_assign(variable.atom()->id, value);
}

void IndexSpace::bind_all(const Indices& variables, Value position) {
  const Shape extents = extents_of(variables);
  const Expr flat = variable(element_count(extents));
  bind(flat, position);
  const Indices digits = unflatten_index(flat, extents);
  for (int n = 0; n < count(variables); ++n) bind(variables[n], value(digits[n]));
}

Value IndexSpace::atom_value(const Atom& atom) {
  if (atom.kind == Atom::Kind::Symbol) return builder_.pure(Opcode::Symbol, {}, {}, atom.id);
  if (atom.kind == Atom::Kind::Index) return bindings_.at(atom.id);
  const Value left = value(atom.left);
  const Value right = value(atom.right);
  if (atom.kind == Atom::Kind::Minimum) return at_most(left, right);
  if (atom.kind == Atom::Kind::Maximum) return at_least(left, right);
  if (left.lanes() > 1) ++irregular_steps_;
  return floor_division(atom, left, right);
}

Value IndexSpace::value(const Expr& expression) {
  // Combining the values of outer loops first lets those steps move out there.
  const auto by_depth = [&](Value value) { return builder_.depth(value); };
  Values terms;
  for (const Term& term : expression.terms()) {
    Values factors =
        map_each(term.factors, [&](const AtomPointer& atom) { return atom_value(*atom); });
    std::ranges::stable_sort(factors, {}, by_depth);
    Value product = builder_.integer(term.coefficient);
    for (const Value factor : factors) product = product * factor;
    terms.push_back(product);
  }
  std::ranges::stable_sort(terms, {}, by_depth);
  Value total = builder_.integer(expression.offset());
  for (const Value term : terms) total = total + term;
  return total;
}

void IndexSpace::with_lanes(const Expr& variable, Value first, int lanes, bool is_partial,
                            const Body& body) {
  bind(variable, first);
  if (variable.constant() || lanes == 1) return body();
  bind(variable, first + builder_.pure(Opcode::LaneNumbers, {DType::Int64, lanes}));
  vector_ = {variable, first, lanes, std::nullopt};
  if (is_partial) {
    const Value remaining = at_most(value(variable.atom()->left) - first, lanes);
    vector_->in_range = builder_.pure(Opcode::LaneNumbers, {DType::Int32, lanes}) <
                        convert(remaining, DType::Int32);
  }
  body();
  vector_.reset();
}

void IndexSpace::for_one_vector(const Expr& variable, Value first, int lanes, const Body& body) {
  const Expr extent = extents_of({variable})[0];
  if (variable.constant() || modulo(extent, lanes) == 0) {
    return with_lanes(variable, first, lanes, false, body);
  }
  const Value is_partial = value(extent) - first < lanes;
  builder_.when(!is_partial, [&] { with_lanes(variable, first, lanes, false, body); });
  builder_.when(is_partial, [&] { with_lanes(variable, first, lanes, true, body); });
}

void IndexSpace::for_each_vector(const Expr& variable, Value begin, Value end, int lanes,
                                 const Body& body) {
  if (variable.constant()) return body();
  const bool has_rest = modulo(variable.atom()->left, lanes) != 0;
  const Value whole_end = has_rest ? end & -lanes : end;
  builder_.loop(begin, whole_end, lanes,
                [&](Value first) { with_lanes(variable, first, lanes, false, body); });
  if (!has_rest) return;
  builder_.when(whole_end < end, [&] { with_lanes(variable, whole_end, lanes, true, body); });
}

void IndexSpace::for_each_vector(const Expr& variable, int lanes, const Body& body) {
  for_each_vector(variable, builder_.integer(0), value(extents_of({variable})[0]), lanes, body);
}

void IndexSpace::without_lanes(const Body& body) {
  const ScopedValue<std::optional<Vector>> scalar(vector_, std::nullopt);
  body();
}

void IndexSpace::for_each(const Indices& variables, const Body& body) {
  if (variables.empty()) return body();
  builder_.loop(value(extents_of(variables)[0]), [&](Value position) {
    bind(variables[0], position);
    for_each(part(variables, 1, count(variables)), body);
  });
}

void IndexSpace::only_where(Value condition, const Body& body) {
  const std::optional<Value> outer =
      std::exchange(condition_, condition_ ? *condition_ & condition : condition);
  body();
  condition_ = outer;
}

std::optional<Value> IndexSpace::active() const {
  if (!vector_ || !vector_->in_range) return condition_;
  return condition_ ? *condition_ & *vector_->in_range : vector_->in_range;
}

bool IndexSpace::varies(const Expr& expression) const {
  bool found = false;
  for_each_variable(expression, [&](const Atom& atom) {
    found |= atom.kind == Atom::Kind::Index && bindings_.at(atom.id).lanes() > 1;
  });
  return found;
}

std::optional<Address> IndexSpace::strided_address(Value pointer, const Expr& offset,
                                                   const Expr& lane, Value first) {
  const std::optional<Expr> stride = stride_of(offset, lane.atom()->id);
  if (!stride || varies(*stride)) return std::nullopt;
  const Expr rest = offset - *stride * lane;
  if (varies(rest)) return std::nullopt;
  const Expr start = variable(lane.atom()->left);
  bind(start, first);
  if (*stride != 1) ++irregular_steps_;
  return Address{pointer, value(rest + *stride * start), value(*stride)};
}

std::pair<Expr, Expr> IndexSpace::split_lanes(const Expr& expression) {
  const Vector& vector = vector_.value();
  const Expr whole = variable(ceil_divide(vector.variable.atom()->left, vector.lanes));
  const Expr lane = variable(vector.lanes);
  bind(whole, divide_nonnegative(Opcode::Divide, vector.first, builder_.integer(vector.lanes)));
  bind(lane, builder_.pure(Opcode::LaneNumbers, {DType::Int64, vector.lanes}));
  return {replace_index(expression, vector.variable.atom()->id, whole * vector.lanes + lane), lane};
}

void IndexSpace::specialize_on(const std::vector<Expr>& margins, const Body& body) {
  std::map<Expr, int64_t> strictest;
  for (const Expr& margin : margins) {
    int64_t& offset = strictest.emplace(margin - margin.offset(), margin.offset()).first->second;
    offset = std::min(offset, margin.offset());
  }
  Value all_hold = builder_.boolean(true);
  for (const auto& [varying, offset] : strictest) all_hold = all_hold & holds(varying + offset);
  if (all_hold.lanes() > 1) all_hold = !any(!all_hold);
  assumed_ = strictest;
  builder_.when(all_hold, body);
  assumed_.clear();
  builder_.when(!all_hold, body);
}

Value IndexSpace::holds(const Expr& margin) {
  const auto assumed = assumed_.empty() ? assumed_.end() : assumed_.find(margin - margin.offset());
  if (assumed != assumed_.end() && assumed->second <= margin.offset()) {
    return builder_.boolean(true);
  }
  const auto opposite = assumed_.empty() ? assumed_.end() : assumed_.find(margin.offset() - margin);
  if (opposite != assumed_.end() && opposite->second + margin.offset() < 0) {
    return builder_.boolean(false);
  }
  if (!vector_ || !varies(margin)) return value(margin) >= 0;
  const int lanes = vector_->lanes;
  const auto [split, lane] = split_lanes(margin);
  const Expr stride = stride_of(split, lane.atom()->id).value_or(0);
  const Expr rest = split - stride * lane;
  const Interval bounds = stride.bounds();
  if (varies(rest) || !stride.constant() || bounds.low < -lanes || bounds.high > lanes) {
    return value(margin) >= 0;
  }
  if (!stride_of(margin, vector_->variable.atom()->id)) ++irregular_steps_;
  if (stride == 0) return value(split) >= 0;
  if (const Expr coarse = floor_divide(split, lanes); !varies(coarse)) return value(coarse) >= 0;
  // Lanes of 32 bits compare twice as fast, and give a mask that fits the data.
  const int reach = lanes * lanes;
  const Value near = convert(at_least(at_most(value(rest), reach), -reach), DType::Int32);
  return builder_.pure(Opcode::LaneNumbers, {DType::Int32, lanes}) * -stride.offset() < near + 1;
}

bool IndexSpace::is_contiguous(const Expr& offset, const Expr& variable, int lanes) {
  if (variable.constant()) return false;
  if (stride_of(offset, variable.atom()->id) == 1) return true;
  const Expr whole = this->variable(ceil_divide(variable.atom()->left, lanes));
  const Expr lane = this->variable(lanes);
  return lanes > 1 && stride_of(replace_index(offset, variable.atom()->id, whole * lanes + lane),
                                lane.atom()->id) == 1;
}

Address IndexSpace::address(Value pointer, const Expr& offset) {
  if (!vector_ || !varies(offset)) return {pointer, value(offset)};
  const Vector vector = *vector_;
  if (auto plain = strided_address(pointer, offset, vector.variable, vector.first)) return *plain;
  ++irregular_steps_;
  // Vectors are aligned, so one may lie within a single piece of a division, such as one head.
  const auto [split, lane] = split_lanes(offset);
  if (!varies(split)) return {pointer, value(split)};
  if (auto aligned = strided_address(pointer, split, lane, builder_.integer(0))) return *aligned;
  return {pointer, value(offset)};
}

Value IndexSpace::load(DType dtype, Value pointer, const Expr& offset, const Expr& elements) {
  const Address place = address(pointer, offset);
  // A load that is masked off altogether is slow, so it reads the start of the buffer instead.
  if (place.stride && place.stride->constant() == 1 && condition_ && active()->lanes() == 1 &&
      elements.bounds().low >= lanes()) {
    return builder_.load({dtype, lanes()},
                         {pointer, select(*condition_, place.offset, builder_.integer(0))});
  }
  if (place.stride || place.offset.lanes() > 1) {
    return builder_.load({dtype, lanes()}, place, active());
  }
  if (!condition_) return builder_.load({dtype}, place);
  // Every buffer has a first element to read instead, even an empty one.
  return builder_.load({dtype},
                       {pointer, select(any(*active()), place.offset, builder_.integer(0))});
}

Value IndexSpace::reload(DType dtype, Value pointer, const Expr& offset) {
  return builder_.reload({dtype, lanes()}, address(pointer, offset), active());
}

Value IndexSpace::reload_element(DType dtype, Value pointer, const Expr& offset) {
  const Address place = address(pointer, offset);
  if (place.stride || place.offset.lanes() > 1) return reload(dtype, pointer, offset);
  if (!condition_) return builder_.reload({dtype}, place);
  return builder_.reload({dtype},
                         {pointer, select(any(*active()), place.offset, builder_.integer(0))});
}

void IndexSpace::store(Value pointer, const Expr& offset, Value value) {
  builder_.store(address(pointer, offset), broadcast(value, lanes()), active());
}

}  // namespace plait::kernel
