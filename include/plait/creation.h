#pragma once

#include <optional>
#include <string>

#include "plait/operand.h"
#include "plait/types.h"

// Operators that make tensors out of numbers and sizes.

namespace plait {

PLAIT_API Tensor zeros(const SizeList& shape, DType dtype = default_dtype());
PLAIT_API Tensor ones(const SizeList& shape, DType dtype = default_dtype());
/// Gives `zeros`, which takes no memory until it is computed.
PLAIT_API Tensor empty(const SizeList& shape, DType dtype = default_dtype());
/// Repeats a number, or a tensor of one element.
PLAIT_API Tensor full(const SizeList& shape, const Operand& fill_value,
                      std::optional<DType> dtype = {});

/// These have the shape of `x`, and by default its element type.
PLAIT_API Tensor zeros_like(const Tensor& x, std::optional<DType> dtype = {});
PLAIT_API Tensor ones_like(const Tensor& x, std::optional<DType> dtype = {});
PLAIT_API Tensor empty_like(const Tensor& x, std::optional<DType> dtype = {});
PLAIT_API Tensor full_like(const Tensor& x, const Operand& fill_value,
                           std::optional<DType> dtype = {});

/// From `start` up to but not including `stop`, or from 0 up to `start`.
PLAIT_API Tensor arange(const Operand& start, const std::optional<Operand>& stop = {},
                        const Operand& step = 1, std::optional<DType> dtype = {});
/// `num` evenly spaced values. With `endpoint`, the last is `stop`.
PLAIT_API Tensor linspace(const Operand& start, const Operand& stop, const Size& num,
                          std::optional<DType> dtype = {}, bool endpoint = true);

/// Ones on the diagonal `k` places above the main one, and zeros elsewhere.
PLAIT_API Tensor eye(const Size& n_rows, const std::optional<Size>& n_cols = {},
                     const Operand& k = 0, DType dtype = default_dtype());
/// Each matrix, with zeros above or below the diagonal `k` places above the main one.
PLAIT_API Tensor tril(const Tensor& x, const Operand& k = 0);
PLAIT_API Tensor triu(const Tensor& x, const Operand& k = 0);

/// Spreads each vector over the grid of all. "xy" swaps the first two axes, and "ij" does not.
PLAIT_API Tensors meshgrid(const Tensors& arrays, const std::string& indexing = "xy");

/// Adds a last axis that has a one at each index, and zeros elsewhere.
PLAIT_API Tensor one_hot(const Tensor& indices, const Size& num_classes,
                         DType dtype = default_dtype());

/// The sizes of `x` as a vector. Inside `jit`, it does not tie the program to them.
PLAIT_API Tensor shape_as_tensor(const Tensor& x, DType dtype = DType::Int64);
/// The elements of an integer vector as sizes. Inside `jit`, they may depend on data.
PLAIT_API SizeList shape_from_tensor(const Tensor& sizes);

}  // namespace plait
