#include "export/loader/format.h"

#include <nlohmann/json.hpp>

#include "base/containers.h"
#include "base/text.h"
#include "platform/input_file.h"

// The keys below are part of the format, and so is the order of each variant. The macros use the
// names of the members as keys.

namespace nlohmann {

template <class Value>
struct adl_serializer<std::optional<Value>> {
  static void to_json(json& out, const std::optional<Value>& value) {
    if (value) out = *value;
  }
  static void from_json(const json& in, std::optional<Value>& value) {
    if (!in.is_null()) value = in.get<Value>();
  }
};

template <class... Cases>
struct adl_serializer<std::variant<Cases...>> {
  static void to_json(json& out, const std::variant<Cases...>& value) {
    std::visit([&](const auto& held) { out = json::array({value.index(), held}); }, value);
  }
  static void from_json(const json& in, std::variant<Cases...>& value) {
    size_t index = 0;
    ((in.at(0) == index++ ? void(value = in.at(1).get<Cases>()) : void()), ...);
  }
};

}  // namespace nlohmann

namespace plait {
namespace {

constexpr std::array<std::pair<std::string_view, Expr (*)(const Expr&, const Expr&)>, 4> operations{
    {{"//", floor_divide}, {"%", modulo}, {"min", minimum}, {"max", maximum}}};

}  // namespace

/// An expression is written as a number, or else as [offset, terms...]. A term is [coefficient,
/// factors...], and a factor is [symbol, name] or [operation, left, right].
static void to_json(nlohmann::json& out, const Expr& value) {
  out = value.offset();
  if (value.constant()) return;
  out = nlohmann::json::array({out});
  for (const Term& term : value.terms()) {
    nlohmann::json& factors = out.emplace_back(nlohmann::json::array({term.coefficient}));
    for (const AtomPointer& atom : term.factors) {
      const int kind = static_cast<int>(atom->kind) - static_cast<int>(Atom::Kind::FloorDivide);
      factors.push_back(
          atom->kind == Atom::Kind::Symbol
              ? nlohmann::json::array({atom->id, atom->name})
              : nlohmann::json::array({operations.at(kind).first, atom->left, atom->right}));
    }
  }
}

static void from_json(const nlohmann::json& in, Expr& value) {
  const auto factor_from = [](const nlohmann::json& factor) {
    for (const auto& [name, operation] : operations) {
      if (factor.at(0) == name)
        return operation(factor.at(1).get<Expr>(), factor.at(2).get<Expr>());
    }
    return Expr::symbol(factor.at(0).get<int>(), factor.at(1).get<std::string>());
  };
  value = (in.is_array() ? in.at(0) : in).get<int64_t>();
  for (size_t n = 1; n < in.size(); ++n) {
    Expr term = in.at(n).at(0).get<int64_t>();
    for (size_t k = 1; k < in.at(n).size(); ++k) term = term * factor_from(in.at(n).at(k));
    value = value + term;
  }
}

static void to_json(nlohmann::json& out, DType dtype) { out = dtype_name(dtype); }
static void from_json(const nlohmann::json& in, DType& dtype) {
  dtype = dtype_from_name(in.get<std::string>());
}

template <class Empty>
  requires std::same_as<Empty, BranchStep> || std::same_as<Empty, InPlaceConcatStep>
static void to_json(nlohmann::json& /*out*/, const Empty& /*step*/) {}

template <class Empty>
  requires std::same_as<Empty, BranchStep> || std::same_as<Empty, InPlaceConcatStep>
static void from_json(const nlohmann::json& /*in*/, Empty& /*step*/) {}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TensorType, dtype, shape)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Guard, value, relation)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Parameter, name, type)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SortedRows, dtype, length, descending)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StepLinks, kernel, sort, nested)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PlanBuffer, role, position, type, parent, start)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Launch, tasks, scratch_bytes,
                                                floating_point_operations, has_long_tasks)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(IndexCheck, extent, origin)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ExternStep, name, attributes, types)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(WhileStep, carried, bound, is_counted)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BindStep, symbol, requirements)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Step, launch, reads, writes, checks, scalar_functions, host)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Donation, input, output, is_carried)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TiledSteps::Reach, first, end)

static void to_json(nlohmann::json& out, const TiledSteps& steps) {
  out = {{"first_step", steps.first_step},
         {"rows", steps.rows},
         {"reaches", steps.reaches},
         {"band_bytes", steps.tile_bytes}};
}

static void from_json(const nlohmann::json& in, TiledSteps& steps) {
  in.at("first_step").get_to(steps.first_step);
  in.at("rows").get_to(steps.rows);
  in.at("reaches").get_to(steps.reaches);
  in.at("band_bytes").get_to(steps.tile_bytes);
}

/// Calls `visit` with the key and the value of each member that every version stores.
static void for_each_stored(auto& plan, const auto& visit) {
  visit("buffers", plan.buffers);
  visit("steps", plan.steps);
  visit("outputs", plan.outputs);
  visit("output_types", plan.output_types);
  visit("guards", plan.guards);
  visit("banded", plan.tiled);
  visit("thread_symbol", plan.thread_symbol);
  visit("band_symbol", plan.row_tile_symbol);
}

static void to_json(nlohmann::json& out, const Plan& plan) {
  for_each_stored(plan, [&](const char* key, const auto& member) { out[key] = member; });
  out["donations"] = plan.donations;
}

static void from_json(const nlohmann::json& in, Plan& plan) {
  for_each_stored(plan, [&](const char* key, auto& member) { in.at(key).get_to(member); });
  if (in.contains("donations")) in.at("donations").get_to(plan.donations);
}

namespace exports {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LinkedPlan, plan, links, constants)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Description, target, weights_digest, inputs, output_names, plans,
                                   state, scalar_functions)

std::string encode(const Description& description) {
  std::string bytes;
  nlohmann::json::to_cbor(description, bytes);
  return bytes;
}

Description decode(std::string_view bytes) {
  try {
    return nlohmann::json::from_cbor(bytes).get<Description>();
  } catch (const nlohmann::json::exception& error) {
    fail<FormatError>("the export is damaged: {}", error.what());
  }
}

std::string digest_of_weights(const std::vector<Array>& weights) {
  return digest(join(map_each(weights, [](const Array& weight) {
    return text("{} {} {}", dtype_name(weight.dtype), join(weight.sizes, "x"),
                digest(as_text(weight.bytes())));
  })));
}

}  // namespace exports
}  // namespace plait
