#include <cstdio>

#include "base/containers.h"
#include "base/text.h"
#include "export/loader/c_model.h"
#include "platform/cores.h"
#include "runtime/memory/accounting.h"

namespace plait::exports {
namespace {

static_assert(PLAIT_MAX_RANK == maximum_rank);
static_assert(PLAIT_INT4 == static_cast<int>(DType::Int4));

/// The message has a fixed size, so that reporting a failure cannot fail.
thread_local std::array<char, 2048> last_message{};

plait_status report(plait_status status, const char* message) {
  std::snprintf(last_message.data(), last_message.size(), "%s", message);
  return status;
}

Array array_from(const plait_tensor& tensor, const char* name) {
  const auto dtype = static_cast<DType>(tensor.dtype);
  if (tensor.dtype < 0 || tensor.dtype > static_cast<int>(DType::Float4E2M1) ||
      dtype == DType::String) {
    fail<ArgumentError>("input {}: {} is no element type of the C API", quote(name), tensor.dtype);
  }
  if (tensor.rank < 0 || tensor.rank > PLAIT_MAX_RANK) {
    fail<ArgumentError>("input {}: the rank must be from 0 to 16, not {}", quote(name),
                        tensor.rank);
  }
  const Sizes sizes(tensor.shape, tensor.shape + tensor.rank);
  const auto bytes = static_cast<size_t>(checked_byte_count(dtype, sizes));
  if (bytes > 0 && tensor.data == nullptr)
    fail<ArgumentError>("input {}: the data is null", quote(name));
  return Array::view_of(dtype, sizes, {static_cast<const std::byte*>(tensor.data), bytes});
}

std::vector<Array> arrays_from(const plait_model* model, const plait_tensor* inputs, size_t given) {
  require_pointer(model, "model");
  if (given != model->inputs.size()) {
    fail<ArgumentError>("the model takes {} inputs, not {}", model->inputs.size(), given);
  }
  if (given > 0) require_pointer(inputs, "inputs");
  return map_each(model->inputs, [&](const plait_description& input) {
    return array_from(*inputs++, input.name);
  });
}

void hand_over(const std::vector<Array>& arrays, plait_tensor* outputs) {
  auto owners =
      map_each(arrays, [](const Array& array) { return std::make_unique<Memory>(array.memory); });
  for (int n = 0; n < count(arrays); ++n) {
    const Array& array = arrays[n];
    outputs[n] = {static_cast<int32_t>(array.dtype),
                  count(array.sizes),
                  {},
                  array.data(),
                  owners[n].release()};
    std::ranges::copy(array.sizes, outputs[n].shape);
  }
}

}  // namespace

plait_status with_status(const std::function<void()>& action,
                         const plait_cancellation* cancellation) noexcept {
  try {
    std::optional<CancellationScope> scope;
    if (cancellation != nullptr) scope.emplace(cancellation->flag);
    action();
    return PLAIT_OK;
  } catch (const FormatError& error) {
    return report(PLAIT_FORMAT_ERROR, error.what());
  } catch (const UnsupportedError& error) {
    return report(PLAIT_UNSUPPORTED, error.what());
  } catch (const ArgumentError& error) {
    return report(PLAIT_ARGUMENT_ERROR, error.what());
  } catch (const CancelledError& error) {
    return report(PLAIT_CANCELLED, error.what());
  } catch (const std::bad_alloc&) {
    return report(PLAIT_ERROR, "out of memory");
  } catch (const std::exception& error) {
    return report(PLAIT_ERROR, error.what());
  } catch (...) {
    return report(PLAIT_ERROR, "a registered function threw something that is no exception");
  }
}

void require_pointer(const void* pointer, std::string_view name) {
  if (pointer == nullptr) fail<ArgumentError>("the argument {} is null", quote(name));
}

std::optional<int> requested_threads(int threads) {
  return threads == 0 ? std::nullopt : std::optional(threads);
}

}  // namespace plait::exports

