#pragma once

#include <plait/plait.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace plait::cli {

/// How the command line gives a model's inputs.
struct InputOptions {
  /// Each entry is `name=file.npy`, `file.npz`, or `file.npy` for a model with one input.
  std::vector<std::string> files;
  /// Each entry is `name=size`.
  std::vector<std::string> dimensions;
};

NamedTensors read_inputs(const Model& model, const InputOptions& options);
/// Reads the inputs, and makes up those that no file gives, at sizes that the model can run.
NamedTensors read_or_make_inputs(const Model& model, const InputOptions& options);

/// The sizes of open dimensions. An unnamed one goes by its input and axis, as in `x[0]`.
using DimensionSizes = std::map<std::string, int64_t>;
std::string dimension_name(const TensorInfo& input, size_t axis);
/// The sizes that the options set.
DimensionSizes given_sizes(const Model& model, const InputOptions& options);
/// Ways to give the other open dimensions a size too, the most realistic first.
std::vector<DimensionSizes> guess_sizes(const Model& model, const NamedTensors& given,
                                        const InputOptions& options);

/// An input or an output, with a type such as `float32[1, 16, 384]`.
struct TypedName {
  std::string text() const;

  std::string name;
  std::string type;
};
TypedName describe(const std::string& name, const Tensor& tensor);
TypedName describe(const TensorInfo& info);
/// Prints a line for each value. Many whose names differ only in their numbers share one.
void print_values(std::string_view role, const std::vector<TypedName>& values);

void print_summary(const ModelSummary& summary);
std::string summary_json(const ModelSummary& summary);

/// Runs `work`. If that takes long, a terminal shows `activity` and the seconds so far.
void with_progress(std::string_view activity, const std::function<void()>& work);

/// Saves the outputs to `destination`, or lists them if that is empty.
void run(const Model& model, const NamedTensors& inputs, const std::string& destination);
/// Says what Model::check found, and returns whether all is well.
bool check(const Model& model, const NamedTensors& inputs);

void print_devices();

/// The steps of one call, in order.
using Launches = std::vector<KernelProfile>;

/// The summed cost of some launches.
struct Total {
  void add(const KernelProfile& launch) {
    seconds += launch.seconds;
    floating_point_operations += launch.floating_point_operations;
    bytes += launch.bytes;
    ++launches;
    nodes.insert(nodes.end(), launch.nodes.begin(), launch.nodes.end());
  }

  /// A nanosecond replaces a time that the clock could not tell from none.
  double per_second(double amount) const { return amount / std::max(seconds, 1e-9); }
  double operation_rate() const { return per_second(floating_point_operations); }
  double byte_rate() const { return per_second(bytes); }
  double share_of(const Total& whole) const { return whole.per_second(seconds); }

  std::string name;
  std::string operations = {};
  /// The position of the first launch.
  size_t first = 0;
  int launches = 0;
  double seconds = 0;
  double floating_point_operations = 0;
  double bytes = 0;
  std::vector<std::string> nodes = {};
};

struct Measurement {
  /// The seconds of each call that was not profiled.
  std::vector<double> calls;
  /// The launches, each with its median time.
  Launches launches;
  /// One real call of typical length, whose times fit together as medians would not.
  Launches typical;
  /// The launches of each kernel, the slowest kernel first.
  std::vector<Total> kernels;
  Total all{"all"};
};

/// The best rates of this machine, per second, and what was timed to find them.
struct Roofs {
  double operation_rate = 0;
  double byte_rate = 0;
  std::string method;
};

double quantile(std::vector<double> values, double fraction);
Measurement measure(const Model& model, const NamedTensors& inputs, double seconds);
Roofs measure_roofs(const LoadOptions& options);

void print_times(const Measurement& measurement);
std::string times_json(const NamedTensors& inputs, const Measurement& measurement);
std::string explanation_json(const Model& model, const NamedTensors& inputs);
/// Writes the launches in Chrome's trace event format.
std::string trace_json(const std::string& title, const Launches& launches);

/// The contents of the page that `explain --html` writes.
struct PageContents {
  std::string title;
  const Model& model;
  const NamedTensors& inputs;
  std::string explanation;
  Measurement measurement;
  Roofs roofs;
};

std::string page_html(const PageContents& page);
std::string graph_html(const PageContents& page);
std::string roofline_html(const Measurement& measurement, const Roofs& roofs);
extern const std::string_view page_style;

/// Escapes valid UTF-8 as the text of an element, or of an attribute in double quotes.
std::string escaped(std::string_view text);
/// A name of any bytes, with backslashes where `explain` has them.
std::string printable(const std::string& name);
/// Lists the first names, and counts the rest.
std::string first_few(const std::vector<std::string>& names);
/// Escapes a printable name.
std::string escaped_name(const std::string& name);
/// Writes a value with an SI prefix, as in "1.5 MB" or "120 µs".
std::string quantity(double value, std::string_view unit);
/// The part of a kernel's name that says how it loops, such as "contraction".
std::string schedule_of(const std::string& kernel);

}  // namespace plait::cli
