#include <map>

#include "ops/core/core.h"
#include "ops/linalg/linear_algebra.h"

// Sums of products over labelled axes. Factors are multiplied in pairs, each pair by one matmul.

namespace plait {

using namespace ops;

namespace {

/// A letter's code, or for an axis under an ellipsis, its negative position from the end of it.
using Labels = std::vector<int>;

struct Factor {
  Tensor tensor;
  Labels labels;
};

/// The `labels` that are among `others`, or that are not.
Labels among(Labels labels, const Labels& others, bool is_wanted = true) {
  std::erase_if(labels, [&](int label) { return contains(others, label) != is_wanted; });
  return labels;
}

Labels without(const Labels& labels, const Labels& others) { return among(labels, others, false); }

int position_of(const Labels& labels, int label) {
  return static_cast<int>(std::ranges::find(labels, label) - labels.begin());
}

class Product {
 public:
  Product(const std::vector<Factor>& factors, Labels output) : output_(std::move(output)) {
    check_rank(output_.size());
    for (const Factor& factor : factors) record_sizes(factor);
    factors_ = map_each(factors, [&](const Factor& factor) { return with_distinct_axes(factor); });
  }

  Tensor evaluate() {
    for (int n = 0; n < count(factors_); ++n) {
      factors_[n] = summed(factors_[n], needed_beside(n, n));
    }
    while (factors_.size() > 1) {
      const auto [left, right] = cheapest_pair();
      factors_[left] = multiplied(factors_[left], factors_[right], needed_beside(left, right));
      factors_.erase(factors_.begin() + right);
    }
    return arranged(factors_[0], output_);
  }

 private:
  void record_sizes(const Factor& factor) {
    for (int axis = 0; axis < count(factor.labels); ++axis) {
      const Expr& size = shape_of(factor.tensor)[axis];
      const int first = position_of(factor.labels, factor.labels[axis]);
      Expr& known = sizes_.try_emplace(factor.labels[axis], 1).first->second;
      const std::optional<Shape> common = broadcast_shapes({known}, {size});
      if (!common || !assume_equal(size, shape_of(factor.tensor)[first])) {
        fail<ArgumentError>("einsum: axis {} of {} has a label that stands for size {} elsewhere",
                            axis, type_of(factor.tensor), known);
      }
      known = common->front();
    }
  }

  Shape sizes_of(const Labels& labels) const {
    return map_each(labels, [&](int label) { return sizes_.at(label); });
  }

  /// A view with an axis for each of `labels`. A label that the factor repeats reads a diagonal.
  Tensor arranged(const Factor& factor, const Labels& labels) const {
    check_rank(labels.size());
    const Indices indices = map_each(factor.labels, [&](int label) {
      return contains(labels, label) ? Expr::index(position_of(labels, label), sizes_.at(label))
                                     : 0;
    });
    return reindex(factor.tensor, sizes_of(labels), indices);
  }

  /// Takes diagonals, and drops the axes that broadcast.
  Factor with_distinct_axes(const Factor& factor) const {
    Labels kept;
    for (int axis = 0; const int label : factor.labels) {
      const bool is_whole = assume_equal(shape_of(factor.tensor)[axis++], sizes_.at(label));
      if (is_whole && !contains(kept, label)) kept.push_back(label);
    }
    return {arranged(factor, kept), kept};
  }

  /// The labels of the output, and of all factors but two.
  Labels needed_beside(int left, int right) const {
    Labels needed = output_;
    for (int n = 0; n < count(factors_); ++n) {
      if (n != left && n != right) needed = joined(std::move(needed), factors_[n].labels);
    }
    return needed;
  }

  static Factor summed(const Factor& factor, const Labels& needed) {
    const Sizes axes = map_each(without(factor.labels, needed), [&](int label) -> int64_t {
      return position_of(factor.labels, label);
    });
    if (axes.empty()) return factor;
    return {squeeze(sum_over(factor.tensor, axes), axes), among(factor.labels, needed)};
  }

  /// A size that is not known yet counts as a middling one.
  double elements_in(const Labels& labels) const {
    double elements = 1;
    for (const Expr& size : sizes_of(labels)) {
      elements *= static_cast<double>(size.constant().value_or(128));
    }
    return elements;
  }

  /// The pair that takes the fewest multiplications, among those that sum over something if any do.
  std::pair<int, int> cheapest_pair() const {
    std::map<int, int> uses;
    for (const int label : output_) ++uses[label];
    // Factors with the same labels cost the same, so two of them stand for all.
    std::map<Labels, int> copies;
    std::vector<int> candidates;
    for (int n = 0; n < count(factors_); ++n) {
      for (const int label : factors_[n].labels) ++uses[label];
      if (++copies[factors_[n].labels] <= 2) candidates.push_back(n);
    }
    std::vector<std::tuple<bool, double, int, int>> choices;
    for (const int left : candidates) {
      for (const int right : candidates) {
        if (right <= left) continue;
        const Labels& first = factors_[left].labels;
        const Labels& second = factors_[right].labels;
        const Labels every = joined(first, without(second, first));
        const bool sums_nothing = std::ranges::all_of(every, [&](int label) {
          return uses.at(label) > (contains(first, label) && contains(second, label) ? 2 : 1);
        });
        choices.emplace_back(sums_nothing, elements_in(every), left, right);
      }
    }
    const auto best = std::ranges::min(choices);
    return {std::get<2>(best), std::get<3>(best)};
  }

