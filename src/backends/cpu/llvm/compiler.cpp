#include <llvm/IR/Constants.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/Instructions.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Transforms/Utils/PromoteMemToReg.h>

#include <mutex>

#include "backends/cpu/llvm/emitter.h"
#include "backends/cpu/llvm/machine_code.h"
#include "base/text.h"

// LLVM only selects instructions and allocates registers. The kernel IR is already SIMD code, and
// has had CSE and loop-invariant code motion, so no optimisation pipeline runs.

namespace plait::cpu {
namespace {

/// Sets an option of Plait's own copy of LLVM. A release that lacks the option only compiles less
/// well.
void set_option(llvm::StringRef name, llvm::StringRef value) {
  llvm::cl::Option* option = llvm::cl::getRegisteredOptions().lookup(name);
  if (option != nullptr) option->addOccurrence(0, name, value);
}

void register_targets() {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
  // The builder has arranged the addresses, and loop strength reduction alone would double the time
  // to compile.
  set_option("disable-lsr", "true");
  // The machine combiner shortens a tile's chains of integer additions, for which there are no
  // spare registers.
  set_option("x86-machine-combiner", "false");
  // These two take an eighth of the time. The processors reorder instructions themselves, and masks
  // are vectors from the start.
  set_option("disable-post-ra", "true");
  set_option("disable-x86-domain-reassignment", "true");
}

std::unique_ptr<llvm::TargetMachine> make_machine(const Target& target) {
  static std::once_flag once;
  std::call_once(once, register_targets);
  std::string problem;
  const llvm::Target* found = llvm::TargetRegistry::lookupTarget(target.triple, problem);
  if (found == nullptr) {
    fail<UnsupportedError>("cannot generate code for {}: {}", target.triple, problem);
  }
  return std::unique_ptr<llvm::TargetMachine>(found->createTargetMachine(
      target.triple, target.processor, target.features, llvm::TargetOptions(), llvm::Reloc::PIC_,
      llvm::CodeModel::Small, llvm::CodeGenOptLevel::Default));
}

/// Making a machine takes longer than compiling a small kernel, so each thread keeps its last one.
llvm::TargetMachine& machine_for(const Target& target) {
  thread_local std::string known;
  thread_local std::unique_ptr<llvm::TargetMachine> machine;
  if (std::string wanted = to_string(target); wanted != known) {
    machine = make_machine(target);
    known = std::move(wanted);
  }
  return *machine;
}

void promote_variables(llvm::Function& function) {
  std::vector<llvm::AllocaInst*> variables;
  for (llvm::Instruction& instruction : function.getEntryBlock()) {
    auto* variable = llvm::dyn_cast<llvm::AllocaInst>(&instruction);
    if (variable != nullptr && llvm::isAllocaPromotable(variable)) variables.push_back(variable);
  }
  llvm::DominatorTree dominators(function);
  llvm::PromoteMemToReg(variables, dominators);
}

llvm::Function* add_kernel(llvm::Module& module, const kernel::Kernel& kernel, const Target& target,
                           const llvm::TargetMachine& machine) {
  llvm::Function* function = emit_llvm(kernel, target, machine, module);
  // Many processors with AVX-512 are tuned to split its vectors unless told otherwise.
  function->addFnAttr("prefer-vector-width", std::to_string(8 * target.vector_bytes));
  if (!target.tuned_for.empty()) function->addFnAttr("tune-cpu", target.tuned_for);
  // The code generator aborts on bad IR, so the mistake must be caught here.
  std::string problems;
  llvm::raw_string_ostream stream(problems);
  if (llvm::verifyFunction(*function, &stream)) {
    fail<Error>("internal error: invalid kernel: {}", problems);
  }
  promote_variables(*function);
  return function;
}

/// The module owns what is made for it.
void add_export(llvm::Module& module, const ExportContents& contents, const Target& target,
                const llvm::TargetMachine& machine) {
  using Linkage = llvm::GlobalValue;
  llvm::LLVMContext& context = module.getContext();
  auto* pointer = llvm::PointerType::getUnqual(context);
  const auto fixed = [&](llvm::Constant* value) {
    return new llvm::GlobalVariable(module, value->getType(), true, Linkage::PrivateLinkage, value);
  };
  const auto table = [&](const std::vector<llvm::Constant*>& entries) {
    return fixed(llvm::ConstantArray::get(llvm::ArrayType::get(pointer, entries.size()), entries));
  };
  const auto number = [&](uint64_t value) {
    return llvm::ConstantInt::get(llvm::Type::getInt64Ty(context), value);
  };
  const auto slots =
      map_each(contents.scalar_symbols, [&](const std::string& name) -> llvm::Constant* {
        auto* type = llvm::ArrayType::get(pointer, 2);
        return new llvm::GlobalVariable(module, type, false, Linkage::InternalLinkage,
                                        llvm::ConstantAggregateZero::get(type), name);
      });
  const auto kernels =
      map_each(contents.kernels, [&](const kernel::Kernel* kernel) -> llvm::Constant* {
        llvm::Function* function = add_kernel(module, *kernel, target, machine);
        function->setLinkage(Linkage::InternalLinkage);
        return function;
      });
  llvm::Constant* fields = llvm::ConstantStruct::getAnon(
      {number(contents.format_version),
       fixed(llvm::ConstantDataArray::getString(context, contents.description)),
       number(contents.description.size()), table(kernels), table(slots)});
  new llvm::GlobalVariable(module, fields->getType(), true, Linkage::ExternalLinkage, fields,
                           contents.symbol);
}

using FillModule = std::function<void(llvm::Module&, const llvm::TargetMachine&)>;

std::string generate(const FillModule& fill, const Target& target, llvm::CodeGenFileType kind,
                     const DumpSink& dump) {
  llvm::TargetMachine& machine = machine_for(target);
  llvm::LLVMContext context;
  llvm::Module module("plait", context);
  module.setTargetTriple(target.triple);
  module.setDataLayout(machine.createDataLayout());
  fill(module, machine);
  if (dump) {
    std::string listing;
    llvm::raw_string_ostream(listing) << module;
    dump("ll", listing);
  }
  llvm::SmallString<0> output;
  llvm::raw_svector_ostream stream(output);
  llvm::legacy::PassManager passes;
  if (machine.addPassesToEmitFile(passes, stream, nullptr, kind)) {
    fail<UnsupportedError>("cannot generate code for {}", target.triple);
  }
  passes.run(module);
  return std::string(output);
}

}  // namespace

std::string compile_object(const kernel::Kernel& kernel, const Target& target,
                           const DumpSink& dump) {
  const auto fill = [&](llvm::Module& module, const llvm::TargetMachine& machine) {
    add_kernel(module, kernel, target, machine);
  };
  if (dump) dump("s", generate(fill, target, llvm::CodeGenFileType::AssemblyFile, dump));
  return generate(fill, target, llvm::CodeGenFileType::ObjectFile, nullptr);
}

std::string compile_export(const ExportContents& contents, const Target& target) {
  const auto fill = [&](llvm::Module& module, const llvm::TargetMachine& machine) {
    add_export(module, contents, target, machine);
  };
  return generate(fill, target, llvm::CodeGenFileType::ObjectFile, nullptr);
}

}  // namespace plait::cpu
