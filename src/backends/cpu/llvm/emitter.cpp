#include "backends/cpu/llvm/emitter.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>

#include <bit>
#include <cmath>

#include "base/containers.h"
#include "base/scalar.h"
#include "base/text.h"
#include "runtime/builtins/externs.h"

// This file translates the kernel IR to LLVM IR, one instruction at a time.

namespace plait::cpu {
namespace {

using kernel::Instruction;
using kernel::Opcode;
using llvm::Value;

/// The parameters of a KernelFunction.
enum Parameter : uint8_t { Buffers, Symbols, Begin, End, Scratch, Status, Context };

/// An input may lie at any address. x86-64 and AArch64 use the same instructions either way.
constexpr llvm::Align any_alignment;

class Emitter {
 public:
  Emitter(const kernel::Kernel& kernel, const Target& target, const llvm::TargetMachine& machine,
          llvm::Module& module)
      : kernel_(kernel),
        target_(target),
        machine_(machine),
        module_(module),
        ir_(module.getContext()),
        values_(kernel.instructions.size()) {}

  llvm::Function* emit() {
    llvm::Type* pointer = ir_.getPtrTy();
    llvm::Type* size = ir_.getInt64Ty();
    function_ = llvm::Function::Create(
        llvm::FunctionType::get(ir_.getVoidTy(),
                                {pointer, pointer, size, size, pointer, pointer, pointer}, false),
        llvm::Function::ExternalLinkage, kernel_symbol, module_);
    function_->setDoesNotThrow();
    ir_.SetInsertPoint(new_block());
    emit_block(kernel_.body);
    ir_.CreateRetVoid();
    return function_;
  }

 private:
  llvm::BasicBlock* new_block() {
    return llvm::BasicBlock::Create(ir_.getContext(), "", function_);
  }
  Value* operand(const Instruction& instruction, int position) const {
    return values_[instruction.operands[position]];
  }
  kernel::Type operand_type(const Instruction& instruction, int position) const {
    return kernel_.instructions[instruction.operands[position]].type;
  }

  llvm::Type* element_type(DType dtype) {
    if (dtype == DType::Float16) return ir_.getHalfTy();
    if (dtype == DType::Float32) return ir_.getFloatTy();
    if (dtype == DType::Float64) return ir_.getDoubleTy();
    return ir_.getIntNTy(dtype == DType::Bool ? 1 : bit_width(dtype));
  }

  llvm::Type* type_of(kernel::Type type) {
    llvm::Type* element = element_type(type.dtype);
    return type.lanes == 1 ? element : llvm::FixedVectorType::get(element, type.lanes);
  }

  void emit_block(const std::vector<int>& block) {
    for (const int id : block) {
      const Instruction& instruction = kernel_.instructions[id];
      if (instruction.opcode == Opcode::Loop) {
        emit_loop(id, instruction);
      } else if (instruction.opcode == Opcode::If) {
        emit_if(operand(instruction, 0), instruction.immediate != 0 ? rarely() : nullptr,
                [&] { emit_block(instruction.body); });
      } else {
        values_[id] = emit_instruction(instruction);
      }
    }
  }

  /// The loop is tested at the bottom, which is the form that LLVM's code generator handles best.
  void emit_loop(int id, const Instruction& loop) {
    llvm::BasicBlock* before = ir_.GetInsertBlock();
    llvm::BasicBlock* body = new_block();
    llvm::BasicBlock* after = new_block();
    ir_.CreateCondBr(ir_.CreateICmpSLT(operand(loop, 0), operand(loop, 1)), body, after);
    ir_.SetInsertPoint(body);
    llvm::PHINode* counter = ir_.CreatePHI(ir_.getInt64Ty(), 2);
    counter->addIncoming(operand(loop, 0), before);
    values_[id] = counter;
    emit_block(loop.body);
    counter->addIncoming(operand(loop, 2), ir_.GetInsertBlock());
    ir_.CreateCondBr(ir_.CreateICmpSLT(operand(loop, 2), operand(loop, 1)), body, after);
    ir_.SetInsertPoint(after);
  }

  llvm::MDNode* rarely() {
    return llvm::MDBuilder(ir_.getContext()).createBranchWeights(1, 1 << 20);
  }

