#include "export/writer/export_files.h"

#include "backends/cpu/llvm/machine_code.h"
#include "base/narrow_types.h"
#include "base/text.h"
#include "export/loader/c_model.h"
#include "formats/safetensors.h"
#include "platform/input_file.h"
#include "platform/output_file.h"

namespace plait {
namespace {

constexpr std::string_view header_opening = "A model that Plait exported";

/// Lists the text that each file of an export holds, and that a user's own file which merely uses
/// one does not.
std::vector<std::pair<std::string_view, std::string>> export_marks() {
  return {{".o", std::string(exports::description_mark)},
          {".h", std::string(header_opening)},
          {".safetensors", text(R"("{}":")", exports::marker)}};
}

std::filesystem::path with_suffix(std::filesystem::path stem, std::string_view suffix) {
  return stem += suffix;
}

/// Gives numbers to the plans, kernels, weights and scalar functions of a program.
class ExportLinker {
 public:
  int add_plan(const Executable& executable) {
    exports::LinkedPlan linked{executable.plan(), {}, {}};
    for (int position = 0; position < count(linked.plan.steps); ++position) {
      linked.links.push_back(link_step(executable, position));
    }
    linked.constants =
        map_each(executable.constants(), [&](const Array& x) { return add_weight(x); });
    description.plans.push_back(std::move(linked));
    return count(description.plans) - 1;
  }

  int add_weight(const Array& array) {
    const auto [entry, is_new] =
        weight_numbers_.emplace(std::tuple(array.data(), array.dtype, array.sizes), count(weights));
    if (is_new) weights.push_back(array);
    return entry->second;
  }

  exports::Description description;
  std::vector<const kernel::Kernel*> kernels;
  std::vector<Array> weights;

 private:
  StepLinks link_step(const Executable& executable, int position) {
    const Step& step = executable.plan().steps[position];
    check_functions(step);
    StepLinks links;
    for (const auto& nested : executable.nested(position))
      links.nested.push_back(add_plan(*nested));
    const LoadedKernel& code = executable.kernel(position);
    if (code.function == sort_rows) {
      links.sort = *static_cast<const SortedRows*>(code.context.get());
    } else if (!step.host) {
      const auto* kernel = static_cast<const kernel::Kernel*>(code.context.get());
      const auto [entry, is_new] = kernel_numbers_.emplace(to_string(*kernel), count(kernels));
      if (is_new) kernels.push_back(kernel);
      links.kernel = entry->second;
    }
    return links;
  }

  void check_functions(const Step& step) {
    const auto refuse = [&](const std::string& name) {
      fail<UnsupportedError>(
          "an export cannot call {}, which its runtime does not have{}", quote(name),
          step.origins.empty() ? "" : text(" (node {})", quote(step.origins[0])));
    };
    const auto* call = step.host ? std::get_if<ExternStep>(&*step.host) : nullptr;
    if (call != nullptr && !exports::is_built_in(call->name)) refuse(call->name);
    for (const std::string& name : step.scalar_functions) {
      if (name.starts_with("plait.")) refuse(name);
      if (!contains(description.scalar_functions, name))
        description.scalar_functions.push_back(name);
    }
  }

  std::map<std::string, int> kernel_numbers_;
  std::map<std::tuple<const std::byte*, DType, Sizes>, int> weight_numbers_;
};

/// Gives the state as bytes if safetensors has no such type or may not take its size. The plan
/// knows what the bytes are.
Array storable(const Array& state) {
  if (safetensors_has_type(state.dtype) && !is_packed(state.dtype)) return state;
  return {DType::UInt8, {std::ssize(state.bytes())}, state.memory};
}

std::string symbol_for(const std::filesystem::path& stem) {
  std::string name = stem.filename();
  const auto is_foreign = [](unsigned char letter) {
    return letter > 127 || std::isalnum(letter) == 0;
  };
  std::ranges::replace_if(name, is_foreign, '_');
  return text("{}_{}", exports::marker, name);
}

/// Users' names are quoted already. This function keeps them from ending the comment, or opening
/// another.
std::string as_comment(const std::string& lines) {
  std::string safe;
  for (const char letter : lines) {
    const char last = safe.empty() ? ' ' : safe.back();
    const bool is_pair = (last == '*' && letter == '/') || (last == '/' && letter == '*') ||
                         (last == '?' && letter == '?');
    safe += is_pair ? std::string{'\\', letter} : std::string{letter};
  }
  return text("/* {} */\n", safe);
}

std::string header_text(const exports::Description& description, const std::string& symbol) {
  std::string lines = text("{} for {}, in format version {}.\n", header_opening, description.target,
                           exports::format_version);
  for (const Parameter& input : description.inputs) {
    lines += text("\n   input  {}: {}", quote(input.name), input.type);
  }
  const Plan& program = description.plans.back().plan;
  auto type = program.output_types.begin() + exports::first_named_output(description, program);
  for (const std::string& name : description.output_names) {
    lines += text("\n   output {}: {}", quote(name), *type++);
  }
  for (const std::string& name : description.scalar_functions) {
    lines += text("\n   needs the scalar function {}", quote(name));
  }
  return as_comment(lines) + text(R"(
#include <plait/c_api.h>

#ifdef __cplusplus
extern "C" const plait_export {0};
#else
extern const plait_export {0};
#endif
)",
                                  symbol);
}

}  // namespace

void check_export_paths(const std::filesystem::path& stem) {
  if (!stem.has_filename())
    fail<ArgumentError>("{} names a folder, and no file", quote(stem.string()));
  for (const auto& [suffix, mark] : export_marks()) {
    const std::filesystem::path path = with_suffix(stem, suffix);
    std::error_code unreachable;
    if (!std::filesystem::exists(path, unreachable)) continue;
    InputFile file(path);
    if (file.map().find(mark) != std::string_view::npos) continue;
    fail<ArgumentError>("{} is not an export's, and would be overwritten", quote(path.string()));
  }
}

void write_export(const ExportedProgram& program, const std::filesystem::path& stem) {
  ExportLinker linker;
  linker.add_plan(*program.executable);
  exports::Description& description = linker.description;
  description.target = program.target_name;
  description.inputs = program.inputs;
  description.output_names = program.output_names;
  description.state =
      map_each(program.state, [&](const Array& x) { return linker.add_weight(storable(x)); });
  description.weights_digest = exports::digest_of_weights(linker.weights);
  const std::string symbol = symbol_for(stem);
  const std::string object =
      cpu::compile_export({symbol, exports::format_version, exports::encode(description),
                           linker.kernels, map_each(description.scalar_functions, scalar_symbol)},
                          program.target);

  SafetensorsFile file{{}, {{std::string(exports::marker), description.weights_digest}}};
  for (const Array& weight : linker.weights)
    file.arrays.emplace(std::to_string(file.arrays.size()), weight);
  // The three files of an earlier export only work together, so a full disk must leave them all.
  OutputFile header_file(with_suffix(stem, ".h"));
  OutputFile object_file(with_suffix(stem, ".o"));
  header_file.write(header_text(description, symbol));
  object_file.write(object);
  header_file.sync();
  object_file.sync();
  write_safetensors(with_suffix(stem, ".safetensors"), file);
  object_file.commit();
  header_file.commit();
}

}  // namespace plait
