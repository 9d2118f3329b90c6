#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IntrinsicsX86.h>
#include <llvm/MC/MCSubtargetInfo.h>

#include "backends/cpu/llvm/emitter.h"
#include "base/containers.h"

// AVX keeps a mask in the sign bits of a vector. When LLVM 19 finds out late that such a mask is
// all false, it may leave other bits set, take them for true, and load the whole vector. So there
// the instruction is named outright, which LLVM leaves alone.

namespace plait::cpu {
namespace {

bool masks_by_sign(const llvm::TargetMachine& machine) {
  const llvm::MCSubtargetInfo& processor = *machine.getMCSubtargetInfo();
  return machine.getTargetTriple().isX86() && processor.checkFeatures("+avx") &&
         !processor.checkFeatures("+avx512f");
}

llvm::Intrinsic::ID avx_instruction(int element_bits, int register_bits) {
  using namespace llvm::Intrinsic;
  if (register_bits == 128) return element_bits == 32 ? x86_avx_maskload_ps : x86_avx_maskload_pd;
  return element_bits == 32 ? x86_avx_maskload_ps_256 : x86_avx_maskload_pd_256;
}

/// Loads one register at a time. A vector too short for one is padded with lanes that are masked
/// off.
llvm::Value* load_with_avx(llvm::IRBuilder<>& ir, llvm::FixedVectorType* type, llvm::Value* start,
                           llvm::Value* mask) {
  const auto bits = static_cast<int>(type->getScalarSizeInBits());
  const auto lanes = static_cast<int>(type->getNumElements());
  const int register_bits = std::clamp(lanes * bits, 128, 256);
  const int width = register_bits / bits;
  auto* piece = llvm::FixedVectorType::get(bits == 32 ? ir.getFloatTy() : ir.getDoubleTy(), width);
  llvm::Value* signs = ir.CreateSExt(mask, llvm::VectorType::getInteger(type));
  llvm::Value* none = llvm::Constant::getNullValue(signs->getType());
  std::vector<llvm::Value*> pieces;
  for (int first = 0; first < lanes; first += width) {
    llvm::Value* place = ir.CreateConstGEP1_64(type->getElementType(), start, first);
    llvm::Value* share = ir.CreateShuffleVector(signs, none, sequence(first, first + width));
    pieces.push_back(
        ir.CreateIntrinsic(piece, avx_instruction(bits, register_bits), {place, share}));
  }
  llvm::Value* whole = lanes > width ? llvm::concatenateVectors(ir, pieces)
                                     : ir.CreateShuffleVector(pieces[0], sequence(0, lanes));
  return ir.CreateBitCast(whole, type);
}

}  // namespace

llvm::Value* emit_masked_load(llvm::IRBuilder<>& ir, const llvm::TargetMachine& machine,
                              llvm::Type* type, llvm::Value* start, llvm::Value* mask) {
  const unsigned bits = type->getScalarSizeInBits();
  // LLVM reads a mask that is constant from the start rightly, and may find a cheaper load for it.
  if (bits >= 32 && masks_by_sign(machine) && !llvm::isa<llvm::Constant>(mask)) {
    return load_with_avx(ir, llvm::cast<llvm::FixedVectorType>(type), start, mask);
  }
  return ir.CreateMaskedLoad(type, start, llvm::Align(1), mask, llvm::Constant::getNullValue(type));
}

}  // namespace plait::cpu