  void emit_if(Value* condition, llvm::MDNode* weights, const std::function<void()>& body) {
    llvm::BasicBlock* taken = new_block();
    llvm::BasicBlock* after = new_block();
    ir_.CreateCondBr(condition, taken, after, weights);
    ir_.SetInsertPoint(taken);
    body();
    ir_.CreateBr(after);
    ir_.SetInsertPoint(after);
  }

  Value* emit_instruction(const Instruction& instruction) {
    llvm::Type* type = type_of(instruction.type);
    const auto first = [&] { return operand(instruction, 0); };
    switch (instruction.opcode) {
      case Opcode::Constant: return constant(instruction);
      case Opcode::Symbol: return argument_entry(Symbols, type, instruction.immediate);
      case Opcode::Buffer: return argument_entry(Buffers, ir_.getPtrTy(), instruction.immediate);
      case Opcode::Scratch: return ir_.CreatePtrAdd(function_->getArg(Scratch), first());
      case Opcode::PointerAdd: return ir_.CreateGEP(type, first(), operand(instruction, 1));
      case Opcode::Distance:
        return ir_.CreatePtrDiff(ir_.getInt8Ty(), operand(instruction, 1), first());
      case Opcode::DotProduct:
        return emit_dot_product(ir_, machine_, first(),
                                {operand(instruction, 1), operand_type(instruction, 1).dtype},
                                {operand(instruction, 2), operand_type(instruction, 2).dtype});
      case Opcode::MatrixProduct:
        return emit_matrix_product(ir_, machine_, first(), operand(instruction, 1),
                                   operand(instruction, 2));
      case Opcode::ApplySign:
        return emit_apply_sign(ir_, machine_, first(), operand(instruction, 1));
      case Opcode::Lookup: return emit_lookup(ir_, machine_, first(), operand(instruction, 1));
      case Opcode::Table: return emit_table(ir_, machine_, instruction.name, first());
      case Opcode::FirstTask: return function_->getArg(Begin);
      case Opcode::EndTask: return function_->getArg(End);
      case Opcode::Select:
        return ir_.CreateSelect(first(), operand(instruction, 1), operand(instruction, 2));
      case Opcode::Convert:
        if (instruction.immediate != 0 && is_float(operand_type(instruction, 0).dtype))
          return ir_.CreateFPToSI(first(), type);
        return convert(first(), operand_type(instruction, 0).dtype, instruction.type);
      case Opcode::Bitcast: return ir_.CreateBitCast(first(), type);
      case Opcode::Call: return call(instruction);
      case Opcode::Broadcast: return ir_.CreateVectorSplat(instruction.type.lanes, first());
      case Opcode::LaneNumbers: return ir_.CreateStepVector(type);
      case Opcode::Lanes:
        return lanes(first(), static_cast<int>(instruction.immediate), instruction.type.lanes);
      case Opcode::Interleave: return interleave(instruction);
      case Opcode::Any: return ir_.CreateOrReduce(first());
      case Opcode::Load: return load(instruction);
      case Opcode::Store: store(instruction); return nullptr;
      case Opcode::Prefetch: return prefetch(ir_.CreatePtrAdd(first(), operand(instruction, 1)));
      case Opcode::Check:
      case Opcode::Require: check(instruction); return nullptr;
      case Opcode::Poll: poll(); return nullptr;
      case Opcode::Variable: return variable(type);
      case Opcode::Read: return ir_.CreateLoad(type, first());
      case Opcode::Write: return ir_.CreateStore(operand(instruction, 1), first());
      default: break;
    }
    const DType dtype = operand_type(instruction, 0).dtype;
    const auto operands = map_each(instruction.operands, [&](int id) { return values_[id]; });
    return is_float(dtype)
               ? float_arithmetic(instruction.opcode, operands)
               : integer_arithmetic(instruction.opcode, operands, is_signed_integer(dtype));
  }

  Value* constant(const Instruction& instruction) {
    llvm::Type* type = type_of(instruction.type);
    const DType dtype = instruction.type.dtype;
    if (is_float(dtype)) {
      return llvm::ConstantFP::get(type, std::bit_cast<double>(instruction.immediate));
    }
    return llvm::ConstantInt::get(type, instruction.immediate, is_signed_integer(dtype));
  }

