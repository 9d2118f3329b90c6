#include <cmath>

#include "backends/cpu/schedules.h"
#include "graph/winograd_transform.h"
#include "ops/core/core.h"

// Winograd's output transform makes each result of a tile from terms that depend on the whole tile,
// and relies on what lies outside the result's window to cancel. Its rounding error is therefore
// about 2^-24 of the tile's scale, the sum of the magnitudes of those terms, however small the
// result is. So a result is computed again in the direct form if it is far below that scale, or if
// the scale is not finite. Nothing outside the tile has a say, such as another sample or a thread.

namespace plait::cpu {
namespace {

using namespace kernel;

// A usual result of a 4x4 tile is about 2^-6 of the tile's scale, and 2^-4 of its own position's,
// which weighs each term by the coefficient that it has in that result.

/// A position is faint if all its lanes are below the first fraction of the largest tile scale of
/// any lane, and below the second of the largest position scale. The first test is the cheap one.
/// Any other position has a relative error of at most about 4e-5, with 512 channels. By chance, one
/// tile of eight lanes in 10,000 has a faint position, and one of four lanes in 100.
constexpr double faint_in_tile = 0x1p-8;
constexpr double faint_in_position = 0x1p-7;
/// Channels that are large in their own right can hide another's trouble from that test. So a tile
/// is also spoiled if two results of one lane are below the first of these fractions of its tile
/// scale, or one is below the second. Each happens by chance to less than one vector in 1,000.
constexpr double pair_fraction = 0x1p-16;
constexpr double noise_fraction = 0x1p-23;
/// In a spoiled tile, one lane below this fraction of its tile scale has its position repaired.
constexpr double repair_fraction = 0x1p-12;

/// Below this scale, no partial sum of the transform can have overflowed.
constexpr double safe_scale = 0x1p127;

class TileChecker {
 public:
  /// The places differ only along the two transformed axes.
  TileChecker(IndexSpace& space, Evaluator& evaluator, const Node& node,
              const std::vector<Indices>& places, Value scratch)
      : space_(space),
        builder_(space.builder()),
        evaluator_(evaluator),
        node_(node),
        transform_(WinogradTransform::of(node).value()),
        places_(places),
        scratch_(scratch),
        type_{node.types[0].dtype, space.lanes()} {}

  Values checked_values() {
    const Value scale = tile_scale();
    const Value faint = largest_lane(scale) * faint_in_tile;
    Value smallest = builder_.splat(ops::infinity, type_);
    Value second_smallest = smallest;
    Value has_faint = builder_.boolean(false);
    for (int n = 0; n < count(places_); ++n) {
      const Value value = broadcast(evaluator_.element(node_.result(), places_[n]), type_.lanes);
      builder_.store(slot(builder_.integer(n)), value);
      const Value size = size_if_wanted(value, places_[n]);
      second_smallest = at_most(second_smallest, at_least(size, smallest));
      smallest = at_most(smallest, size);
      has_faint = has_faint | !any(size > faint);
    }
    const Value has_low_lane = any(is_below(smallest, noise_fraction, scale) |
                                   is_below(second_smallest, pair_fraction, scale));
    const Value is_suspect = (has_faint & (faint > 0)) | has_low_lane;
    builder_.rarely(is_suspect, [&] {
      const Value is_spoiled = has_low_lane | clear_faint_positions(faint);
      builder_.when(is_spoiled, [&] { repair(scale); });
    });
    return map_each(sequence(0, count(places_)),
                    [&](int n) { return builder_.reload(type_, slot(builder_.integer(n))); });
  }

 private:
  Address slot(Value number) const { return {scratch_, number * type_.lanes}; }

  static Value largest_lane(Value vector) {
    return fold_lanes(vector, [](Value left, Value right) { return at_least(left, right); });
  }

  /// Each term counts with the largest coefficient that any result gives it.
  Value tile_scale() {
    const auto weighted_sum = [&](const std::function<Value(int)>& term) {
      Value total = builder_.splat(0, type_);
      for (int n = 0; n < count(transform_.matrix[0]); ++n) {
        const double weight = std::ranges::max(
            map_each(transform_.matrix, [&](const auto& row) { return std::abs(row[n]); }));
        total = multiply_add(term(n), like(total, weight), total);
      }
      return total;
    };
    Indices at = places_[0];
    return weighted_sum([&](int row) {
      at[transform_.axis - 1] = row;
      return weighted_sum([&](int column) {
        at[transform_.axis] = column;
        return term_size(at);
      });
    });
  }

  /// The magnitude of the matrix's element at a row and a column that the kernel computes.
  Value coefficient(Value result, Value term) {
    const Type scalar{type_.dtype, 1};
    Value chosen = builder_.splat(0, scalar);
    for (int n = 0; n < count(transform_.matrix[0]); ++n) {
      if (term.constant().value_or(n) != n) continue;
      Value in_column = builder_.splat(std::abs(transform_.matrix[0][n]), scalar);
      for (int row = 1; row < count(transform_.matrix); ++row) {
        const Value element = builder_.splat(std::abs(transform_.matrix[row][n]), scalar);
        in_column = select(equal(result, row), element, in_column);
      }
      chosen = select(equal(term, n), in_column, chosen);
    }
    return chosen;
  }

