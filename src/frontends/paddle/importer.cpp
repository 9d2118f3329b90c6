#include "frontends/paddle/importer.h"

#include "frontends/nesting.h"
#include "frontends/paddle/call.h"
#include "platform/input_file.h"

// Makes a Model of a saved program, which is translated anew for each specialisation.

namespace plait::paddle {
namespace {

const Translation* find_translation(std::string_view type) {
  static const OperatorTable table = [] {
    OperatorTable all = math_operators();
    for (auto* more : {shape_operators, indexing_operators, layer_operators}) all.merge(more());
    return all;
  }();
  // An operator that works in place has the name of the other, and an underscore.
  const auto found = table.find(type.substr(0, type.size() - (type.ends_with('_') ? 1 : 0)));
  return found == table.end() ? nullptr : &found->second;
}

bool is_input(const Operation& x) { return x.type == "data" || x.type == "feed"; }
bool is_output(const Operation& x) {
  return x.type == "fetch" || x.type == "builtin.shadow_output";
}
bool is_parameter(const Operation& x) { return x.type == "builtin.parameter"; }

std::string name_in(const Operation& operation) {
  for (const char* key : {"name", "output_name", "parameter_name"}) {
    if (!operation.attributes.contains(key)) continue;
    if (const auto* name = std::get_if<std::string>(&operation.attributes.at(key))) return *name;
  }
  fail<FormatError>("{} lacks its name", frontends::describe_node(operation.type, operation.label));
}

/// A file, with all that is known of it before it is translated.
struct SavedProgram {
  explicit SavedProgram(const std::filesystem::path& path)
      : block(read_program(InputFile(path).map(), quote(path.string()))) {
    summary.metadata.producer_name = "PaddlePaddle";
    std::unordered_map<int64_t, const Operation*> makers;
    for (const Operation& operation : block.operations) {
      if (!operation.results.empty()) makers[operation.results[0]] = &operation;
      if (is_input(operation)) summary.inputs.push_back(declared_by(operation));
      if (!is_output(operation)) continue;
      const Operation* typed =
          operation.declared || operation.inputs.empty() ? &operation : makers[operation.inputs[0]];
      TensorInfo output = typed != nullptr && typed->declared
                              ? *typed->declared
                              : TensorInfo{.name = {}, .shape = {}, .has_dtype = false};
      output.name = name_in(operation);
      summary.outputs.push_back(output);
    }
    for (const auto* infos : {&summary.inputs, &summary.outputs}) {
      const auto names = map_each(*infos, [](const TensorInfo& x) { return x.name; });
      if (std::set(names.begin(), names.end()).size() < names.size())
        throw FormatError("two inputs or two outputs have one name");
    }
    survey(block, 0);
  }

  static TensorInfo declared_by(const Operation& operation) {
    if (!operation.declared)
      fail<UnsupportedError>("{} is no tensor of a supported type", quote(name_in(operation)));
    return {name_in(operation), operation.declared->dtype, operation.declared->shape};
  }

  void survey(const Block& inner, int depth) {
    if (depth > frontends::nesting_limit)
      fail<UnsupportedError>("regions are nested past the limit of {} deep",
                             frontends::nesting_limit);
    for (const Operation& operation : inner.operations) {
      const std::string& type = operation.type;
      ++summary.operators[type];
      if (is_parameter(operation)) parameters.emplace(name_in(operation), declared_by(operation));
      const bool is_structure = is_parameter(operation) || type == "if" || type == "while" ||
                                type == "cf.yield" ||
                                (depth == 0 && (is_input(operation) || is_output(operation)));
      if (!is_structure && find_translation(type) == nullptr)
        summary.unsupported[type].push_back(operation.label);
      for (const Block& nested : operation.blocks) survey(nested, depth + 1);
    }
  }

  Block block;
  ModelSummary summary;
  std::map<std::string, TensorInfo> parameters;
  NamedTensors weights;
};

class BlockImporter {
 public:
  BlockImporter(frontends::Import& import, const NamedTensors& weights,
                const BlockImporter* parent = nullptr)
      : import_(import), weights_(weights), parent_(parent) {}

