#include <nlohmann/json.hpp>
#include <protozero/pbf_reader.hpp>

#include "frontends/importing.h"
#include "frontends/paddle/program.h"
#include "ops/core/core.h"
#include "platform/input_file.h"
#include "runtime/threads/cancellation.h"

namespace plait::paddle {
namespace {

using Json = nlohmann::json;

struct ElementType {
  DType dtype;
  std::string_view name;
  std::string_view type;
  /// Its number in a file of weights.
  int code;
};

constexpr auto element_types = std::to_array<ElementType>({
    {DType::Bool, "bool", "0.t_bool", 0},
    {DType::Int16, "int16", "0.t_i16", 1},
    {DType::Int32, "int32", "0.t_i32", 2},
    {DType::Int64, "int64", "0.t_i64", 3},
    {DType::Float16, "float16", "0.t_f16", 4},
    {DType::Float32, "float32", "0.t_f32", 5},
    {DType::Float64, "float64", "0.t_f64", 6},
    {DType::UInt8, "uint8", "0.t_ui8", 20},
    {DType::Int8, "int8", "0.t_i8", 21},
    {DType::BFloat16, "bfloat16", "0.t_bf16", 22},
});

/// Skims the text, so that a refusal takes no memory and the reader after it may recurse.
void check_limits(std::string_view json) {
  // A region adds six levels, and an operation's attributes and types have a few more.
  constexpr int deepest = 6 * frontends::nesting_limit + 16;
  int64_t depth = 0;
  int64_t operations = 0;
  for (size_t at = 0; at < json.size(); ++at) {
    depth += json[at] == '{' || json[at] == '[' ? 1 : json[at] == '}' || json[at] == ']' ? -1 : 0;
    if (depth > deepest)
      fail<UnsupportedError>("regions are nested past the limit of {} deep",
                             frontends::nesting_limit);
    if (json[at] != '"') continue;
    if (json.substr(at).starts_with("\"O\"") && ++operations > frontends::node_limit) {
      fail<UnsupportedError>("the model is past the limit of {} nodes", frontends::node_limit);
    }
    for (++at; at < json.size() && json[at] != '"'; ++at) at += json[at] == '\\' ? 1 : 0;
  }
}

Attribute read_attribute(const Json& attribute) {
  // JSON has no such numbers.
  if (const std::string special = attribute.is_object() ? attribute.value("VD", "") : "";
      !special.empty()) {
    return special == "INF" ? ops::infinity : special == "-INF" ? -ops::infinity : std::nan("");
  }
  const Json& value = attribute.is_object() && attribute.contains("D") ? attribute["D"] : attribute;
  if (value.is_boolean()) return int64_t{value.get<bool>() ? 1 : 0};
  if (value.is_number_integer()) return value.get<int64_t>();
  if (value.is_number()) return value.get<double>();
  if (value.is_string()) return value.get<std::string>();
  if (!value.is_array()) return {};
  // A scalar is saved as the name of its type, and its value.
  if (value.size() == 2 && value[0].is_string()) return read_attribute(value[1]);
  Sizes integers;
  std::vector<double> reals;
  for (const Json& entry : value) {
    const Attribute item = read_attribute(entry);
    if (const auto* integer = std::get_if<int64_t>(&item)) {
      reals.push_back(static_cast<double>(integers.emplace_back(*integer)));
    } else if (const auto* real = std::get_if<double>(&item)) {
      reals.push_back(*real);
    } else {
      return {};
    }
  }
  return integers.size() == reals.size() ? Attribute(integers) : Attribute(reals);
}

std::optional<TensorInfo> read_type(const Json& type) {
  if (!type.is_object() || type.at("#") != "0.t_dtensor") return std::nullopt;
  const std::string element = type.at("D").at(0).at("#");
  if (!contains(map_each(element_types, [](const ElementType& x) { return x.type; }), element))
    return std::nullopt;
  const auto dimension = [](int64_t size) {
    return Dimension{size < 0 ? std::nullopt : std::optional(size), {}};
  };
  const auto sizes = type.at("D").at(1).get<Sizes>();
  check_rank(count(sizes));
  return TensorInfo{{}, dtype_named(element), map_each(sizes, dimension)};
}

std::string type_named(const std::string& name) {
  if (name.starts_with("0.")) return "builtin" + name.substr(1);
  if (name.starts_with("2.")) return "cf" + name.substr(1);
  return name == "p" ? "builtin.parameter" : name.starts_with("1.") ? name.substr(2) : name;
}

Block read_block(const Json& region);

Operation read_operation(const Json& json) {
  poll_cancellation();
  Operation operation;
  operation.type = type_named(json.at("#"));
  // Parameters are many, so they have a short form.
  const bool is_short = json.at("#") == "p";
  const Json& results = is_short ? Json::array({json.at("O")}) : json.at("O");
  for (const Json& result : results) operation.results.push_back(result.at("%"));
  if (!results.empty()) operation.declared = read_type(results.at(0).at("TT"));
  if (is_short) {
    // A parameter that is not persistable, such as the state of dropout, is not among the weights.
    const bool is_saved = !json.contains("OA") || json["OA"].at(0) != 0;
    if (is_saved) operation.attributes["parameter_name"] = json.at("A").at(3).get<std::string>();
    if (!is_saved) operation.type = "builtin.unsaved_parameter";
  } else {
    for (const Json& input : json.at("I")) operation.inputs.push_back(input.at("%"));
    for (const Json& entry : json.at("A"))
      operation.attributes[entry.at("N")] = read_attribute(entry.at("AT"));
  }
  if (json.contains("regions")) {
    for (const Json& region : json["regions"]) operation.blocks.push_back(read_block(region));
  }
  const auto layer = operation.attributes.extract("struct_name");
  const auto* name = layer ? std::get_if<std::string>(&layer.mapped()) : nullptr;
  operation.label = text("{}%{}", name != nullptr ? *name : "",
                         operation.results.empty() ? 0 : operation.results[0]);
  return operation;
}

Block read_block(const Json& region) {
  Block block;
  if (region.at("blocks").empty()) return block;
  if (region["blocks"].size() > 1) throw UnsupportedError("a region can have only one block");
  const Json& json = region["blocks"].at(0);
  for (const Json& argument : json.at("args"))
    block.arguments.emplace_back(argument.at("#"), read_type(argument.at("TT")));
  for (const Json& operation : json.at("ops"))
    block.operations.push_back(read_operation(operation));
  return block;
}

/// Each tensor is a version, its levels of detail, another version, a description and its elements.
class WeightReader {
 public:
  explicit WeightReader(const std::filesystem::path& path) : file_(path) {}