  Factor multiplied(const Factor& left, const Factor& right, const Labels& needed) const {
    const Labels shared = among(left.labels, right.labels);
    const Labels batch = among(shared, needed);
    const Labels inner = without(shared, needed);
    const Labels rows = without(left.labels, shared);
    const Labels columns = without(right.labels, shared);
    const Labels labels = joined(joined(batch, rows), columns);
    if (inner.empty()) return {arranged(left, labels) * arranged(right, labels), labels};
    const auto matrices = [&](const Factor& factor, const Labels& down, const Labels& across) {
      const Shape matrix = {element_count(sizes_of(down)), element_count(sizes_of(across))};
      return reshape(arranged(factor, joined(joined(batch, down), across)),
                     joined(sizes_of(batch), matrix));
    };
    const Tensor product = matmul(matrices(left, rows, inner), matrices(right, inner, columns));
    return {reshape(product, sizes_of(labels)), labels};
  }

  std::vector<Factor> factors_;
  Labels output_;
  std::map<int, Expr> sizes_;
};

Tensor sum_of_products(const Tensors& operands, const std::vector<Labels>& labels, Labels output,
                       std::string_view name) {
  const Tensors promoted = promote({operands.begin(), operands.end()}, name);
  const DType dtype = promoted[0].dtype();
  check_reducible(MapOp::Add, promoted[0], name);
  const std::vector<Factor> factors = map_each(sequence(0, count(operands)), [&](int n) {
    return Factor{cast(promoted[n], arithmetic_type(dtype)), labels[n]};
  });
  return cast(Product(factors, std::move(output)).evaluate(), dtype);
}

[[noreturn]] void fail_equation(const std::string& equation, std::string_view why) {
  fail<ArgumentError>("einsum: {} in {}", why, quote(equation));
}

/// One side of an ellipsis.
Labels letters_of(std::string_view term, const std::string& equation) {
  return map_each(term, [&](char letter) -> int {
    if ((letter < 'a' || letter > 'z') && (letter < 'A' || letter > 'Z')) {
      fail_equation(equation, "labels must be letters");
    }
    return letter;
  });
}

/// An ellipsis in `term` stands for `hidden` axes.
Labels labels_of(std::string_view term, int hidden, const std::string& equation) {
  const size_t dots = term.find("...");
  if (dots == std::string_view::npos) return letters_of(term, equation);
  const Labels head = joined(letters_of(term.substr(0, dots), equation), sequence(-hidden, 0));
  return joined(head, letters_of(term.substr(dots + 3), equation));
}

std::vector<Labels> operand_labels(std::string_view terms, const Tensors& operands,
                                   const std::string& equation) {
  if (std::ranges::count(terms, ',') + 1 != count(operands)) {
    fail_equation(equation, text("there is not one term for each of {} operands", count(operands)));
  }
  return map_each(operands, [&](const Tensor& operand) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    Labels labels = labels_of(term, rank_of(operand) - (count(term) - 3), equation);
    if (count(labels) != rank_of(operand)) {
      fail_equation(equation, text("{} does not fit {}", quote(term), type_of(operand)));
    }
    return labels;
  });
}

}  // namespace

Tensor einsum(const std::string& equation, const Tensors& operands) {
  std::string compact = equation;
  std::erase(compact, ' ');
  const size_t arrow = compact.find("->");
  const std::vector<Labels> labels = operand_labels(compact.substr(0, arrow), operands, equation);
  Labels used = std::accumulate(labels.begin(), labels.end(), Labels(), joined<int>);
  std::ranges::sort(used);
  const int hidden = used.empty() ? 0 : std::max(-used.front(), 0);

  Labels output = sequence(-hidden, 0);
  if (arrow == std::string::npos) {
    for (const int label : used) {
      if (label > 0 && std::ranges::count(used, label) == 1) output.push_back(label);
    }
  } else {
    output = labels_of(compact.substr(arrow + 2), hidden, equation);
  }
  for (const int label : output) {
    if (contains(used, label) && std::ranges::count(output, label) == 1) continue;
    fail_equation(equation, "each label of the output must come from an operand and stand once");
  }
  return sum_of_products(operands, labels, output, "einsum");
}

Tensor tensordot(const Tensor& left, const Tensor& right, int64_t axes) {
  if (axes < 0 || axes > std::min(rank_of(left), rank_of(right))) {
    fail<ArgumentError>("tensordot: cannot sum over {} axes of {} and {}", axes, type_of(left),
                        type_of(right));
  }
  const Sizes first = listed_axes({}, static_cast<int>(axes));
  return tensordot(left, right, map_each(first, [&](int64_t axis) { return axis - axes; }), first);
}

Tensor tensordot(const Tensor& left, const Tensor& right, const Axes& left_axes,
                 const Axes& right_axes) {
  const auto listed = [](const Tensor& x, const Axes& axes) {
    return normalize_axes(listed_axes(axes, rank_of(x)), rank_of(x), "tensordot");
  };
  const std::vector<int> inner = listed(left, left_axes);
  const std::vector<int> partners = listed(right, right_axes);
  const auto matches = [&](int axis, int partner) {
    return assume_equal(shape_of(left)[axis], shape_of(right)[partner]);
  };
  if (!std::ranges::equal(inner, partners, matches)) {
    fail<ArgumentError>("tensordot: the axes [{}] of {} do not match the axes [{}] of {}",
                        join(inner), type_of(left), join(partners), type_of(right));
  }
  const Labels first = sequence(0, rank_of(left));
  Labels second = sequence(rank_of(left), rank_of(left) + rank_of(right));
  for (int n = 0; n < count(inner); ++n) second[partners[n]] = inner[n];
  return sum_of_products({left, right}, {first, second}, without(joined(first, second), inner),
                         "tensordot");
}

}  // namespace plait