  /// Gives what the block yields, or the outputs of the program.
  Tensors run(const Block& block, const frontends::Values& arguments) {
    if (arguments.size() != block.arguments.size())
      throw FormatError("a block has the wrong number of arguments");
    for (int n = 0; n < count(arguments); ++n)
      values_[block.arguments[n].first] = {arguments[n].tensor()};
    Tensors outputs;
    for (const Operation& operation : block.operations) {
      import_.at_node(operation.type, operation.label, [&] {
        Call call(operation, map_each(operation.inputs, [&](int64_t id) { return find(id); }),
                  import_);
        if (is_output(operation)) return outputs.push_back(call.input(0));
        if (operation.type != "cf.yield")
          return define(operation, translate(operation, call).values);
        if (parent_ == nullptr) throw FormatError("there is nothing to yield to");
        outputs = call.inputs_from(0);
      });
    }
    return outputs;
  }

 private:
  int64_t owner_of(int64_t id) const { return owners_.contains(id) ? owners_.at(id) : id; }

  Tensors find(int64_t id) const {
    if (values_.contains(id)) return values_.at(owner_of(id));
    if (parent_ != nullptr) return parent_->find(id);
    if (id != 0) fail<FormatError>("the value %{} is not defined, or serves only a gradient", id);
    return {};
  }

  void define(const Operation& operation, const Values& results) {
    for (size_t n = 0; n < std::min(results.size(), operation.results.size()); ++n) {
      if (operation.results[n] != 0) values_[operation.results[n]] = results[n];
      if (parent_ != nullptr || !import_.trace.observe) continue;
      for (const Tensor& tensor : results[n])
        import_.trace.observe(frontends::describe_node(operation.type, operation.label), tensor);
    }
    // What a batch norm has in place is its statistics, which inference leaves alone.
    if (!operation.type.ends_with('_') || operation.type == "batch_norm_") return;
    if (operation.inputs.empty() || operation.results.empty()) return;
    const int64_t target = owner_of(operation.inputs[0]);
    if (values_.contains(target) && !parameters_.contains(target)) {
      values_[target] = results.at(0);
      owners_[operation.results[0]] = target;
    } else if (operation.type != "share_data_") {
      throw UnsupportedError("a parameter, or a value from outside a block, cannot be changed");
    }
  }

  Results translate(const Operation& operation, Call& call) {
    if (is_input(operation)) return std::get<Tensor>(import_.trace.inputs.at(name_in(operation)));
    if (is_parameter(operation)) {
      parameters_.insert(operation.results.at(0));
      return weights_.at(name_in(operation));
    }
    if (operation.type == "if" || operation.type == "while") {
      if (count(operation.blocks) != (operation.type == "if" ? 2 : 1))
        throw FormatError("a region is missing");
      const frontends::Values values =
          operation.type == "if" ? translate_if(operation, call) : translate_while(operation, call);
      return map_each(values, [](const frontends::Value& x) { return Tensors{x.tensor()}; });
    }
    Results results = (*find_translation(operation.type))(call);
    call.finish();
    return results;
  }

  frontends::Values translate_if(const Operation& operation, const Call& call) const {
    return frontends::choose_branch(
        import_.tracer, ops::as_truth(call.input(0), "if"), [&](bool truth) -> frontends::Values {
          const Tensors results =
              BlockImporter(import_, weights_, this).run(operation.blocks[truth ? 0 : 1], {});
          return {results.begin(), results.end()};
        });
  }