  /// The loop reads the terms afresh, so the usual path need not keep them in registers.
  Value position_scale(const Indices& place) {
    const int terms = count(transform_.matrix[0]);
    const Expr row = space_.variable(terms);
    const Value total = builder_.variable(builder_.splat(0, type_));
    space_.for_each({row}, [&] {
      Indices at = place;
      at[transform_.axis - 1] = row;
      Value line = builder_.splat(0, type_);
      for (int column = 0; column < terms; ++column) {
        at[transform_.axis] = column;
        line = multiply_add(
            term_size(at),
            coefficient(space_.value(place[transform_.axis]), builder_.integer(column)), line);
      }
      const Value weight = coefficient(space_.value(place[transform_.axis - 1]), space_.value(row));
      builder_.write(total, multiply_add(line, weight, builder_.read(total)));
    });
    return builder_.read(total);
  }

  Value term_size(const Indices& at) {
    return unary(Opcode::Abs,
                 evaluator_.element(node_.inputs[CheckedWinogradTransform::Terms], at));
  }

  /// Sets each faint position to 0, so that `repair` takes it, and tells whether there was one.
  Value clear_faint_positions(Value faint) {
    const Value found = builder_.variable(builder_.boolean(false));
    builder_.loop(builder_.integer(count(places_)), [&](Value number) {
      const Indices at = place_numbered(number);
      const Value size = size_if_wanted(builder_.reload(type_, slot(number)), at);
      builder_.when(!any(size > faint), [&] {
        builder_.when(!any(size >= largest_lane(position_scale(at)) * faint_in_position), [&] {
          builder_.store(slot(number), builder_.splat(0, type_));
          builder_.write(found, builder_.boolean(true));
        });
      });
    });
    return builder_.read(found);
  }

  /// Infinity for a result that nobody reads, so that it passes the tests.
  Value size_if_wanted(Value value, const Indices& at) {
    const Value is_wanted =
        evaluator_.element(node_.inputs[CheckedWinogradTransform::Margin], at) >= 0;
    const Value size = unary(Opcode::Abs, value);
    if (is_wanted.constant() == 1) return size;
    return size + select(is_wanted, like(value, 0), like(value, ops::infinity));
  }

  static Value is_below(Value size, double fraction, Value scale) {
    return (size < scale * fraction) | !(scale < safe_scale);
  }

  /// One loop serves all the places, since the time to compile matters more here than speed.
  void repair(Value scale) {
    builder_.loop(builder_.integer(count(places_)), [&](Value number) {
      const Indices at = place_numbered(number);
      const Value size = size_if_wanted(builder_.reload(type_, slot(number)), at);
      builder_.when(any(is_below(size, repair_fraction, scale)),
                    [&] { builder_.store(slot(number), sum_of_products(at)); });
    });
  }

  Indices place_numbered(Value number) {
    Indices at = places_[0];
    for (const int axis : {transform_.axis - 1, transform_.axis}) {
      Value position = space_.value(at[axis]);
      for (int n = 1; n < count(places_); ++n) {
        position = select(equal(number, n), space_.value(places_[n][axis]), position);
      }
      at[axis] = space_.variable(node_.types[0].shape[axis]);
      space_.bind(at[axis], position);
    }
    return at;
  }

  /// Lines of the last axis are added up in float64, as the blocks of any long sum are.
  Value sum_of_products(const Indices& place) {
    const Shape& shape = shape_of(node_.inputs[CheckedWinogradTransform::Left]);
    const Indices summed = map_each(part(shape, count(place), count(shape)),
                                    [&](const Expr& extent) { return space_.variable(extent); });
    const auto factor = [&](int operand) {
      return evaluator_.element(node_.inputs[operand], joined(place, summed));
    };
    const Value total = builder_.variable(builder_.splat(0, {DType::Float64, type_.lanes}));
    space_.for_each(part(summed, 0, count(summed) - 1), [&] {
      // A NaN stays one, so an image that is full of them need not take long.
      builder_.when(any(!is_nan(builder_.read(total))), [&] {
        const Value line = builder_.variable(builder_.splat(0, type_));
        space_.for_each({summed.back()}, [&] {
          const Value left = factor(CheckedWinogradTransform::Left);
          const Value right = factor(CheckedWinogradTransform::Right);
          builder_.write(line, multiply_add(left, right, builder_.read(line)));
        });
        const Value wide = convert(builder_.read(line), DType::Float64);
        builder_.write(total, builder_.read(total) + wide);
      });
    });
    return convert(builder_.read(total), type_.dtype);
  }

  IndexSpace& space_;
  Builder& builder_;
  Evaluator& evaluator_;
  const Node& node_;
  const WinogradTransform transform_;
  const std::vector<Indices>& places_;
  const Value scratch_;
  const Type type_;
};

}  // namespace

void check_winograd_transform(IndexSpace& space, Evaluator& evaluator, const Node& transform,
                              const std::vector<Indices>& places, Value scratch) {
  const int axis = WinogradTransform::of(transform).value().axis;
  std::map<Indices, std::vector<Indices>> tiles;
  for (const Indices& place : places) {
    Indices corner = place;
    corner[axis - 1] = corner[axis] = 0;
    if (!contains(tiles[corner], place)) tiles[corner].push_back(place);
  }
  std::map<Indices, Value> values;
  for (const auto& [corner, members] : tiles) {
    if (count(members) > checked_tile_limit) throw Error("internal error: a tile is too large");
    const Values checked =
        TileChecker(space, evaluator, transform, members, scratch).checked_values();
    for (int n = 0; n < count(members); ++n) values.emplace(members[n], checked[n]);
  }
  evaluator.supply(transform.result(),
                   [values = std::move(values)](const Indices& place) { return values.at(place); });
}

}  // namespace plait::cpu
