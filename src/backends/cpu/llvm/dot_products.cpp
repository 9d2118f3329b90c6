#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>
#include <llvm/MC/MCSubtargetInfo.h>

#include <array>

#include "backends/cpu/llvm/emitter.h"
#include "base/containers.h"

namespace plait::cpu {
namespace {

struct DotInstruction {
  llvm::Triple::ArchType architecture;
  const char* features;
  DType left;
  int lanes;
  llvm::Intrinsic::ID intrinsic;
};

/// The best instructions come first.
constexpr auto dot_instructions = [] {
  using enum DType;
  using namespace llvm::Intrinsic;
  constexpr auto x86 = llvm::Triple::x86_64;
  return std::to_array<DotInstruction>({
      {x86, "+avx512vnni", UInt8, 16, x86_avx512_vpdpbusd_512},
      {x86, "+avxvnni", UInt8, 8, x86_avx512_vpdpbusd_256},
      {x86, "+avx512vnni,+avx512vl", UInt8, 8, x86_avx512_vpdpbusd_256},
      {x86, "+avx512bw", Int16, 16, x86_avx512_pmaddw_d_512},
      {x86, "+avx2", Int16, 8, x86_avx2_pmadd_wd},
      {x86, "+sse2", Int16, 4, x86_sse2_pmadd_wd},
      {llvm::Triple::aarch64, "+dotprod", Int8, 4, aarch64_neon_sdot},
  });
}();

int lanes_of(llvm::Value* vector) {
  return static_cast<int>(llvm::cast<llvm::FixedVectorType>(vector->getType())->getNumElements());
}

llvm::Value* apply(llvm::IRBuilder<>& ir, const DotInstruction& instruction, llvm::Value* sums,
                   llvm::Value* left, llvm::Value* right) {
  llvm::Type* type = sums->getType();
  if (instruction.left == DType::Int16) {
    return ir.CreateAdd(sums, ir.CreateIntrinsic(type, instruction.intrinsic, {left, right}));
  }
  if (instruction.left == DType::UInt8) {
    left = ir.CreateBitCast(left, type);
    right = ir.CreateBitCast(right, type);
  }
  return ir.CreateIntrinsic(type, instruction.intrinsic, {sums, left, right});
}

llvm::Value* spelled_out(llvm::IRBuilder<>& ir, llvm::Value* sums, DotOperand left,
                         DotOperand right) {
  const auto widened = [&](DotOperand operand) {
    return ir.CreateIntCast(operand.value, operand.value->getType()->getWithNewBitWidth(32),
                            is_signed_integer(operand.dtype));
  };
  llvm::Value* left_factors = widened(left);
  llvm::Value* products = ir.CreateMul(left_factors, widened(right));
  const int lanes = lanes_of(sums);
  const int group = lanes_of(products) / lanes;
  for (int n = 0; n < group; ++n) {
    sums = ir.CreateAdd(sums,
                        ir.CreateShuffleVector(products, llvm::createStrideMask(n, group, lanes)));
  }
  return sums;
}

}  // namespace

llvm::Value* emit_dot_product(llvm::IRBuilder<>& ir, const llvm::TargetMachine& machine,
                              llvm::Value* sums, DotOperand left, DotOperand right) {
  const auto instruction = std::ranges::find_if(dot_instructions, [&](const DotInstruction& one) {
    return one.architecture == machine.getTargetTriple().getArch() && one.left == left.dtype &&
           one.lanes <= lanes_of(sums) && machine.getMCSubtargetInfo()->checkFeatures(one.features);
  });
  if (instruction == dot_instructions.end()) return spelled_out(ir, sums, left, right);
  const int registers = lanes_of(sums) / instruction->lanes;
  const std::vector<llvm::Value*> results = map_each(sequence(0, registers), [&](int number) {
    const auto share = [&](llvm::Value* vector) {
      const int lanes = lanes_of(vector) / registers;
      return ir.CreateShuffleVector(vector, sequence(number * lanes, (number + 1) * lanes));
    };
    const std::array operands{share(sums), share(left.value), share(right.value)};
    return apply(ir, *instruction, operands[0], operands[1], operands[2]);
  });
  return registers == 1 ? results[0] : llvm::concatenateVectors(ir, results);
}

}  // namespace plait::cpu
