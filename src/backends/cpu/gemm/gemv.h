#pragma once

#include "backends/cpu/gemm/product.h"
#include "kernel/request.h"

namespace plait::cpu {

/// A GEMV of up to four rows with a right operand that is not prepacked. Packing would cost more
/// than multiplying, so the operand is read once, in the order in which it lies.
class Gemv {
 public:
  /// Gets a row, counted from the row tile's first, a column, and one vector of sums from there on.
  using Epilogue = std::function<void(kernel::Value row, kernel::Value column, kernel::Value sums)>;

  Gemv(const Product& product, kernel::RowTile row_tile, const Expr& threads);

  /// 1 for the sizes that it serves, and 0 for the others.
  Expr applies() const;
  /// The variable that tells apart the tasks of one matrix.
  const Expr& column_block() const { return column_block_; }

  void reserve(KernelWriter& writer);
  void write_task(const Epilogue& epilogue);

 private:
  enum class Order : uint8_t { Neither, AlongK, AlongColumns };

  Order find_order() const;
  Expr choose_block_columns(const Expr& threads) const;
  kernel::Value left(int row) const;
  kernel::Value right() const;
  void prefetch_right(kernel::Value k, kernel::Value column) const;
  kernel::Address place(kernel::Value buffer, kernel::Value row, kernel::Value offset) const;
  void for_each_height(const std::function<void(int)>& body) const;
  void write_dot_products(const Epilogue& epilogue);
  void sweep_k(int height, kernel::Value first_column, const kernel::Values& columns,
               kernel::Value begin, kernel::Value end);
  void write_scaled_rows(const Epilogue& epilogue);
  void add_scaled_rows(int height, const Stretch& columns, kernel::Value first_k, int k_count);

  const Product& product_;
  kernel::IndexSpace& space_;
  kernel::Builder& builder_;
  const kernel::RowTile row_tile_;
  /// The type of one register of sums.
  const kernel::Type type_;
  const Order order_;
  const Expr block_columns_;
  const Expr column_block_;
  /// Scratch for each row: the sums of the current K block, and those of all so far.
  kernel::Value partial_sums_;
  kernel::Value totals_;
};

}  // namespace plait::cpu
