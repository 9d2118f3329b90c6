#include <cmath>

#include "base/text.h"
#include "program/model.h"
#include "runtime/builtins/strings.h"
#include "trace/staging.h"

namespace plait {
namespace {

bool holds_nan(const Array& array) {
  if (array.dtype == DType::String) return false;
  for (int64_t n = 0, size = array.size(); n < size; ++n) {
    if (std::isnan(array.at(n).real()) || std::isnan(array.at(n).imaginary())) return true;
  }
  return false;
}

/// The norm of the difference over the norm. Anything not finite must be the same in both.
double relative_error(const Array& actual, const Array& expected) {
  double difference = 0;
  double norm = 0;
  const auto add = [&](double ours, double theirs) {
    if (std::isfinite(ours) && std::isfinite(theirs)) {
      difference = std::hypot(difference, ours - theirs);
      norm = std::hypot(norm, theirs);
    } else if (ours != theirs && !(std::isnan(ours) && std::isnan(theirs))) {
      difference = std::numeric_limits<double>::infinity();
    }
  };
  for (int64_t n = 0, size = actual.size(); n < size; ++n) {
    add(actual.at(n).real(), expected.at(n).real());
    if (is_complex(actual.dtype)) add(actual.at(n).imaginary(), expected.at(n).imaginary());
  }
  return difference == 0 ? 0 : difference / norm;
}

/// How the two differ, unless they match.
std::optional<std::string> discrepancy(const Array& actual, const Array& expected) {
  if (actual.sizes != expected.sizes) return text("{} against {}", actual.type(), expected.type());
  if (is_float(real_type(actual.dtype))) {
    const double error = relative_error(actual, expected);
    if (error <= (bit_width(actual.dtype) <= 16 ? 1e-2 : 1e-4)) return std::nullopt;
    return text("a relative error of {:.2g}", error);
  }
  for (int64_t n = 0, size = actual.size(); n < size; ++n) {
    const bool is_same = actual.dtype == DType::String
                             ? string_at(actual, n) == string_at(expected, n)
                             : actual.at(n).integer() == expected.at(n).integer();
    if (!is_same) return text("element {} differs", n);
  }
  return std::nullopt;
}

/// One run of a model that also gives what its nodes computed.
struct Inspection {
  /// The values of the first `hidden` nodes stay inside their kernels, as in an ordinary run.
  Inspection(Model::Implementation& model, const Feed& feed, const DeviceChoice& device,
             int hidden) {
    int output_count = 0;
    const auto build = [&](Tracer& tracer) {
      ModelTrace trace = model.trace_for(feed.counts, tracer.inputs());
      Tensors shown;
      nodes.clear();
      trace.observe = [&](const std::string& node, const Tensor& tensor) {
        if (count(nodes) >= hidden) shown.push_back(tensor);
        nodes.push_back(node);
      };
      const Tensors results = model.definition.build(tracer, trace);
      output_count = count(results);
      return joined(shown, results);
    };
    Source source = model.source_for(feed.counts);
    source.trace = [&](Tracer& tracer) -> SourceTrace {
      const Program::CompileLock lock(model.program);
      Staged staged = stage_closed(tracer, build);
      staged.function = with_own_weights(staged.function);
      return {staged};
    };
    // The check must not append to a KV cache.
    eval(feed.tensors);
    Program program(options_for_model(device, model.program.threads()));
    const std::vector<Array> all = map_each(program.run(source, feed.tensors).tensors, array_of);
    const int end = count(all) - output_count;
    values = part(all, end - std::max(count(nodes) - hidden, 0), end);
    outputs = part(all, end, count(all));
  }

  std::optional<std::string> compare_outputs(const Inspection& reference) const {
    for (int n = 0; n < count(outputs); ++n) {
      if (auto problem = discrepancy(outputs[n], reference.outputs[n])) return problem;
    }
    return std::nullopt;
  }

  std::vector<std::string> nodes;
  std::vector<Array> values;
  std::vector<Array> outputs;
};

/// Storing every value undoes fusion. So if only the fused program is off, this searches for the
/// node from which on hiding values makes the difference.
std::optional<std::string> find_fused_fault(Model::Implementation& model, const Feed& feed,
                                            const Inspection& reference) {
  const auto problem_hiding = [&](int hidden) {
    return Inspection(model, feed, model.device, hidden).compare_outputs(reference);
  };
  int good = 0;
  int bad = count(reference.nodes);
  std::optional<std::string> problem = bad > 0 ? problem_hiding(bad) : std::nullopt;
  if (!problem) return std::nullopt;
  while (bad - good > 1) {
    const int middle = (good + bad) / 2;
    const std::optional<std::string> found = problem_hiding(middle);
    (found ? bad : good) = middle;
    if (found) problem = found;
  }
  return text("the outputs leave the reference once {} is fused with its readers: {}",
              reference.nodes[bad - 1], *problem);
}

std::optional<std::string> check_model(Model::Implementation& model, const Feed& feed) {
  const Inspection reference(model, feed, {"reference"}, 0);
  const Inspection compiled(model, feed, model.device, 0);
  for (int n = 0; n < std::min(count(compiled.values), count(reference.values)); ++n) {
    if (const auto problem = discrepancy(compiled.values[n], reference.values[n])) {
      return text("the result first leaves the reference at {}: {}", compiled.nodes[n], *problem);
    }
    if (holds_nan(compiled.values[n])) return "a NaN first appears at " + compiled.nodes[n];
  }
  return find_fused_fault(model, feed, reference);
}

}  // namespace

std::optional<std::string> Model::check(const NamedTensors& inputs) const {
  return reporting_exhaustion([&] {
    return check_model(*implementation_, implementation_->feed_of({inputs.begin(), inputs.end()}));
  });
}

}  // namespace plait
