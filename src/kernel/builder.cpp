#include "kernel/builder.h"

#include <bit>

#include "base/containers.h"

namespace plait::kernel {
namespace {

std::vector<int> ids_of(const Values& values) {
  return map_each(values, [](Value value) { return value.id; });
}

Values same_width(const Values& values) {
  int lanes = 1;
  for (const Value value : values) lanes = std::max(lanes, value.lanes());
  return map_each(values, [&](Value value) { return broadcast(value, lanes); });
}

bool is_comparison(Opcode opcode) {
  return opcode == Opcode::Equal || opcode == Opcode::Less || opcode == Opcode::LessEqual;
}

std::optional<int64_t> fold_numbers(Opcode opcode, int64_t left, int64_t right) {
  const auto first = static_cast<uint64_t>(left);
  const auto second = static_cast<uint64_t>(right);
  switch (opcode) {
    case Opcode::Add: return first + second;
    case Opcode::Subtract: return first - second;
    case Opcode::Multiply: return first * second;
    case Opcode::Divide: return right > 0 ? std::optional(left / right) : std::nullopt;
    case Opcode::Remainder: return right > 0 ? std::optional(left % right) : std::nullopt;
    case Opcode::And: return left & right;
    case Opcode::Or: return left | right;
    case Opcode::Xor: return left ^ right;
    case Opcode::Equal: return left == right;
    case Opcode::Less: return left < right;
    case Opcode::LessEqual: return left <= right;
    default: return std::nullopt;
  }
}

/// Folds constant index arithmetic, so that loops and branches over static sizes disappear.
std::optional<Value> fold_indices(Opcode opcode, Value left, Value right) {
  if (left.dtype() != DType::Int64 && left.dtype() != DType::Bool) return std::nullopt;
  const std::optional<int64_t> first = left.constant();
  const std::optional<int64_t> second = right.constant();
  if (const auto number = first && second ? fold_numbers(opcode, *first, *second) : std::nullopt) {
    const DType dtype = is_comparison(opcode) ? DType::Bool : left.dtype();
    return left.builder->constant(Scalar::from_integer(*number, dtype));
  }
  if ((opcode == Opcode::Add && first == 0) || (opcode == Opcode::Multiply && first == 1)) {
    return right;
  }
  if ((opcode == Opcode::Add || opcode == Opcode::Subtract) && second == 0) return left;
  if ((opcode == Opcode::Multiply || opcode == Opcode::Divide) && second == 1) return left;
  return std::nullopt;
}

/// A scalar index as a constant plus multiples of other values, by their ids.
struct LinearForm {
  void add(Value value, int64_t factor) {
    const Instruction& instruction = value.builder->instruction(value);
    const auto operand = [&](int n) { return Value{value.builder, instruction.operands[n]}; };
    const auto times = [&](Value number) {
      return fold_numbers(Opcode::Multiply, factor, number.constant().value()).value();
    };
    if (value.constant()) {
      constant = fold_numbers(Opcode::Add, constant, times(value)).value();
    } else if (instruction.opcode == Opcode::Add || instruction.opcode == Opcode::Subtract) {
      add(operand(0), factor);
      add(operand(1), instruction.opcode == Opcode::Add ? factor : -factor);
    } else if (instruction.opcode == Opcode::Multiply &&
               (operand(0).constant() || operand(1).constant())) {
      const int number = operand(0).constant() ? 0 : 1;
      add(operand(1 - number), times(operand(number)));
    } else {
      factors[value.id] += factor;
    }
  }

