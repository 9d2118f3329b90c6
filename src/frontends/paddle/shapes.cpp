#include "frontends/paddle/call.h"
#include "graph/known_values.h"

// The operators that make, rearrange, read and write tensors, and those on lists of them.

namespace plait::paddle {
namespace {

using namespace ops;

Tensor constant_of(const Sizes& shape, const std::vector<double>& values, DType dtype) {
  if (checked_byte_count(dtype, shape) != std::ssize(values) * byte_width(dtype))
    throw FormatError("the values do not fill the shape");
  const Array array = Array::uninitialized(dtype, shape);
  for (int n = 0; n < count(values); ++n)
    Scalar::from_real(values[n], dtype).store(array.data(), n);
  return constant(array);
}

Results translate_full(Call& call) {
  const Tensor value = constant_of({}, {call.real("value")}, call.dtype().value_or(DType::Float32));
  return broadcast_to(value, call.integers("shape"));
}

Results translate_assign_value(Call& call) {
  const Sizes shape = call.integers("shape");
  return constant_of(shape, call.reals("values"), call.dtype().value_or(DType::Float32));
}

Results translate_arange(Call& call) {
  const DType dtype = call.dtype().value_or(DType::Int64);
  const DType real = dtype == DType::Float32 ? dtype : DType::Float64;
  const DType wide = is_integer(dtype) ? DType::Int64 : real;
  const auto end = [&](int n) { return cast(call.scalar(n), wide); };
  const Tensor distance = end(1) - end(0);
  const bool counts_up = is_integer(dtype) && Tracer::is_fixed(end(2)) && call.integer(2) == 1;
  const Tensor length =
      counts_up ? distance : cast(ceil(cast(distance, real) / end(2)), DType::Int64);
  return cast(end(0) + positions(call.import.tracer.sizes_of(maximum(length, 0)), 0) * end(2),
              dtype);
}

/// A size of 0 stands for that of the input's axis, and one of -1 for what is left.
Results translate_reshape(Call& call) {
  const Shape& source = shape_of(call.input(0));
  Shape shape = call.sizes(1);
  for (int axis = 0; axis < count(shape); ++axis) {
    Expr& size = shape[axis];
    if ((axis < count(source) && size == source[axis]) || assume_at_least(size, 1)) continue;
    size = specialize(size);
    if (size == 0 && axis < count(source) && assume_at_least(element_count(source), 1))
      size = source[axis];
  }
  return reshape(call.input(0), shape);
}

Results translate_expand(Call& call) {
  Shape shape = call.sizes(1);
  const Shape& source = shape_of(call.input(0));
  for (int n = 1; n <= std::min(count(shape), count(source)); ++n) {
    if (!assume_at_least(shape.end()[-n], 0)) shape.end()[-n] = source.end()[-n];
  }
  return broadcast_to(call.input(0), shape);
}

/// An axis whose size is not 1 stays.
Results translate_squeeze(Call& call) {
  const Tensor& x = call.input(0);
  const Sizes named = call.integers(1);
  Sizes axes;
  for (const int64_t axis : rank_of(x) == 0 ? Sizes()
                            : named.empty() ? listed_axes({}, rank_of(x))
                                            : named) {
    const int own = normalize_axis(axis, rank_of(x), "squeeze");
    const Expr& size = shape_of(x)[own];
    const bool is_one =
        named.empty() ? !assume_at_least(size, 2) && specialize(size) == 1 : assume_equal(size, 1);
    if (is_one && !contains(axes, own)) axes.push_back(own);
  }
  return axes.empty() ? x : squeeze(x, axes);
}

/// Each axis counts in the tensor that the earlier ones have made.
Results translate_unsqueeze(Call& call) {
  Tensor x = call.input(0);
  for (const int64_t axis : call.integers(1)) x = expand_dims(x, axis);
  return x;
}

/// Python's slice of an axis of this size, whose ends may come from data.
Subscript slice_of(Tracer& tracer, const Expr& size, const Tensor& start, const Tensor& stop,
                   int64_t step) {
  const auto first = known_values(start);
  const auto last = known_values(stop);
  if (first && last) return Slice{first->front(), last->front(), step};
  if (step < 1) throw UnsupportedError("a slice whose ends come from data must go forwards");
  const auto onto_axis = [&](const Tensor& end) {
    return clip(where(end < 0, end + size_value(size), end), 0, size_value(size));
  };
  const Tensor length = -floor_divide(minimum(onto_axis(start) - onto_axis(stop), 0), step);
  return DynamicSlice{onto_axis(start), tracer.sizes_of(length)[0], step};
}

/// The starts are the input at `position`, and the ends and any steps follow.
std::vector<Subscript> subscripts_of(Call& call, int position, const Sizes& dropped) {
  const Tensor& x = call.input(0);
  const std::vector<int> axes = normalize_axes(call.integers("axes"), rank_of(x), "slice");
  const std::vector<int> singles = normalize_axes(dropped, rank_of(x), "slice");
  const Tensors starts = call.elements(position);
  const Tensors stops = call.elements(position + 1);
  const Sizes steps =
      call.has_input(position + 2) ? call.integers(position + 2) : Sizes(axes.size(), 1);
  if (starts.size() != axes.size() || stops.size() != axes.size() || steps.size() != axes.size()) {
    throw FormatError("each axis needs a start, an end and a step");
  }
  std::vector<Subscript> subscripts(rank_of(x));
  for (int n = 0; n < count(axes); ++n) {
    const Expr& size = shape_of(x)[axes[n]];
    if (!contains(singles, axes[n])) {
      subscripts[axes[n]] = slice_of(call.import.tracer, size, starts[n], stops[n], steps[n]);
    } else if (const auto known = known_values(starts[n])) {
      subscripts[axes[n]] = Size(known->front());
    } else {
      subscripts[axes[n]] = starts[n];
    }
  }
  return subscripts;
}

Results translate_slice(Call& call) {
  call.ignore({"infer_flags"});
  return index(
      call.input(0),
      subscripts_of(
          call, 1, call.has_attribute("decrease_axis") ? call.integers("decrease_axis") : Sizes()));
}

Tensor set_slice(Call& call, int position, const Tensor& values) {
  if (!call.integers("none_axes").empty()) throw UnsupportedError("an assignment cannot add axes");
  return index_put(call.input(0), subscripts_of(call, position, call.integers("decrease_axes")),
                   values);
}

Results translate_set_value(Call& call) {
  const Sizes shape = call.integers("shape");
  const Tensor values = constant_of(shape, call.reals("values"), call.input(0).dtype());
  return set_slice(call, 1, shape == Sizes{1} ? reshape(values, {}) : values);
}

Results translate_unstack(Call& call) {
  call.ignore({"num"});
  return Values{unstack(call.input(0), call.integer("axis"))};
}

Results translate_roll(Call& call) {
  const Sizes axes = call.integers("axis");
  return roll(call.input(0), call.sizes(1), axes.empty() ? Axes() : Axes(axes));
}

/// Positions may be a column.
Tensor as_places(const Tensor& places) {
  return rank_of(places) == 2 ? squeeze(places, 1) : places;
}

Results translate_put_along_axis(Call& call) {
  static const std::map<std::string, std::string> synonyms{
      {"mul", "multiply"}, {"amin", "min"}, {"amax", "max"}};
  const std::string kind = call.word("reduce");
  const int64_t axis = call.integer("axis");
  return put_along_axis(call.input(0), call.input(1), call.input(2), axis,
                        synonyms.contains(kind) ? synonyms.at(kind) : kind,
                        call.flag("include_self"));
}

Results translate_embedding(Call& call) {
  call.ignore({"sparse"});
  const Tensor& places = call.input(0);
  const Tensor rows =
      take(call.input(1), without_wrapping(places, shape_of(flatten(call.input(1), 1))[0]), 0);
  const int64_t padding = call.integer("padding_idx");
  return padding < 0 ? rows : where(expand_dims(places == padding, -1), 0, rows);
}

std::vector<std::pair<Size, Size>> in_pairs(const Shape& widths) {
  if (count(widths) % 2 != 0) throw FormatError("each axis needs two widths");
  return map_each(sequence(0, count(widths) / 2),
                  [&](int n) { return std::pair<Size, Size>(widths[2 * n], widths[2 * n + 1]); });
}

/// The widths start with the last axis.
Results translate_pad3d(Call& call) {
  auto widths = in_pairs(call.sizes(1));
  std::ranges::reverse(widths);
  if (call.word("data_format") == "NDHWC") widths.emplace_back(0, 0);
  const std::string mode = call.word("mode");
  const Tensor value = constant_of({}, {call.real("pad_value")}, call.input(0).dtype());
  return plait::pad(call.input(0), widths, mode,
                    mode == "constant" ? std::optional<Operand>(value) : std::nullopt);
}

Tensor filled(Call& call, const Tensor& value, const Shape& shape, DType usual) {
  return broadcast_to(cast(value, call.dtype().value_or(usual)), shape);
}

}  // namespace

OperatorTable shape_operators() {
  return {
      {"arange", translate_arange},
      {"assign", [](Call& x) { return x.input(0); }},
      {"assign_value", translate_assign_value},
      {"builtin.combine", [](Call& x) { return Values{x.inputs_from(0)}; }},
      {"builtin.slice",
       [](Call& x) {
         return x.list(0)[normalize_axis(x.integer("index"), count(x.list(0)), "slice")];
       }},
      {"builtin.split",
       [](Call& x) { return map_each(x.list(0), [](const Tensor& one) { return Tensors{one}; }); }},
      {"builtin.unsaved_parameter", [](Call&) { return Values(1); }},
      {"cast", [](Call& x) { return cast(x.input(0), x.dtype().value_or(x.input(0).dtype())); }},
      {"concat", [](Call& x) { return concat(x.list(0), x.integer(1)); }},
      {"expand", translate_expand},
      {"expand_as",
       [](Call& x) {
         const Sizes shape = x.integers("target_shape");
         return broadcast_to(x.input(0), x.has_input(1) ? shape_of(x.input(1)) : to_shape(shape));
       }},
      {"flatten",
       [](Call& x) {
         return flatten(x.input(0), x.integer("start_axis"), x.integer("stop_axis"));
       }},
      {"flip", [](Call& x) { return flip(x.input(0), x.integers("axis")); }},
      {"full", translate_full},
      {"full_int_array",
       [](Call& x) {
         return cast(size_list(to_shape(x.integers("value"))), x.dtype().value_or(DType::Int64));
       }},
      {"full_like",
       [](Call& x) { return filled(x, x.scalar(1), shape_of(x.input(0)), x.input(0).dtype()); }},
      {"full_with_tensor",
       [](Call& x) { return filled(x, x.scalar(0), x.sizes(1), DType::Float32); }},
      {"numel", [](Call& x) { return size_value(element_count(shape_of(x.input(0)))); }},
      {"reshape", translate_reshape},
      {"roll", translate_roll},
      {"shape", [](Call& x) { return shape_as_tensor(x.input(0), DType::Int32); }},
      {"shape64", [](Call& x) { return shape_as_tensor(x.input(0)); }},
      {"share_data", [](Call& x) { return x.input(0); }},
      {"split",
       [](Call& x) { return Values{split(x.input(0), SizeList(x.sizes(1)), x.integer(2))}; }},
      {"split_with_num",
       [](Call& x) { return Values{split(x.input(0), Size(x.integer("num")), x.integer(1))}; }},
      {"squeeze", translate_squeeze},
      {"stack", [](Call& x) { return stack(x.list(0), x.integer("axis")); }},
      {"tile", [](Call& x) { return tile(x.input(0), x.sizes(1)); }},
      {"transpose", [](Call& x) { return permute_dims(x.input(0), x.integers("perm")); }},
      {"tril", [](Call& x) { return tril(x.input(0), x.integer("diagonal")); }},
      {"triu", [](Call& x) { return triu(x.input(0), x.integer("diagonal")); }},
      {"unbind", translate_unstack},
      {"unsqueeze", translate_unsqueeze},
      {"unstack", translate_unstack},
  };
}

OperatorTable indexing_operators() {
  return {
      {"embedding", translate_embedding},
      {"gather", [](Call& x) { return take(x.input(0), as_places(x.input(1)), x.integer(2)); }},
      {"gather_nd", [](Call& x) { return gather_nd(x.input(0), x.input(1)); }},
      {"index_select",
       [](Call& x) { return take(x.input(0), as_places(x.input(1)), x.integer("axis")); }},
      {"nonzero", [](Call& x) { return stack(nonzero(x.input(0)), 1); }},
      {"one_hot", [](Call& x) { return one_hot(x.input(0), x.integer(1), DType::Float32); }},
      {"pad",
       [](Call& x) {
         return plait::pad(x.input(0), in_pairs(to_shape(x.integers("paddings"))), "constant",
                           cast(x.scalar(1), x.input(0).dtype()));
       }},
      {"pad3d", translate_pad3d},
      {"put_along_axis", translate_put_along_axis},
      {"scatter",
       [](Call& x) {
         return scatter(x.input(0), as_places(x.input(1)), x.input(2), x.flag("overwrite"));
       }},
      {"scatter_nd_add",
       [](Call& x) { return scatter_nd_add(x.input(0), x.input(1), x.input(2)); }},
      {"select_input", [](Call& x) { return select_input({x.input(1), x.input(2)}, x.scalar(0)); }},
      {"set_value", translate_set_value},
      {"set_value_with_tensor", [](Call& x) { return set_slice(x, 2, x.input(1)); }},
      {"slice", translate_slice},
      {"strided_slice", translate_slice},
      {"take_along_axis",
       [](Call& x) { return gather_elements(x.input(0), x.input(1), x.integer("axis")); }},
  };
}

}  // namespace plait::paddle
