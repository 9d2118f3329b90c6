#pragma once

#include "backends/cpu/schedules.h"
#include "ops/quantization/packed_matrix.h"

// The arithmetic of a packed product on one run of 32 columns, generated from the format's row in
// the table. The weights' levels stay in registers while the rows of activations pass by.

namespace plait::cpu {

/// Some lanes of one panel, at one run.
struct RunPlace {
  /// The panels of a stack are numbered right through.
  kernel::Value panel;
  kernel::Value run;
  kernel::Value first_lane;
  int lanes;
};

/// Adds to each row's sums the products of a run with that row's *record* of the run, which lies at
/// a byte offset.
using RunMultiplier =
    std::function<kernel::Values(kernel::Values sums, const kernel::Values& records)>;

class QuantizedRun {
 public:
  /// A record has 32 int8 codes, their float32 scale, and for each group of the weights the float32
  /// that its zero point or its minimum is multiplied by.
  static constexpr int record_bytes = 48;

  QuantizedRun(kernel::Evaluator& evaluator, const Target& target,
               const ops::QuantizationFormat& format, const ops::PackedParts& parts,
               kernel::Value records);

  /// Quantises 32 activations into the record at this byte offset.
  void write_record(kernel::Value activations, kernel::Value record) const;
  /// Loads and decodes the weights.
  RunMultiplier load(const RunPlace& place) const;

 private:
  kernel::Value item(ops::PackedPart part, const RunPlace& place, kernel::Value number) const;
  kernel::Value levels(const RunPlace& place, int quad) const;
  kernel::Value scale(ops::PackedPart shared, const RunPlace& place, int group) const;
  kernel::Value minimum(const RunPlace& place, int group, kernel::Value scale) const;
  kernel::Values multiply_matrices(const kernel::Values& levels, int first_quad,
                                   const kernel::Values& records) const;
  kernel::Value dot(const kernel::Values& levels, const kernel::Values& activations,
                    kernel::Value sums) const;
  kernel::Address in_record(kernel::Value record, int byte, DType dtype) const;

  kernel::Evaluator& evaluator_;
  kernel::Builder& builder_;
  const Target& target_;
  const ops::QuantizationFormat& format_;
  const ops::PackedParts& parts_;
  const kernel::Value records_;
  /// Whether a group adds a multiple of its activations' sum that differs among the weights' rows.
  const bool has_minimums_;
  const bool starts_from_total_;
  /// How many groups with scales of their own a run has.
  const int groups_;
  /// What is added to each level to make it unsigned, where the dot product can take it so.
  int bias_ = 0;
  /// The largest level with its bias, or 0 if the levels stay signed.
  int largest_level_ = 0;
};

}  // namespace plait::cpu
