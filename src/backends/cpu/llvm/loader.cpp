#include <llvm/ExecutionEngine/Orc/Core.h>
#include <llvm/ExecutionEngine/Orc/ExecutionUtils.h>
#include <llvm/ExecutionEngine/Orc/ExecutorProcessControl.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>
#include <llvm/Support/DynamicLibrary.h>

#include <array>

#include "backends/cpu/llvm/emitter.h"
#include "backends/cpu/llvm/machine_code.h"
#include "base/text.h"
#include "runtime/builtins/externs.h"

namespace plait::cpu {
namespace {

void check(llvm::Error error) {
  if (error) fail<Error>("cannot load a kernel: {}", llvm::toString(std::move(error)));
}

template <class T>
T checked(llvm::Expected<T> result) {
  check(result.takeError());
  return std::move(*result);
}

/// The libraries are opened by name, because a host such as Python loads Plait without making its
/// dependencies global. The second has the float16 conversions for processors that lack them. They
/// are opened only once, because opening takes a lock of LLVM's, which a child that is forked
/// meanwhile would wait on for ever.
const std::array<llvm::sys::DynamicLibrary, 3>& system_libraries() {
  using llvm::sys::DynamicLibrary;
  static const std::array libraries{DynamicLibrary::getPermanentLibrary("libm.so.6"),
                                    DynamicLibrary::getPermanentLibrary("libgcc_s.so.1"),
                                    DynamicLibrary::getPermanentLibrary(vector_math_library)};
  return libraries;
}

/// Supplies the scalar functions that users have registered.
class RegisteredScalars : public llvm::orc::DefinitionGenerator {
 public:
  llvm::Error tryToGenerate(llvm::orc::LookupState& /*state*/, llvm::orc::LookupKind /*kind*/,
                            llvm::orc::JITDylib& library, llvm::orc::JITDylibLookupFlags /*flags*/,
                            const llvm::orc::SymbolLookupSet& wanted) override {
    llvm::orc::SymbolMap found;
    for (const auto& [name, flags] : wanted) {
      if (ScalarEntry* entry = find_scalar_entry((*name).str())) {
        found[name] = {llvm::orc::ExecutorAddr::fromPtr(entry), llvm::JITSymbolFlags::Exported};
      }
    }
    if (found.empty()) return llvm::Error::success();
    return library.define(llvm::orc::absoluteSymbols(std::move(found)));
  }
};

/// A linker for one kernel, so that the kernel's memory goes when it does.
class LinkedObject {
 public:
  LinkedObject()
      : session_(checked(llvm::orc::SelfExecutorProcessControl::Create(
            nullptr, std::make_unique<llvm::orc::InPlaceTaskDispatcher>()))),
        linker_(session_) {}
  ~LinkedObject() { llvm::consumeError(session_.endSession()); }
  LinkedObject(const LinkedObject&) = delete;
  LinkedObject& operator=(const LinkedObject&) = delete;

  KernelFunction link(const std::string& object) {
    llvm::orc::JITDylib& library = session_.createBareJITDylib("kernel");
    for (const llvm::sys::DynamicLibrary& system : system_libraries()) {
      // No kernel calls a vector library that the host lacks.
      if (!system.isValid()) continue;
      library.addGenerator(
          std::make_unique<llvm::orc::DynamicLibrarySearchGenerator>(system, '\0'));
    }
    library.addGenerator(std::make_unique<RegisteredScalars>());
    check(linker_.add(library, llvm::MemoryBuffer::getMemBufferCopy(object)));
    return checked(session_.lookup({&library}, kernel_symbol)).getAddress().toPtr<KernelFunction>();
  }

 private:
  llvm::orc::ExecutionSession session_;
  llvm::orc::ObjectLinkingLayer linker_;
};

}  // namespace

LoadedKernel load_object(const std::string& object) {
  const auto linked = std::make_shared<LinkedObject>();
  return {linked->link(object), std::shared_ptr<const void>(linked, nullptr)};
}

}  // namespace plait::cpu
