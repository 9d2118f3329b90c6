#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <ranges>
#include <set>

#include "commands.h"

// The sizes of the inputs that `bench` and `explain` make up.

namespace plait::cli {
namespace {

/// Calls `visit(input, axis)` for each open dimension.
template <class Visit>
void for_each_open(const Model& model, const Visit& visit) {
  for (const TensorInfo& input : model.inputs()) {
    for (size_t axis = 0; input.shape && axis < input.shape->size(); ++axis) {
      if (!(*input.shape)[axis].size) visit(input, axis);
    }
  }
}

std::optional<int64_t> parse_size(std::string_view text) {
  int64_t size = -1;
  const bool is_whole = std::from_chars(text.begin(), text.end(), size).ptr == text.end();
  return is_whole && size >= 0 ? std::optional(size) : std::nullopt;
}

bool mentions(std::string name, std::string_view word) {
  for (char& letter : name) letter = static_cast<char>(std::tolower(letter & 0xff));
  return name.find(word) != std::string::npos;
}

/// Guesses from a dimension's name and place what it means. A model that has a past gets one step
/// of decoding.
int64_t usual_size(const TensorInfo& input, size_t axis, bool has_past) {
  const std::string name = dimension_name(input, axis);
  const std::vector<Dimension>& shape = input.shape.value();
  if (mentions(name, "batch") || (axis == 0 && shape.size() > 1)) return 1;
  if (mentions(name, "sample")) return 16000;
  if (mentions(name, "past") || mentions(name, "encoder")) return 128;
  if (shape.size() == 4)
    return mentions(name, "channel") || (axis == 1 && shape[3].size != 3) ? 3 : 224;
  return has_past ? 1 : 128;
}

/// Exporters name a dimension by a sum such as "past_sequence_length + 1".
std::optional<int64_t> evaluate_sum(std::string name, const DimensionSizes& sizes) {
  if (name == "total_sequence_length") name = "past_sequence_length+sequence_length";
  std::erase(name, ' ');
  if (name.find('+') == std::string::npos) return std::nullopt;
  int64_t sum = 0;
  for (const auto& letters : std::views::split(name, '+')) {
    const std::string term(letters.begin(), letters.end());
    const std::optional<int64_t> value = sizes.contains(term) ? sizes.at(term) : parse_size(term);
    if (!value || __builtin_add_overflow(sum, *value, &sum)) return std::nullopt;
  }
  return sum;
}

}  // namespace

std::string dimension_name(const TensorInfo& input, size_t axis) {
  const std::string& name = input.shape.value()[axis].name;
  return name.empty() ? fmt::format("{}[{}]", input.name, axis) : name;
}

DimensionSizes given_sizes(const Model& model, const InputOptions& options) {
  std::set<std::string> known;
  for_each_open(model,
                [&](const TensorInfo& x, size_t axis) { known.insert(dimension_name(x, axis)); });
  DimensionSizes sizes;
  for (const std::string& setting : options.dimensions) {
    const size_t split = setting.rfind('=');
    const std::optional<int64_t> size = parse_size(std::string_view(setting).substr(split + 1));
    if (split == std::string::npos || !size) {
      throw ArgumentError(fmt::format("--dim takes NAME=SIZE, not {:?}", setting));
    }
    const std::string name = setting.substr(0, split);
    if (!known.contains(name)) {
      throw ArgumentError(fmt::format("the model has no dimension {:?}: it has {}", name,
                                      std::vector(known.begin(), known.end())));
    }
    sizes[name] = *size;
  }
  return sizes;
}

std::vector<DimensionSizes> guess_sizes(const Model& model, const NamedTensors& given,
                                        const InputOptions& options) {
  DimensionSizes fixed = given_sizes(model, options);
  bool has_past = false;
  for_each_open(model, [&](const TensorInfo& input, size_t axis) {
    has_past = has_past || mentions(dimension_name(input, axis), "past");
    if (!given.contains(input.name)) return;
    const std::vector<int64_t> shape = given.at(input.name).shape();
    if (axis < shape.size()) fixed.emplace(dimension_name(input, axis), shape[axis]);
  });
  std::vector<DimensionSizes> guesses;
  // Strides may need a power of two, and a table of positions may be short.
  for (const int64_t instead : {0, 256, 16, 1}) {
    DimensionSizes sizes = fixed;
    for_each_open(model, [&](const TensorInfo& input, size_t axis) {
      const int64_t usual = usual_size(input, axis, has_past);
      sizes.emplace(dimension_name(input, axis), instead == 0 || usual <= 3 ? usual : instead);
    });
    for (auto& [name, size] : sizes) {
      if (!fixed.contains(name)) size = evaluate_sum(name, sizes).value_or(size);
    }
    if (guesses.empty() || sizes != guesses.back()) guesses.push_back(sizes);
  }
  return guesses;
}

}  // namespace plait::cli