  /// Gives nothing if the next tensor is not the one that is declared.
  std::optional<Tensor> next(const TensorInfo& declared) {
    if (number<uint32_t>() != 0 || number<uint64_t>() != 0 || number<uint32_t>() != 0)
      return std::nullopt;
    std::string description(std::min<uint32_t>(number<uint32_t>(), 1024), '\0');
    read(std::as_writable_bytes(std::span(description)));
    int code = -1;
    Sizes sizes;
    for (protozero::pbf_reader fields(description); fields.next();) {
      if (fields.wire_type() != protozero::pbf_wire_type::varint) return std::nullopt;
      if (fields.tag() == 1) {
        code = fields.get_int32();
      } else {
        sizes.push_back(fields.get_int64());
      }
    }
    if (code != std::ranges::find(element_types, declared.dtype, &ElementType::dtype)->code ||
        !std::ranges::equal(sizes, declared.shape.value(), {}, {}, &Dimension::size) ||
        checked_byte_count(declared.dtype, sizes) > file_.size() - offset_) {
      return std::nullopt;
    }
    const Array array = Array::uninitialized(declared.dtype, sizes);
    const std::span bytes(array.data(), array.bytes().size());
    read(bytes);
    for (std::byte& truth : declared.dtype == DType::Bool ? bytes : bytes.first(0))
      truth = std::min(truth, std::byte{1});
    return constant(array, /*is_releasable=*/true);
  }

  bool is_at_end() const { return offset_ == file_.size(); }

 private:
  void read(std::span<std::byte> bytes) {
    file_.read(offset_, bytes);
    offset_ += std::ssize(bytes);
  }

  template <class Number>
  Number number() {
    Number value = 0;
    read(std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }

  InputFile file_;
  int64_t offset_ = 0;
};

}  // namespace

DType dtype_named(std::string_view name) {
  for (const ElementType& type : element_types) {
    if (name == type.name || name == type.type) return type.dtype;
  }
  fail<UnsupportedError>("Paddle's element type {} is not supported", quote(name));
}

Block read_program(std::string_view json, const std::string& name) {
  constexpr int latest_version = 4;
  check_limits(json);
  try {
    const Json whole = Json::parse(json);
    if (const int64_t version = whole.at("base_code").at("version"); version > latest_version) {
      fail<UnsupportedError>("{} has version {} of Paddle's format, and Plait knows those up to {}",
                             name, version, latest_version);
    }
    return read_block(whole.at("program").at("regions").at(0));
  } catch (const Json::exception& error) {
    fail<FormatError>("{} is not a program of Paddle's, or is damaged: {}", name,
                      quote(std::string_view(error.what()).substr(0, 200)));
  }
}

NamedTensors read_weights(const std::filesystem::path& path,
                          const std::map<std::string, TensorInfo>& declared) {
  WeightReader reader(path);
  NamedTensors weights;
  try {
    for (const auto& [name, info] : declared) {
      poll_cancellation();
      const std::optional<Tensor> weight = reader.next(info);
      if (!weight)
        fail<FormatError>("{} is damaged or for another program: it lacks the weight {}",
                          quote(path.string()), quote(name));
      weights.emplace(name, *weight);
    }
  } catch (const protozero::exception&) {
    fail<FormatError>("{} is damaged", quote(path.string()));
  }
  if (!reader.is_at_end())
    fail<FormatError>("{} has more weights than the program", quote(path.string()));
  return weights;
}

}  // namespace plait::paddle