  int64_t constant = 0;
  std::map<int, int64_t> factors;
};

}  // namespace

Type Value::type() const { return builder->instruction(*this).type; }

std::optional<int64_t> Value::constant() const {
  const Instruction& instruction = builder->instruction(*this);
  if (instruction.opcode != Opcode::Constant || is_float(dtype())) return std::nullopt;
  return instruction.immediate;
}

Kernel Builder::finish() && {
  kernel_.body = std::move(scopes_.front().body);
  return std::move(kernel_);
}

Value Builder::create(Instruction instruction, int depth) {
  kernel_.instructions.push_back(std::move(instruction));
  depths_.push_back(depth);
  return {this, count(depths_) - 1};
}

Value Builder::append(Instruction instruction) {
  const Value value = create(std::move(instruction), current_depth());
  scopes_.back().body.push_back(value.id);
  return value;
}

/// Hoisting is loop-invariant code motion. A loop joins its parent only when it closes, so what is
/// added to the parent now precedes it.
Value Builder::hoist(Instruction instruction, int least_depth) {
  int depth = least_depth;
  for (const int operand : instruction.operands) depth = std::max(depth, depths_[operand]);
  Scope& scope = scopes_[depth];
  const auto [entry, is_new] = scope.known.emplace(instruction, count(depths_));
  if (is_new) scope.body.push_back(create(std::move(instruction), depth).id);
  return {this, entry->second};
}

Value Builder::constant(Scalar value) {
  const int64_t bits =
      is_float(value.dtype()) ? std::bit_cast<int64_t>(value.real()) : value.integer();
  return pure(Opcode::Constant, {value.dtype()}, {}, bits);
}

Value Builder::splat(double value, Type type) {
  return broadcast(constant(Scalar::from_real(value, type.dtype)), type.lanes);
}

Value Builder::pure(Opcode opcode, Type type, const Values& operands, int64_t immediate,
                    std::string name) {
  return hoist({opcode, type, ids_of(operands), immediate, std::move(name)}, 0);
}

/// Moves the pointer by each loop's part of the offset in that loop, and adds the constant last.
/// Neighbouring accesses then share their registers, which LLVM would take far longer to find out.
Address Builder::split_by_depth(const Address& address, DType dtype) {
  if (address.offset.lanes() > 1) return address;
  LinearForm form;
  form.add(address.offset, 1);
  std::map<int, Value> parts;
  for (const auto& [id, factor] : form.factors) {
    if (factor == 0) continue;
    Value& part = parts.emplace(depths_[id], integer(0)).first->second;
    part = part + Value{this, id} * factor;
  }
  Value pointer = address.pointer;
  for (const auto& [level, part] : parts)
    pointer = pure(Opcode::PointerAdd, {dtype}, {pointer, part});
  return {pointer, integer(form.constant), address.stride};
}

Instruction Builder::access(Opcode opcode, Type type, const Address& whole, const Values& rest,
                            std::optional<Value> mask) {
  const Address address = split_by_depth(whole, type.dtype);
  Values operands =
      joined({address.pointer, address.offset, address.stride.value_or(integer(1))}, rest);
  if (mask) operands.push_back(broadcast(*mask, type.lanes));
  return {opcode, type, ids_of(operands)};
}

Value Builder::load(Type type, const Address& address, std::optional<Value> mask) {
  return hoist(access(Opcode::Load, type, address, {}, mask), scopes_.back().guarded_depth);
}

Value Builder::reload(Type type, const Address& address, std::optional<Value> mask) {
  return append(access(Opcode::Load, type, address, {}, mask));
}

void Builder::store(const Address& address, Value value, std::optional<Value> mask) {
  append(access(Opcode::Store, value.type(), address, {value}, mask));
}

void Builder::prefetch(Value pointer, Value byte_offset) {
  append({Opcode::Prefetch, {}, {pointer.id, byte_offset.id}});
}

void Builder::check(int number, Value failed, Value index) {
  hoist({check_opcode_, {}, ids_of(same_width({failed, index})), number},
        scopes_.back().guarded_depth);
}

Value Builder::variable(Value initial) {
  const Value cell = append({Opcode::Variable, initial.type()});
  write(cell, initial);
  return cell;
}

Value Builder::read(Value variable) {
  return append({Opcode::Read, variable.type(), {variable.id}});
}

void Builder::write(Value variable, Value value) {
  append({Opcode::Write, variable.type(), {variable.id, broadcast(value, variable.lanes()).id}});
}

void Builder::close_scope(Value owner) {
  kernel_.instructions[owner.id].body = std::move(scopes_.back().body);
  scopes_.pop_back();
  scopes_.back().body.push_back(owner.id);
}

void Builder::loop_while_below(Value begin, Value end, const std::function<Value(Value)>& body) {
  if (begin.constant() && end.constant() && begin.constant() >= end.constant()) return;
  scopes_.push_back({{}, {}, scopes_.back().guarded_depth});
  const Value counter = create({Opcode::Loop, {}, {begin.id, end.id}}, current_depth());
  const Value next = body(counter);
  kernel_.instructions[counter.id].operands.push_back(next.id);
  close_scope(counter);
}

void Builder::loop(Value begin, Value end, int64_t step, const std::function<void(Value)>& body) {
  const int64_t length = (end - begin).constant().value_or(0);
  if (length > 0 && length <= step) return body(begin);
  loop_while_below(begin, end, [&](Value counter) {
    body(counter);
    return counter + step;
  });
}

void Builder::branch(Value condition, bool is_rare, const std::function<void()>& body) {
  if (condition.constant()) {
    if (condition.constant() != 0) body();
    return;
  }
  const Value test = create({Opcode::If, {}, {condition.id}, is_rare ? 1 : 0}, current_depth());
  scopes_.push_back({{}, {}, current_depth() + 1});
  body();
  close_scope(test);
}

Value binary(Opcode opcode, Value left, Value right) {
  if (const std::optional<Value> folded = fold_indices(opcode, left, right)) return *folded;
  const Values operands = same_width({left, right});
  const Type type{is_comparison(opcode) ? DType::Bool : left.dtype(), operands[0].lanes()};
  return left.builder->pure(opcode, type, operands);
}

Value select(Value condition, Value chosen, Value otherwise) {
  if (condition.constant()) return condition.constant() != 0 ? chosen : otherwise;
  const Values operands = same_width({condition, chosen, otherwise});
  return condition.builder->pure(Opcode::Select, operands[1].type(), operands);
}

Value multiply_add(Value left, Value right, Value addend) {
  if (!is_float(left.dtype())) return left * right + addend;
  const Values operands = same_width({left, right, addend});
  return left.builder->pure(Opcode::MultiplyAdd, operands[0].type(), operands);
}

Value dot_product(Value left, Value right, Value sums) {
  const Value repeated =
      bitcast(broadcast(bitcast(left, sums.dtype()), sums.lanes()), left.dtype());
  return sums.builder->pure(Opcode::DotProduct, sums.type(), {sums, repeated, right});
}

Value call(const std::string& function, Values arguments) {
  arguments = same_width(arguments);
  const Value first = arguments[0];
  return first.builder->pure(Opcode::Call, first.type(), arguments, 0,
                             first.dtype() == DType::Float32 ? function + "f" : function);
}

Value unary(Opcode opcode, Value value) {
  return value.builder->pure(opcode, value.type(), {value});
}

Value convert(Value value, DType dtype) {
  if (value.dtype() == dtype) return value;
  // A quantised value that is widened again need never be narrow.
  const Instruction& source = value.builder->instruction(value);
  if (source.opcode == Opcode::Convert && source.immediate != 0 &&
      bit_width(dtype) > bit_width(value.dtype())) {
    const Value wide{value.builder, source.operands[0]};
    if (is_integer(wide.dtype())) return convert(wide, dtype);
  }
  return value.builder->pure(Opcode::Convert, {dtype, value.lanes()}, {value});
}

Value convert_in_range(Value value, DType dtype) {
  return value.builder->pure(Opcode::Convert, {dtype, value.lanes()}, {value}, 1);
}

Value bitcast(Value value, DType dtype) {
  const int lanes = value.lanes() * bit_width(value.dtype()) / bit_width(dtype);
  return value.builder->pure(Opcode::Bitcast, {dtype, lanes}, {value});
}

Value broadcast(Value value, int lanes) {
  if (value.lanes() >= lanes) return value;
  return value.builder->pure(Opcode::Broadcast, {value.dtype(), lanes}, {value});
}

Value any(Value mask) {
  return mask.lanes() == 1 ? mask : mask.builder->pure(Opcode::Any, {DType::Bool}, {mask});
}

Value lane_of(Value value, int lane) {
  return value.lanes() == 1 ? value
                            : value.builder->pure(Opcode::Lanes, {value.dtype()}, {value}, lane);
}

Values transpose(Values square) {
  for (int run = 1; run < count(square); run *= 2) {
    for (int row = 0; row < count(square); ++row) {
      if ((row & run) != 0) continue;
      const Values pair{square[row], square[row + run]};
      square[row] = pair[0].builder->pure(Opcode::Interleave, pair[0].type(), pair, run);
      square[row + run] = pair[0].builder->pure(Opcode::Interleave, pair[0].type(), pair, -run);
    }
  }
  return square;
}

Value sum_each(Values square) {
  for (int run = 1; square.size() > 1; run *= 2) {
    square = map_each(sequence(0, count(square) / 2), [&](int n) {
      const Values pair = part(square, 2 * n, 2 * n + 2);
      const Value even = pair[0].builder->pure(Opcode::Interleave, pair[0].type(), pair, run);
      return even + pair[0].builder->pure(Opcode::Interleave, pair[0].type(), pair, -run);
    });
  }
  return square[0];
}

Value fold_lanes(Value value, const std::function<Value(Value, Value)>& combine) {
  while (value.lanes() > 1) {
    const Type half{value.dtype(), value.lanes() / 2};
    const Value low = value.builder->pure(Opcode::Lanes, half, {value}, 0);
    const Value high = value.builder->pure(Opcode::Lanes, half, {value}, half.lanes);
    value = combine(low, high);
  }
  return value;
}

Value like(Value model, double number) { return model.builder->splat(number, {model.dtype()}); }

}  // namespace plait::kernel