  Value* argument_entry(Parameter parameter, llvm::Type* type, int64_t position) {
    return ir_.CreateLoad(type,
                          ir_.CreateConstGEP1_64(type, function_->getArg(parameter), position));
  }

  Value* variable(llvm::Type* type) {
    llvm::BasicBlock& entry = function_->getEntryBlock();
    return llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(type);
  }

  Value* float_arithmetic(Opcode opcode, const std::vector<Value*>& x) {
    const auto intrinsic = [&](llvm::Intrinsic::ID id) {
      return ir_.CreateIntrinsic(id, {x[0]->getType()}, x);
    };
    switch (opcode) {
      case Opcode::Add: return ir_.CreateFAdd(x[0], x[1]);
      case Opcode::Subtract: return ir_.CreateFSub(x[0], x[1]);
      case Opcode::Multiply: return ir_.CreateFMul(x[0], x[1]);
      case Opcode::Divide: return ir_.CreateFDiv(x[0], x[1]);
      case Opcode::MultiplyAdd: return intrinsic(llvm::Intrinsic::fmuladd);
      case Opcode::Negate: return ir_.CreateFNeg(x[0]);
      case Opcode::Abs: return intrinsic(llvm::Intrinsic::fabs);
      case Opcode::Floor: return intrinsic(llvm::Intrinsic::floor);
      case Opcode::Ceil: return intrinsic(llvm::Intrinsic::ceil);
      case Opcode::Trunc: return intrinsic(llvm::Intrinsic::trunc);
      case Opcode::Round: return intrinsic(llvm::Intrinsic::rint);
      case Opcode::Sqrt: return intrinsic(llvm::Intrinsic::sqrt);
      case Opcode::Equal: return ir_.CreateFCmpOEQ(x[0], x[1]);
      case Opcode::Less: return ir_.CreateFCmpOLT(x[0], x[1]);
      case Opcode::LessEqual: return ir_.CreateFCmpOLE(x[0], x[1]);
      default: throw Error("internal error: a kernel applies an integer operation to floats");
    }
  }

  Value* integer_arithmetic(Opcode opcode, const std::vector<Value*>& x, bool is_signed) {
    switch (opcode) {
      case Opcode::Add: return ir_.CreateAdd(x[0], x[1]);
      case Opcode::Subtract: return ir_.CreateSub(x[0], x[1]);
      case Opcode::Multiply: return ir_.CreateMul(x[0], x[1]);
      case Opcode::Divide:
        return is_signed ? ir_.CreateSDiv(x[0], x[1]) : ir_.CreateUDiv(x[0], x[1]);
      case Opcode::Remainder:
        return is_signed ? ir_.CreateSRem(x[0], x[1]) : ir_.CreateURem(x[0], x[1]);
      case Opcode::Negate: return ir_.CreateNeg(x[0]);
      case Opcode::Abs:
        return ir_.CreateBinaryIntrinsic(llvm::Intrinsic::abs, x[0], ir_.getFalse());
      case Opcode::And: return ir_.CreateAnd(x[0], x[1]);
      case Opcode::Or: return ir_.CreateOr(x[0], x[1]);
      case Opcode::Xor: return ir_.CreateXor(x[0], x[1]);
      case Opcode::ShiftLeft: return ir_.CreateShl(x[0], x[1]);
      case Opcode::ShiftRight:
        return is_signed ? ir_.CreateAShr(x[0], x[1]) : ir_.CreateLShr(x[0], x[1]);
      case Opcode::Equal: return ir_.CreateICmpEQ(x[0], x[1]);
      case Opcode::Less:
        return is_signed ? ir_.CreateICmpSLT(x[0], x[1]) : ir_.CreateICmpULT(x[0], x[1]);
      case Opcode::LessEqual:
        return is_signed ? ir_.CreateICmpSLE(x[0], x[1]) : ir_.CreateICmpULE(x[0], x[1]);
      default: throw Error("internal error: a kernel applies a float operation to integers");
    }
  }

