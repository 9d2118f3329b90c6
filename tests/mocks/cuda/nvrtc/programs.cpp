// NVRTC's functions. Only a compile runs without the big lock.

#include <algorithm>
#include <array>
#include <string_view>

#include "kernel_interface.h"
#include "nvrtc/program.h"

namespace mock {
namespace {

using Programs = Handles<Program, NVRTC_ERROR_INVALID_PROGRAM>;

constexpr std::array architectures = {75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121};

/// Options of the real compiler that the host's can do without.
constexpr std::array ignored_options = {"fmad=false",
                                        "fmad=true",
                                        "ftz=false",
                                        "prec-div=true",
                                        "prec-sqrt=true",
                                        "lineinfo",
                                        "generate-line-info",
                                        "restrict",
                                        "w",
                                        "disable-warnings",
                                        "no-cache",
                                        "minimal",
                                        "default-device",
                                        "device-as-default-execution-space",
                                        "device-int128",
                                        "extra-device-vectorization",
                                        "ptxas-options=-v"};

bool read_architecture(Program& program, const std::string& value) {
  for (const int architecture : architectures) {
    const std::string number = std::to_string(architecture);
    if (value != "sm_" + number && value != "compute_" + number) continue;
    program.architecture = architecture;
    program.wants_cubin = value.starts_with("sm_");
    return true;
  }
  return false;
}

bool read_option(Program& program, const std::string& option) {
  const std::string value = option.substr(option.find('=') + 1);
  if (option.starts_with("--gpu-architecture=") || option.starts_with("-arch=")) {
    return read_architecture(program, value);
  }
  program.options.push_back(option);
  if (option.starts_with("--std=") || option.starts_with("-std=")) {
    program.standard = value;
    return value == "c++17" || value == "c++20";
  }
  return std::ranges::any_of(ignored_options, [&](const std::string& known) {
    return option == "-" + known || option == "--" + known;
  });
}

void make_images(Program& program, const std::string& object) {
  const auto header = [&](const char* kind) {
    char text[64];
    std::snprintf(text, sizeof text, image_header, kind, program.architecture,
                  static_cast<long long>(object.size()));
    return std::string(text);
  };
  if (program.wants_cubin) program.cubin = header("cubin") + object;
  program.ptx = header("ptx");
  constexpr std::string_view digits = "0123456789abcdef";
  for (const unsigned char byte : object) program.ptx += {digits[byte / 16], digits[byte % 16]};
}

/// Gives an output or its size. The size of a text counts its final null.
nvrtcResult give_output(const char* function, nvrtcProgram program, std::string Program::* output,
                        size_t* size, char* bytes) {
  return call<nvrtcResult>(function, [&] {
    const std::string& text = *Programs::find(program).*output;
    require(size || bytes, NVRTC_ERROR_INVALID_INPUT, "nowhere to put the result");
    const size_t length = text.size() + (output != &Program::cubin);
    if (size) *size = length;
    if (bytes) std::copy_n(text.c_str(), length, bytes);
  });
}

}  // namespace
}  // namespace mock

using namespace mock;

extern "C" {

nvrtcResult nvrtcVersion(int* major, int* minor) {
  return call<nvrtcResult>("nvrtcVersion", [&] {
    require(major && minor, NVRTC_ERROR_INVALID_INPUT, "nowhere to put the version");
    *major = 13;
    *minor = 0;
  });
}

const char* nvrtcGetErrorString(nvrtcResult result) {
  count_call("nvrtcGetErrorString");
  switch (result) {
    MOCK_NAME(NVRTC_SUCCESS);
    MOCK_NAME(NVRTC_ERROR_INVALID_INPUT);
    MOCK_NAME(NVRTC_ERROR_INVALID_PROGRAM);
    MOCK_NAME(NVRTC_ERROR_INVALID_OPTION);
    MOCK_NAME(NVRTC_ERROR_COMPILATION);
    MOCK_NAME(NVRTC_ERROR_INTERNAL_ERROR);
    default: return "NVRTC_ERROR unknown";
  }
}

nvrtcResult nvrtcGetNumSupportedArchs(int* numArchs) {
  return call<nvrtcResult>("nvrtcGetNumSupportedArchs", [&] {
    require(numArchs, NVRTC_ERROR_INVALID_INPUT, "nowhere to put the result");
    *numArchs = architectures.size();
  });
}

nvrtcResult nvrtcGetSupportedArchs(int* supported) {
  return call<nvrtcResult>("nvrtcGetSupportedArchs", [&] {
    require(supported, NVRTC_ERROR_INVALID_INPUT, "nowhere to put the result");
    std::ranges::copy(architectures, supported);
  });
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* src, const char*, int numHeaders,
                               const char* const*, const char* const*) {
  return call<nvrtcResult>("nvrtcCreateProgram", [&] {
    require(src && numHeaders == 0, NVRTC_ERROR_INVALID_INPUT, "the mock takes a source alone");
    Programs::add(program, {src});
  });
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  return call<nvrtcResult>("nvrtcDestroyProgram", [&] {
    Programs::remove(program ? *program : nullptr);
    *program = nullptr;
  });
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int numOptions, const char* const* options) {
  return call_unlocked<nvrtcResult>("nvrtcCompileProgram", [&] {
    std::unique_lock lock(big_lock());
    const std::shared_ptr<Program> program = Programs::find(prog);
    lock.unlock();
    *program = {program->source};
    for (int at = 0; at < numOptions; ++at) {
      require(options && options[at], NVRTC_ERROR_INVALID_INPUT, "a null option");
      if (read_option(*program, options[at])) continue;
      program->log = std::string("an option is wrong, or the mock lacks it: ") + options[at];
      throw Refusal{NVRTC_ERROR_INVALID_OPTION, nullptr};
    }
    const char* report = std::getenv("MOCK_REPORT");
    if (report && *report) report_on_kernels(*program, report);
    make_images(*program, compile_for_host(*program));
  });
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* logSize) {
  return give_output("nvrtcGetProgramLogSize", program, &Program::log, logSize, nullptr);
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) {
  return give_output("nvrtcGetProgramLog", program, &Program::log, nullptr, log);
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* cubinSize) {
  return give_output("nvrtcGetCUBINSize", program, &Program::cubin, cubinSize, nullptr);
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
  return give_output("nvrtcGetCUBIN", program, &Program::cubin, nullptr, cubin);
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t* ptxSize) {
  return give_output("nvrtcGetPTXSize", program, &Program::ptx, ptxSize, nullptr);
}

nvrtcResult nvrtcGetPTX(nvrtcProgram program, char* ptx) {
  return give_output("nvrtcGetPTX", program, &Program::ptx, nullptr, ptx);
}

}  // extern "C"