  /// The operation takes a condition and a state, and its block yields the next of both.
  frontends::Values translate_while(const Operation& operation, const Call& call) const {
    const auto round = [&](const Tensor& /*number*/,
                           const frontends::Values& state) -> frontends::RoundResults {
      const Tensors next = BlockImporter(import_, weights_, this).run(operation.blocks[0], state);
      if (next.size() != state.size() + 1)
        throw FormatError("the loop yields another number of values than it takes");
      return {ops::as_truth(next[0], "while"), {next.begin() + 1, next.end()}};
    };
    const Tensor starts = ops::as_truth(call.input(0), "while");
    Tensors initial = call.inputs_from(1);
    // A variable that the body is the first to assign starts as a number, whatever its rank.
    for (int n = 0; n < std::min(count(initial), count(operation.blocks[0].arguments)); ++n) {
      const std::optional<TensorInfo>& declared = operation.blocks[0].arguments[n].second;
      if (!declared || rank_of(initial[n]) > 0) continue;
      const auto size = [](const Dimension& axis) { return axis.size.value_or(1); };
      initial[n] = broadcast_to(initial[n], map_each(declared->shape.value(), size));
    }
    return frontends::loop_over(import_.tracer,
                                {std::nullopt, starts, {initial.begin(), initial.end()}, round});
  }

  frontends::Import& import_;
  const NamedTensors& weights_;
  const BlockImporter* parent_;
  std::unordered_map<int64_t, Tensors> values_;
  /// The result of an operation in place is another name for its input.
  std::unordered_map<int64_t, int64_t> owners_;
  std::unordered_set<int64_t> parameters_;
};

}  // namespace

std::optional<std::filesystem::path> find_program(const std::filesystem::path& path) {
  std::error_code ignored;
  std::filesystem::path file = path;
  if (is_directory(path, ignored)) {
    std::vector<std::filesystem::path> weights;
    for (const auto& entry : std::filesystem::directory_iterator(path, ignored)) {
      if (entry.path().extension() == ".pdiparams") weights.push_back(entry.path());
    }
    if (weights.size() > 1)
      fail<FormatError>("{} holds several programs: name the file of one", quote(path.string()));
    file = weights.empty() ? path / "inference.json" : weights[0];
  }
  const bool is_paddles = file.extension() == ".pdiparams" || file.extension() == ".pdmodel";
  if (file.extension() == ".pdiparams") file.replace_extension(".json");
  const auto old = std::filesystem::path(file).replace_extension(".pdmodel");
  if (is_paddles && (file == old || (!exists(file, ignored) && exists(old, ignored)))) {
    fail<FormatError>(
        "{} is in the old format of Paddle 2, .pdmodel: save the model again with paddle.jit.save "
        "of Paddle 3, which writes a .json",
        quote(path.string()));
  }
  const bool is_program =
      is_paddles || (is_regular_file(file, ignored) &&
                     InputFile(file).read_start(64).find("\"base_code\"") != std::string::npos);
  return is_program ? std::optional(file) : std::nullopt;
}

ModelSummary summarize(const std::filesystem::path& program) {
  return SavedProgram(program).summary;
}

ModelDefinition define_model(const std::filesystem::path& program) {
  const auto saved = std::make_shared<SavedProgram>(program);
  const ModelSummary& summary = saved->summary;
  if (!summary.unsupported.empty()) {
    const auto describe = [](const auto& entry) {
      return text("{} at {}", quote(entry.first), quote(entry.second[0]));
    };
    fail<UnsupportedError>("the model needs operators that Plait lacks: {}",
                           join(map_each(summary.unsupported, describe)));
  }
  if (!saved->parameters.empty()) {
    saved->weights = read_weights(std::filesystem::path(program).replace_extension(".pdiparams"),
                                  saved->parameters);
  }
  const auto build = [saved](Tracer& tracer, const ModelTrace& trace) {
    const DefaultDtypeScope types(DType::Float32);
    frontends::Import import(tracer, trace);
    return BlockImporter(import, saved->weights).run(saved->block, {});
  };
  const auto has = [&](const char* type) { return summary.operators.contains(type); };
  return {summary.inputs,
          {},
          summary.outputs,
          summary.metadata,
          has("uniform") || has("top_p_sampling"),
          build};
}

}  // namespace plait::paddle
