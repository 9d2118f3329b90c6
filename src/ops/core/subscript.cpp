#include "ops/core/core.h"

// What stands between Python's brackets, with NumPy's meaning.

namespace plait {

using namespace ops;

namespace {

template <class Kind>
bool holds(const Subscript& entry) {
  return std::holds_alternative<Kind>(entry);
}

const Tensor* as_mask(const Subscript& entry) {
  const auto* tensor = std::get_if<Tensor>(&entry);
  return tensor != nullptr && tensor->dtype() == DType::Bool ? tensor : nullptr;
}

int axes_used(const Subscript& entry) {
  if (const Tensor* mask = as_mask(entry)) return rank_of(*mask);
  return holds<NewAxis>(entry) || holds<Ellipsis>(entry) ? 0 : 1;
}

/// The axis of `x` at which each entry starts, and then the one at which the last ends.
std::vector<int> starting_axes(const Tensor& x, const std::vector<Subscript>& entries) {
  if (std::ranges::count_if(entries, holds<Ellipsis>) > 1) {
    fail<ArgumentError>("index: there may be only one ellipsis");
  }
  const std::vector<int> used = map_each(entries, axes_used);
  const int total = std::accumulate(used.begin(), used.end(), 0);
  if (total > rank_of(x)) {
    fail<ArgumentError>("index: {} has fewer than {} axes", type_of(x), total);
  }
  std::vector<int> starts = {0};
  for (int n = 0; n < count(entries); ++n) {
    starts.push_back(starts.back() + (holds<Ellipsis>(entries[n]) ? rank_of(x) - total : used[n]));
  }
  return starts;
}

void check_mask(const Tensor& x, const Tensor& mask, int axis) {
  const Shape covered = part(shape_of(x), axis, axis + rank_of(mask));
  if (!std::ranges::equal(covered, shape_of(mask), assume_equal)) {
    fail<ArgumentError>("index: the mask {} does not match {} from axis {}", type_of(mask),
                        type_of(x), axis);
  }
}

/// The tensors among the entries, which broadcast to one block of axes in the result.
struct Lookups {
  Lookups(const Tensor& x, const std::vector<Subscript>& entries, const std::vector<int>& starts) {
    Tensors switches;
    for (int n = 0; n < count(entries); ++n) {
      const Tensor* mask = as_mask(entries[n]);
      if (mask != nullptr && rank_of(*mask) == 0) {
        // Such a mask addresses no axis, but makes the block one element long or empty.
        switches.push_back(nonzero(flatten(*mask))[0]);
      } else if (mask != nullptr) {
        check_mask(x, *mask, starts[n]);
        positions = joined(std::move(positions), nonzero(*mask));
      } else if (const auto* tensor = std::get_if<Tensor>(&entries[n])) {
        positions.push_back(as_int64(*tensor, "index"));
      }
      if (holds<Tensor>(entries[n])) axes = joined(axes, sequence(starts[n], starts[n + 1]));
    }
    const Tensors spread = broadcast_together(joined(positions, switches), "index");
    if (!spread.empty()) block = shape_of(spread[0]);
    positions = part(spread, 0, count(positions));
  }

