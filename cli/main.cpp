#include <CLI/CLI.hpp>
#include <iostream>

#include "commands.h"

namespace {

struct Arguments {
  std::string model;
  plait::LoadOptions load;
  plait::cli::InputOptions inputs;
  std::string output;
  /// The file to which `bench` writes its trace, or `explain` its page.
  std::optional<std::string> report;
  double seconds = 1;
  bool checks = false;
  bool prints_json = false;
  std::string target;
};

CLI::App* add_command(CLI::App& app, const char* name, const char* help, Arguments& arguments) {
  CLI::App* command = app.add_subcommand(name, help);
  command->add_option("model", arguments.model, "An ONNX file, or a saved program of Paddle")
      ->required();
  command->add_option("inputs", arguments.inputs.files,
                      "NAME=FILE.npy, FILE.npz, or FILE.npy for a model with one input");
  command->add_option("--device", arguments.load.device,
                      "One that `plait devices` lists; cpu by default");
  command->add_flag("--strict", arguments.load.device_options.strict,
                    "Fail rather than leave to the CPU what a GPU cannot run");
  command->add_flag("--allow-bfloat16", arguments.load.device_options.allow_bfloat16,
                    "Let a CPU round the operands of float32 matrix products to bfloat16");
  command->add_flag("--allow-tf32", arguments.load.device_options.allow_tf32,
                    "Let tensor cores multiply float32 with less precision");
  command->add_option("--threads", arguments.load.threads,
                      "By default PLAIT_THREADS, or all cores");
  return command;
}

std::string title_of(const Arguments& arguments) {
  return std::filesystem::path(arguments.model).filename();
}

void bench_model(const plait::Model& model, const plait::NamedTensors& inputs,
                 const Arguments& arguments) {
  using namespace plait::cli;
  const Measurement measurement = measure(model, inputs, arguments.seconds);
  if (arguments.prints_json) {
    std::cout << times_json(inputs, measurement);
  } else {
    print_times(measurement);
  }
  if (!arguments.report) return;
  plait::save_bytes(*arguments.report, trace_json(title_of(arguments), measurement.typical));
}

void explain_model(const plait::Model& model, const plait::NamedTensors& inputs,
                   const Arguments& arguments) {
  using namespace plait::cli;
  const std::string explanation = model.explain(inputs);
  std::cout << (arguments.prints_json ? explanation_json(model, inputs) : explanation)
            << std::flush;
  if (!arguments.report) return;
  plait::save_bytes(*arguments.report, page_html({title_of(arguments), model, inputs, explanation,
                                                  measure(model, inputs, arguments.seconds),
                                                  measure_roofs(arguments.load)}));
}

CLI::App* add_export_command(CLI::App& app, Arguments& arguments) {
  CLI::App* command = app.add_subcommand("export", "Compile a model for a C program to link");
  command->add_option("model", arguments.model, "An ONNX file, or a saved program of Paddle")
      ->required();
  command
      ->add_option("-o,--output", arguments.output, "STEM for STEM.o, STEM.h and STEM.safetensors")
      ->required();
  command->add_option(
      "--target", arguments.target,
      "x86-64-v2, x86-64-v3, x86-64-v4 or aarch64; by default the best of this CPU");
  command->add_option("--dim", arguments.inputs.dimensions, "NAME=SIZE for a dimension to fix")
      ->allow_extra_args(false);
  return command;
}

/// Gives the exit status.
int show_info(const Arguments& arguments) {
  const plait::ModelSummary summary = plait::read_summary(arguments.model);
  if (arguments.prints_json) {
    std::cout << plait::cli::summary_json(summary);
  } else {
    plait::cli::print_summary(summary);
  }
  return summary.unsupported.empty() ? 0 : 1;
}

plait::Model load_model(const Arguments& arguments) {
  std::optional<plait::Model> model;
  plait::cli::with_progress("compiling",
                            [&] { model = plait::load(arguments.model, arguments.load); });
  return model.value();
}

plait::NamedTensors prepare_inputs(const plait::Model& model, const Arguments& arguments) {
  using namespace plait::cli;
  plait::NamedTensors inputs;
  with_progress("compiling", [&] { inputs = read_or_make_inputs(model, arguments.inputs); });
  std::vector<TypedName> values;
  for (const auto& [name, tensor] : inputs) values.push_back(describe(name, tensor));
  if (!arguments.prints_json) print_values("input", values);
  return inputs;
}

int run_command_line(int argc, char** argv) {
  CLI::App app("Compiles and runs ONNX and Paddle models.", "plait");
  app.set_version_flag("--version", PLAIT_VERSION);
  app.require_subcommand(1);
  app.footer(
      "In the Python package, a model may be owner/name/file.onnx on the Hugging Face hub,\n"
      "and `plait chat`, `plait serve` and `plait finetune` work with language models.");
  Arguments arguments;
  const auto set_report = [&](const std::string& path) { arguments.report = path; };
  CLI::App* run = add_command(app, "run", "Run a model on arrays from files", arguments);
  CLI::App* bench = add_command(app, "bench", "Time a model and each of its kernels", arguments);
  CLI::App* explain = add_command(app, "explain", "Show a model's kernels and memory", arguments);
  CLI::App* info = app.add_subcommand("info", "List a model's inputs, outputs and operators");
  info->add_option("model", arguments.model, "An ONNX file, or a saved program of Paddle")
      ->required();
  for (CLI::App* command : {info, bench, explain}) {
    command->add_flag("--json", arguments.prints_json, "Print JSON");
  }
  const CLI::App* exporting = add_export_command(app, arguments);
  const CLI::App* devices =
      app.add_subcommand("devices", "List the devices, and why any kind is missing");
  run->add_option("-o,--output", arguments.output,
                  "FILE.npz, or FILE.npy for a model with one output");
  run->add_flag(
      "--check", arguments.checks,
      "Name the first node that leaves the reference interpreter's result or gives a NaN");
  bench->add_option_function<std::string>("--trace", set_report,
                                          "FILE.json for a trace that Perfetto opens");
  CLI::Option* html = explain->add_option_function<std::string>(
      "--html", set_report, "FILE.html for a page with the fused graph, times and a roofline");
  for (CLI::App* command : {bench, explain}) {
    command->add_option("--seconds", arguments.seconds, "How long to measure")
        ->check(CLI::PositiveNumber);
    command
        ->add_option("--dim", arguments.inputs.dimensions,
                     "NAME=SIZE for made-up inputs; by default a usual size")
        ->allow_extra_args(false);
  }
  explain->get_option("--seconds")->needs(html);
  CLI11_PARSE(app, argc, argv);

  if (devices->parsed()) {
    plait::cli::print_devices();
    return 0;
  }
  if (info->parsed()) return show_info(arguments);
  if (arguments.report) plait::check_writable(*arguments.report);
  const plait::Model model = load_model(arguments);
  if (exporting->parsed()) {
    const plait::ExportOptions options{arguments.target, given_sizes(model, arguments.inputs)};
    plait::cli::with_progress("exporting",
                              [&] { plait::export_model(model, arguments.output, options); });
    return 0;
  }
  if (run->parsed()) {
    const plait::NamedTensors given = read_inputs(model, arguments.inputs);
    plait::cli::run(model, given, arguments.output);
    return !arguments.checks || plait::cli::check(model, given) ? 0 : 1;
  }
  const plait::NamedTensors inputs = prepare_inputs(model, arguments);
  if (bench->parsed()) bench_model(model, inputs, arguments);
  if (explain->parsed()) explain_model(model, inputs, arguments);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run_command_line(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "plait: " << error.what() << '\n';
    return 1;
  }
}
