#include "backends/cpu/library/searches.h"

#include <array>
#include <bit>
#include <cstring>

#include "backends/cpu/library/quicksort.h"
#include "graph/primitives.h"
#include "graph/traversal.h"
#include "ops/core/searching.h"
#include "runtime/builtins/externs.h"
#include "runtime/memory/caching_allocator.h"
#include "runtime/threads/cancellation.h"

namespace plait::cpu {
namespace {

constexpr std::string_view sort_routine = "plait.sort";
constexpr std::string_view true_positions_routine = "plait.true_positions";

/// For shorter vectors, kernels that fuse with their neighbours are as fast as a call.
constexpr int64_t shortest_for_routine = 64;

/// Sorts rows of numbers by way of signed integer keys of their width.
template <class Key>
class ValueSorter {
 public:
  ValueSorter(DType dtype, bool descending)
      : are_floats_(is_float(dtype)),
        flip_((descending ? ~Key{0} : 0) ^ (are_floats_ || is_signed_integer(dtype) ? 0 : sign)) {}

  void sort(std::span<const Key> row, std::span<Key> sorted, Key* spare) const {
    const Key flip = flip_;
    if (!are_floats_) {
      std::ranges::transform(row, sorted.begin(), [=](Key bits) { return bits ^ flip; });
      quicksort(sorted, spare);
      for (Key& key : sorted) key ^= flip;
      return;
    }
    std::ranges::transform(row, sorted.begin(), [=](Key bits) { return float_key(bits) ^ flip; });
    quicksort(sorted, spare);
    const auto zeros = std::ranges::equal_range(sorted, flip);
    const auto nans = std::ranges::equal_range(sorted, nan_key ^ flip);
    for (Key& key : sorted) key = (key ^ flip) < 0 ? -(key ^ flip) | sign : key ^ flip;
    // A stable sort leaves zeros and NaNs in their order, each with its own sign and payload.
    const auto restore = [&](std::span<Key> run, Key key) {
      if (run.empty()) return;
      std::ranges::copy_if(row, run.begin(), [=](Key bits) { return float_key(bits) == key; });
    };
    restore(zeros, 0);
    restore(nans, nan_key);
  }

 private:
  using Float = std::conditional_t<sizeof(Key) == 4, float, double>;

  static constexpr Key sign = std::numeric_limits<Key>::min();
  static constexpr Key nan_key = std::numeric_limits<Key>::max();

  /// Both zeros get one key, and so do all NaNs.
  static Key float_key(Key bits) {
    const Key magnitude = bits & ~sign;
    const Key key = bits < 0 ? -magnitude : magnitude;
    return magnitude > std::bit_cast<Key>(std::numeric_limits<Float>::infinity()) ? nan_key : key;
  }

