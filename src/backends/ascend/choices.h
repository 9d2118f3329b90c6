#pragma once

#include <map>

#include "backends/ascend/recipes/recipes.h"
#include "graph/traversal.h"

namespace plait::ascend {

struct Row {
  /// Plait's name for the kind of node.
  std::string_view operation;
  /// The aclnn operator that does its work.
  const char* callee;
  std::function<Results(Writer&, const Node&)> write;
};

/// The rows for one kind of node are tried in order.
const std::vector<Row>& table();

/// Rows that have declined a call, by their number, with the reason.
using BarredRows = std::map<int, std::string>;

/// What one step computes: a node, with the views and the nodes of a pattern that lead to it.
struct Piece {
  /// The recipe for the node that gives the outputs. Nothing if the row does not fit it.
  static std::optional<Recipe> recipe_for(const Node& node, const Row& row,
                                          const DeviceOptions& options);

  int row = 0;
  /// The inputs are the `operands` and then the recipe's constants, if it has any.
  Function function;
  Tensors operands;
};

/// Which row, if any, takes each node that has to be computed.
struct Choices {
  std::unordered_map<const Node*, Piece> taken;
  /// The nodes that no row takes, each with the reason, from the last node to the first.
  std::vector<std::pair<const Node*, std::string>> refused;
};

/// Finds rows whose calls CANN accepts. It asks once for each form of piece.
class Chooser {
 public:
  Chooser(Npu& device, const DeviceOptions& options, const BarredRows& barred)
      : device_(device), options_(options), barred_(barred) {}

  Choices choose(const Function& function);

 private:
  struct Verdict {
    /// Empty if CANN accepts it.
    std::string refusal;
    Tensor constants = {};
  };

  /// A piece, or else the reason why there is none.
  std::variant<Piece, std::string> choose_row(const Node& node);
  const Verdict& verdict_on(const Piece& piece);

  Npu& device_;
  const DeviceOptions& options_;
  const BarredRows& barred_;
  std::unordered_map<std::string, Verdict> verdicts_;
};

/// Computes a node that no row takes from simpler nodes on `operands`, if there is an exact way.
std::optional<Tensors> decomposition_of(const Node& node, const Tensors& operands);

/// The attributes of a library composite: the row of the table whose recipe computes it.
struct TableRow {
  int number;
};
inline std::string to_string(const TableRow& row) { return text("row {}", row.number); }

/// Makes a library call of each node that a row takes, after decomposing those that none does. What
/// is left is for the CPU. A call's attribute is its row, and its body is the piece.
Function claim_nodes(Function function, Chooser& chooser);

}  // namespace plait::ascend
