#include <CLI/CLI.hpp>
#include <iostream>

#include "commands.h"

namespace {

struct Arguments {
  std::string model;
  plait::LoadOptions load;
  plait::cli::InputOptions inputs;
  std::string output;
  double seconds = 1;
  bool checks = false;
};

CLI::App* add_command(CLI::App& app, const char* name, const char* help, Arguments& arguments) {
  CLI::App* command = app.add_subcommand(name, help);
  command->add_option("model", arguments.model, "An ONNX file")->required();
  command->add_option("inputs", arguments.inputs.files,
                      "NAME=FILE.npy, FILE.npz, or FILE.npy for a model with one input");
  command->add_option("--device", arguments.load.device, "cpu or reference");
  command->add_option("--threads", arguments.load.threads,
                      "By default PLAIT_THREADS, or all cores");
  return command;
}

int run_command_line(int argc, char** argv) {
  CLI::App app("Compiles and runs ONNX models.", "plait");
  app.set_version_flag("--version", PLAIT_VERSION);
  app.require_subcommand(1);
  Arguments arguments;
  CLI::App* run = add_command(app, "run", "Run a model on arrays from files", arguments);
  CLI::App* bench = add_command(app, "bench", "Time a model and each of its kernels", arguments);
  CLI::App* explain = add_command(app, "explain", "Show a model's kernels and memory", arguments);
  run->add_option("-o,--output", arguments.output,
                  "FILE.npz, or FILE.npy for a model with one output");
  run->add_flag(
      "--check", arguments.checks,
      "Name the first node that leaves the reference interpreter's result or gives a NaN");
  bench->add_option("--seconds", arguments.seconds, "How long to measure")
      ->check(CLI::PositiveNumber);
  for (CLI::App* command : {bench, explain}) {
    command
        ->add_option("--dim", arguments.inputs.dimensions,
                     "NAME=SIZE for made-up inputs; 1 by default")
        ->allow_extra_args(false);
  }
  CLI11_PARSE(app, argc, argv);

  const plait::Model model = plait::load(arguments.model, arguments.load);
  if (run->parsed()) {
    const plait::NamedTensors given = read_inputs(model, arguments.inputs);
    plait::cli::run(model, given, arguments.output);
    return !arguments.checks || plait::cli::check(model, given) ? 0 : 1;
  }
  const plait::NamedTensors inputs = read_or_make_inputs(model, arguments.inputs);
  for (const auto& [name, tensor] : inputs) {
    std::cout << "input " << plait::cli::describe(name, tensor) << '\n';
  }
  if (bench->parsed()) plait::cli::bench(model, inputs, arguments.seconds);
  if (explain->parsed()) std::cout << model.explain(inputs);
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
