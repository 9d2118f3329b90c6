#include "plait/checkpoint.h"

#include "base/text.h"
#include "formats/safetensors.h"
#include "graph/evaluation.h"
#include "plait/random.h"
#include "trace/staging.h"

namespace plait {
namespace {

const std::string version_key = "plait.checkpoint";
const std::string version = "1";
const std::string optimizer_prefix = "optimizer.";

NamedVariables training_state(const NamedVariables& model, const NamedVariables& optimizer) {
  NamedVariables state{{"random", random::state()}};
  for (const auto& [name, variable] : model) state.emplace("model." + name, variable);
  for (const auto& [name, variable] : optimizer) state.emplace(optimizer_prefix + name, variable);
  return state;
}

std::string list_faults(std::string_view kind, const std::vector<std::string>& faults) {
  return faults.empty() ? "" : text("\n  {}: {}", kind, join(faults));
}

/// Bits are compared, so that a NaN equals itself. Traced values cannot be, and count as different.
bool have_same_bits(const Tensor& left, const Tensor& right) {
  if (same(left, right)) return true;
  if (left.is_traced() || right.is_traced() || type_of(left) != type_of(right)) return false;
  const Array first = elements_of(left);
  const Array second = elements_of(right);
  return std::ranges::equal(first.bytes(), second.bytes());
}

}  // namespace

void save_safetensors(const std::filesystem::path& path, const NamedTensors& tensors,
                      const Metadata& metadata) {
  eval(map_each(tensors, [](const auto& named) { return named.second; }));
  SafetensorsFile contents{.arrays = {}, .metadata = metadata};
  for (const auto& [name, tensor] : tensors) contents.arrays.emplace(name, array_of(tensor));
  write_safetensors(path, contents);
}

Safetensors load_safetensors(const std::filesystem::path& path) {
  SafetensorsFile contents = open_safetensors_or_shards(path).load();
  NamedTensors tensors;
  for (const auto& [name, array] : contents.arrays) tensors.emplace(name, constant(array));
  return {std::move(tensors), std::move(contents.metadata)};
}

void load_state(const NamedVariables& state, const NamedTensors& tensors, bool strict) {
  std::vector<std::string> missing;
  std::vector<std::string> extra;
  std::vector<std::string> mismatched;
  std::vector<std::string> conflicting;
  std::map<const Variable::Cell*, std::string> first_names;
  Variables variables;
  Tensors values;
  for (const auto& [name, variable] : state) {
    const auto found = tensors.find(name);
    if (found == tensors.end()) {
      if (strict) missing.push_back(quote(name));
      continue;
    }
    const TensorType expected = type_of(variable.value());
    if (type_of(found->second) != expected) {
      mismatched.push_back(
          text("{} (expected {}, got {})", quote(name), expected, type_of(found->second)));
    }
    const auto [first, is_new] = first_names.emplace(&Variable::Cell::of(variable), name);
    if (!is_new) {
      if (!have_same_bits(tensors.at(first->second), found->second)) {
        conflicting.push_back(text("{} and {}", quote(first->second), quote(name)));
      }
      continue;
    }
    variables.push_back(variable);
    values.push_back(found->second);
  }
  for (const auto& [name, tensor] : tensors) {
    if (strict && !state.contains(name)) extra.push_back(quote(name));
  }
  const std::string faults =
      list_faults("missing", missing) + list_faults("extra", extra) +
      list_faults("mismatched", mismatched) +
      list_faults("tied, but given different values (untie them, or leave one out)", conflicting);
  if (!faults.empty()) fail<ArgumentError>("the state does not fit, so none was loaded{}", faults);
  assign(variables, values);
}

void save_checkpoint(const std::filesystem::path& path, const NamedVariables& model,
                     const NamedVariables& optimizer, const Metadata& metadata) {
  Metadata stamped = metadata;
  if (!stamped.emplace(version_key, version).second) {
    fail<ArgumentError>("save_checkpoint: the metadata key {} is reserved", quote(version_key));
  }
  const NamedVariables state = training_state(model, optimizer);
  save_safetensors(path, {state.begin(), state.end()}, stamped);
}

Metadata load_checkpoint(const std::filesystem::path& path, const NamedVariables& model,
                         const NamedVariables& optimizer) {
  Safetensors file = load_safetensors(path);
  const auto stamp = file.metadata.extract(version_key);
  if (stamp.empty()) {
    fail<FormatError>("{} is not a checkpoint; load_safetensors reads plain tensors",
                      quote(path.string()));
  }
  if (stamp.mapped() != version) {
    fail<UnsupportedError>("{} is a checkpoint of version {}, and this Plait reads version {}",
                           quote(path.string()), quote(stamp.mapped()), version);
  }
  if (optimizer.empty()) {
    std::erase_if(file.tensors,
                  [](const auto& named) { return named.first.starts_with(optimizer_prefix); });
  }
  load_state(training_state(model, optimizer), file.tensors);
  return std::move(file.metadata);
}

}  // namespace plait