  Value* convert(Value* value, DType from, kernel::Type to) {
    llvm::Type* type = type_of(to);
    if (!is_float(from)) {
      if (!is_float(to.dtype)) return ir_.CreateIntCast(value, type, is_signed_integer(from));
      return is_signed_integer(from) ? ir_.CreateSIToFP(value, type)
                                     : ir_.CreateUIToFP(value, type);
    }
    if (is_float(to.dtype)) return ir_.CreateFPCast(value, type);
    return saturated(value, to);
  }

  /// The saturation is spelled out, because LLVM takes a vector apart for its own saturating
  /// conversion.
  Value* saturated(Value* value, kernel::Type to) {
    llvm::Type* type = type_of(to);
    const bool is_signed = is_signed_integer(to.dtype);
    const double end = std::ldexp(1.0, bit_width(to.dtype) - (is_signed ? 1 : 0));
    Value* low = llvm::ConstantFP::get(value->getType(), is_signed ? -end : 0);
    Value* raised = ir_.CreateSelect(ir_.CreateFCmpOGT(value, low), value, low);
    Value* whole = is_signed ? ir_.CreateFPToSI(raised, type) : ir_.CreateFPToUI(raised, type);
    Value* highest = llvm::ConstantInt::get(type, Scalar::highest(to.dtype).integer());
    Value* is_beyond = ir_.CreateFCmpOGE(value, llvm::ConstantFP::get(value->getType(), end));
    return ir_.CreateSelect(ir_.CreateFCmpUNO(value, value), llvm::Constant::getNullValue(type),
                            ir_.CreateSelect(is_beyond, highest, whole));
  }

  Value* lanes(Value* vector, int first, int number) {
    if (number == 1) return ir_.CreateExtractElement(vector, first);
    return ir_.CreateShuffleVector(vector, sequence(first, first + number));
  }

  Value* interleave(const Instruction& instruction) {
    const int width = instruction.type.lanes;
    const auto run = static_cast<int>(std::abs(instruction.immediate));
    const std::vector<int> sources = map_each(sequence(0, width), [&](int n) {
      return (n & ~run) + (instruction.immediate < 0 ? run : 0) + ((n & run) != 0 ? width : 0);
    });
    return ir_.CreateShuffleVector(operand(instruction, 0), operand(instruction, 1), sources);
  }

  Value* lane(Value* value, int position) {
    return value->getType()->isVectorTy() ? ir_.CreateExtractElement(value, position) : value;
  }

  Value* build_lanes(kernel::Type type, const std::function<Value*(int)>& element) {
    if (type.lanes == 1) return element(0);
    Value* vector = llvm::PoisonValue::get(type_of(type));
    for (int n = 0; n < type.lanes; ++n) vector = ir_.CreateInsertElement(vector, element(n), n);
    return vector;
  }

  /// The symbol is a ScalarEntry, which starts with the function to enter.
  Value* call_entry(const Instruction& instruction) {
    llvm::Type* real = ir_.getDoubleTy();
    llvm::Type* pointer = ir_.getPtrTy();
    const int arity = count(instruction.operands);
    Value* entry = module_.getOrInsertGlobal(instruction.name, pointer);
    Value* arguments = variable(llvm::ArrayType::get(real, arity));
    auto* type = llvm::FunctionType::get(real, {pointer, pointer, ir_.getInt64Ty()}, false);
    return build_lanes(instruction.type, [&](int n) {
      for (int position = 0; position < arity; ++position) {
        ir_.CreateStore(lane(operand(instruction, position), n),
                        ir_.CreateConstGEP1_64(real, arguments, position));
      }
      return ir_.CreateCall(type, ir_.CreateLoad(pointer, entry),
                            {entry, arguments, ir_.getInt64(arity)});
    });
  }

