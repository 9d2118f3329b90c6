#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>
#include <llvm/MC/MCSubtargetInfo.h>

#include <array>

#include "backends/cpu/llvm/emitter.h"
#include "base/containers.h"

// The operations on narrow numbers that LLVM would not select the best instruction for, if they
// were spelled out. They are spelled out only where a processor has no such instruction.

namespace plait::cpu {
namespace {

enum class NarrowOperation : uint8_t {
  /// Dot products: four of uint8 or of int8 with int8 into int32, two of int16 into int32, two of
  /// uint8 with int8 into int16, and two of bfloat16 into float32.
  UnsignedQuads,
  SignedQuads,
  ShortPairs,
  BytePairs,
  BFloatPairs,
  MatrixProduct,
  ApplySign,
  Lookup,
};

struct NarrowInstruction {
  NarrowOperation operation;
  llvm::Triple::ArchType architecture;
  const char* features;
  int bytes;
  llvm::Intrinsic::ID intrinsic;
};

/// The best instructions come first.
constexpr auto narrow_instructions = [] {
  using enum NarrowOperation;
  using namespace llvm::Intrinsic;
  constexpr auto x86 = llvm::Triple::x86_64;
  constexpr auto arm = llvm::Triple::aarch64;
  return std::to_array<NarrowInstruction>({
      {UnsignedQuads, x86, "+avx512vnni", 64, x86_avx512_vpdpbusd_512},
      {UnsignedQuads, x86, "+avxvnni", 32, x86_avx512_vpdpbusd_256},
      {UnsignedQuads, x86, "+avx512vnni,+avx512vl", 32, x86_avx512_vpdpbusd_256},
      {SignedQuads, arm, "+dotprod", 16, aarch64_neon_sdot},
      {ShortPairs, x86, "+avx512bw", 64, x86_avx512_pmaddw_d_512},
      {ShortPairs, x86, "+avx2", 32, x86_avx2_pmadd_wd},
      {ShortPairs, x86, "+sse2", 16, x86_sse2_pmadd_wd},
      {BytePairs, x86, "+avx512bw", 64, x86_avx512_pmaddubs_w_512},
      {BytePairs, x86, "+avx2", 32, x86_avx2_pmadd_ub_sw},
      {BytePairs, x86, "+ssse3", 16, x86_ssse3_pmadd_ub_sw_128},
      {BFloatPairs, x86, "+avx512bf16", 64, x86_avx512bf16_dpbf16ps_512},
      {MatrixProduct, arm, "+i8mm", 16, aarch64_neon_smmla},
      {ApplySign, x86, "+avx2", 32, x86_avx2_psign_b},
      {ApplySign, x86, "+ssse3", 16, x86_ssse3_psign_b_128},
      {Lookup, x86, "+avx512bw", 64, x86_avx512_pshuf_b_512},
      {Lookup, x86, "+avx2", 32, x86_avx2_pshuf_b},
      {Lookup, x86, "+ssse3", 16, x86_ssse3_pshuf_b_128},
      {Lookup, arm, "+neon", 16, aarch64_neon_tbl1},
  });
}();

using Operands = std::vector<llvm::Value*>;

int lanes_of(llvm::Value* vector) {
  return static_cast<int>(llvm::cast<llvm::FixedVectorType>(vector->getType())->getNumElements());
}

/// Calls `emit` on each register's share of the operands. Gives null without an instruction.
llvm::Value* in_registers(
    llvm::IRBuilder<>& ir, const llvm::TargetMachine& machine, NarrowOperation operation,
    const Operands& operands,
    const std::function<llvm::Value*(llvm::Intrinsic::ID, const Operands&)>& emit) {
  const auto bytes = static_cast<int>(operands[0]->getType()->getPrimitiveSizeInBits() / 8);
  const auto found = std::ranges::find_if(narrow_instructions, [&](const NarrowInstruction& one) {
    return one.operation == operation && one.architecture == machine.getTargetTriple().getArch() &&
           one.bytes <= bytes && machine.getMCSubtargetInfo()->checkFeatures(one.features);
  });
  if (found == narrow_instructions.end()) return nullptr;
  const int registers = bytes / found->bytes;
  const Operands results = map_each(sequence(0, registers), [&](int number) {
    return emit(found->intrinsic, map_each(operands, [&](llvm::Value* vector) {
                  const int lanes = lanes_of(vector) / registers;
                  return ir.CreateShuffleVector(vector,
                                                sequence(number * lanes, (number + 1) * lanes));
                }));
  });
  return registers == 1 ? results[0] : llvm::concatenateVectors(ir, results);
}

llvm::Value* on_bytes(llvm::IRBuilder<>& ir, const llvm::TargetMachine& machine,
                      NarrowOperation operation, const Operands& operands) {
  return in_registers(ir, machine, operation, operands,
                      [&](llvm::Intrinsic::ID id, const Operands& shares) {
                        return ir.CreateIntrinsic(shares[0]->getType(), id, shares);
                      });
}

llvm::Value* spelled_out(llvm::IRBuilder<>& ir, llvm::Value* sums, DotOperand left,
                         DotOperand right) {
  const bool is_real = sums->getType()->isFPOrFPVectorTy();
  const auto widened = [&](DotOperand operand) {
    const unsigned bits = sums->getType()->getScalarSizeInBits();
    if (is_real) {
      llvm::Type* words = operand.value->getType()->getWithNewBitWidth(bits);
      return ir.CreateBitCast(ir.CreateShl(ir.CreateZExt(operand.value, words), 16),
                              words->getWithNewType(ir.getFloatTy()));
    }
    return ir.CreateIntCast(operand.value, operand.value->getType()->getWithNewBitWidth(bits),
                            is_signed_integer(operand.dtype));
  };
  llvm::Value* left_factors = widened(left);
  llvm::Value* products = ir.CreateBinOp(is_real ? llvm::Instruction::FMul : llvm::Instruction::Mul,
                                         left_factors, widened(right));
  const int lanes = lanes_of(sums);
  const int group = lanes_of(products) / lanes;
  for (int n = 0; n < group; ++n) {
    sums =
        ir.CreateBinOp(is_real ? llvm::Instruction::FAdd : llvm::Instruction::Add, sums,
                       ir.CreateShuffleVector(products, llvm::createStrideMask(n, group, lanes)));
  }
  return sums;
}

}  // namespace

llvm::Value* emit_dot_product(llvm::IRBuilder<>& ir, const llvm::TargetMachine& machine,
                              llvm::Value* sums, DotOperand left, DotOperand right) {
  using enum NarrowOperation;
  NarrowOperation operation = left.dtype == DType::UInt8 ? UnsignedQuads : SignedQuads;
  if (left.dtype == DType::Int16) operation = ShortPairs;
  if (sums->getType()->getScalarSizeInBits() == 16) operation = BytePairs;
  if (sums->getType()->isFPOrFPVectorTy()) operation = BFloatPairs;
  const auto emit = [&](llvm::Intrinsic::ID id, Operands x) -> llvm::Value* {
    llvm::Type* type = x[0]->getType();
    if (operation == ShortPairs || operation == BytePairs) {
      return ir.CreateAdd(x[0], ir.CreateIntrinsic(type, id, {x[1], x[2]}));
    }
    if (operation == UnsignedQuads) {
      for (llvm::Value*& operand : x) operand = ir.CreateBitCast(operand, type);
    }
    if (operation == BFloatPairs) {
      for (llvm::Value*& operand : std::span(x).subspan(1)) {
        operand = ir.CreateBitCast(operand, operand->getType()->getWithNewType(ir.getBFloatTy()));
      }
    }
    return ir.CreateIntrinsic(type, id, x);
  };
  llvm::Value* result = in_registers(ir, machine, operation, {sums, left.value, right.value}, emit);
  return result != nullptr ? result : spelled_out(ir, sums, left, right);
}

llvm::Value* emit_matrix_product(llvm::IRBuilder<>& ir, const llvm::TargetMachine& machine,
                                 llvm::Value* sums, llvm::Value* left, llvm::Value* right) {
  if (llvm::Value* result =
          on_bytes(ir, machine, NarrowOperation::MatrixProduct, {sums, left, right})) {
    return result;
  }
  // Each sum gets the eight bytes of its own row, which is chosen by one bit of the sum's number.
  const auto rows = [&](llvm::Value* matrices, int bit) -> DotOperand {
    const auto source = [&](int n) { return n / 32 * 16 + (n / 8 >> bit & 1) * 8 + n % 8; };
    return {ir.CreateShuffleVector(matrices, map_each(sequence(0, 8 * lanes_of(sums)), source)),
            DType::Int8};
  };
  return spelled_out(ir, sums, rows(left, 1), rows(right, 0));
}

llvm::Value* emit_apply_sign(llvm::IRBuilder<>& ir, const llvm::TargetMachine& machine,
                             llvm::Value* bytes, llvm::Value* signs) {
  if (llvm::Value* result = on_bytes(ir, machine, NarrowOperation::ApplySign, {bytes, signs})) {
    return result;
  }
  llvm::Value* zeros = llvm::Constant::getNullValue(bytes->getType());
  llvm::Value* otherwise = ir.CreateSelect(ir.CreateICmpEQ(signs, zeros), zeros, bytes);
  llvm::Value* negated = ir.CreateNeg(bytes);
  return ir.CreateSelect(ir.CreateICmpSLT(signs, zeros), negated, otherwise);
}

llvm::Value* emit_lookup(llvm::IRBuilder<>& ir, const llvm::TargetMachine& machine,
                         llvm::Value* table, llvm::Value* positions) {
  if (llvm::Value* result = on_bytes(ir, machine, NarrowOperation::Lookup, {table, positions})) {
    return result;
  }
  llvm::Value* result = llvm::Constant::getNullValue(table->getType());
  for (int n = 0; n < 16; ++n) {
    llvm::Value* is_it = ir.CreateICmpEQ(positions, llvm::ConstantInt::get(table->getType(), n));
    result = ir.CreateSelect(is_it, ir.CreateShuffleVector(table, std::vector(lanes_of(table), n)),
                             result);
  }
  return result;
}

llvm::Value* emit_table(llvm::IRBuilder<>& ir, const llvm::TargetMachine& machine,
                        llvm::StringRef table, llvm::Value* bytes) {
  const auto entries = [&](size_t first, size_t number) {
    return llvm::ArrayRef(table.bytes_begin() + first, number);
  };
  const int lanes = bytes->getType()->isVectorTy() ? lanes_of(bytes) : 1;
  if (lanes > 1 && lanes <= 64 && machine.getTargetTriple().isX86() &&
      machine.getMCSubtargetInfo()->checkFeatures("+avx512vbmi")) {
    llvm::Value* all =
        ir.CreateShuffleVector(bytes, llvm::createSequentialMask(0, lanes, 64 - lanes));
    const auto half = [&](size_t first) {
      return ir.CreateIntrinsic(
          all->getType(), llvm::Intrinsic::x86_avx512_vpermi2var_qi_512,
          {llvm::ConstantDataVector::get(ir.getContext(), entries(first, 64)), all,
           llvm::ConstantDataVector::get(ir.getContext(), entries(first + 64, 64))});
    };
    llvm::Value* low = half(0);
    llvm::Value* high = half(128);
    return ir.CreateShuffleVector(ir.CreateSelect(ir.CreateIsNeg(all), high, low),
                                  sequence(0, lanes));
  }
  llvm::Value* stored = ir.CreateGlobalString(table, "", 0, nullptr, /*AddNull=*/false);
  const auto entry = [&](llvm::Value* byte) {
    return ir.CreateLoad(ir.getInt8Ty(),
                         ir.CreatePtrAdd(stored, ir.CreateZExt(byte, ir.getInt64Ty())));
  };
  if (lanes == 1) return entry(bytes);
  llvm::Value* result = bytes;
  for (int n = 0; n < lanes; ++n)
    result = ir.CreateInsertElement(result, entry(ir.CreateExtractElement(bytes, n)), n);
  return result;
}

}  // namespace plait::cpu
