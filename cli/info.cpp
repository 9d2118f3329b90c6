#include <fmt/ranges.h>

#include "commands.h"

// How the commands describe a model and its values.

namespace plait::cli {
namespace {

std::string describe_shape(const TensorInfo& info) {
  if (!info.shape) return "[...]";
  std::vector<std::string> sizes;
  for (const Dimension& dimension : *info.shape) {
    const std::string name = dimension.name.empty() ? "?" : printable(dimension.name);
    sizes.push_back(dimension.size ? std::to_string(*dimension.size) : name);
  }
  return fmt::format("[{}]", fmt::join(sizes, ", "));
}

std::string without_numbers(const std::string& name) {
  std::string pattern;
  for (const char letter : name) {
    const bool is_digit = letter >= '0' && letter <= '9';
    if (!is_digit || !pattern.ends_with('*')) pattern += is_digit ? '*' : letter;
  }
  return pattern;
}

}  // namespace

std::string TypedName::text() const { return fmt::format("{:?}: {}", name, type); }

TypedName describe(const std::string& name, const Tensor& tensor) {
  return {name, fmt::format("{}{}", dtype_name(tensor.dtype()), tensor.shape())};
}

TypedName describe(const TensorInfo& info) {
  std::string type(info.has_dtype ? dtype_name(info.dtype) : "unknown");
  type = info.key_dtype ? fmt::format("map from {} to {}", dtype_name(*info.key_dtype), type)
                        : type + describe_shape(info);
  return {info.name, fmt::format("{}{}{}", info.is_optional ? "optional " : "",
                                 info.is_sequence ? "sequence of " : "", type)};
}

void print_values(std::string_view role, const std::vector<TypedName>& values) {
  constexpr int least_to_share = 3;
  std::map<std::pair<std::string, std::string>, int> counts;
  for (const auto& [name, type] : values) ++counts[{without_numbers(name), type}];
  for (const auto& [name, type] : values) {
    const auto group = counts.find({without_numbers(name), type});
    if (group == counts.end()) continue;
    if (group->second < least_to_share) {
      fmt::print("{} {}\n", role, TypedName{name, type}.text());
      continue;
    }
    fmt::print("{} {}s {:?}: {}\n", group->second, role, group->first.first, type);
    counts.erase(group);
  }
}

void print_summary(const ModelSummary& summary) {
  if (!summary.metadata.producer_name.empty())
    fmt::print("producer {:?}\n", summary.metadata.producer_name);
  for (const auto& [domain, version] : summary.opsets) {
    fmt::print("opset {} of {:?}\n", version, domain.empty() ? "ai.onnx" : domain);
  }
  for (const auto& [role, infos] :
       {std::pair{"input", &summary.inputs}, {"output", &summary.outputs}}) {
    std::vector<TypedName> values;
    for (const TensorInfo& info : *infos) values.push_back(describe(info));
    print_values(role, values);
  }
  std::vector<std::string> counted;
  counted.reserve(summary.operators.size());
  for (const auto& [name, nodes] : summary.operators)
    counted.push_back(fmt::format("{} {}", nodes, printable(name)));
  fmt::print("operators: {}\n", fmt::join(counted, ", "));
  if (summary.unsupported.empty()) fmt::print("Plait has all of these operators\n");
  for (const auto& [name, nodes] : summary.unsupported) {
    fmt::print("unsupported: {}, at {}\n", printable(name), first_few(nodes));
  }
}

}  // namespace plait::cli