  Shape block;
  std::vector<int> axes;
  Tensors positions;
};

/// The block stands where the tensors and integers do if they are all adjacent, and else first.
int entry_of_block(const std::vector<Subscript>& entries) {
  std::vector<int> found = sequence(0, count(entries));
  std::erase_if(found,
                [&](int n) { return !holds<Tensor>(entries[n]) && !holds<Size>(entries[n]); });
  return !found.empty() && found.back() - found.front() + 1 == count(found) ? found.front() : 0;
}

Expr checked_position(const Tensor& x, int axis, const Expr& position) {
  const Expr& size = shape_of(x)[axis];
  const bool is_from_start = assume_at_least(position, 0);
  if (is_from_start ? !assume_at_least(size - 1, position) : !assume_at_least(position, -size)) {
    fail<ArgumentError>("index: {} is out of range for axis {} of {}", position, axis, type_of(x));
  }
  return is_from_start ? position : position + size;
}

Span span_of(const Slice& entry, const Expr& size) {
  const auto formula = [](const std::optional<Size>& end) {
    return end ? std::optional(end->formula()) : std::nullopt;
  };
  return resolve_slice(size, formula(entry.start), formula(entry.stop), entry.step);
}

/// The first position of a window, or one that is out of range if it would wrap around the axis.
Tensor window_start(const DynamicSlice& window, const Expr& size) {
  const Tensor start = reshape(as_int64(window.start, "index"), {});
  const Tensor last = start + size_value((window.length.formula() - 1) * window.step);
  return where((start < 0) == (last < 0), start, size_value(window.step > 0 ? size : -size - 1));
}

Selection select(const Tensor& x, const std::vector<Subscript>& entries) {
  const std::vector<int> starts = starting_axes(x, entries);
  const Lookups lookups(x, entries, starts);
  Shape shape;
  Indices indices(rank_of(x));
  const auto keep = [&](int axis, const Span& span) {
    indices[axis] = span.start + Expr::index(count(shape), span.size) * span.step;
    shape.push_back(span.size);
  };
  const auto keep_whole = [&](int begin, int end) {
    for (int axis = begin; axis < end; ++axis) keep(axis, {0, shape_of(x)[axis]});
  };
  const int block_entry = entry_of_block(entries);
  int block_axis = 0;
  // For each entry that is a window, the axis of the result that it makes.
  std::map<int, int> windows;
  for (int n = 0; n < count(entries); ++n) {
    if (n == block_entry) {
      block_axis = count(shape);
      shape = joined(std::move(shape), lookups.block);
    }
    const int axis = starts[n];
    if (const auto* range = std::get_if<Slice>(&entries[n])) {
      keep(axis, span_of(*range, shape_of(x)[axis]));
    } else if (const auto* position = std::get_if<Size>(&entries[n])) {
      indices[axis] = checked_position(x, axis, position->formula());
    } else if (const auto* window = std::get_if<DynamicSlice>(&entries[n])) {
      windows.emplace(n, count(shape));
      shape.push_back(checked_shape({window->length}, "index")[0]);
    } else if (holds<NewAxis>(entries[n])) {
      shape.emplace_back(1);
    } else if (holds<Ellipsis>(entries[n])) {
      keep_whole(axis, starts[n + 1]);
    }
  }
  keep_whole(starts.back(), rank_of(x));
  check_rank(shape.size());
  const Indices in_block =
      part(identity_indices(shape), block_axis, block_axis + count(lookups.block));
  const auto spread = [&](const Tensor& tensor) { return reindex(tensor, shape, in_block); };
  Selection selection{shape, indices, lookups.axes, map_each(lookups.positions, spread)};
  for (const auto& [n, along] : windows) {
    const DynamicSlice& window = std::get<DynamicSlice>(entries[n]);
    const Tensor steps = iota(shape, Expr::index(along, shape[along]) * window.step);
    selection.axes.push_back(starts[n]);
    selection.positions.push_back(window_start(window, shape_of(x)[starts[n]]) + steps);
  }
  return selection;
}

/// Writing one value through one mask is a choice for each element, whatever the mask holds.
std::optional<Tensor> fill_through_mask(const Tensor& x, const std::vector<Subscript>& entries,
                                        const Tensor& value) {
  const auto found = std::ranges::find_if(entries, as_mask);
  if (found == entries.end() || std::ranges::count_if(entries, holds<Tensor>) > 1 ||
      element_count(shape_of(value)) != 1) {
    return std::nullopt;
  }
  const Tensor& mask = std::get<Tensor>(*found);
  const int n = static_cast<int>(found - entries.begin());
  const int axis = starting_axes(x, entries)[n];
  check_mask(x, mask, axis);
  const Indices at = part(identity_indices(shape_of(x)), axis, axis + rank_of(mask));
  const Tensor filled = where(reindex(mask, shape_of(x), at), reshape(value, {}), x);
  const std::vector<Subscript> before =
      joined(part(entries, 0, n), std::vector<Subscript>(rank_of(mask)));
  const Selection region = select(x, joined(before, part(entries, n + 1)));
  return region.write(x, region.read(filled));
}

}  // namespace

Tensor index(const Tensor& x, const std::vector<Subscript>& indices) {
  return select(x, indices).read(x);
}

Tensor index_put(const Tensor& x, const std::vector<Subscript>& indices, const Operand& values,
                 bool accumulate) {
  const Tensor updates = to_tensor(values, x.dtype());
  if (accumulate) {
    check_reducible(MapOp::Add, x, "index_put");
  } else if (const std::optional<Tensor> filled = fill_through_mask(x, indices, updates)) {
    return *filled;
  }
  const Selection selection = select(x, indices);
  return selection.write(x, selection.fit(x, updates, "index_put"),
                         accumulate ? std::optional(MapOp::Add) : std::nullopt);
}

Tensor element_at(const Tensor& x, const std::vector<Operand>& indices) {
  return index(x, map_each(indices, [](const Operand& entry) -> Subscript {
                 if (const std::optional<Expr> position = plain_integer(entry)) return *position;
                 return as_int64(entry, "index");
               }));
}

}  // namespace plait
