#include <set>

#include "base/text.h"
#include "plait/checkpoint.h"
#include "plait/device.h"
#include "plait/nn.h"
#include "plait/transforms.h"
#include "trace/staging.h"

namespace plait::nn {
namespace {

struct Entry {
  std::string name;
  Variable variable;
  bool is_parameter;
};

using Entries = std::vector<Entry>;

/// Each variable once, under its first name.
NamedVariables first_names(const Entries& entries) {
  NamedVariables variables;
  std::set<const Variable::Cell*> seen;
  for (const Entry& entry : entries) {
    if (!seen.insert(&Variable::Cell::of(entry.variable)).second) continue;
    if (!variables.emplace(entry.name, entry.variable).second) {
      fail<ArgumentError>("two variables of a module are named {}", quote(entry.name));
    }
  }
  return variables;
}

}  // namespace

struct Module::Contents {
  /// Every name of every variable, each module's own before those of its children.
  Entries entries(const std::string& prefix = "") const {
    Entries all = own;
    for (Entry& entry : all) entry.name = prefix + entry.name;
    for (const auto& [name, child] : children) {
      all = joined(std::move(all), child->entries(name.empty() ? prefix : prefix + name + "."));
    }
    return all;
  }

  void set_training(bool is_on) const {
    training.set(is_on ? 1 : 0);
    for (const auto& [name, child] : children) child->set_training(is_on);
  }

  bool reaches(const Contents* other) const {
    return this == other || std::ranges::any_of(children, [&](const auto& named) {
             return named.second->reaches(other);
           });
  }

  Variable add(const Entry& entry) {
    if (entry.is_parameter) Variable::Cell::of(entry.variable).is_parameter = true;
    const auto earlier = std::ranges::find(own, entry.name, &Entry::name);
    return (earlier == own.end() ? own.emplace_back(entry) : *earlier = entry).variable;
  }

  Entries own;
  std::vector<std::pair<std::string, std::shared_ptr<Contents>>> children;
  Setting training{1};
};

Module::Module() : contents_(std::make_shared<Contents>()) {}

NamedVariables Module::parameters() const {
  Entries entries = contents_->entries();
  std::erase_if(entries, [](const Entry& entry) {
    return !entry.is_parameter || entry.variable.is_frozen();
  });
  return first_names(entries);
}

NamedVariables Module::state() const { return first_names(contents_->entries()); }

void Module::load_state(const NamedTensors& tensors, bool strict) const {
  // A variable goes by each of its names that has a tensor, or else is missing under its first.
  NamedVariables variables;
  std::set<const Variable::Cell*> given;
  for (const Entry& entry : contents_->entries()) {
    if (!tensors.contains(entry.name)) continue;
    variables.emplace(entry.name, entry.variable);
    given.insert(&Variable::Cell::of(entry.variable));
  }
  for (const auto& [name, variable] : state()) {
    if (!given.contains(&Variable::Cell::of(variable))) variables.emplace(name, variable);
  }
  plait::load_state(variables, tensors, strict);
}

void Module::to_device(const std::string& device) const {
  const Variables variables = map_each(state(), [](const auto& named) { return named.second; });
  const Tensors values = map_each(variables, std::mem_fn(&Variable::value));
  plait::eval(values);
  assign(variables,
         map_each(values, [&](const Tensor& value) { return plait::to_device(value, device); }));
}

void Module::train(bool training) const { contents_->set_training(training); }

bool Module::is_training() const { return contents_->training.get() != 0; }

Variable Module::add_parameter(const std::string& name, const Variable& variable) const {
  return contents_->add({name, variable, true});
}

Variable Module::add_buffer(const std::string& name, const Variable& variable) const {
  return contents_->add({name, variable, false});
}

std::optional<Variable> Module::find(const std::string& name) const {
  const auto entry = std::ranges::find(contents_->own, name, &Entry::name);
  return entry == contents_->own.end() ? std::nullopt : std::optional(entry->variable);
}

Variable Module::at(const std::string& name) const {
  if (const std::optional<Variable> variable = find(name)) return *variable;
  fail<ArgumentError>("the module has no variable named {}", quote(name));
}

void Module::add_child(const std::string& name, const Module& child) const {
  if (child.contents_->reaches(contents_.get())) {
    fail<ArgumentError>("add_module: {} would contain itself", quote(name));
  }
  contents_->children.emplace_back(name, child.contents_);
}

void freeze(const Module& module) {
  plait::freeze(map_each(module.state(), [](const auto& named) { return named.second; }));
}

NamedGradients value_and_grad(const std::function<Tensor()>& loss,
                              const NamedVariables& parameters) {
  const ValueAndGrad listed = plait::value_and_grad(
      loss, map_each(parameters, [](const auto& named) { return named.second; }));
  NamedGradients result{listed.value, {}};
  auto gradient = listed.gradients.begin();
  for (const auto& [name, variable] : parameters) result.gradients.emplace(name, *gradient++);
  return result;
}

}  // namespace plait::nn
