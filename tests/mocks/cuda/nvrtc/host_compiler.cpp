// Turns a CUDA source into a shared object for the host.

#include <unistd.h>

#include <fstream>
#include <sstream>
#include <string_view>

#include "nvrtc/program.h"

namespace mock {
namespace {

constexpr std::string_view kernel_start = R"(extern "C" __global__ void __launch_bounds__()";

/// The driver's view of a kernel. The linker defines the ends of a section, if there is one.
constexpr std::string_view kernel_record = R"(
extern "C" __attribute__((weak, visibility("hidden"))) char __start_shared_NAME[], __stop_shared_NAME[];
extern "C" const mock::Kernel mock_kernel_NAME = {
    mock::Entry<NAME>::run, mock::Entry<NAME>::signature, BOUND,
    __start_shared_NAME, __stop_shared_NAME};
)";

/// A misaligned access or an index outside a local or shared array traps.
constexpr char compile_command[] =
    "'" MOCK_COMPILER "' -include '" MOCK_PRELUDE
    "' -O1 -ffp-contract=off"
    " -fno-strict-aliasing -fno-math-errno -fno-exceptions -fsanitize=alignment,bounds"
    " -fsanitize-undefined-trap-on-error -fno-threadsafe-statics -w -Wno-narrowing -pipe -fPIC"
    " -shared -nostdlib -Wl,-Bsymbolic,-z,defs source.cpp -o object -lm -lc -lgcc >log 2>&1 -std=";

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

/// Adds a CheckedCopy to each aligned struct, as its last member, where it takes no room and no
/// initializer.
void check_copies_of_aligned_structs(std::string& source) {
  for (size_t at = 0; (at = source.find("struct alignas(", at)) != std::string::npos;) {
    at = source.find('{', at);
    for (int depth = 1; at < source.size() && depth > 0;) {
      at = source.find_first_of("{}", at + 1);
      if (at != std::string::npos) depth += source[at] == '{' ? 1 : -1;
    }
    if (at != std::string::npos)
      source.insert(at, "[[no_unique_address]] mock::CheckedCopy mock_copy;");
  }
}

std::string host_source(std::string source) {
  check_copies_of_aligned_structs(source);
  source = replaced(source, R"(asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value));)",
                    "result = mock::cast_bits<mock::Half>(value);");
  source = replaced(source, R"(asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result) : "f"(value));)",
                    "result = mock::cast_bits<unsigned short, mock::Half>(value);");
  std::ostringstream text, records;
  std::istringstream lines(source);
  int number = 1;
  for (std::string line; std::getline(lines, line); ++number) {
    if (line.starts_with(kernel_start)) {
      std::istringstream rest(line.substr(kernel_start.size()));
      std::string bound, name;
      std::getline(rest, bound, ',');
      std::getline(rest, name, ')');
      std::getline(rest >> std::ws, name, '(');
      text << "#undef MOCK_SECTION\n#define MOCK_SECTION \"shared_" << name << "\"\n#line "
           << number << '\n';
      records << replaced(replaced(std::string(kernel_record), "BOUND", bound), "NAME", name);
    }
    text << line << '\n';
  }
  return text.str() + records.str();
}

/// Reads the file and removes it.
std::string take_file(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  unlink(path.c_str());
  return bytes.str();
}

}  // namespace

std::string compile_for_host(Program& program) {
  std::string folder = temporary_pattern();
  require(mkdtemp(folder.data()), NVRTC_ERROR_INTERNAL_ERROR, "no temporary folder");
  std::ofstream(folder + "/source.cpp") << host_source(program.source);
  const std::string command = "cd '" + folder + "' && " + compile_command + program.standard;
  // Unlike system, popen leaves the signals of the other threads alone.
  FILE* compiler = popen(command.c_str(), "re");
  const bool compiled = compiler && pclose(compiler) == 0;
  program.log = take_file(folder + "/log");
  std::string object = take_file(folder + "/object");
  take_file(folder + "/source.cpp");
  rmdir(folder.c_str());
  require(compiled, NVRTC_ERROR_COMPILATION, nullptr);
  return object;
}

}  // namespace mock