plait_description plait_model::describe(const std::string& name, plait::DType dtype,
                                        const std::optional<plait::Sizes>& shape) {
  if (dtype == plait::DType::String) {
    plait::fail<plait::UnsupportedError>("{} holds strings, which the C API does not take",
                                         plait::quote(name));
  }
  plait_description described{
      names_.emplace_back(name).c_str(), static_cast<int32_t>(dtype), -1, {}};
  if (!shape) return described;
  plait::check_rank(shape->size());
  described.rank = plait::count(*shape);
  std::ranges::copy(*shape, described.shape);
  return described;
}

using plait::exports::require_pointer;
using plait::exports::with_status;

const char* plait_last_error() { return plait::exports::last_message.data(); }

plait_status plait_load_export(const plait_export* code, const char* weights_path, int threads,
                               plait_model** model) {
  return with_status([&] {
    require_pointer(code, "code");
    require_pointer(weights_path, "weights_path");
    require_pointer(static_cast<const void*>(model), "model");
    const int chosen = plait::choose_thread_count(plait::exports::requested_threads(threads));
    *model = plait::exports::load_export(*code, weights_path, chosen).release();
  });
}

void plait_free_model(plait_model* model) { delete model; }

size_t plait_input_count(const plait_model* model) {
  return model != nullptr ? model->inputs.size() : 0;
}
size_t plait_output_count(const plait_model* model) {
  return model != nullptr ? model->outputs.size() : 0;
}

const plait_description* plait_input(const plait_model* model, size_t position) {
  return position < plait_input_count(model) ? &model->inputs[position] : nullptr;
}

const plait_description* plait_output(const plait_model* model, size_t position) {
  return position < plait_output_count(model) ? &model->outputs[position] : nullptr;
}

plait_status plait_run(const plait_model* model, const plait_tensor* inputs, size_t input_count,
                       plait_tensor* outputs, size_t output_count,
                       const plait_cancellation* cancellation) {
  const auto run = [&] {
    const std::vector<plait::Array> arrays =
        plait::exports::arrays_from(model, inputs, input_count);
    if (output_count != model->outputs.size()) {
      plait::fail<plait::ArgumentError>("the model gives {} outputs, not {}", model->outputs.size(),
                                        output_count);
    }
    if (output_count > 0) require_pointer(outputs, "outputs");
    plait::exports::hand_over(model->run(arrays), outputs);
  };
  return with_status(std::cref(run), cancellation);
}

void plait_free_tensor(plait_tensor* output) {
  if (output == nullptr || output->owner == nullptr) return;
  delete static_cast<plait::Memory*>(output->owner);
  *output = {};
}

plait_status plait_peak_memory(const plait_model* model, const plait_tensor* inputs,
                               size_t input_count, int64_t* bytes) {
  return with_status([&] {
    const std::vector<plait::Array> arrays =
        plait::exports::arrays_from(model, inputs, input_count);
    require_pointer(bytes, "bytes");
    *bytes = model->peak_memory(arrays);
  });
}

int64_t plait_memory_in_use() { return plait::memory_in_use(); }

void plait_set_memory_limit(int64_t bytes) {
  plait::set_memory_limit(bytes < 0 ? std::nullopt : std::optional(bytes));
}

void plait_release_memory() { with_status(plait::release_memory); }

plait_status plait_create_cancellation(plait_cancellation** cancellation) {
  return with_status([&] {
    require_pointer(static_cast<const void*>(cancellation), "cancellation");
    *cancellation = new plait_cancellation;
  });
}

void plait_cancel(const plait_cancellation* cancellation) {
  if (cancellation != nullptr) cancellation->flag.cancel();
}

void plait_free_cancellation(plait_cancellation* cancellation) { delete cancellation; }

plait_status plait_register_scalar_function(const char* name,
                                            double (*function)(const double* arguments,
                                                               size_t count, void* data),
                                            void* data) {
  return with_status([&] {
    require_pointer(name, "name");
    require_pointer(reinterpret_cast<const void*>(function), "function");
    const auto body = [=](std::span<const double> all) {
      return function(all.data(), all.size(), data);
    };
    plait::register_scalar_body(name, body, /*in_parallel=*/true);
  });
}