  bool are_floats_;
  Key flip_;
};

template <class Key>
void sort_each_row(const Array& input, const Array& output, bool descending) {
  constexpr int64_t keys_per_piece = 1 << 12;
  const auto length = static_cast<size_t>(input.sizes.back());
  const ValueSorter<Key> sorter(input.dtype, descending);
  const auto sort = [&](int64_t begin, int64_t end, int /*thread*/) {
    const Memory spare = allocate_cached(static_cast<int64_t>(length * sizeof(Key)));
    for (int64_t row = begin; row < end; ++row) {
      sorter.sort({reinterpret_cast<const Key*>(input.data()) + row * length, length},
                  {reinterpret_cast<Key*>(output.data()) + row * length, length},
                  reinterpret_cast<Key*>(spare.get()));
    }
  };
  const int64_t grain = 1 + keys_per_piece / input.sizes.back();
  Interruption().run(input.size() / input.sizes.back(), grain, host_function_threads, 64 * grain,
                     sort);
}

void sort_values(std::span<const Array> inputs, std::span<const Array> outputs,
                 const Attributes& attributes) {
  if (inputs[0].size() == 0) return;
  const auto sort =
      byte_width(inputs[0].dtype) == 4 ? sort_each_row<int32_t> : sort_each_row<int64_t>;
  sort(inputs[0], outputs[0], std::get<bool>(attributes.at("descending")));
}

/// The positions of the bits that are set in a number of four bits.
struct SetBits {
  std::array<int64_t, 4> positions;
};

constexpr auto set_bits_of = [] {
  std::array<SetBits, 16> table{};
  for (int bits = 0; bits < 16; ++bits) {
    for (int n = 0, next = 0; n < 4; ++n) {
      if ((bits >> n & 1) != 0) table[bits].positions[next++] = n;
    }
  }
  return table;
}();

/// The output has one element for each true element of the input.
void find_true_positions(std::span<const Array> inputs, std::span<const Array> outputs,
                         const Attributes& /*attributes*/) {
  const auto* mask = reinterpret_cast<const uint8_t*>(inputs[0].data());
  auto* next = reinterpret_cast<int64_t*>(outputs[0].data());
  const int64_t* const end = next + outputs[0].size();
  const int64_t size = inputs[0].size();
  int64_t first = 0;
  // Four positions are written for each four elements, and those that count stay. So only a group
  // that is all false takes a branch of its own.
  constexpr int group = 16;
  for (; first + group <= size && end - next >= group; first += group) {
    std::array<uint32_t, group / 4> words{};
    std::memcpy(words.data(), mask + first, group);
    if ((words[0] | words[1] | words[2] | words[3]) == 0) continue;
    constexpr int positions_ahead = 512;
    __builtin_prefetch(next + std::min<ptrdiff_t>(end - next, positions_ahead), /*rw=*/1);
#pragma GCC unroll 4
    for (int word = 0; word < count(words); ++word) {
      // Any byte but 0 is true.
      const uint32_t ones =
          ((((words[word] & 0x7f7f7f7f) + 0x7f7f7f7f) | words[word]) >> 7) & 0x01010101;
      const SetBits& found = set_bits_of[(ones * 0x10204080) >> 28];
      for (int n = 0; n < 4; ++n) next[n] = first + int64_t{4} * word + found.positions[n];
      next += (ones * 0x01010101) >> 24;
    }
  }
  for (; first < size && next < end; ++first) {
    if (mask[first] != 0) *next++ = first;
  }
}

/// Gives the Sort by which `node` looks up the values of that sort's own operand, if it does.
const Sort* sort_behind(const Node& node, const Uses& uses) {
  const auto* lookup = node.as<Gather>();
  if (lookup == nullptr || node.inputs.size() != 2) return nullptr;
  const Tensor& order = node.inputs[1];
  if (as<Sort>(order) == nullptr || uses.total(order) > 1 ||
      !same(input_of(order), node.inputs[0])) {
    return nullptr;
  }
  const int last = rank_of(order) - 1;
  const bool keeps_rows =
      lookup->axes == std::vector{last} &&
      part(lookup->indices, 0, last) == part(identity_indices(shape_of(order)), 0, last);
  return keeps_rows ? as<Sort>(order) : nullptr;
}

bool is_long(const Tensor& rows) {
  return shape_of(rows).back().bounds().high >= shortest_for_routine;
}

}  // namespace

Function call_searches(const Function& function) {
  const auto is_search = [](const Node* node) {
    return node->as<Sort>() != nullptr ||
           as_composite(node->result(), ops::true_positions_name) != nullptr;
  };
  if (std::ranges::none_of(topological_order(function.outputs), is_search)) return function;
  const Uses uses(function);
  // Constant folding runs no routines.
  const TensorSet fixed = independent_of_inputs(function);
  return rewrite(
      function, [&](const Node& node, const Renaming& renamed) -> std::optional<Tensors> {
        if (fixed.contains(node.result())) return std::nullopt;
        if (as_composite(node.result(), ops::true_positions_name) != nullptr &&
            is_long(node.inputs[0])) {
          return Node::make(Extern{std::string(true_positions_routine)}, renamed(node.inputs),
                            node.types);
        }
        const Sort* order = sort_behind(node, uses);
        const DType dtype = node.types[0].dtype;
        if (order == nullptr || !is_long(node.result()) || byte_width(dtype) < 4 ||
            !(is_float(dtype) || is_integer(dtype))) {
          return std::nullopt;
        }
        return Node::make(Extern{std::string(sort_routine), {{"descending", order->descending}}},
                          {renamed(node.inputs[0])}, node.types);
      });
}

void register_search_routines() {
  register_host_function(std::string(sort_routine), sort_values);
  register_host_function(std::string(true_positions_routine), find_true_positions);
}

}  // namespace plait::cpu
