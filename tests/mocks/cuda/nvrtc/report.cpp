// Asks the real NVRTC, which needs no device, whether a source compiles and what it costs.

#include <dlfcn.h>

#include <fstream>
#include <sstream>

#include "nvrtc/program.h"

namespace mock {
namespace {

#define REAL(function) reinterpret_cast<decltype(&(function))>(dlsym(library, #function))

void* open_real_nvrtc() {
  const std::string path = MOCK_REAL_NVRTC;
  void* library = dlopen(path.c_str(), RTLD_NOW);
  require(library, NVRTC_ERROR_INTERNAL_ERROR, "the real NVRTC does not load");
  // NVRTC opens its built-ins by name alone, and their folder need not be on the search path.
  int major = 0, minor = 0;
  REAL(nvrtcVersion)(&major, &minor);
  const std::string builtins = path.substr(0, path.rfind('/') + 1) + "libnvrtc-builtins.so." +
                               std::to_string(major) + "." + std::to_string(minor);
  dlopen(builtins.c_str(), RTLD_NOW);
  return library;
}

void compile_for_device(Program& program, const std::string& architecture) {
  static void* const library = open_real_nvrtc();
  const std::string target = "--gpu-architecture=" + architecture;
  // A hit in NVRTC's cache would skip ptxas, and so its log.
  std::vector<const char*> options = {target.c_str(), "--ptxas-options=-v", "--no-cache"};
  for (const std::string& option : program.options) {
    if (!option.ends_with("-no-cache") && option != options[1]) options.push_back(option.c_str());
  }
  nvrtcProgram real = nullptr;
  REAL(nvrtcCreateProgram)(&real, program.source.c_str(), "source.cu", 0, nullptr, nullptr);
  const nvrtcResult status = REAL(nvrtcCompileProgram)(real, options.size(), options.data());
  size_t size = 1;
  REAL(nvrtcGetProgramLogSize)(real, &size);
  program.log.resize(size - 1);
  REAL(nvrtcGetProgramLog)(real, program.log.data());
  REAL(nvrtcDestroyProgram)(&real);
  require(status == NVRTC_SUCCESS, status, nullptr);
}

#undef REAL

void summarize(const std::string& log, const char* architecture, std::ostream& report) {
  std::istringstream lines(log);
  char kernel[1024] = "", function[1024] = "";
  int stack = 0, stores = 0, loads = 0, registers = 0;
  for (std::string line; std::getline(lines, line);) {
    const char* text = line.c_str();
    std::sscanf(text, "ptxas info : Compiling entry function '%1023[^']", kernel);
    std::sscanf(text, "ptxas info : Function properties for %1023s", function);
    // Functions that were not inlined have such a line too.
    if (line.find("stack frame") != std::string::npos && std::string(kernel) == function) {
      std::sscanf(text, "%*[^0-9]%d bytes stack frame, %d bytes spill stores, %d", &stack, &stores,
                  &loads);
    }
    if (std::sscanf(text, "ptxas info : Used %d registers", &registers) != 1) continue;
    report << architecture << ' ' << kernel << " registers=" << registers
           << " spill_bytes=" << stores + loads << " stack_bytes=" << stack << '\n';
  }
}

}  // namespace

void report_on_kernels(Program& program, const char* path) {
  std::ostringstream report;
  for (const char* architecture : {"sm_80", "sm_90"}) {
    compile_for_device(program, architecture);
    summarize(program.log, architecture, report);
  }
  // The report is written in one piece, since other threads and processes append too.
  std::ofstream file(path, std::ios::app);
  file << report.str() << std::flush;
  require(file.good(), NVRTC_ERROR_INTERNAL_ERROR, "the report cannot be written");
}

}  // namespace mock
