#include "compiler/stored_plans.h"

#include <tuple>

#include "platform/input_file.h"

// An export's CBOR has only what running needs, and would take longer to parse than all the rest of
// a warm load. So this encoding is the members' bytes in order.

namespace plait {
namespace {

template <class T, class Struct>
concept Like = std::same_as<std::remove_const_t<T>, Struct>;

// A structured binding must name all members, so one that is added cannot be forgotten here.
#define PLAIT_MEMBERS(Struct, ...)             \
  auto members_of(Like<Struct> auto& stored) { \
    auto& [__VA_ARGS__] = stored;              \
    return std::tie(__VA_ARGS__);              \
  }

PLAIT_MEMBERS(TensorType, dtype, shape)
PLAIT_MEMBERS(Guard, value, relation)
PLAIT_MEMBERS(Term, coefficient, factors)
PLAIT_MEMBERS(Atom, kind, id, name, left, right, quotient)
PLAIT_MEMBERS(PlanBuffer, role, position, type, reason, parent, start)
PLAIT_MEMBERS(Launch, kernel, tasks, scratch_bytes, operations, has_long_tasks)
PLAIT_MEMBERS(IndexCheck, extent, origin)
PLAIT_MEMBERS(ExternStep, name, attributes, types)
PLAIT_MEMBERS(WhileStep, carried, bound, is_counted)
PLAIT_MEMBERS(BindStep, symbol, requirements)
PLAIT_MEMBERS(Step, launch, reads, writes, checks, operations, origins, scalars, host, fallback,
              spans)
PLAIT_MEMBERS(Donation, input, output, is_carried, is_partial)
PLAIT_MEMBERS(UnusedDonation, donation, reason)
PLAIT_MEMBERS(KvCache, input, output, axis, past_length, capacity_symbol)
PLAIT_MEMBERS(TiledSteps::Reach, first, end)
PLAIT_MEMBERS(TiledSteps, first_step, rows, reaches, tile_bytes)
PLAIT_MEMBERS(Plan, buffers, steps, outputs, output_types, donations, unused_donations, guards,
              caches, tiled, expanded_weights, thread_symbol, row_tile_symbol)
PLAIT_MEMBERS(SortedRows, dtype, length, descending)
PLAIT_MEMBERS(PlainView, shape, indices)
PLAIT_MEMBERS(WeightRecipe, input, views)
PLAIT_MEMBERS(FoldedValue, recipes, digest, anchor)
PLAIT_MEMBERS(StepLinks, kernel, sort, nested)
PLAIT_MEMBERS(StoredPlan, plan, steps, constants)
PLAIT_MEMBERS(StoredFolding, plan, inputs, still_needed, values)
PLAIT_MEMBERS(StoredCompilation, kernel_keys, plans, foldings)

#undef PLAIT_MEMBERS

class PlanWriter {
 public:
  template <class T>
  void write(const T& value) {
    if constexpr (std::is_scalar_v<T>) {
      bytes.append(as_text(std::as_bytes(std::span(&value, 1))));
    } else if constexpr (std::ranges::range<T>) {
      write(value.size());
      for (const auto& item : value) write(item);
    } else if constexpr (!std::is_empty_v<T>) {
      std::apply([this](const auto&... member) { (this->write(member), ...); }, members_of(value));
    }
  }

  void write(const std::string& value) { write_text(value); }

  template <class T>
  void write(const std::optional<T>& value) {
    write(value.has_value());
    if (value) write(*value);
  }

  template <class... Cases>
  void write(const std::variant<Cases...>& value) {
    write(value.index());
    std::visit([this](const auto& held) { this->write(held); }, value);
  }

  void write(const Attributes::value_type& attribute) {
    write(attribute.first);
    write(attribute.second);
  }

  void write(const Array& array) {
    write(array.dtype);
    write(array.sizes);
    write_text(as_text(array.bytes()));
  }

  void write(const Expr& value) {
    write(value.offset());
    write(value.terms());
  }

  /// Expressions share their atoms, and would grow exponentially if those were written out.
  void write(const AtomPointer& atom) {
    const auto [entry, is_new] = atoms_.emplace(atom.get(), atoms_.size());
    write(entry->second);
    if (is_new) write(*atom);
  }

  std::string bytes;

 private:
  void write_text(std::string_view value) {
    write(value.size());
    bytes.append(value);
  }

  std::unordered_map<const Atom*, size_t> atoms_;
};

/// The cache's checksum has shown that the bytes are what a PlanWriter wrote.
class PlanReader {
 public:
  explicit PlanReader(std::string_view bytes) : rest_(bytes) {}

  template <class T>
  T next() {
    T value{};
    read(value);
    return value;
  }

 private:
  template <class T>
  void read(T& value) {
    if constexpr (std::is_scalar_v<T>) {
      take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    } else if constexpr (std::ranges::range<T>) {
      value.resize(next<size_t>());
      for (auto& item : value) read(item);
    } else if constexpr (!std::is_empty_v<T>) {
      std::apply([this](auto&... member) { (this->read(member), ...); }, members_of(value));
    }
  }

  void read(std::string& value) { value = take(next<size_t>()); }

  template <class T>
  void read(std::optional<T>& value) {
    if (next<bool>()) value = next<T>();
  }

  template <class... Cases>
  void read(std::variant<Cases...>& value) {
    const auto held = next<size_t>();
    size_t index = 0;
    ((held == index++ ? void(value = next<Cases>()) : void()), ...);
  }

  void read(Attributes& attributes) {
    for (auto left = next<size_t>(); left > 0; --left) read(attributes[next<std::string>()]);
  }

  void read(Array& array) {
    const auto dtype = next<DType>();
    const auto sizes = next<Sizes>();
    array = Array::copy_of(dtype, sizes, std::as_bytes(std::span(take(next<size_t>()))));
  }

  void read(Expr& value) {
    value = next<int64_t>();
    auto terms = next<std::vector<Term>>();
    if (terms.empty()) return;
    terms.push_back({value.offset(), {}});
    value = Expr::sum_of(std::move(terms));
  }

  void read(AtomPointer& atom) {
    const auto number = next<size_t>();
    if (number == atoms_.size()) {
      atoms_.emplace_back();
      atom = std::make_shared<const Atom>(next<Atom>());
      atoms_[number] = atom;
    }
    atom = atoms_.at(number);
  }

  std::string_view take(size_t size) {
    if (size > rest_.size()) throw Error("internal error: a cached plan ends too soon");
    return std::exchange(rest_, rest_.substr(size)).substr(0, size);
  }

  std::string_view rest_;
  std::vector<AtomPointer> atoms_;
};

}  // namespace

std::string encode(const StoredCompilation& compilation) {
  PlanWriter writer;
  writer.write(compilation);
  return std::move(writer.bytes);
}

StoredCompilation decode_compilation(std::string_view bytes) {
  return PlanReader(bytes).next<StoredCompilation>();
}

}  // namespace plait
