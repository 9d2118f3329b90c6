#pragma once

#include "backends/cpu/schedules.h"

// A kernel that reads padded windows needs no masks if it has an indirection table. The table says
// where each run of adjacent elements starts, and sends those in the padding to a run of the fill.

namespace plait::cpu {

/// An element of one of a group's inputs, behind some views of which one may pad.
struct PaddedRead {
  /// Gives nothing if the element is computed.
  static std::optional<PaddedRead> of(const kernel::Evaluator& evaluator, Tensor tensor,
                                      Indices at);

  /// Gives the same read with one index variable replaced.
  PaddedRead with(const Expr& variable, const Expr& replacement) const;
  bool depends_on(const Expr& variable) const;

  Tensor input;
  Expr offset;
  /// Where one is negative, the element is `fill`.
  std::vector<Expr> conditions = {};
  Tensor fill = {};
};

/// Writes `length` copies of `fill` to scratch, and gives their offset from the memory of `input`.
kernel::Value reserve_fill(KernelWriter& writer, kernel::IndexSpace& space, kernel::Value input,
                           kernel::Value fill, const Expr& length);

/// The table's entry for a read: its offset, or in the padding `fill_offset`.
kernel::Value table_entry(kernel::IndexSpace& space, const PaddedRead& read,
                          kernel::Value fill_offset);

}  // namespace plait::cpu
