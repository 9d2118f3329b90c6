#include "base/containers.h"
#include "base/text.h"
#include "export/loader/c_model.h"
#include "export/loader/format.h"
#include "formats/safetensors.h"
#include "runtime/builtins/boxes.h"
#include "runtime/builtins/suppression.h"
#include "runtime/execution/executable.h"

namespace plait::exports {
namespace {

Description read_description(const plait_export& code) {
  if (code.format_version < 1 || code.format_version > format_version) {
    fail<UnsupportedError>("the export has format version {}, and this runtime reads 1 to {}",
                           code.format_version, format_version);
  }
  Description description = decode({code.description, code.description_bytes});
  if (const std::string missing = missing_features(description.target); !missing.empty()) {
    fail<UnsupportedError>("the export is for {}, and this CPU lacks {}", description.target,
                           missing);
  }
  return description;
}

std::vector<Array> read_weights(const std::filesystem::path& path, const std::string& expected) {
  const SafetensorsFile file = read_safetensors_in_one_block(path);
  const std::string name = quote(path.string());
  const auto declared = file.metadata.find(std::string(marker));
  if (declared == file.metadata.end()) fail<FormatError>("{} holds the weights of no export", name);
  if (declared->second != expected) fail<FormatError>("{} belongs to another export", name);
  std::vector<Array> weights;
  while (file.arrays.contains(std::to_string(weights.size()))) {
    weights.push_back(file.arrays.at(std::to_string(weights.size())));
  }
  if (digest_of_weights(weights) != expected) {
    fail<FormatError>("{} is damaged: its weights are not those that were exported", name);
  }
  return weights;
}

/// A slot that is filled may be in use by an earlier load, and an entry never moves.
void link_scalar_function(ScalarSlot& slot, const std::string& name) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (slot.entry != nullptr) return;
  slot.entry = find_scalar_entry(scalar_symbol(name));
  if (slot.entry == nullptr) {
    fail<ArgumentError>("the export calls the scalar function {}, which is not registered",
                        quote(name));
  }
  slot.enter = [](ScalarSlot* self, const double* arguments, int64_t count) {
    return self->entry->enter(self->entry, arguments, count);
  };
}

/// A plan comes after those that are nested in it.
std::shared_ptr<const Executable> link_plans(std::vector<LinkedPlan> plans,
                                             const plait_export& code,
                                             const std::vector<Array>& weights) {
  std::vector<std::shared_ptr<const Executable>> linked;
  const auto link_step = [&](const StepLinks& links) {
    return links.resolve([&](int n) { return LoadedKernel{code.kernels[n], nullptr}; }, linked);
  };
  for (LinkedPlan& entry : plans) {
    linked.push_back(std::make_shared<Executable>(
        std::move(entry.plan), map_each(entry.links, link_step),
        map_each(entry.constants, [&](int weight) { return weights.at(weight); })));
  }
  return linked.back();
}

class LoadedExport : public plait_model {
 public:
  LoadedExport(const plait_export& code, const std::filesystem::path& weights_path, int threads)
      : description_(read_description(code)), threads_(threads) {
    register_box_functions();
    register_requirement_function();
    register_suppression_function();
    for (int n = 0; n < count(description_.scalar_functions); ++n) {
      link_scalar_function(*code.scalar_slots[n], description_.scalar_functions[n]);
    }
    const std::vector<Array> weights = read_weights(weights_path, description_.weights_digest);
    program_ = link_plans(std::move(description_.plans), code, weights);
    state_ = map_each(description_.state, [&](int weight) { return weights.at(weight); });

    for (const Parameter& input : description_.inputs) inputs.push_back(described(input));
    int position = first_output();
    for (const std::string& name : description_.output_names) {
      outputs.push_back(described({name, program_->plan().output_types[position++]}));
    }
  }

  std::vector<Array> run(const std::vector<Array>& arrays) const override {
    const Sizes symbols = checked_symbols(arrays);
    std::unique_lock lock(state_mutex_, std::defer_lock);
    if (!description_.state.empty()) lock.lock();
    const std::vector<Array> all = program_->run(joined(arrays, state_), symbols, {threads_});
    const int end = first_output() + count(outputs);
    std::vector<Array> results = part(all, first_output(), end);
    if (lock) state_ = part(all, end);
    return results;
  }

  int64_t peak_memory(const std::vector<Array>& arrays) const override {
    return program_->peak_memory(checked_symbols(arrays), threads_);
  }

 private:
  int first_output() const { return first_named_output(description_, program_->plan()); }

  plait_description described(const Parameter& value) {
    const auto size = [](const Expr& formula) { return formula.constant().value_or(-1); };
    return describe(value.name, value.type.dtype, map_each(value.type.shape, size));
  }

  Sizes checked_symbols(const std::vector<Array>& arrays) const {
    Sizes symbols = bind_symbols(description_.inputs, arrays);
    for (const Guard& guard : program_->plan().guards) {
      if (guard.holds(symbols)) continue;
      fail<ArgumentError>("the export needs {}, but got {}", guard,
                          join(map_each(arrays, std::mem_fn(&Array::type))));
    }
    return symbols;
  }

  Description description_;
  const int threads_;
  std::shared_ptr<const Executable> program_;
  mutable std::mutex state_mutex_;
  mutable std::vector<Array> state_;
};

}  // namespace

bool is_built_in(std::string_view host_function) {
  return contains(
      std::array{add_to_box, measure_box, open_box, require_truth, non_max_suppression_name},
      host_function);
}

std::unique_ptr<plait_model> load_export(const plait_export& code,
                                         const std::filesystem::path& weights_path, int threads) {
  return std::make_unique<LoadedExport>(code, weights_path, threads);
}

}  // namespace plait::exports
