#include <map>
#include <ranges>

#include "base/text.h"
#include "plait/random.h"
#include "program/model.h"
#include "runtime/builtins/strings.h"
#include "trace/staging.h"

// Between the named values that a model's users see and the lists of tensors that it computes on.

namespace plait {
namespace {

std::string list_names(const std::vector<TensorInfo>& infos) {
  return join(map_each(infos, [](const TensorInfo& info) { return quote(info.name); }));
}

/// Nothing for an absent value.
std::optional<Tensors> tensors_in(const ModelValue& value, const TensorInfo& input) {
  if (std::holds_alternative<std::monostate>(value)) return std::nullopt;
  const auto* map = std::get_if<Mapping>(&value);
  if ((map != nullptr) != input.key_dtype.has_value()) {
    fail<ArgumentError>("input {} is {} map", quote(input.name), input.key_dtype ? "a" : "no");
  }
  if (map != nullptr) {
    if (shape_of(map->keys) == shape_of(map->values)) return Tensors{map->keys, map->values};
    fail<ArgumentError>("input {}: there must be a value for each key", quote(input.name));
  }
  if (std::holds_alternative<Tensors>(value) != input.is_sequence) {
    fail<ArgumentError>("input {}: expected a {}", quote(input.name),
                        input.is_sequence ? "sequence, got a tensor" : "tensor, got a sequence");
  }
  return input.is_sequence ? std::get<Tensors>(value) : Tensors{std::get<Tensor>(value)};
}

Tensors cut_into_sequence(const Tensor& elements, const Tensor& shapes) {
  if (elements.is_traced() || shapes.is_traced()) {
    throw UnsupportedError("a model that gives a sequence cannot be called on traced tensors");
  }
  eval({elements, shapes});
  const Array& all = array_of(elements);
  const Array& table = array_of(shapes);
  std::span<const std::byte> rest = all.bytes();
  Tensors sequence;
  for (int64_t row = 0; row < table.sizes[0]; ++row) {
    Sizes sizes;
    for (int64_t axis = 0; axis < table.sizes[1]; ++axis) {
      sizes.push_back(table.at(row * table.sizes[1] + axis).integer());
    }
    std::erase(sizes, -1);
    const int64_t bytes = checked_byte_count(all.dtype, sizes);
    Array piece = Array::uninitialized(all.dtype, sizes);
    std::ranges::copy(rest.first(bytes), piece.data());
    rest = rest.subspan(bytes);
    sequence.push_back(constant(all.dtype == DType::String ? with_own_strings(piece) : piece));
  }
  return sequence;
}

}  // namespace

Feed Model::Implementation::feed_of(const NamedValues& given, bool is_run) {
  const std::vector<TensorInfo>& inputs = definition.inputs;
  Feed feed;
  size_t used = 0;
  const TensorInfo* missing = nullptr;
  for (const TensorInfo& input : feedable_) {
    const auto found = given.find(input.name);
    used += found != given.end() ? 1 : 0;
    const auto tensors = found != given.end() ? tensors_in(found->second, input) : std::nullopt;
    const bool is_required = !input.is_optional && feed.counts.size() < inputs.size();
    if (!tensors && is_required && missing == nullptr) missing = &input;
    feed.counts.push_back(tensors ? count(*tensors) : -1);
    if (tensors) feed.tensors.insert(feed.tensors.end(), tensors->begin(), tensors->end());
  }
  for (auto entry = given.begin(); used < given.size() && entry != given.end(); ++entry) {
    if (std::ranges::find(feedable_, entry->first, &TensorInfo::name) != feedable_.end()) continue;
    fail<ArgumentError>("the model has no input {}: its inputs are {}", quote(entry->first),
                        inputs.empty() ? "none" : list_names(inputs));
  }
  if (missing != nullptr) {
    fail<ArgumentError>("the input {} is missing: the model takes {}", quote(missing->name),
                        list_names(inputs));
  }
  if (definition.is_random) feed.tensors.push_back(next_draw(is_run));
  return feed;
}

/// A traced program is run many times, so there the numbers come from the library's random state.
Tensor Model::Implementation::next_draw(bool is_run) {
  if (is_staging()) return random::randint({2}, 0, std::numeric_limits<int64_t>::max());
  return Tensor({2}, std::vector<int64_t>{is_run ? calls_++ : calls_.load(), seed_});
}

Signature signature_of(const std::vector<TensorInfo>& inputs) {
  std::map<std::string, Expr> named;
  int symbols = 0;
  return map_each(inputs, [&](const TensorInfo& input) {
    Shape shape;
    for (const auto& [size, name, placeholder] : input.shape.value_or(std::vector<Dimension>())) {
      if (size) {
        shape.emplace_back(*size);
      } else if (name.empty()) {
        shape.push_back(axis_symbol(symbols++, input.name, count(shape)));
      } else {
        if (!named.contains(name)) named[name] = Expr::symbol(symbols++, quote_unless_plain(name));
        shape.push_back(named[name]);
      }
    }
    return Parameter{input.name, {input.dtype, shape}, !input.shape};
  });
}

Signature Model::Implementation::signature_for(const Feed::Counts& counts) const {
  std::vector<TensorInfo> given;
  for (int n = 0; n < count(counts); ++n) {
    const TensorInfo& input = feedable_[n];
    if (input.key_dtype && counts[n] > 0) {
      const std::vector<Dimension> entries{{std::nullopt, text("entries of {}", input.name)}};
      given.push_back({input.name + ".keys", *input.key_dtype, entries});
      given.push_back({input.name + ".values", input.dtype, entries});
      continue;
    }
    for (int position = 0; position < counts[n]; ++position) {
      given.push_back(input.is_sequence ? TensorInfo{text("{}[{}]", input.name, position),
                                                     input.dtype, std::nullopt}
                                        : input);
    }
  }
  Signature signature = signature_of(given);
  if (definition.is_random) signature.push_back({"draw", {DType::Int64, {2}}, false});
  return signature;
}

ModelTrace Model::Implementation::trace_for(const Feed::Counts& counts,
                                            const Tensors& tensors) const {
  ModelTrace trace;
  for (int n = 0, first = 0; n < count(counts); ++n) {
    if (counts[n] < 0) continue;
    ModelValue& value = trace.inputs[feedable_[n].name];
    if (feedable_[n].key_dtype) {
      value = Mapping{tensors[first], tensors[first + 1]};
    } else if (feedable_[n].is_sequence) {
      value = part(tensors, first, first + counts[n]);
    } else {
      value = tensors[first];
    }
    first += counts[n];
  }
  if (definition.is_random) trace.draw = tensors.back();
  return trace;
}

NamedValues Model::Implementation::outputs_from(const Tensors& results) const {
  NamedValues named;
  auto next = results.rbegin();
  for (const TensorInfo& output : definition.outputs | std::views::reverse) {
    const Tensor& last = *next++;
    ModelValue value = last;
    if (output.key_dtype) {
      value = Mapping{last, *next++};
    } else if (output.is_sequence) {
      value = cut_into_sequence(*next++, last);
    }
    if (output.is_optional && !next++->item<bool>()) value = {};
    named[output.name] = std::move(value);
  }
  return named;
}

}  // namespace plait