  /// A short vector is repeated to fill the library's, so a result is the same in every loop.
  Value* call_vector_library(const Instruction& instruction) {
    const auto [dtype, wanted] = instruction.type;
    const int bytes = target_.library_vector_bytes;
    const int width = bytes / byte_width(dtype);
    llvm::Type* type = type_of({dtype, width});
    const std::vector<llvm::Type*> parameters(instruction.operands.size(), type);
    const char* instruction_set = bytes == 64 ? "e" : bytes == 32 ? "d" : "b";
    const llvm::FunctionCallee callee =
        module_.getOrInsertFunction(text("_ZGV{}N{}{}_{}", instruction_set, width,
                                         std::string(parameters.size(), 'v'), instruction.name),
                                    llvm::FunctionType::get(type, parameters, false));
    std::vector<Value*> pieces;
    for (int first = 0; first < wanted; first += width) {
      const auto chosen =
          map_each(sequence(first, first + width), [&](int n) { return n % wanted; });
      pieces.push_back(ir_.CreateCall(callee, map_each(instruction.operands, [&](int id) {
                                        return wanted == 1
                                                   ? ir_.CreateVectorSplat(width, values_[id])
                                                   : ir_.CreateShuffleVector(values_[id], chosen);
                                      })));
    }
    return wanted <= width ? lanes(pieces[0], 0, wanted) : llvm::concatenateVectors(ir_, pieces);
  }

  Value* call(const Instruction& instruction) {
    if (instruction.name.starts_with(scalar_symbol_prefix)) return call_entry(instruction);
    if (target_.library_vector_bytes > 0 && !instruction.name.starts_with("fmod")) {
      return call_vector_library(instruction);
    }
    llvm::Type* element = element_type(instruction.type.dtype);
    const std::vector<llvm::Type*> parameters(instruction.operands.size(), element);
    const llvm::FunctionCallee callee = module_.getOrInsertFunction(
        instruction.name, llvm::FunctionType::get(element, parameters, false));
    return build_lanes(instruction.type, [&](int n) {
      return ir_.CreateCall(
          callee, map_each(instruction.operands, [&](int id) { return lane(values_[id], n); }));
    });
  }

  /// The memory that a Load or a Store addresses.
  struct Place {
    /// One pointer, or a vector of them.
    Value* start;
    Value* stride;
    Value* mask;
    llvm::Type* element;
    bool is_contiguous;
  };

  Place place_of(const Instruction& access, size_t mask_position) {
    llvm::Type* element = element_type(access.type.dtype);
    Value* start = ir_.CreateGEP(element, operand(access, 0), operand(access, 1));
    Value* stride = operand(access, 2);
    return {
        start, stride,
        access.operands.size() > mask_position ? values_[access.operands[mask_position]] : nullptr,
        element, !start->getType()->isVectorTy() && stride == ir_.getInt64(1)};
  }

  Value* lane_pointer(const Place& place, int n) {
    if (place.start->getType()->isVectorTy()) return ir_.CreateExtractElement(place.start, n);
    return ir_.CreateGEP(place.element, place.start, ir_.CreateMul(place.stride, ir_.getInt64(n)));
  }

  /// Lanes that are masked off are sent to a dummy, which costs less than a branch for each.
  Value* safe_lane_pointer(const Place& place, int n) {
    if (place.mask == nullptr) return lane_pointer(place, n);
    if (dummy_ == nullptr) dummy_ = variable(ir_.getInt64Ty());
    return ir_.CreateSelect(lane(place.mask, n), lane_pointer(place, n), dummy_);
  }

  /// Loads every other element, picked from two vectors. They overlap by one, so that the second
  /// ends on the last element that is wanted.
  Value* load_alternate(const Place& place, llvm::Type* type, int lanes) {
    const auto half = [&](int which) -> Value* {
      Value* start =
          ir_.CreateGEP(place.element, place.start, ir_.getInt64(which == 1 ? lanes - 1 : 0));
      if (place.mask == nullptr) return ir_.CreateAlignedLoad(type, start, any_alignment);
      const std::vector<int> spread = map_each(sequence(0, lanes), [&](int n) {
        return n % 2 == which ? (which * lanes + n) / 2 : lanes;
      });
      Value* none = llvm::Constant::getNullValue(place.mask->getType());
      return emit_masked_load(ir_, machine_, type, start,
                              ir_.CreateShuffleVector(place.mask, none, spread));
    };
    Value* low = half(0);
    return ir_.CreateShuffleVector(low, half(1), map_each(sequence(0, lanes), [&](int n) {
                                     return 2 * n + (2 * n < lanes ? 0 : 1);
                                   }));
  }

