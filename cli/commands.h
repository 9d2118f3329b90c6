#pragma once

#include <plait/plait.h>

#include <algorithm>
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
/// Reads the inputs, and makes up those that no file gives.
NamedTensors read_or_make_inputs(const Model& model, const InputOptions& options);

/// The dimensions that the options set.
std::map<std::string, int64_t> given_sizes(const Model& model, const InputOptions& options);

/// Describes a tensor as in `"name": float32[1, 16, 384]`.
std::string describe(const std::string& name, const Tensor& tensor);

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
/// Escapes a name of any bytes, with backslashes where `explain` has them.
std::string escaped_name(const std::string& name);
/// Writes a value with an SI prefix, as in "1.5 MB" or "120 µs".
std::string quantity(double value, std::string_view unit);
/// The part of a kernel's name that says how it loops, such as "contraction".
std::string schedule_of(const std::string& kernel);

}  // namespace plait::cli
