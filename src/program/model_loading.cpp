#include <random>
#include <ranges>

#include "base/text.h"
#include "plait/debug.h"
#include "program/model.h"

// Loading a model compiles it if that takes no real inputs, and finds the types of its outputs.

namespace plait {
namespace {

/// The ranks to try for the inputs that declare none, the likeliest first.
constexpr std::array likely_ranks{1, 2, 4, 3, 0, 5};
constexpr int64_t made_up_byte_limit = int64_t{1} << 24;

std::mutex log_mutex;
/// The handler is never destroyed, since it may belong to an interpreter that is gone by then.
auto& log_handler() {
  static auto* const handler = new std::function<void(const std::string&)>;
  return *handler;
}

/// Logs a compile that comes after `earlier` ones, or refuses it.
void announce_compile(int earlier, std::optional<int> limit, const std::string& reason) {
  if (limit && earlier >= *limit) {
    fail<UnsupportedError>("max_compiles is {}, and the model would have to compile again: {}",
                           *limit, reason);
  }
  std::unique_lock lock(log_mutex);
  const auto handler = log_handler();
  lock.unlock();
  if (handler) handler(text("compile {} of the model, in a call: {}", earlier + 1, reason));
}

bool is_counted_by_call(const TensorInfo& info) { return info.is_sequence || info.is_optional; }

Signature with_rank(Signature signature, int rank) {
  const Array model{DType::Bool, Sizes(rank, 1), nullptr};
  const std::vector<Array> models(signature.size(), model);
  return fill_in_ranks(std::move(signature), models);
}

/// For a model in which a value decides an axis or a rank. Each open size is 1.
Trace trace_on_zeros(const Signature& signature, const GraphBuilder& build) {
  const Sizes symbols(symbol_count(signature), 1);
  int64_t room = made_up_byte_limit;
  const std::vector<Array> inputs = map_each(signature, [&](const Parameter& parameter) {
    const Sizes sizes = evaluate(parameter.type.shape, symbols);
    const int64_t bytes = checked_byte_count(parameter.type.dtype, sizes);
    room -= bytes;
    if (room < 0) throw NeedsExample();
    Array zeros = Array::uninitialized(parameter.type.dtype, sizes);
    std::fill_n(zeros.data(), bytes, std::byte{0});
    return zeros;
  });
  const Example example{inputs, symbols};
  return trace_graph(signature, build, &example);
}

/// An element type depends on no rank, size or value of an input. So any graph that can be built of
/// a model shows those of its outputs, even one for inputs that are made up.
std::optional<std::vector<TensorType>> infer_result_types(const Signature& signature,
                                                          const GraphBuilder& build) {
  const GraphBuilder whole = [&](Tracer& tracer) {
    tracer.has_made_up_inputs = true;
    return stage_closed(tracer, build).function.outputs;
  };
  for (const int rank : likely_ranks) {
    for (const auto trace : {trace_sole_specialization, trace_on_zeros}) {
      try {
        return map_each(trace(with_rank(signature, rank), whole).function.outputs, type_of);
      } catch (const CancelledError&) {
        throw;
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
        // The fault may lie with what was made up. If not, the first call reports it.
      }
    }
    if (std::ranges::none_of(signature, &Parameter::has_any_rank)) break;
  }
  return std::nullopt;
}

/// Gives `outputs` their element types from the last of `results`.
void take_element_types(std::vector<TensorInfo>& outputs, const std::vector<TensorType>& results) {
  auto next = results.rbegin();
  for (TensorInfo& output : outputs | std::views::reverse) {
    if (output.is_sequence || output.key_dtype) ++next;
    const TensorType& elements = *next++;
    if (output.is_optional) ++next;
    // What stands in for an absent value or an empty sequence may have any type.
    if ((output.is_sequence || output.is_optional) && element_count(elements.shape) == 0) continue;
    output.dtype = elements.dtype;
    output.has_dtype = true;
  }
}

}  // namespace

void set_log_handler(std::function<void(const std::string&)> handler) {
  const std::scoped_lock lock(log_mutex);
  std::swap(log_handler(), handler);
}

ProgramOptions options_for_model(const DeviceChoice& device, std::optional<int> threads) {
  return {{.threads = threads, .device_options = device.options},
          backend_for(device),
          {.own_memory = true}};
}

Model::Implementation::Implementation(ModelDefinition given, const LoadOptions& options)
    : definition(std::move(given)),
      device{options.device, options.device_options},
      program([&] {
        ProgramOptions own = options_for_model(device, options.threads);
        own.before_compile = [this, limit = options.max_compiles](const std::string& reason) {
          announce_compile(program.compile_count(), limit, reason);
        };
        return own;
      }()),
      feedable_(joined(definition.inputs, definition.overridable)),
      seed_(options.seed.value_or(definition.is_random ? std::random_device()() : 0)) {
  if (options.max_compiles.value_or(1) < 1) throw ArgumentError("max_compiles must be at least 1");
  Feed::Counts usual =
      map_each(definition.inputs, [](const TensorInfo& input) { return input.key_dtype ? 2 : 1; });
  usual.resize(feedable_.size(), -1);
  const std::shared_ptr<const Executable> executable =
      std::ranges::none_of(definition.inputs, is_counted_by_call)
          ? program.compile_ahead(source_for(usual))
          : nullptr;
  if (executable) {
    take_element_types(definition.outputs, executable->plan().output_types);
  } else if (!std::ranges::all_of(definition.outputs, &TensorInfo::has_dtype)) {
    const auto types = infer_result_types(signature_for(usual), builder_for(usual));
    if (types) take_element_types(definition.outputs, *types);
  }
}

}  // namespace plait