  Value* load(const Instruction& access) {
    const Place place = place_of(access, 3);
    llvm::Type* type = type_of(access.type);
    if (place.is_contiguous && place.mask == nullptr) {
      return ir_.CreateAlignedLoad(type, place.start, any_alignment);
    }
    if (place.is_contiguous && access.type.lanes > 1) {
      return emit_masked_load(ir_, machine_, type, place.start, place.mask);
    }
    if (!place.start->getType()->isVectorTy() && place.stride == ir_.getInt64(2) &&
        access.type.lanes > 2 && byte_width(access.type.dtype) >= 4) {
      return load_alternate(place, type, access.type.lanes);
    }
    Value* gathered = build_lanes(access.type, [&](int n) {
      return ir_.CreateAlignedLoad(place.element, safe_lane_pointer(place, n), any_alignment);
    });
    if (place.mask == nullptr) return gathered;
    return ir_.CreateSelect(place.mask, gathered, llvm::Constant::getNullValue(type));
  }

  void store(const Instruction& access) {
    const Place place = place_of(access, 4);
    Value* value = operand(access, 3);
    if (place.is_contiguous && place.mask == nullptr) {
      ir_.CreateAlignedStore(value, place.start, any_alignment);
    } else if (place.is_contiguous && access.type.lanes > 1) {
      ir_.CreateMaskedStore(value, place.start, any_alignment, place.mask);
    } else {
      for (int n = 0; n < access.type.lanes; ++n) {
        ir_.CreateAlignedStore(lane(value, n), safe_lane_pointer(place, n), any_alignment);
      }
    }
  }

  Value* prefetch(Value* pointer) {
    Value* for_reading = ir_.getInt32(0);
    Value* second_level = ir_.getInt32(2);
    Value* data = ir_.getInt32(1);
    return ir_.CreateIntrinsic(llvm::Intrinsic::prefetch, {pointer->getType()},
                               {pointer, for_reading, second_level, data});
  }

  /// The context is null, or points to a KernelPoll.
  void poll() {
    Value* context = function_->getArg(Context);
    emit_if(ir_.CreateIsNotNull(context), rarely(), [&] {
      Value* answer = ir_.CreateCall(llvm::FunctionType::get(ir_.getInt8Ty(), false),
                                     ir_.CreateLoad(ir_.getPtrTy(), context));
      llvm::BasicBlock* stop = new_block();
      llvm::BasicBlock* go_on = new_block();
      ir_.CreateCondBr(ir_.CreateTrunc(answer, ir_.getInt1Ty()), stop, go_on, rarely());
      ir_.SetInsertPoint(stop);
      ir_.CreateRetVoid();
      ir_.SetInsertPoint(go_on);
    });
  }

  /// Fills in the KernelStatus.
  void check(const Instruction& instruction) {
    Value* failed = operand(instruction, 0);
    Value* index = operand(instruction, 1);
    const bool is_vector = failed->getType()->isVectorTy();
    emit_if(is_vector ? ir_.CreateOrReduce(failed) : failed, rarely(), [&] {
      Value* lowest = llvm::ConstantInt::getSigned(index->getType(), INT64_MIN);
      Value* culprit =
          is_vector ? ir_.CreateIntMaxReduce(ir_.CreateSelect(failed, index, lowest), true) : index;
      Value* status = function_->getArg(Status);
      ir_.CreateStore(ir_.getInt64(instruction.immediate + 1), status);
      ir_.CreateStore(culprit, ir_.CreateConstGEP1_64(ir_.getInt64Ty(), status, 1));
      if (instruction.opcode == Opcode::Check) return;
      ir_.CreateRetVoid();
      ir_.SetInsertPoint(new_block());
    });
  }

  const kernel::Kernel& kernel_;
  const Target& target_;
  const llvm::TargetMachine& machine_;
  llvm::Module& module_;
  llvm::IRBuilder<> ir_;
  llvm::Function* function_ = nullptr;
  Value* dummy_ = nullptr;
  std::vector<Value*> values_;
};

}  // namespace

llvm::Function* emit_llvm(const kernel::Kernel& kernel, const Target& target,
                          const llvm::TargetMachine& machine, llvm::Module& module) {
  return Emitter(kernel, target, machine, module).emit();
}

}  // namespace plait::cpu
